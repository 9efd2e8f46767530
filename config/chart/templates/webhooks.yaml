{{- define "spillway.aboveThreshold" -}}
has(object.spec.priority) && object.spec.priority > {{ int64 .Values.config.priority.threshold }}
{{- end }}

{{/* Of plain updates, only a new deadline can move a pod out of its grant's scope. */}}
{{- define "spillway.needsCheck" -}}
oldObject == null || has(request.subResource) && request.subResource == 'resize'
|| has(object.spec.activeDeadlineSeconds) && !has(oldObject.spec.activeDeadlineSeconds)
{{- end }}

{{/* What the two entries of the priority guard share. It ends inside matchConditions. */}}
{{- define "spillway.guard" -}}
sideEffects: NoneOnDryRun
{{ include "spillway.webhook" (list . "/validate/pods") }}
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE], scope: Namespaced}
  - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE], scope: Namespaced}
# The API server judges these itself, so no other pod depends on Spillway being up.
matchConditions:
  - name: above-threshold
    expression: {{ include "spillway.aboveThreshold" . }}
  - name: created-resized-or-given-a-deadline
    expression: >-
      {{- include "spillway.needsCheck" . | nindent 6 }}
  - name: may-preempt
    expression: "!has(object.spec.preemptionPolicy) || object.spec.preemptionPolicy != 'Never'"
  - name: not-a-mirror-pod-from-a-node
    expression: >-
      !(has(object.metadata.annotations) && 'kubernetes.io/config.mirror' in object.metadata.annotations
      && request.userInfo.username.startsWith('system:node:')
      && has(request.userInfo.groups) && 'system:nodes' in request.userInfo.groups)
{{- end }}

{{/*
Whether the table of grants has the pod's, and a RoleBinding shows that its quota still exists.
RBAC allows the first check either way, so no other authorizer is asked: its reason says whether the table did.
An authorizer that allows everything gives another reason, and so is not believed.
The API server evaluates every match condition, so two are repeated here to keep other writes from the authorizer.
*/}}
{{- define "spillway.inTable" -}}
{{- $table := printf "%s-grants" (include "spillway.name" .) -}}
{{- $class := "object.spec.?priorityClassName.orValue('')" -}}
{{ include "spillway.aboveThreshold" . }}
&& ({{ include "spillway.needsCheck" . }})
&& authorizer.serviceAccount('{{ .Release.Namespace }}', '{{ $table }}').group('spillway.dev').resource('grants')
.namespace('{{ .Release.Namespace }}').name(request.namespace + ':' + {{ $class }})
.check('use').reason().contains('of ClusterRole "{{ $table }}"')
&& authorizer.serviceAccount('{{ .Release.Namespace }}', '{{ $table }}.' + {{ $class }})
.group('spillway.dev').resource('grants').namespace(request.namespace)
.check('use').reason().contains('of ClusterRole "{{ $table }}-use"')
{{- end }}

{{- /* Both configurations exist even when empty: Spillway watches them by name. */ -}}
{{- $config := .Values.config -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "spillway.webhookMetadata" . | nindent 2 }}
webhooks:
  {{- if ne $config.burst.mode "disabled" }}
  - name: spill.spillway.dev
    {{- include "spillway.webhook" (list . "/mutate/pods") | nindent 4 }}
        - {key: spillway.dev/burst, operator: In, values: [enabled]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded
    sideEffects: NoneOnDryRun
  {{- end }}
  {{- if ne $config.guards.clusterRoles "disabled" }}
  - name: clusterroles.spillway.dev
    {{- include "spillway.webhook" (list . "/mutate/clusterroles") | nindent 4 }}
    rules:
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], resources: [clusterroles], operations: [UPDATE], scope: Cluster}
    matchConditions:
      - name: aggregated
        expression: has(object.aggregationRule) && has(oldObject.aggregationRule)
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded
    sideEffects: None
  {{- end }}
  {{- if ne $config.guards.secrets "disabled" }}
  - name: secrets.spillway.dev
    {{- include "spillway.webhook" (list . "/mutate/secrets") | nindent 4 }}
    objectSelector:
      matchLabels: {spillway.dev/preserve: "true"}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, UPDATE], scope: Namespaced}
    failurePolicy: Ignore
    sideEffects: None
  {{- end }}
  {{- if not .Values.priorityClass.name }}
  # A replica that answers keeps Spillway's new pods from evicting anyone.
  - name: own-pods.spillway.dev
    {{- include "spillway.client" (list . "/mutate/own-pods") | nindent 4 }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: [{{ .Release.Namespace | quote }}]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: of-the-preempting-class
        expression: object.spec.?priorityClassName.orValue('') == '{{ include "spillway.name" . }}'
    failurePolicy: Ignore
    sideEffects: None
  {{- end }}
  {{- if not .Values.certificates.clientCA.configMap }}
  # It sees only Spillway's own dry runs, from which a replica learns the addresses that the API server calls from.
  - name: source.spillway.dev
    {{- /* A replica gives up on a probe before this timeout, and so tells a slow answer from none. */}}
    {{- include "spillway.client" (list . 3 "/mutate/source") | nindent 4 }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: [{{ .Release.Namespace | quote }}]}
    objectSelector:
      matchLabels: {spillway.dev/probe: {{ include "spillway.name" . }}}
    rules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE], scope: Namespaced}
    failurePolicy: Ignore
    sideEffects: None
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "spillway.webhookMetadata" . | nindent 2 }}
webhooks:
  {{- if ne $config.priority.mode "disabled" }}
  - name: priority.spillway.dev
    failurePolicy: {{ ternary "Fail" "Ignore" (eq $config.priority.mode "enforce") }}
    {{- include "spillway.guard" . | nindent 4 }}
    {{- if and (include "spillway.keepsGrants" .) (eq $config.priority.mode "enforce") }}
      - name: not-in-the-table-of-grants
        expression: >-
          !({{ include "spillway.inTable" . | indent 10 | trim }})
  # With no answer, the API server's own quota admission holds these pods to their grants.
  - name: granted.priority.spillway.dev
    failurePolicy: Ignore
    {{- include "spillway.guard" . | nindent 4 }}
      - name: in-the-table-of-grants
        expression: >-
          {{- include "spillway.inTable" . | nindent 10 }}
    {{- end }}
  {{- end }}
  {{- if not (has "disabled" (list $config.burst.mode (dig "drain" "mode" "enforce" $config))) }}
  - name: drain.spillway.dev
    {{- include "spillway.webhook" (list . "/validate/evictions") | nindent 4 }}
        - {key: spillway.dev/burst, operator: In, values: [enabled]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: not-by-spillway
        expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "spillway.name" . }}'
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
  {{- end }}
  {{- if ne $config.guards.replicaSets "disabled" }}
  - name: replicasets.spillway.dev
    {{- include "spillway.webhook" (list . "/validate/replicasets") | nindent 4 }}
    objectSelector:
      matchExpressions: [{key: pod-template-hash, operator: Exists}]
    rules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [replicasets], operations: [CREATE, UPDATE], scope: Namespaced}
    # Scaling never waits for Spillway.
    matchConditions:
      - name: new-template
        expression: oldObject == null || object.spec.template != oldObject.spec.template
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
  {{- end }}
