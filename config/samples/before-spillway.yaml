# A made-up cluster that has spot nodes and no Spillway yet, to try "spillway savings" on.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
- {apiVersion: v1, kind: Namespace, metadata: {name: search}}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {namespace: search, name: index}
  spec: {maxUnavailable: 0, selector: {matchLabels: {app: index}}}
  status: {disruptionsAllowed: 0, currentHealthy: 2, desiredHealthy: 2, expectedPods: 2}
- apiVersion: v1
  kind: Node
  metadata: {name: spot-1, labels: {kubernetes.io/hostname: spot-1, karpenter.sh/capacity-type: spot}}
  status: &node {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Node
  metadata: {name: spot-2, labels: {kubernetes.io/hostname: spot-2, karpenter.sh/capacity-type: spot}}
  status: *node
- apiVersion: v1
  kind: Node
  metadata: {name: on-demand-1, labels: {kubernetes.io/hostname: on-demand-1, karpenter.sh/capacity-type: on-demand}}
  status: *node
- apiVersion: v1
  kind: Node
  metadata: {name: on-demand-2, labels: {kubernetes.io/hostname: on-demand-2, karpenter.sh/capacity-type: on-demand}}
  status: *node
- apiVersion: v1
  kind: Node
  metadata: {name: on-demand-3, labels: {kubernetes.io/hostname: on-demand-3, karpenter.sh/capacity-type: on-demand}}
  status: *node
- apiVersion: v1
  kind: Node
  metadata: {name: on-demand-4, labels: {kubernetes.io/hostname: on-demand-4, karpenter.sh/capacity-type: on-demand}}
  status: *node
- apiVersion: v1
  kind: Node
  metadata: {name: on-demand-5, labels: {kubernetes.io/hostname: on-demand-5, karpenter.sh/capacity-type: on-demand}}
  status: *node
- apiVersion: v1
  kind: Node
  metadata: {name: on-demand-6, labels: {kubernetes.io/hostname: on-demand-6, karpenter.sh/capacity-type: on-demand}}
  status: *node
- apiVersion: v1
  kind: Pod
  metadata: &web
    name: web-7d9c6b-0
    namespace: shop
    labels: {app: web, pod-template-hash: 7d9c6b}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-7d9c6b, uid: web, controller: true}]
  spec:
    nodeName: spot-1
    containers: &web-containers [{name: web, resources: {requests: {cpu: "2", memory: 6Gi}}}]
- {apiVersion: v1, kind: Pod, metadata: {<<: *web, name: web-7d9c6b-1}, spec: {nodeName: spot-2, containers: *web-containers}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *web, name: web-7d9c6b-2}, spec: {nodeName: on-demand-1, containers: *web-containers}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *web, name: web-7d9c6b-3}, spec: {nodeName: on-demand-1, containers: *web-containers}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *web, name: web-7d9c6b-4}, spec: {nodeName: on-demand-1, containers: *web-containers}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *web, name: web-7d9c6b-5}, spec: {nodeName: on-demand-2, containers: *web-containers}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *web, name: web-7d9c6b-6}, spec: {nodeName: on-demand-2, containers: *web-containers}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *web, name: web-7d9c6b-7}, spec: {nodeName: on-demand-2, containers: *web-containers}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *web, name: web-7d9c6b-8}, spec: {nodeName: on-demand-3, containers: *web-containers}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *web, name: web-7d9c6b-9}, spec: {nodeName: on-demand-3, containers: *web-containers}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *web, name: web-7d9c6b-10}, spec: {nodeName: on-demand-3, containers: *web-containers}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *web, name: web-7d9c6b-11}, spec: {nodeName: on-demand-3, containers: *web-containers}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *web, name: web-7d9c6b-12}, spec: {nodeName: on-demand-4, containers: *web-containers}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *web, name: web-7d9c6b-13}, spec: {nodeName: on-demand-4, containers: *web-containers}}
- apiVersion: v1
  kind: Pod
  metadata: &checkout
    name: checkout-7d9c6b-0
    namespace: shop
    labels: {app: checkout, pod-template-hash: 7d9c6b}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: checkout-7d9c6b, uid: checkout, controller: true}]
  spec:
    nodeName: spot-1
    containers: &checkout-containers [{name: checkout, resources: {requests: {cpu: "2", memory: 6Gi}}}]
- {apiVersion: v1, kind: Pod, metadata: {<<: *checkout, name: checkout-7d9c6b-1}, spec: {nodeName: on-demand-4, containers: *checkout-containers}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *checkout, name: checkout-7d9c6b-2}, spec: {nodeName: on-demand-4, containers: *checkout-containers}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *checkout, name: checkout-7d9c6b-3}, spec: {nodeName: on-demand-5, containers: *checkout-containers}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *checkout, name: checkout-7d9c6b-4}, spec: {nodeName: on-demand-5, containers: *checkout-containers}}
- apiVersion: v1
  kind: Pod
  metadata: &index
    name: index-0
    namespace: search
    labels: {app: index}
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: index, uid: index, controller: true}]
  spec:
    nodeName: on-demand-6
    containers: &index-containers [{name: index, resources: {requests: {cpu: "4", memory: 12Gi}}}]
- {apiVersion: v1, kind: Pod, metadata: {<<: *index, name: index-1}, spec: {nodeName: on-demand-6, containers: *index-containers}}
- apiVersion: v1
  kind: Pod
  metadata: &query
    name: query-7d9c6b-0
    namespace: search
    labels: {app: query, pod-template-hash: 7d9c6b}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: query-7d9c6b, uid: query, controller: true}]
  spec:
    nodeName: on-demand-5
    containers: &query-containers [{name: query, resources: {requests: {cpu: "2", memory: 6Gi}}}]
- {apiVersion: v1, kind: Pod, metadata: {<<: *query, name: query-7d9c6b-1}, spec: {nodeName: on-demand-5, containers: *query-containers}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *query, name: query-7d9c6b-2}, spec: {nodeName: on-demand-1, containers: *query-containers}}
