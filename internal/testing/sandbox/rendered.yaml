---
# Source: spillway/templates/priorityclass.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: spillway
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
description: Spillway's own pods, which must find room on a full cluster.
value: 1000000000
---
# Source: spillway/templates/priorityclass.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: spillway-non-preempting
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
description: Spillway's own pods, while a replica serves. They take the first room that comes free.
value: 1000000000
preemptionPolicy: Never
---
# Source: spillway/templates/shadows.yaml
# It owns the shadows, so the garbage collector deletes them when the feature is turned off, and at uninstall.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: spillway-shadow
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: shadow
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
description: Spillway's shadows, which make a node autoscaler add room for spilled pods. Any ordinary pod may take their room.
value: -10
preemptionPolicy: Never
---
# Source: spillway/templates/priorityclass.yaml
# The grant for Spillway's classes. It has no limits, so it can never hold up Spillway's own rollout.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: spillway
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [spillway, spillway-non-preempting]}
---
# Source: spillway/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: spillway
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: spillway
      app.kubernetes.io/instance: "spillway"
      app.kubernetes.io/component: webhook
---
# Source: spillway/templates/scheduler.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: spillway-scheduler
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: spillway
      app.kubernetes.io/instance: "spillway"
      app.kubernetes.io/component: scheduler
---
# Source: spillway/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: spillway
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
---
# Source: spillway/templates/scheduler-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: spillway-scheduler
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
---
# Source: spillway/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: spillway
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
data:
  config.yaml: |
    burst:
      mode: enforce
      moveBack: true
    guards:
      clusterRoles: disabled
      replicaSets: enforce
      secrets: disabled
    priority:
      exemptNamespaces:
      - kube-system
      mode: enforce
      threshold: 0
---
# Source: spillway/templates/configmap.yaml
# The leader keeps its pauses and back-offs here. The chart sets no data, so an upgrade or a sync leaves them alone.
apiVersion: v1
kind: ConfigMap
metadata:
  name: spillway-state
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
---
# Source: spillway/templates/scheduler.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: spillway-scheduler
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
data:
  scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    clientConnection:
      qps: 100
      burst: 200
    leaderElection:
      leaderElect: true
      resourceName: spillway-scheduler
      resourceNamespace: "spillway-system"
    profiles:
      - schedulerName: spillway-scheduler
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
            args:
              burst:
                mode: enforce
                moveBack: true
              namespace: spillway-system
              priority:
                exemptNamespaces:
                - kube-system
                mode: enforce
                threshold: 0
              scoreSpread: true
---
# Source: spillway/templates/grants.yaml
# The table of grants. The leader writes its rules. The chart sets none, so an upgrade or a sync leaves them alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spillway-grants
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
---
# Source: spillway/templates/grants.yaml
# The leader binds this beside each grant, in a RoleBinding that goes with the quota. No such resource is served.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spillway-grants-use
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - {apiGroups: [spillway.dev], resources: [grants], verbs: [use]}
---
# Source: spillway/templates/grants.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spillway-grants-keeper
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [spillway-grants], verbs: [get, update]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [create, delete, list]}
  # RBAC lets Spillway give only what it holds itself.
  - {apiGroups: [spillway.dev], resources: [grants], verbs: [use]}
---
# Source: spillway/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spillway
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - {apiGroups: [""], resources: [limitranges, namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, resourcequotas, services], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers, volumeattachments], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, list, patch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [get]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get]}
  # For the webhooks that exist only while a cap does, and for the caBundle of a self-managed certificate.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [spillway]
    verbs: [get, list, watch, patch]
---
# Source: spillway/templates/scheduler-rbac.yaml
# What the plugin reads, beyond what any scheduler does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spillway-scheduler
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - {apiGroups: [""], resources: [namespaces, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
---
# Source: spillway/templates/scrapers.yaml
# Spillway asks the API server whose token a scrape has, and whether they may get /metrics.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spillway-check-scrapers
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
# Source: spillway/templates/grants.yaml
# No such ServiceAccount exists. The priority webhook's match conditions only ask what it would be allowed.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spillway-grants
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spillway-grants}
subjects:
  - {kind: ServiceAccount, name: spillway-grants, namespace: "spillway-system"}
---
# Source: spillway/templates/grants.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spillway-grants-keeper
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spillway-grants-keeper}
subjects:
  - {kind: ServiceAccount, name: spillway, namespace: "spillway-system"}
