# Spillway's settings file. The webhook configurations and RBAC follow it.
# A mode is enforce, warn or disabled.
config:
  burst:
    mode: enforce
    # Spilled pods move to real nodes, and ask a node autoscaler for those. See docs/autoscaler.md.
    moveBack: true
    # Real nodes, cheapest first. See docs/pools.md.
    # pools: [{name: spot, preset: spot}, {name: on-demand}]
  # An eviction that would take a Deployment down waits for the pod's replacement. See docs/drains.md.
  # drain: {mode: enforce, maxWait: 5m}
  priority:
    mode: enforce
    threshold: 0
    # Pods here need no grant. Known grants also work while Spillway is down, unless you add grantsWhenDown: false.
    exemptNamespaces: [kube-system]
  guards:
    replicaSets: enforce
    clusterRoles: disabled
    secrets: disabled

image:
  # Where you pushed the result of `make image`.
  repository: spillway
  # Empty: the chart's appVersion.
  tag: ""
  # sha256:...; takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Names every object. Empty: derived from the release's name.
fullnameOverride: ""

replicas: 2
# The memory covers the first sync of 5,000 nodes and 150,000 pods: see docs/performance.md.
resources:
  requests: {cpu: 100m, memory: 384Mi}
logLevel: 0
# How long a terminating replica keeps serving while the Service forgets it. Up to 10 s more if reviews still come.
shutdownDelaySeconds: 5
ports: {webhook: 9443, metrics: 8080}
# For control planes that cannot reach pod addresses. Each replica then needs a node of its own.
hostNetwork: false
nodeSelector: {}
tolerations: []
podLabels: {}
podAnnotations: {}

priorityClass:
  # An existing class. Empty: the chart creates one with this value.
  name: ""
  value: 1000000000
  # Spillway's pods evict others for room only while none of their Deployment serves. false: never.
  preemptWhenDown: true

webhooks:
  timeoutSeconds: 3
  # CIDR ranges that may call the webhooks. The API server needs no entry: see docs/security.md.
  allowedCallers: []
  # For both webhook configurations.
  annotations: {}

certificates:
  # selfManaged, certManager or existingSecret.
  mode: selfManaged
  certManager:
    # {name, kind, group}. Empty: the chart creates a CA and its Issuer.
    issuerRef: {}
  existingSecret:
    # A kubernetes.io/tls Secret valid for <name>.<namespace>.svc.
    name: ""
    # The PEM certificate of the CA that signed it.
    caBundle: ""
  # Accept only callers whose client certificate was signed by the CA in this ConfigMap.
  clientCA:
    configMap: ""
    key: ca.crt

# Runs `spillway audit` first, and stops the release if the settings would refuse a running workload.
audit:
  enabled: true
  # Also before upgrades. Set it for the upgrade that turns the priority guard to enforce.
  onUpgrade: false
  # Also for the Job that runs after an uninstall. No requests, so that they can start on real nodes that are full.
  resources: {}

# A second scheduler with the Spillway plugin, serving the profile config.burst.schedulerName, or else spillway-scheduler.
scheduler:
  enabled: false
  # Set it if config.burst.schedulerName names a profile that you run yourself.
  external: false
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 512Mi}
  # Empty: the cluster's version, when that is older than the scheduler's.
  emulatedVersion: ""
  clientQPS: 100

networkPolicy:
  enabled: false
  # NetworkPolicy peers. Empty: any source may reach that port.
  webhookFrom: []
  metricsFrom: []

monitoring:
  # These two need the Prometheus Operator's custom resources.
  serviceMonitor: {enabled: false, interval: 30s, labels: {}}
  alerts: {enabled: false, labels: {}}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}
