# A made-up cluster, in the shape that this command writes:
#   kubectl get nodes,namespaces,pods,priorityclasses,resourcequotas -A -o yaml
apiVersion: v1
kind: List
items:

# Three real nodes for workloads, one for the control plane, and a virtual node.
- apiVersion: v1
  kind: Node
  metadata:
    name: node-1
    labels: {kubernetes.io/hostname: node-1, kubernetes.io/os: linux}
  status:
    allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: node-2
    labels: {kubernetes.io/hostname: node-2, kubernetes.io/os: linux}
  status:
    allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: node-3
    labels: {kubernetes.io/hostname: node-3, kubernetes.io/os: linux}
  status:
    allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: control-plane
    labels: {kubernetes.io/hostname: control-plane, kubernetes.io/os: linux}
  spec:
    taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
  status:
    allocatable: {cpu: "2", memory: 8Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: virtual-1
    labels: {kubernetes.io/hostname: virtual-1, kubernetes.io/os: linux, type: virtual-kubelet}
  spec:
    taints: [{key: virtual-kubelet.io/provider, value: sample, effect: NoSchedule}]
  status:
    allocatable: {cpu: "10000", memory: 4Ti, pods: "5000"}
    conditions: [{type: Ready, status: "True"}]

# Only "shop" has opted in to spilling.
- apiVersion: v1
  kind: Namespace
  metadata:
    name: shop
    labels: {spillway.dev/burst: enabled}
    annotations: {spillway.dev/burst-limit: "pods=12,cpu=16"}
- {apiVersion: v1, kind: Namespace, metadata: {name: default}}
- {apiVersion: v1, kind: Namespace, metadata: {name: kube-system}}
- {apiVersion: v1, kind: Namespace, metadata: {name: network}}
- {apiVersion: v1, kind: Namespace, metadata: {name: payments}}

# "payments" is granted four pods of the class "high".
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1000}
- apiVersion: v1
  kind: ResourceQuota
  metadata: {name: high, namespace: payments}
  spec:
    hard: {pods: "4"}
    scopeSelector:
      matchExpressions: [{scopeName: PriorityClass, operator: In, values: [high]}]

# What runs. The network plugin is outside kube-system, which the audit reports.
- apiVersion: v1
  kind: Pod
  metadata:
    name: coredns-5d78c-k2x9p
    namespace: kube-system
    labels: {pod-template-hash: 5d78c}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: coredns-5d78c, uid: coredns, controller: true}]
  spec:
    nodeName: node-1
    priorityClassName: system-cluster-critical
    priority: 2000000000
    containers: [{name: coredns, image: coredns, resources: {requests: {cpu: 100m, memory: 70Mi}}}]
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata:
    name: cni-7hq4d
    namespace: network
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: cni, uid: cni, controller: true}]
  spec:
    nodeName: node-1
    priorityClassName: system-node-critical
    priority: 2000001000
    containers: [{name: cni, image: cni, resources: {requests: {cpu: 250m, memory: 128Mi}}}]
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata:
    name: cni-b8m2w
    namespace: network
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: cni, uid: cni, controller: true}]
  spec:
    nodeName: node-2
    priorityClassName: system-node-critical
    priority: 2000001000
    containers: [{name: cni, image: cni, resources: {requests: {cpu: 250m, memory: 128Mi}}}]
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata:
    name: cni-zt6vn
    namespace: network
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: cni, uid: cni, controller: true}]
  spec:
    nodeName: node-3
    priorityClassName: system-node-critical
    priority: 2000001000
    containers: [{name: cni, image: cni, resources: {requests: {cpu: 250m, memory: 128Mi}}}]
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata:
    name: ledger-0
    namespace: payments
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: ledger, uid: ledger, controller: true}]
  spec:
    nodeName: node-2
    priorityClassName: high
    priority: 1000
    containers: [{name: ledger, image: ledger, resources: {requests: {cpu: 1, memory: 4Gi}}}]
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata:
    name: ledger-1
    namespace: payments
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: ledger, uid: ledger, controller: true}]
  spec:
    nodeName: node-3
    priorityClassName: high
    priority: 1000
    containers: [{name: ledger, image: ledger, resources: {requests: {cpu: 1, memory: 4Gi}}}]
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata:
    name: search-9f6b4-r5c7j
    namespace: shop
    labels: {pod-template-hash: 9f6b4}
    annotations: {spillway.dev/target: generic, spillway.dev/reason: no real node had room}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: search-9f6b4, uid: search, controller: true}]
  spec:
    nodeName: virtual-1
    containers: [{name: search, image: search, resources: {requests: {cpu: 4, memory: 8Gi}}}]
  status: {phase: Running}
