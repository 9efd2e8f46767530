package tier

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

// VirtualNode is a node that is not real capacity. It never changes.
type VirtualNode struct {
	// Node has the name, labels, taints, cordon, allocatable, features and readiness alone.
	Node *v1.Node
	// Target is nil if no pod may spill here.
	Target *Tier
	Preset *provider.Preset
	// Limits is the preset's, with the target's overrides.
	Limits provider.Limits
	// Ready is false for a cordoned node too.
	Ready       bool
	Allocatable fit.Resources
	// Tolerations are those that a pod spilling here gets.
	Tolerations []v1.Toleration
	// mark is a label of its own that no real node has, or zero.
	mark provider.Mark
}

// Classify returns nil for a real node.
func (l List) Classify(node *v1.Node) *VirtualNode {
	target, preset := l.targetOf(node)
	if preset == nil {
		return nil
	}
	return newVirtualNode(node, target, preset)
}

func newVirtualNode(node *v1.Node, target *Tier, preset *provider.Preset) *VirtualNode {
	slim := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: node.Labels},
		Spec:       v1.NodeSpec{Taints: node.Spec.Taints, Unschedulable: node.Spec.Unschedulable},
		Status:     v1.NodeStatus{Allocatable: node.Status.Allocatable, DeclaredFeatures: node.Status.DeclaredFeatures},
	}
	v := &VirtualNode{Node: slim, Target: target, Preset: preset, Limits: preset.Limits,
		Allocatable: fit.NewResources(node.Status.Allocatable), Tolerations: preset.Tolerations(node)}
	for _, c := range node.Status.Conditions {
		if c.Type == v1.NodeReady {
			slim.Status.Conditions = []v1.NodeCondition{{Type: c.Type, Status: c.Status}}
			v.Ready = c.Status == v1.ConditionTrue && !node.Spec.Unschedulable
		}
	}
	v.mark, _ = preset.Label(node)
	if target != nil {
		target.override(v)
	}
	return v
}

func (t *Tier) override(v *VirtualNode) {
	for _, key := range slices.Sorted(maps.Keys(v.Node.Labels)) {
		if v.mark.Key == "" && key != v1.LabelHostname && t.selectsByAlone(key, v.Node.Labels[key]) {
			v.mark = provider.Mark{Key: key, Value: v.Node.Labels[key]}
		}
	}
	if len(t.spec.Tolerations) > 0 {
		v.Tolerations = t.spec.Tolerations
	}
	l := &v.Limits
	allowed := func(f provider.Feature) bool {
		return slices.Contains(t.spec.Allow, string(f)) || v.Preset.AllowedOn(v.Node, f)
	}
	l.Denied = slices.DeleteFunc(slices.Clone(l.Denied), allowed)
	for _, name := range t.spec.Deny {
		if !slices.Contains(l.Denied, provider.Feature(name)) {
			l.Denied = append(l.Denied, provider.Feature(name))
		}
	}
	if q, err := quantity.Parse(string(t.spec.MaxCPU)); err == nil {
		l.CPU = quantity.Amount(v1.ResourceCPU, q)
	}
	if q, err := quantity.Parse(string(t.spec.MaxMemory)); err == nil {
		l.Memory = quantity.Amount(v1.ResourceMemory, q)
	}
	if t.spec.MaxContainers != nil {
		l.Containers = int(*t.spec.MaxContainers)
	}
	if t.spec.MaxVolumes != nil {
		l.Volumes = int(*t.spec.MaxVolumes)
	}
	if t.spec.StartTimeout != nil {
		l.StartTimeout = time.Duration(*t.spec.StartTimeout)
	}
	if steps, err := quantity.ParseCap(t.spec.Rounding); err == nil {
		l.Rounding = provider.Rounding{}
		l.Rounding.CPU, _ = steps.Get(v1.ResourceCPU)
		l.Rounding.Memory, _ = steps.Get(v1.ResourceMemory)
	}
}

// selectsByAlone reports whether every node with a label is the target's.
func (t *Tier) selectsByAlone(key, value string) bool {
	if t.selector == nil {
		return false
	}
	requirements, _ := t.selector.Requirements()
	return len(requirements) == 1 && t.selector.Matches(labels.Set{key: value})
}

// Deleted returns the node as it is once its object has gone: not ready.
func (v *VirtualNode) Deleted() *VirtualNode {
	deleted, node := *v, *v.Node
	node.Status.Conditions = nil
	deleted.Node, deleted.Ready = &node, false
	return &deleted
}

// TargetName is empty for a node of no target.
func (v *VirtualNode) TargetName() string {
	if v.Target == nil {
		return ""
	}
	return v.Target.Name
}

// Labelled reports whether a label tells the node from real ones.
func (v *VirtualNode) Labelled() bool { return v.mark.Key != "" }

// Priced reports whether the node's target has a price.
func (v *VirtualNode) Priced() bool { return v.Target != nil && v.Target.price != nil }

// Cost returns what an hour of a pod costs on the node, as an amount of quantity.Cost. With no price it is zero.
func (v *VirtualNode) Cost(requests fit.Resources, size provider.Size) int64 {
	if !v.Priced() {
		return 0
	}
	requests.MilliCPU, requests.Memory = v.Limits.Billed(size)
	return costOf(requests, v.Target.price)
}

// ToleratedBy reports whether a pod's tolerations let it onto the node.
func (v *VirtualNode) ToleratedBy(pod *v1.Pod) bool { return Tolerates(pod, v.Node.Spec.Taints) }

// Tolerates reports whether none of some taints keeps a pod off their node.
func Tolerates(pod *v1.Pod, taints []v1.Taint) bool {
	_, found := untolerated(taints, pod.Spec.Tolerations, nil)
	return !found
}

// Untolerated returns a taint that keeps a pod with both lists of tolerations off the node.
func (v *VirtualNode) Untolerated(own, added []v1.Toleration) (v1.Taint, bool) {
	return untolerated(v.Node.Spec.Taints, own, added)
}

func untolerated(taints []v1.Taint, own, added []v1.Toleration) (v1.Taint, bool) {
	for _, taint := range taints {
		if taint.Effect != v1.TaintEffectPreferNoSchedule && !tolerates(own, &taint) && !tolerates(added, &taint) {
			return taint, true
		}
	}
	return v1.Taint{}, false
}

func tolerates(tolerations []v1.Toleration, taint *v1.Taint) bool {
	return corev1helpers.TolerationsTolerateTaint(klog.Background(), tolerations, taint, true)
}