---
# Source: spillway/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spillway
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spillway}
subjects:
  - {kind: ServiceAccount, name: spillway, namespace: "spillway-system"}
---
# Source: spillway/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spillway-scheduler
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "spillway-scheduler"}
subjects: [{"kind":"ServiceAccount","name":"spillway-scheduler","namespace":"spillway-system"}]
---
# Source: spillway/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spillway-scheduler-stock
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects: [{"kind":"ServiceAccount","name":"spillway-scheduler","namespace":"spillway-system"}]
---
# Source: spillway/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spillway-scheduler-volumes
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects: [{"kind":"ServiceAccount","name":"spillway-scheduler","namespace":"spillway-system"}]
---
# Source: spillway/templates/scrapers.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spillway-check-scrapers
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spillway-check-scrapers}
subjects:
  - {kind: ServiceAccount, name: spillway, namespace: "spillway-system"}
---
# Source: spillway/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spillway
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
# RBAC cannot restrict create to a name.
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [spillway], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [spillway-state], verbs: [get, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [spillway], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [spillway-scheduler], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  # Only deletion can replace a Secret that was restored as immutable.
  - {apiGroups: [""], resources: [secrets], resourceNames: [spillway-tls], verbs: [get, list, watch, update, delete]}
---
# Source: spillway/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spillway-scheduler
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [spillway-scheduler], verbs: [get, update]}
---
# Source: spillway/templates/shadows.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spillway-shadow
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: shadow
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
---
# Source: spillway/templates/grants.yaml
# RBAC comes to this after the table. It answers for what the table lacks, which a cloud's authorizer would be asked.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spillway-grants-fallback
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spillway-grants-use}
subjects:
  - {kind: ServiceAccount, name: spillway-grants, namespace: "spillway-system"}
---
# Source: spillway/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spillway
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spillway}
subjects:
  - {kind: ServiceAccount, name: spillway, namespace: "spillway-system"}
---
# Source: spillway/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spillway-scheduler
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spillway-scheduler}
subjects: [{"kind":"ServiceAccount","name":"spillway-scheduler","namespace":"spillway-system"}]
---
# Source: spillway/templates/scheduler-rbac.yaml
# The scheduler's own HTTPS port reads the cluster's client CA at start-up.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spillway-scheduler-authentication
  namespace: kube-system
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{"kind":"ServiceAccount","name":"spillway-scheduler","namespace":"spillway-system"}]
---
# Source: spillway/templates/shadows.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spillway-shadow
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: shadow
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spillway-shadow}
subjects:
  - {kind: ServiceAccount, name: spillway, namespace: "spillway-system"}
---
# Source: spillway/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: spillway
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  selector:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 8080, targetPort: metrics}
---
# Source: spillway/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spillway
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: spillway
      app.kubernetes.io/instance: "spillway"
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/component: webhook
        app.kubernetes.io/instance: spillway
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/name: spillway
        app.kubernetes.io/version: v0.1.0
    spec:
      serviceAccountName: spillway
      priorityClassName: spillway
      terminationGracePeriodSeconds: 30
      # Service links would set SPILLWAY_* variables, which are settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      nodeSelector: {"kubernetes.io/os":"linux"}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
                  - {key: virtualization, operator: NotIn, values: [virtualnode2]}
                  - {key: k8s.aliyun.com/vnode, operator: NotIn, values: ["true"]}
                  - {key: node.kubernetes.io/instance-type, operator: NotIn, values: [eklet]}
                  - {key: bursting.cci.io/node-type, operator: NotIn, values: [virtual-kubelet]}
                  - {key: liqo.io/type, operator: NotIn, values: [virtual-node]}
                  - {key: virtual-node.interlink/type, operator: NotIn, values: [virtual-kubelet]}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          # Required across nodes only: a cluster need not label its zones.
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: spillway
              app.kubernetes.io/instance: "spillway"
              app.kubernetes.io/component: webhook
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          # Required across nodes only: a cluster need not label its zones.
          whenUnsatisfiable: ScheduleAnyway
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: spillway
              app.kubernetes.io/instance: "spillway"
              app.kubernetes.io/component: webhook
      containers:
        - name: spillway
          image: "spillway:v0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          command: [/spillway, serve]
          args:
            - --name=spillway
            - --namespace=spillway-system
            - --config=/etc/spillway/settings/config.yaml
            - --listen=:9443
            - --metrics-listen=:8080
            - --shutdown-delay=5s
          env:
            # The leader puts this in the Lease, and the others pass it the reviews of capped pods.
            - {name: SPILLWAY_ADVERTISE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: SPILLWAY_CONFIG_MAP, value: spillway}
            - {name: SPILLWAY_SCHEDULER_LEASE, value: spillway-scheduler}
            # Shadows run this image too.
            - {name: SPILLWAY_IMAGE, value: "spillway:v0.1.0"}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: metrics, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {"requests":{"cpu":"100m","memory":"384Mi"}}
          # Whole directories: the kubelet never refreshes a subPath.
          volumeMounts:
            - {name: settings, mountPath: /etc/spillway/settings, readOnly: true}
      volumes:
        - {name: settings, configMap: {name: spillway}}
