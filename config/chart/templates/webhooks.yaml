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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "spillway.webhookMetadata" . | nindent 2 }}
webhooks:
  {{- if ne $config.priority.mode "disabled" }}
  - name: priority.spillway.dev
    {{- include "spillway.webhook" (list . "/validate/pods") | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE], scope: Namespaced}
    # The API server judges these itself, so no other pod depends on Spillway being up.
    matchConditions:
      - name: above-threshold
        expression: has(object.spec.priority) && object.spec.priority > {{ int64 $config.priority.threshold }}
      # Of plain updates, only a new deadline can move a pod out of its grant's scope.
      - name: created-resized-or-given-a-deadline
        expression: >-
          oldObject == null || has(request.subResource) && request.subResource == 'resize'
          || has(object.spec.activeDeadlineSeconds) && !has(oldObject.spec.activeDeadlineSeconds)
      - name: may-preempt
        expression: "!has(object.spec.preemptionPolicy) || object.spec.preemptionPolicy != 'Never'"
      - name: not-a-mirror-pod-from-a-node
        expression: >-
          !(has(object.metadata.annotations) && 'kubernetes.io/config.mirror' in object.metadata.annotations
          && request.userInfo.username.startsWith('system:node:')
          && has(request.userInfo.groups) && 'system:nodes' in request.userInfo.groups)
    failurePolicy: {{ ternary "Fail" "Ignore" (eq $config.priority.mode "enforce") }}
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
