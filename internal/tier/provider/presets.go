package provider

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
)

const (
	gigabyte = 1_000_000_000 // as the ACI provider counts it
	gibibyte = 1 << 30
	// What the ACI provider gives a container that asks for none.
	aciCPU, aciMemory = 1000, 3 * gigabyte / 2

	// A pod that is given up on too soon pulls its image again elsewhere, so these are generous. ACI pulls every image
	// anew, and interLink's pods wait in a batch queue.
	usualStart, aciStart, batchStart = 15 * time.Minute, 30 * time.Minute, 24 * time.Hour
)

var (
	// No preset's provider is known to enforce the cluster's NetworkPolicies unless it is set up to.
	everywhere     = []Feature{NetworkPolicy, unboundVolumeClaims}
	hostNamespaces = []Feature{hostNetwork, hostPID, hostIPC}
	// The virtual-kubelet library resolves variables before a provider sees the pod. It refuses the first kind, with no
	// status, and leaves the others unset.
	unresolved = []Feature{statusFieldRefs, resourceFieldRefs, fileKeyRefs}
	wholeCores = Rounding{CPU: 1000}
)

// presets is in order of recognition: the most specific first, and generic last.
var presets = []*Preset{
	{Name: "admiralty", Foreign: true,
		Labels: []Mark{{kubeletTaint.Key, "admiralty"}}, Taints: []Mark{{kubeletTaint.Key, "admiralty"}}},
	{Name: "fargate", Foreign: true,
		Labels: []Mark{{"eks.amazonaws.com/compute-type", "fargate"}},
		Taints: []Mark{{"eks.amazonaws.com/compute-type", "fargate"}}},
	azureVN2, azureACI, alibabaECI, alibabaACS, tencentEklet, volcengineVCI, huaweiCCI, baiduBCI, liqo, interLink,
	Generic,
}

var azureVN2 = &Preset{Name: "azure-vn2",
	Source: "microsoft/virtualnodesOnAzureContainerInstances 1.3409, its documentation",
	Labels: []Mark{{"virtualization", "virtualnode2"}}, Taints: []Mark{kubeletTaint},
	Limits: Limits{CPU: 31_000, Memory: 240 * gigabyte, StartTimeout: aciStart, Sizing: Sizing{Rounding: wholeCores},
		Denied: slices.Concat([]Feature{windows, netAdmin, hostPath, hostPorts}, hostNamespaces, everywhere)}}

// Its node has no kubernetes.io/arch label. It sends a memory limit under 100M as 0, and whether ACI takes that is not
// known. Whole cores rest on a report of 2020: by that, 250m and 512Mi cost about 3.5 times their requests.
var azureACI = &Preset{Name: "azure-aci", Source: "virtual-kubelet/azure-aci v1.6.4",
	Labels: []Mark{kubeletLabel}, Taints: []Mark{{kubeletTaint.Key, "azure"}, {Key: "azure.com/aci"}},
	// No node says whether it has a subnet. That of AKS's add-on always has one, and only that has this name by default.
	allowedOn: map[string][]Feature{"virtual-node-aci-linux": {ports}},
	Limits: Limits{CPU: 4000, Memory: 16 * gigabyte, Containers: 60, Volumes: 20, StartTimeout: aciStart,
		Sizing: Sizing{containerCPU: aciCPU, containerMemory: aciMemory, Rounding: wholeCores},
		Denied: slices.Concat(
			// It refuses these.
			[]Feature{limitsAboveRequests, persistentVolumeClaims, hostPath, downwardAPI, csi, otherVolumes,
				grpcProbes, tcpProbes, startupProbes, lifecycleHooks, argsWithoutCommand,
				initContainerResources, initContainerPorts, initContainerProbes},
			unresolved,
			// It drops these. A sidecar becomes an init container that never ends.
			[]Feature{projected, subPaths, volumeItems, volumeModes, probeHosts, sidecars, workingDir,
				podResources, hostAliases, hostPorts, sharedProcesses, netAdmin},
			// With no subnet, it gives a pod with a port a public address.
			[]Feature{ports},
			hostNamespaces, everywhere),
		Altered: []Alteration{
			{serviceAccountToken, "mounts no bound service account token"},
			{securityContext, "ignores securityContext"},
			{probeHeaders, "sends probes without their headers"},
			{hostname, "ignores spec.hostname"},
		}}}