---
# Source: spillway/templates/scheduler.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spillway-scheduler
  namespace: "spillway-system"
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: spillway
      app.kubernetes.io/instance: "spillway"
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/component: scheduler
        app.kubernetes.io/instance: spillway
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/name: spillway
        app.kubernetes.io/version: v0.1.0
      # A scheduler reads its configuration once, so a change must roll the pods.
      annotations: {"checksum/config":"ee92fff0592dec1c55f8d6b4cb8fa66975d49d35726e0ce06f408cb9135673af"}
    spec:
      serviceAccountName: spillway-scheduler
      priorityClassName: spillway
      # Service links would set SPILLWAY_* variables, which are settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      nodeSelector: {"kubernetes.io/os":"linux"}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
                  - {key: virtualization, operator: NotIn, values: [virtualnode2]}
                  - {key: k8s.aliyun.com/vnode, operator: NotIn, values: ["true"]}
                  - {key: node.kubernetes.io/instance-type, operator: NotIn, values: [eklet]}
                  - {key: bursting.cci.io/node-type, operator: NotIn, values: [virtual-kubelet]}
                  - {key: liqo.io/type, operator: NotIn, values: [virtual-node]}
                  - {key: virtual-node.interlink/type, operator: NotIn, values: [virtual-kubelet]}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          # Required across nodes only: a cluster need not label its zones.
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: spillway
              app.kubernetes.io/instance: "spillway"
              app.kubernetes.io/component: scheduler
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          # Required across nodes only: a cluster need not label its zones.
          whenUnsatisfiable: ScheduleAnyway
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: spillway
              app.kubernetes.io/instance: "spillway"
              app.kubernetes.io/component: scheduler
      containers:
        - name: scheduler
          image: "spillway:v0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          command: [/spillway-scheduler]
          args:
            - --config=/etc/spillway/scheduler/scheduler.yaml
          ports:
            - {name: https, containerPort: 10259}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {"requests":{"cpu":"100m","memory":"512Mi"}}
          volumeMounts:
            - {name: config, mountPath: /etc/spillway/scheduler, readOnly: true}
      volumes:
        - {name: config, configMap: {name: spillway-scheduler}}
---
# Source: spillway/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: spillway
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
webhooks:
  - name: spill.spillway.dev
    admissionReviewVersions: [v1]
    timeoutSeconds: 3
    clientConfig:
      service:
        name: spillway
        namespace: "spillway-system"
        path: /mutate/pods
        port: 443
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","spillway-system"]
        - {key: spillway.dev/burst, operator: In, values: [enabled]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded
    sideEffects: NoneOnDryRun
  # A replica that answers keeps Spillway's new pods from evicting anyone.
  - name: own-pods.spillway.dev
    admissionReviewVersions: [v1]
    timeoutSeconds: 3
    clientConfig:
      service:
        name: spillway
        namespace: "spillway-system"
        path: /mutate/own-pods
        port: 443
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: ["spillway-system"]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: of-the-preempting-class
        expression: object.spec.?priorityClassName.orValue('') == 'spillway'
    failurePolicy: Ignore
    sideEffects: None
  # It sees only Spillway's own dry runs, from which a replica learns the addresses that the API server calls from.
  - name: source.spillway.dev
    admissionReviewVersions: [v1]
    timeoutSeconds: 3
    clientConfig:
      service:
        name: spillway
        namespace: "spillway-system"
        path: /mutate/source
        port: 443
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: ["spillway-system"]}
    objectSelector:
      matchLabels: {spillway.dev/probe: spillway}
    rules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE], scope: Namespaced}
    failurePolicy: Ignore
    sideEffects: None
