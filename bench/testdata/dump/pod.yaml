# A Deployment's running pod, with a proxy beside its container. The benchmark replaces the words that start with "x".
apiVersion: v1
kind: Pod
metadata:
  name: app-xAPP-7d9c6b5f48-xINDEX
  generateName: app-xAPP-7d9c6b5f48-
  namespace: team-xTEAM
  uid: c4a8e2f0-61bd-4d37-b259-1e7adxINDEX
  resourceVersion: "81234567"
  creationTimestamp: "2026-02-01T10:00:00Z"
  annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090", checksum/config: 3f7a1c9e5b2d8046a1f3e7c95b0d2468ace13579bdf02468xAPP}
  labels: {app.kubernetes.io/name: app-xAPP, app.kubernetes.io/part-of: team-xTEAM, app.kubernetes.io/version: v4, pod-template-hash: 7d9c6b5f48}
  ownerReferences:
  - {apiVersion: apps/v1, kind: ReplicaSet, name: app-xAPP-7d9c6b5f48, uid: 9d20b6c1-f485-4a13-8c7e-35d0axAPP, controller: true, blockOwnerDeletion: true}
spec:
  containers:
  - name: app
    image: teams/app-xAPP:v4
    imagePullPolicy: IfNotPresent
    args: [--listen=:8080, --config=/etc/app/config.yaml]
    env:
    - {name: LOG_LEVEL, value: info}
    - {name: SERVICE_NAME, value: app-xAPP}
    - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
    - {name: DATABASE, valueFrom: {secretKeyRef: {name: app-xAPP, key: database}}}
    ports: [{name: http, containerPort: 8080, protocol: TCP}]
    livenessProbe: &probe
      {httpGet: {path: /healthz, port: http, scheme: HTTP}, periodSeconds: 10, timeoutSeconds: 1, successThreshold: 1, failureThreshold: 3}
    readinessProbe: *probe
    resources: {requests: {cpu: 400m, memory: xMEMORY}, limits: {memory: 2Gi}}
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, readOnlyRootFilesystem: true}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - {name: config, mountPath: /etc/app}
    - &token {name: kube-api-access-q7k2m, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  - name: proxy
    image: teams/proxy:v9
    imagePullPolicy: IfNotPresent
    resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {memory: 128Mi}}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts: [*token]
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: node-xNODE
  nodeSelector: {kubernetes.io/os: linux}
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: default-scheduler
  securityContext: {runAsNonRoot: true}
  serviceAccount: app-xAPP
  serviceAccountName: app-xAPP
  terminationGracePeriodSeconds: 30
  tolerations:
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  volumes:
  - {name: config, configMap: {name: app-xAPP, defaultMode: 420}}
  - name: kube-api-access-q7k2m
    projected:
      defaultMode: 420
      sources:
      - serviceAccountToken: {expirationSeconds: 3607, path: token}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
      - downwardAPI: {items: [{path: namespace, fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}]}
status:
  phase: Running
  qosClass: Burstable
  hostIP: 10.0.0.7
  hostIPs: [{ip: 10.0.0.7}]
  podIP: 10.64.0.12
  podIPs: [{ip: 10.64.0.12}]
  startTime: "2026-02-01T10:00:00Z"
  conditions:
  - &condition {type: PodReadyToStartContainers, status: "True", lastProbeTime: null, lastTransitionTime: "2026-02-01T10:00:02Z"}
  - {<<: *condition, type: Initialized}
  - {<<: *condition, type: Ready}
  - {<<: *condition, type: ContainersReady}
  - {<<: *condition, type: PodScheduled}
  containerStatuses:
  - &status
    name: app
    image: teams/app-xAPP:v4
    imageID: teams/app@sha256:6b1d3f5a7c9e0b2d4f6a8c1e3b5d7f9a0c2e4b6d8f1a3c5e7b9d0f2a4xAPP
    containerID: containerd://a0c2e4b6d8f1a3c5e7b9d0f2a46b1d3f5a7c9e0b2d4f6a8c1e3b5d7f9xINDEX
    allocatedResources: {cpu: 400m, memory: xMEMORY}
    resources: {requests: {cpu: 400m, memory: xMEMORY}, limits: {memory: 2Gi}}
    ready: true
    started: true
    restartCount: 0
    lastState: {}
    state: {running: {startedAt: "2026-02-01T10:00:02Z"}}
  - <<: *status
    name: proxy
    image: teams/proxy:v9
    allocatedResources: {cpu: 100m, memory: 64Mi}
    resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {memory: 128Mi}}