var alibabaECI = &Preset{Name: "alibaba-eci", Source: "Elastic Container Instance's documentation, June 2026",
	Labels: []Mark{{"k8s.aliyun.com/vnode", "true"}, kubeletLabel},
	Taints: []Mark{{kubeletTaint.Key, "alibabacloud"}, {"k8s.aliyun.com/vnode", "true"}},
	Limits: Limits{CPU: 64_000, Memory: 512 * gibibyte, Containers: 20, Volumes: 20, StartTimeout: usualStart,
		Denied: slices.Concat([]Feature{hostPath, hostPorts, privileged}, hostNamespaces, everywhere),
		// The sizes that every region has.
		Sizing: Sizing{podCPU: 2000, podMemory: 4 * gibibyte, Rounding: Rounding{sizes: []fixedSize{
			{250, []float64{0.5, 1}}, {500, []float64{1, 2}}, {1000, []float64{2, 4, 8}}, {2000, []float64{1, 2, 4, 8, 16}},
			{4000, []float64{2, 4, 8, 16, 32}}, {8000, []float64{4, 8, 16, 32, 64}}, {12_000, []float64{12, 24, 48, 96}},
			{16_000, []float64{16, 32, 64, 128}}, {24_000, []float64{24, 48, 96, 192}}, {32_000, []float64{32, 64, 128, 256}},
			{52_000, []float64{96, 192, 384}}, {64_000, []float64{128, 256, 512}},
		}}}}}

// ACS shares ECI's nodes, and takes the pods that ask for it. So only a target that names it gets this preset.
var alibabaACS = &Preset{Name: "alibaba-acs", Source: "Container Compute Service's documentation of pods",
	Labels: alibabaECI.Labels, Taints: alibabaECI.Taints,
	SharesNodesOf: alibabaECI, PodLabels: map[string]string{"alibabacloud.com/acs": "true"},
	Limits: Limits{CPU: 16_000, Memory: 128 * gibibyte, StartTimeout: usualStart,
		Denied: slices.Concat([]Feature{hostPath, hostPorts, privileged, userNamespaces}, hostNamespaces, everywhere),
		Sizing: Sizing{podCPU: 2000, podMemory: 4 * gibibyte, billsLimits: true, Rounding: Rounding{sizes: acsSizes()}}}}

// acsSizes are those of the general-purpose class. Up to 16 cores, it sells half cores with 1 to 8 GiB for each core.
func acsSizes() []fixedSize {
	sizes := []fixedSize{{250, []float64{0.5, 1, 2}}}
	for cpu := int64(500); cpu <= 16_000; cpu += 500 {
		size := fixedSize{cpu: cpu}
		for gibibytes := roundUp(cpu, 1000) / 1000; gibibytes <= 8*cpu/1000; gibibytes++ {
			size.gibibytes = append(size.gibibytes, float64(gibibytes))
		}
		sizes = append(sizes, size)
	}
	for _, cores := range []float64{24, 32, 48, 64} {
		sizes = append(sizes, fixedSize{int64(cores) * 1000, []float64{cores, 2 * cores, 4 * cores, 8 * cores}})
	}
	return sizes
}

// Its published scheduler ignores a pod's own AUTO_SCALE_EKS annotation, so shadows stay off its nodes by affinity.
var tencentEklet = &Preset{Name: "tencent-eklet",
	Source: "Tencent Kubernetes Engine's documentation of super nodes, December 2024",
	Labels: []Mark{{v1.LabelInstanceTypeStable, "eklet"}}, Taints: []Mark{{Key: "eks.tke.cloud.tencent.com/eklet"}},
	Limits: Limits{StartTimeout: usualStart,
		Denied: slices.Concat([]Feature{hostPath, hostPorts}, hostNamespaces, everywhere)}}

// The next three are built on virtual-kubelet, and are not known to resolve variables themselves.

var volcengineVCI = &Preset{Name: "volcengine-vci", Source: "BytePlus's documentation of VCI",
	Labels: []Mark{kubeletLabel}, Taints: []Mark{{"vci.vke.volcengine.com/node-type", "vci"}},
	Limits: Limits{Containers: 20, Volumes: 15, StartTimeout: usualStart,
		Denied: slices.Concat([]Feature{hostPath, hostPorts, privileged}, hostNamespaces, unresolved, everywhere)}}