---
# Source: spillway/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: spillway
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
webhooks:
  - name: priority.spillway.dev
    failurePolicy: Fail
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1]
    timeoutSeconds: 3
    clientConfig:
      service:
        name: spillway
        namespace: "spillway-system"
        path: /validate/pods
        port: 443
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","spillway-system"]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE], scope: Namespaced}
    # The API server judges these itself, so no other pod depends on Spillway being up.
    matchConditions:
      - name: above-threshold
        expression: has(object.spec.priority) && object.spec.priority > 0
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
      - name: not-in-the-table-of-grants
        expression: >-
          !(has(object.spec.priority) && object.spec.priority > 0
          && (oldObject == null || has(request.subResource) && request.subResource == 'resize'
          || has(object.spec.activeDeadlineSeconds) && !has(oldObject.spec.activeDeadlineSeconds))
          && authorizer.serviceAccount('spillway-system', 'spillway-grants').group('spillway.dev').resource('grants')
          .namespace('spillway-system').name(request.namespace + ':' + object.spec.?priorityClassName.orValue(''))
          .check('use').reason().contains('of ClusterRole "spillway-grants"')
          && authorizer.serviceAccount('spillway-system', 'spillway-grants.' + object.spec.?priorityClassName.orValue(''))
          .group('spillway.dev').resource('grants').namespace(request.namespace)
          .check('use').reason().contains('of ClusterRole "spillway-grants-use"'))
  # With no answer, the API server's own quota admission holds these pods to their grants.
  - name: granted.priority.spillway.dev
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1]
    timeoutSeconds: 3
    clientConfig:
      service:
        name: spillway
        namespace: "spillway-system"
        path: /validate/pods
        port: 443
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","spillway-system"]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE], scope: Namespaced}
    # The API server judges these itself, so no other pod depends on Spillway being up.
    matchConditions:
      - name: above-threshold
        expression: has(object.spec.priority) && object.spec.priority > 0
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
      - name: in-the-table-of-grants
        expression: >-
          has(object.spec.priority) && object.spec.priority > 0
          && (oldObject == null || has(request.subResource) && request.subResource == 'resize'
          || has(object.spec.activeDeadlineSeconds) && !has(oldObject.spec.activeDeadlineSeconds))
          && authorizer.serviceAccount('spillway-system', 'spillway-grants').group('spillway.dev').resource('grants')
          .namespace('spillway-system').name(request.namespace + ':' + object.spec.?priorityClassName.orValue(''))
          .check('use').reason().contains('of ClusterRole "spillway-grants"')
          && authorizer.serviceAccount('spillway-system', 'spillway-grants.' + object.spec.?priorityClassName.orValue(''))
          .group('spillway.dev').resource('grants').namespace(request.namespace)
          .check('use').reason().contains('of ClusterRole "spillway-grants-use"')
  - name: drain.spillway.dev
    admissionReviewVersions: [v1]
    timeoutSeconds: 3
    clientConfig:
      service:
        name: spillway
        namespace: "spillway-system"
        path: /validate/evictions
        port: 443
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","spillway-system"]
        - {key: spillway.dev/burst, operator: In, values: [enabled]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: not-by-spillway
        expression: request.userInfo.username != 'system:serviceaccount:spillway-system:spillway'
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
  - name: replicasets.spillway.dev
    admissionReviewVersions: [v1]
    timeoutSeconds: 3
    clientConfig:
      service:
        name: spillway
        namespace: "spillway-system"
        path: /validate/replicasets
        port: 443
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","spillway-system"]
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
---
# Source: spillway/templates/flowschema.yaml
# Kubernetes does this for kube-system alone. Elsewhere a renewal queues behind its client's other calls.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: spillway-leader-election
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: spillway, namespace: "spillway-system"}}
        - {kind: ServiceAccount, serviceAccount: {name: spillway-scheduler, namespace: "spillway-system"}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], namespaces: ["spillway-system"]}
