apiVersion: v1
kind: Node
metadata:
  name: node-xINDEX
  uid: 5e1f09aa-27c3-4b8e-a7d4-90f3bxINDEX
  resourceVersion: "81234567"
  creationTimestamp: "2026-01-05T09:00:00Z"
  annotations: {node.alpha.kubernetes.io/ttl: "0", volumes.kubernetes.io/controller-managed-attach-detach: "true"}
  labels:
    kubernetes.io/hostname: node-xINDEX
    kubernetes.io/arch: amd64
    kubernetes.io/os: linux
    karpenter.sh/capacity-type: xKIND
    node.kubernetes.io/instance-type: general-16
    topology.kubernetes.io/region: north
    topology.kubernetes.io/zone: north-a
spec: {podCIDR: 10.64.0.0/24, providerID: "sample:///north-a/node-xINDEX"}
status:
  addresses: [{type: InternalIP, address: 10.0.0.7}, {type: Hostname, address: node-xINDEX}]
  allocatable: {cpu: "16", memory: 64000000Ki, ephemeral-storage: "95551679124", hugepages-2Mi: "0", pods: "110"}
  capacity: {cpu: "16", memory: 65838892Ki, ephemeral-storage: 104845292Ki, hugepages-2Mi: "0", pods: "110"}
  daemonEndpoints: {kubeletEndpoint: {Port: 10250}}
  nodeInfo: {architecture: amd64, containerRuntimeVersion: "containerd://2.1.4", kernelVersion: 6.12.0, kubeletVersion: v1.37.2, operatingSystem: linux}
  conditions:
  - {type: MemoryPressure, status: "False", reason: KubeletReport, lastHeartbeatTime: "2026-02-01T10:00:00Z", lastTransitionTime: "2026-01-05T09:00:00Z"}
  - {type: DiskPressure, status: "False", reason: KubeletReport, lastHeartbeatTime: "2026-02-01T10:00:00Z", lastTransitionTime: "2026-01-05T09:00:00Z"}
  - {type: PIDPressure, status: "False", reason: KubeletReport, lastHeartbeatTime: "2026-02-01T10:00:00Z", lastTransitionTime: "2026-01-05T09:00:00Z"}
  - {type: Ready, status: "True", reason: KubeletReport, lastHeartbeatTime: "2026-02-01T10:00:00Z", lastTransitionTime: "2026-01-05T09:00:00Z"}
  images:
  - {sizeBytes: 12345678, names: ["teams/image-1:v4", "teams/image-1@sha256:4355a46b19d348dc2f57c046f8ef63d4538ebb936000f3c9ee954a27460dd865"]}
  - {sizeBytes: 22345678, names: ["teams/image-2:v4", "teams/image-2@sha256:53c234e5e8472b6ac51c1ae1cab3fe06fad053beb8ebfd8977b010655bfdd3c3"]}
  - {sizeBytes: 32345678, names: ["teams/image-3:v4", "teams/image-3@sha256:1121cfccd5913f0a63fec40a6ffd44ea64f9dc135c66634ba001d10bcf4302a2"]}
  - {sizeBytes: 42345678, names: ["teams/image-4:v4", "teams/image-4@sha256:7de1555df0c2700329e815b93b32c571c3ea54dc967b89e81ab73b9972b72d1d"]}
  - {sizeBytes: 52345678, names: ["teams/image-5:v4", "teams/image-5@sha256:f0b5c2c2211c8d67ed15e75e656c7862d086e9245420892a7de62cd9ec582a06"]}
  - {sizeBytes: 62345678, names: ["teams/image-6:v4", "teams/image-6@sha256:06e9d52c1720fca412803e3b07c4b228ff113e303f4c7ab94665319d832bbfb7"]}
  - {sizeBytes: 72345678, names: ["teams/image-7:v4", "teams/image-7@sha256:10159baf262b43a92d95db59dae1f72c645127301661e0a3ce4e38b295a97c58"]}
  - {sizeBytes: 82345678, names: ["teams/image-8:v4", "teams/image-8@sha256:aa67a169b0bba217aa0aa88a65346920c84c42447c36ba5f7ea65f422c1fe5d8"]}
  - {sizeBytes: 92345678, names: ["teams/image-9:v4", "teams/image-9@sha256:2e6d31a5983a91251bfae5aefa1c0a19d8ba3cf601d0e8a706b4cfa9661a6b8a"]}
  - {sizeBytes: 102345678, names: ["teams/image-10:v4", "teams/image-10@sha256:917df3320d778ddbaa5c5c7742bc4046bf803c36ed2b050f30844ed206783469"]}
  - {sizeBytes: 112345678, names: ["teams/image-11:v4", "teams/image-11@sha256:25d4f2a86deb5e2574bb3210b67bb24fcc4afb19f93a7b65a057daa874a9d18e"]}
  - {sizeBytes: 122345678, names: ["teams/image-12:v4", "teams/image-12@sha256:a1fb50e6c86fae1679ef3351296fd6713411a08cf8dd1790a4fd05fae8688164"]}
