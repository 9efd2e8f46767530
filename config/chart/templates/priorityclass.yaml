{{- $name := include "spillway.name" . -}}
{{- if not .Values.priorityClass.name -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name }}
  labels: {{- include "spillway.labels" (list . "webhook") | nindent 4 }}
description: Spillway's own pods, which must find room on a full cluster.
value: {{ int64 .Values.priorityClass.value }}
---
{{ end -}}
# The grant for Spillway's class. It has no limits, so it can never hold up Spillway's own rollout.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "spillway.labels" (list . "webhook") | nindent 4 }}
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ include "spillway.priorityClass" . }}]}
