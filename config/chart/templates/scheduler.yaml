{{- define "spillway.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  qps: {{ .Values.scheduler.clientQPS }}
  burst: {{ mul .Values.scheduler.clientQPS 2 }}
leaderElection:
  leaderElect: true
  resourceName: {{ include "spillway.name" . }}-scheduler
  resourceNamespace: {{ .Release.Namespace | quote }}
profiles:
  - schedulerName: {{ .Values.config.burst.schedulerName | default "spillway-scheduler" }}
    plugins:
      multiPoint:
        enabled: [{name: Spillway}]
      # Spillway must speak before DefaultPreemption, and multiPoint would put it last.
      postFilter:
        enabled: [{name: DynamicResources}, {name: Spillway}]
      podGroupPostFilter:
        enabled: [{name: Spillway}]
      # With scoreSpread, Spillway gives this plugin's scores without visiting every pod.
      preScore:
        disabled: [{name: PodTopologySpread}]
      score:
        disabled: [{name: PodTopologySpread}]
        enabled: [{name: Spillway, weight: 2}]
    pluginConfig:
      - name: Spillway
        args: {{- merge (dict "namespace" .Release.Namespace "scoreSpread" true) (pick .Values.config "burst" "priority") | toYaml | nindent 10 }}
{{- end }}

{{/* A scheduler newer than the API server waits for ever for APIs that are not there. */}}
{{- define "spillway.emulatedVersion" -}}
{{- $minor := (semver .Capabilities.KubeVersion.Version).Minor -}}
{{- if .Values.scheduler.emulatedVersion -}}
{{ .Values.scheduler.emulatedVersion }}
{{- else if lt $minor 34 -}}
{{ fail (printf "scheduler.enabled needs Kubernetes 1.34 or later, not %s" .Capabilities.KubeVersion.Version) }}
{{- else if lt $minor 37 -}}
1.{{ $minor }}
{{- end -}}
{{- end }}

{{- if and .Values.config.burst.schedulerName (not .Values.scheduler.enabled) (not .Values.scheduler.external) -}}
{{ fail "config.burst.schedulerName would leave every opted-in pod pending: set scheduler.enabled, or scheduler.external if you run that profile yourself" }}
{{- end -}}

{{- if .Values.scheduler.enabled -}}
{{- $name := printf "%s-scheduler" (include "spillway.name" .) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "spillway.labels" (list . "scheduler") | nindent 4 }}
data:
  scheduler.yaml: | {{- include "spillway.schedulerConfig" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "spillway.labels" (list . "scheduler") | nindent 4 }}
spec:
  replicas: {{ .Values.scheduler.replicas }}
  {{- include "spillway.strategy" (eq (int .Values.scheduler.replicas) 1) | nindent 2 }}
  selector:
    matchLabels: {{- include "spillway.selector" (list . "scheduler") | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "spillway.labels" (list . "scheduler") | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      # A scheduler reads its configuration once, so a change must roll the pods.
      annotations: {{ merge (dict "checksum/config" (include "spillway.schedulerConfig" . | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: {{ include "spillway.podClass" . }}
      {{- include "spillway.pod" . | nindent 6 }}
      {{- include "spillway.spread" (list . "scheduler") | nindent 6 }}
      containers:
        - name: scheduler
          {{- include "spillway.container" . | nindent 10 }}
          command: [/spillway-scheduler]
          args:
            - --config=/etc/spillway/scheduler/scheduler.yaml
            {{- with include "spillway.emulatedVersion" . }}
            - --emulated-version={{ . }}
            {{- end }}
            {{- with .Values.logLevel }}
            - --v={{ . }}
            {{- end }}
          ports:
            - {name: https, containerPort: 10259}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.scheduler.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/spillway/scheduler, readOnly: true}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "spillway.labels" (list . "scheduler") | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "spillway.selector" (list . "scheduler") | nindent 6 }}
{{- end }}
