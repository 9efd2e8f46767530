{{- if .Values.networkPolicy.enabled -}}
# Ingress only: the API server's address, Spillway's one destination, differs in every cluster.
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
{{- end }}
