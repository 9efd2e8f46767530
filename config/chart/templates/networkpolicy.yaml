{{- if .Values.networkPolicy.enabled -}}
# Ingress only: the API server's address differs in every cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "spillway.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "spillway.labels" (list . "webhook") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "spillway.selector" (list . "webhook") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ .Values.ports.webhook }}}]
      {{- with .Values.networkPolicy.webhookFrom }}
      from: {{ toJson . }}
      {{- end }}
    - ports: [{port: {{ .Values.ports.metrics }}}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
    # Replicas pass the reviews of capped pods to the leader.
    - ports: [{port: {{ .Values.ports.webhook }}}]
      from:
        - podSelector:
            matchLabels: {{- include "spillway.selector" (list . "webhook") | nindent 14 }}
{{- end }}