// Its label and its taint come from published scripts and their output, not from its manual.
var huaweiCCI = &Preset{Name: "huawei-cci", Source: "Cloud Container Instance's documentation, August 2025",
	Labels: []Mark{{"bursting.cci.io/node-type", "virtual-kubelet"}},
	Taints: []Mark{{Key: "bursting.cci.io/no-schedule"}},
	Limits: Limits{StartTimeout: usualStart,
		Denied: slices.Concat(
			[]Feature{noRequests, hostPath, hostPorts, privileged}, hostNamespaces, unresolved, everywhere)}}

var baiduBCI = &Preset{Name: "baidu-bci", Source: "Baidu Container Instance's documentation, September 2024",
	Labels: []Mark{kubeletLabel}, Taints: []Mark{{kubeletTaint.Key, "baidu"}},
	Limits: Limits{CPU: 16_000, Memory: 64 * gibibyte, Containers: 20, StartTimeout: usualStart,
		Denied: slices.Concat([]Feature{hostPath, hostPorts}, hostNamespaces, unresolved, everywhere),
		Sizing: Sizing{podCPU: 1000, podMemory: 2 * gibibyte, billsLimits: true, Rounding: Rounding{sizes: []fixedSize{
			{250, []float64{0.5, 1, 2}}, {500, []float64{1, 2, 3, 4}}, {1000, []float64{1, 2, 4, 8}},
			{2000, []float64{4, 8, 16}}, {4000, []float64{8, 16, 32}}, {8000, []float64{16, 32}},
			{12_000, []float64{24, 48}}, {16_000, []float64{32, 64}}, {32_000, []float64{64, 128}},
		}}}}}

// Liqo hands containers and volumes to another cluster's kubelet as they are. What they name of a node is that
// cluster's, and of claims it has only those of Liqo's own storage class.
var liqo = &Preset{Name: "liqo", Source: "liqotech/liqo v1.2.0",
	Labels: []Mark{{"liqo.io/type", "virtual-node"}}, Taints: []Mark{{"virtual-node.liqo.io/not-allowed", "true"}},
	Limits: Limits{StartTimeout: usualStart,
		Denied: slices.Concat(
			[]Feature{namespaceNotOffloaded, hostPath, hostPorts, persistentVolumeClaims, csi, podResources, userNamespaces},
			// It copies a stored pod's spread, whose selector has these keys already. The other API server refuses that.
			[]Feature{spreadLabelKeys},
			hostNamespaces, everywhere)}}

var interLink = &Preset{Name: "interlink", Source: "interlink-hq/interLink 0.6.2",
	Labels: []Mark{{"virtual-node.interlink/type", "virtual-kubelet"}},
	Taints: []Mark{{"virtual-node.interlink/no-schedule", "true"}},
	Limits: Limits{StartTimeout: batchStart, RevertsLabels: true,
		Denied: slices.Concat(
			// With no tunnel a pod's address is 127.0.0.1, for which the API server refuses its Service's whole EndpointSlice.
			[]Feature{Service, persistentVolumeClaims, hostPath, csi, azureFiles, otherVolumes, otherProjections},
			unresolved,
			// These are left to a site's plugin.
			[]Feature{subPaths, volumeItems, grpcProbes, tcpProbes, lifecycleHooks, sidecars, hostPorts, netAdmin},
			hostNamespaces, everywhere),
		Altered: []Alteration{
			{securityContext, "leaves securityContext to its plugin, which may ignore it"},
			{probes, "leaves probes to its plugin, which may run none"},
			{ports, "lets nothing in the cluster reach the pod's ports, unless it has a tunnel"},
		}}}

// Generic is any virtual-kubelet node that no other preset claims. It knows only what the library does: what
// else such a provider can mount or probe is not known, and is not denied.
var Generic = &Preset{Name: "generic", Source: "virtual-kubelet/virtual-kubelet v1.14.1",
	Labels: []Mark{kubeletLabel}, Taints: []Mark{kubeletTaint},
	Limits: Limits{StartTimeout: usualStart,
		Denied: slices.Concat([]Feature{hostPath}, hostNamespaces, unresolved, everywhere)}}
