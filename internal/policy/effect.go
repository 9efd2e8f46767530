package policy

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/names"
)

// Apply returns the pod as a Spill leaves it, with why as its reason. It only adds, and does not change its argument.
func (d *Decision) Apply(pod *v1.Pod, why string) *v1.Pod {
	spilled := *pod
	spilled.Spec.Tolerations = slices.Concat(pod.Spec.Tolerations, d.Tolerations)
	spilled.Spec.Affinity = withNodeAffinity(pod, d.prefer, d.avoid)
	spilled.Labels = d.Target.labelsFor(pod)
	spilled.Annotations = labels.Merge(d.Target.annotations, pod.Annotations)
	spilled.Annotations[names.Reason], spilled.Annotations[names.Target] = why, d.Target.Name
	return &spilled
}

// labelsFor returns a pod's labels once it has spilled here.
func (t *Target) labelsFor(pod *v1.Pod) map[string]string {
	merged := labels.Merge(t.labels, pod.Labels)
	merged[names.Spilled] = "true"
	return merged
}

// nodeAffinityOf returns a shallow copy, which is empty if the pod has none.
func nodeAffinityOf(pod *v1.Pod) v1.NodeAffinity {
	return ptr.Deref(ptr.Deref(pod.Spec.Affinity, v1.Affinity{}).NodeAffinity, v1.NodeAffinity{})
}

// withNodeAffinity returns the pod's affinity with more preferences, and with some nodes ruled out.
func withNodeAffinity(pod *v1.Pod, prefer []v1.PreferredSchedulingTerm, avoid []string) *v1.Affinity {
	if len(prefer)+len(avoid) == 0 {
		return pod.Spec.Affinity
	}
	nodes := nodeAffinityOf(pod)
	preferred := slices.Clip(nodes.PreferredDuringSchedulingIgnoredDuringExecution)
	for _, term := range prefer {
		if !slices.ContainsFunc(preferred, func(own v1.PreferredSchedulingTerm) bool { return equality.Semantic.DeepEqual(own, term) }) {
			preferred = append(preferred, term)
		}
	}
	nodes.PreferredDuringSchedulingIgnoredDuringExecution = preferred
	if len(avoid) > 0 {
		nodes.RequiredDuringSchedulingIgnoredDuringExecution = without(nodes.RequiredDuringSchedulingIgnoredDuringExecution, avoid)
	}
	affinity := ptr.Deref(pod.Spec.Affinity, v1.Affinity{})
	affinity.NodeAffinity = &nodes
	return &affinity
}

func without(required *v1.NodeSelector, nodes []string) *v1.NodeSelector {
	if required == nil {
		return &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchFields: notNamed(nodes)}}}
	}
	// Terms are alternatives, so each must be narrowed. An empty one matches no node, and must stay so.
	terms := slices.Clone(required.NodeSelectorTerms)
	for i, term := range terms {
		if len(term.MatchExpressions)+len(term.MatchFields) > 0 {
			terms[i].MatchFields = slices.Concat(term.MatchFields, notNamed(nodes))
		}
	}
	return &v1.NodeSelector{NodeSelectorTerms: terms}
}

// notNamed needs a requirement for each name, since one on a field takes a single value.
func notNamed(nodes []string) []v1.NodeSelectorRequirement {
	var list []v1.NodeSelectorRequirement
	for _, name := range nodes {
		list = append(list, notIn(metav1.ObjectNameField, name))
	}
	return list
}

// Spilled is Apply for a pod's record, where the reason does not matter.
func (d *Decision) Spilled(p *Pod) *Pod { return NewPod(d.Apply(p.Object, "")) }
