// Package provider knows the kinds of virtual node: how to recognise each, and what it cannot run.
package provider

import (
	"slices"

	v1 "k8s.io/api/core/v1"
)

// Mark is a label or a taint. An empty Value matches any.
type Mark struct{ Key, Value string }

// Preset describes one provider.
type Preset struct {
	Name string
	// Labels and Taints are what the provider's nodes carry. The taints are those that a spilled pod tolerates.
	Labels, Taints []Mark
	Limits         Limits
	// Foreign nodes are reached by a scheduler of their own: they are neither real capacity nor targets.
	Foreign bool
}

// The marks that many providers share.
var (
	kubeletLabel = Mark{"type", "virtual-kubelet"}
	kubeletTaint = Mark{Key: "virtual-kubelet.io/provider"}
)

const gigabyte = 1_000_000_000 // as the ACI provider counts it

// presets is in order of recognition: the most specific first, and generic last.
var presets = []*Preset{
	{Name: "admiralty", Foreign: true,
		Labels: []Mark{{kubeletTaint.Key, "admiralty"}}, Taints: []Mark{{kubeletTaint.Key, "admiralty"}}},
	{Name: "fargate", Foreign: true,
		Labels: []Mark{{"eks.amazonaws.com/compute-type", "fargate"}}, Taints: []Mark{{"eks.amazonaws.com/compute-type", "fargate"}}},
	{Name: "azure-vn2",
		Labels: []Mark{{"virtualization", "virtualnode2"}}, Taints: []Mark{kubeletTaint},
		Limits: Limits{CPU: 31_000, Memory: 240 * gigabyte, Denied: []Feature{windows, NetworkPolicy, netAdmin, unboundVolumeClaims}}},
	{Name: "azure-aci",
		Labels: []Mark{kubeletLabel}, Taints: []Mark{{kubeletTaint.Key, "azure"}, {Key: "azure.com/aci"}},
		Limits: Limits{CPU: 4000, Memory: 16 * gigabyte, Containers: 60, Volumes: 20,
			DefaultCPU: 1000, DefaultMemory: 3 * gigabyte / 2,
			Denied: []Feature{persistentVolumeClaims, hostPath, downwardAPI, csi, hostAliases, lifecycleHooks, startupProbes,
				argsWithoutCommand, initContainerResources, initContainerPorts, initContainerProbes, NetworkPolicy, netAdmin, unboundVolumeClaims}}},
	{Name: "alibaba-eci",
		Labels: []Mark{{"k8s.aliyun.com/vnode", "true"}, kubeletLabel},
		Taints: []Mark{{kubeletTaint.Key, "alibabacloud"}, {"k8s.aliyun.com/vnode", "true"}},
		Limits: Limits{CPU: 64_000, Containers: 20, Volumes: 20, Denied: []Feature{hostPath, hostNetwork, privileged, unboundVolumeClaims}}},
	{Name: "tencent-eklet",
		Labels: []Mark{{v1.LabelInstanceTypeStable, "eklet"}}, Taints: []Mark{{Key: "eks.tke.cloud.tencent.com/eklet"}},
		Limits: Limits{Denied: []Feature{hostPath, hostPorts, unboundVolumeClaims}}},
	{Name: "liqo",
		Labels: []Mark{{"liqo.io/type", "virtual-node"}}, Taints: []Mark{{"virtual-node.liqo.io/not-allowed", "true"}},
		Limits: Limits{Denied: []Feature{hostNetwork, hostPID, hostIPC, namespaceNotOffloaded, unboundVolumeClaims}}},
	{Name: "interlink",
		Labels: []Mark{{"virtual-node.interlink/type", "virtual-kubelet"}}, Taints: []Mark{{"virtual-node.interlink/no-schedule", "true"}},
		Limits: Limits{Denied: []Feature{persistentVolumeClaims, hostPath, downwardAPI, projected, csi, azureFiles, otherVolumes, unboundVolumeClaims}}},
	Generic,
}

// Generic is any virtual-kubelet node that no other preset claims.
var Generic = &Preset{Name: "generic",
	Labels: []Mark{kubeletLabel}, Taints: []Mark{kubeletTaint},
	Limits: Limits{Denied: []Feature{hostPath, hostNetwork, hostPID, hostIPC, unboundVolumeClaims}}}

// Named returns the preset that a target may name, or nil.
func Named(name string) *Preset {
	if i := slices.IndexFunc(presets, func(p *Preset) bool { return p.Name == name && !p.Foreign }); i >= 0 {
		return presets[i]
	}
	return nil
}

// Names lists the presets that a target may name.
func Names() []string {
	var list []string
	for _, p := range presets {
		if !p.Foreign {
			list = append(list, p.Name)
		}
	}
	return list
}

// Recognise returns the most specific preset for a node, or nil for a real node.
func Recognise(node *v1.Node) *Preset {
	for _, p := range presets {
		// A shared mark says that a node is virtual, but not whose it is.
		if p.marks(node, p == Generic) {
			return p
		}
	}
	return nil
}

// Resembles reports whether the node has any of the preset's marks, shared ones included.
func (p *Preset) Resembles(node *v1.Node) bool { return p.marks(node, true) }

func (p *Preset) marks(node *v1.Node, shared bool) bool {
	for _, m := range p.Labels {
		if (shared || m != kubeletLabel) && node.Labels[m.Key] == m.Value {
			return true
		}
	}
	for _, m := range p.Taints {
		if (shared || m != kubeletTaint) && slices.ContainsFunc(node.Spec.Taints, m.is) {
			return true
		}
	}
	return false
}

func (m Mark) is(t v1.Taint) bool { return t.Key == m.Key && (m.Value == "" || m.Value == t.Value) }

// Tolerations returns those that a pod needs for the node. They name the exact value, because tolerating a shared key
// would let it onto other providers' nodes.
func (p *Preset) Tolerations(node *v1.Node) []v1.Toleration {
	var list []v1.Toleration
	for _, t := range node.Spec.Taints {
		if slices.ContainsFunc(p.Taints, func(m Mark) bool { return m.Key == t.Key }) || kubeletTaint.is(t) {
			list = append(list, v1.Toleration{Key: t.Key, Operator: v1.TolerationOpEqual, Value: t.Value, Effect: t.Effect})
		}
	}
	return list
}

// Label returns a label of the node that no real node has.
func (p *Preset) Label(node *v1.Node) (Mark, bool) {
	for _, m := range slices.Concat(p.Labels, Generic.Labels) {
		if node.Labels[m.Key] == m.Value {
			return m, true
		}
	}
	return Mark{}, false
}
