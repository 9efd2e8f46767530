apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "spillway.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "spillway.labels" (list . "webhook") | nindent 4 }}
data:
  config.yaml: | {{- toYaml .Values.config | nindent 4 }}