---
# Source: spillway/templates/grants.yaml
# RBAC would let Spillway write any of its own rights into the table.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spillway-grants
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: [v1]
        resources: [clusterroles]
        resourceNames: [spillway-grants]
        operations: [CREATE, UPDATE]
  validations:
    - message: the table of grants holds named grants, and no other right
      expression: >-
        !has(object.rules) || object.rules == null || object.rules.all(r, r.apiGroups == ['spillway.dev']
        && r.resources == ['grants'] && r.verbs == ['use'] && has(r.resourceNames) && size(r.resourceNames) > 0)
---
# Source: spillway/templates/grants.yaml
# RBAC would let Spillway delete any RoleBinding, and a namespace's admin make a grant's outlast its quota.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spillway-grants-use
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: [v1]
        resources: [rolebindings]
        operations: [CREATE, UPDATE, DELETE]
  variables:
    - name: binding
      expression: "request.operation == 'CREATE' ? object : oldObject"
    - name: ofAGrant
      expression: >-
        variables.binding.roleRef.kind == 'ClusterRole' && variables.binding.roleRef.name == 'spillway-grants-use'
        && request.namespace != 'spillway-system'
  validations:
    - message: Spillway writes the RoleBindings of grants, and no others
      expression: >-
        variables.ofAGrant || request.userInfo.username != 'system:serviceaccount:spillway-system:spillway'
    - message: a grant's RoleBinding must go with its quota, so its owners, finalizers and label cannot change
      expression: >-
        !variables.ofAGrant || request.operation != 'UPDATE'
        || object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?finalizers.orValue([]).all(f, f in oldObject.metadata.?finalizers.orValue([]))
        && object.metadata.?labels[?'spillway.dev/grants'] == oldObject.metadata.?labels[?'spillway.dev/grants']
    # The other ways to delete add a finalizer, which a dependent can hold for ever.
    - message: a grant's RoleBinding must go with its quota, so it can be deleted only in the background
      expression: >-
        !variables.ofAGrant || request.operation != 'DELETE'
        || request.options.?propagationPolicy.orValue('Background') == 'Background'
        && !request.options.?orphanDependents.orValue(false)
---
# Source: spillway/templates/shadows.yaml
# The right to create pods would otherwise reach the nodes, and every Secret and ServiceAccount of the namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spillway-shadow
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: shadow
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "spillway-system"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: by-spillway
      expression: request.userInfo.username == 'system:serviceaccount:spillway-system:spillway'
  validations:
    - message: a shadow has the shadows' class, the default ServiceAccount, and no node of its own choosing
      expression: >-
        object.spec.?priorityClassName.orValue('') == 'spillway-shadow' && object.spec.serviceAccountName == 'default'
        && !has(object.spec.nodeName)
    - message: a shadow has one container, no volume, and no namespace of the host
      expression: >-
        size(object.spec.containers) == 1 && !has(object.spec.initContainers) && !has(object.spec.volumes)
        && !has(object.spec.hostNetwork) && !has(object.spec.hostPID) && !has(object.spec.hostIPC)
    - message: a shadow's container has no privilege, no port and no Secret
      expression: >-
        object.spec.containers.all(c, !c.?securityContext.?allowPrivilegeEscalation.orValue(true)
        && !c.securityContext.?capabilities.?add.hasValue() && !has(c.securityContext.windowsOptions) && !has(c.ports) && !has(c.envFrom)
        && c.?env.orValue([]).all(e, !e.?valueFrom.?secretKeyRef.hasValue()))
---
# Source: spillway/templates/grants.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: spillway-grants
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  policyName: spillway-grants
  validationActions: [Deny]
---
# Source: spillway/templates/grants.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: spillway-grants-use
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  policyName: spillway-grants-use
  validationActions: [Deny]
---
# Source: spillway/templates/shadows.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: spillway-shadow
  labels:
    app.kubernetes.io/name: spillway
    app.kubernetes.io/instance: "spillway"
    app.kubernetes.io/component: shadow
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  policyName: spillway-shadow
  validationActions: [Deny]
