# A made-up cluster with spot nodes, and no virtual node.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: spot-1
    labels: {kubernetes.io/hostname: spot-1, kubernetes.io/os: linux, karpenter.sh/capacity-type: spot}
  status:
    allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: spot-2
    labels: {kubernetes.io/hostname: spot-2, kubernetes.io/os: linux, karpenter.sh/capacity-type: spot}
  status:
    allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: on-demand-1
    labels: {kubernetes.io/hostname: on-demand-1, kubernetes.io/os: linux, karpenter.sh/capacity-type: on-demand}
  status:
    allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: on-demand-2
    labels: {kubernetes.io/hostname: on-demand-2, kubernetes.io/os: linux, karpenter.sh/capacity-type: on-demand}
  status:
    allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {spillway.dev/burst: enabled}}}
