{{- define "spillway.auditMetadata" -}}
{{- $root := first . -}}
name: {{ include "spillway.name" $root }}-audit
labels: {{- include "spillway.labels" (list $root "audit") | nindent 2 }}
annotations:
  {{- /* To Helm, trying again after a failed audit is an upgrade. */}}
  {{- $retry := and $root.Release.IsUpgrade (not (lookup "apps/v1" "Deployment" $root.Release.Namespace (include "spillway.name" $root))) }}
  helm.sh/hook: pre-install{{ if or $root.Values.audit.onUpgrade $retry }},pre-upgrade{{ end }}
  helm.sh/hook-weight: {{ last . | quote }}
  # A failed Job stays, for its log.
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if .Values.audit.enabled -}}
{{- $name := printf "%s-audit" (include "spillway.name" .) -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "spillway.auditMetadata" (list . 0) | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "spillway.auditMetadata" (list . 0) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, persistentvolumeclaims, pods, replicationcontrollers, resourcequotas], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [list]}
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [list]}
  {{- if .Values.config.burst.pools }}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list]}
  {{- end }}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "spillway.auditMetadata" (list . 0) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "spillway.auditMetadata" (list . 0) | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
data:
  config.yaml: | {{- toYaml .Values.config | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "spillway.auditMetadata" (list . 1) | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 280
  template:
    metadata: {{- include "spillway.hookPodMetadata" (list . "audit") | nindent 6 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "spillway.pod" . | nindent 6 }}
      containers:
        - name: audit
          {{- include "spillway.container" . | nindent 10 }}
          command: [/spillway, audit]
          args:
            - --config=/etc/spillway/settings/config.yaml
            - --spillway-namespace={{ .Release.Namespace }}
          resources: {{ toJson .Values.audit.resources }}
          volumeMounts:
            - {name: settings, mountPath: /etc/spillway/settings, readOnly: true}
      volumes:
        - {name: settings, configMap: {name: {{ $name }}}}
{{- end }}
