apiVersion: v1
kind: Service
metadata:
  name: {{ include "spillway.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "spillway.labels" (list . "webhook") | nindent 4 }}
spec:
  selector: {{- include "spillway.selector" (list . "webhook") | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 8080, targetPort: metrics}
