{{/*
Puts back the pods that an uninstall finds in mid-move, and replaces the pending ones that are kept to some pools. It
runs once the release has gone: by then the leader has no right to start another move, and a Job that cannot run keeps
nothing installed.
*/}}
{{- $name := printf "%s-put-back" (include "spillway.name" .) -}}
{{- define "spillway.putBackMetadata" -}}
{{- $root := first . -}}
name: {{ include "spillway.name" $root }}-put-back
labels: {{- include "spillway.labels" (list $root "put-back") | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ last . | quote }}
  # A failed Job stays, for its log.
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "spillway.putBackMetadata" (list . 0) | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "spillway.putBackMetadata" (list . 0) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "spillway.putBackMetadata" (list . 0) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "spillway.putBackMetadata" (list . 1) | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 180
  template:
    metadata: {{- include "spillway.hookPodMetadata" (list . "put-back") | nindent 6 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "spillway.pod" . | nindent 6 }}
      containers:
        - name: put-back
          {{- include "spillway.container" . | nindent 10 }}
          command: [/spillway, put-back]
          resources: {{ toJson .Values.audit.resources }}
