package tier

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

// This file writes the node affinity that Spillway adds, in a form that leaves a node autoscaler's choice as it was.
// Karpenter takes only a pod's heaviest preference, and then the next if that cannot be met. It ignores a pod whose
// required affinity has matchFields, the hostname label, or an unknown label under karpenter.sh.

const (
	heaviest = 100
	// targetWeight is below that of every term that prefers real nodes.
	targetWeight, mostRepeated = 50, 32
)

// PreferReal returns terms that put real nodes first.
func (f *Fleet) PreferReal(pod *v1.Pod) []v1.PreferredSchedulingTerm {
	return preferring(f.realNodes, f.OwnPreferences(pod))
}

// preferring returns terms that put some nodes first. The pod's own preferences are repeated for those, in their order,
// so that no term without them is heavier. It sorts own.
func preferring(nodes v1.NodeSelectorTerm, own []v1.PreferredSchedulingTerm) (terms []v1.PreferredSchedulingTerm) {
	slices.SortStableFunc(own, func(a, b v1.PreferredSchedulingTerm) int { return cmp.Compare(b.Weight, a.Weight) })
	for i, term := range append(own[:min(len(own), mostRepeated)], v1.PreferredSchedulingTerm{}) {
		terms = append(terms,
			v1.PreferredSchedulingTerm{Weight: int32(heaviest - i), Preference: both(term.Preference, nodes)})
	}
	return terms
}

// PreferTarget returns a term that the other targets' nodes fail. Real nodes match it, so it takes nothing from their
// lead.
func (f *Fleet) PreferTarget(target *Tier) v1.PreferredSchedulingTerm {
	others := slices.DeleteFunc(slices.Clone(f.Nodes), func(v *VirtualNode) bool { return v.Target == target })
	return v1.PreferredSchedulingTerm{Weight: targetWeight, Preference: notNamed(others)}
}

// OwnPreferences returns a pod's preferred node affinity without what a spill adds.
func (f *Fleet) OwnPreferences(pod *v1.Pod) (own []v1.PreferredSchedulingTerm) {
	for _, term := range NodeAffinityOf(pod).PreferredDuringSchedulingIgnoredDuringExecution {
		term.Preference = f.withoutVirtual(term.Preference)
		same := func(o v1.PreferredSchedulingTerm) bool {
			return equality.Semantic.DeepEqual(o.Preference, term.Preference)
		}
		if !isEmpty(term.Preference) && !slices.ContainsFunc(own, same) {
			own = append(own, term)
		}
	}
	return own
}

// withoutVirtual drops the requirements that only rule out virtual nodes.
func (f *Fleet) withoutVirtual(term v1.NodeSelectorTerm) v1.NodeSelectorTerm {
	keep := func(list []v1.NodeSelectorRequirement, virtual func(key, value string) bool) []v1.NodeSelectorRequirement {
		return slices.DeleteFunc(slices.Clone(list), func(r v1.NodeSelectorRequirement) bool {
			return r.Operator == v1.NodeSelectorOpNotIn && len(r.Values) == 1 && virtual(r.Key, r.Values[0])
		})
	}
	return v1.NodeSelectorTerm{
		MatchExpressions: keep(term.MatchExpressions, func(key, value string) bool {
			mark := provider.Mark{Key: key, Value: value}
			return slices.ContainsFunc(f.Nodes, func(v *VirtualNode) bool { return v.mark == mark })
		}),
		MatchFields: keep(term.MatchFields, func(_, name string) bool { return f.Node(name) != nil }),
	}
}

// RuleOut returns alternatives that every real node meets one of, as does each wanted node, and no avoided one. It
// names the nodes only if no label tells them apart.
func RuleOut(avoided, wanted []*VirtualNode) []v1.NodeSelectorTerm {
	if len(avoided) == 0 {
		return nil
	}
	var forReal, forWanted v1.NodeSelectorTerm
	for _, v := range avoided {
		label, ok := v.labelAgainst(wanted)
		if !ok || v.mark.Key == "" {
			return []v1.NodeSelectorTerm{notNamed(avoided)}
		}
		addNotIn(&forReal, v.mark)
		addNotIn(&forWanted, label)
	}
	if equality.Semantic.DeepEqual(forReal, forWanted) {
		return []v1.NodeSelectorTerm{forReal}
	}
	return []v1.NodeSelectorTerm{forReal, forWanted}
}

// labelAgainst returns a label of the node that none of the others has.
func (v *VirtualNode) labelAgainst(others []*VirtualNode) (provider.Mark, bool) {
	for _, key := range append([]string{v.mark.Key}, slices.Sorted(maps.Keys(v.Node.Labels))...) {
		value := v.Node.Labels[key]
		shares := func(o *VirtualNode) bool { theirs, has := o.Node.Labels[key]; return has && theirs == value }
		if key != v1.LabelHostname && !strings.Contains(key, "karpenter.sh/") && !slices.ContainsFunc(others, shares) {
			return provider.Mark{Key: key, Value: value}, true
		}
	}
	return provider.Mark{}, false
}

func addNotIn(term *v1.NodeSelectorTerm, label provider.Mark) {
	same := func(r v1.NodeSelectorRequirement) bool { return r.Key == label.Key && r.Values[0] == label.Value }
	if !slices.ContainsFunc(term.MatchExpressions, same) {
		term.MatchExpressions = append(term.MatchExpressions, notIn(label.Key, label.Value))
	}
}

func notNamed(nodes []*VirtualNode) v1.NodeSelectorTerm {
	names := make([]string, len(nodes))
	for i, v := range nodes {
		names[i] = v.Node.Name
	}
	return NoneOf(names)
}

// NoneOf rules out nodes by name. It needs a requirement for each, since one on a field takes a single value.
func NoneOf(nodes []string) (term v1.NodeSelectorTerm) {
	for _, name := range nodes {
		term.MatchFields = append(term.MatchFields, notIn(metav1.ObjectNameField, name))
	}
	return term
}

func notIn(key, value string) v1.NodeSelectorRequirement {
	return v1.NodeSelectorRequirement{Key: key, Operator: v1.NodeSelectorOpNotIn, Values: []string{value}}
}

func both(a, b v1.NodeSelectorTerm) v1.NodeSelectorTerm {
	return v1.NodeSelectorTerm{
		MatchExpressions: slices.Concat(a.MatchExpressions, b.MatchExpressions),
		MatchFields:      slices.Concat(a.MatchFields, b.MatchFields),
	}
}

func isEmpty(term v1.NodeSelectorTerm) bool {
	return len(term.MatchExpressions)+len(term.MatchFields) == 0
}

// NodeAffinityOf returns a shallow copy, which is empty if the pod has none.
func NodeAffinityOf(pod *v1.Pod) v1.NodeAffinity {
	return ptr.Deref(ptr.Deref(pod.Spec.Affinity, v1.Affinity{}).NodeAffinity, v1.NodeAffinity{})
}

// WithNodeAffinity returns the pod's affinity with more preferences, and narrowed to nodes that meet one of the
// alternatives.
func WithNodeAffinity(
	pod *v1.Pod, prefer []v1.PreferredSchedulingTerm, alternatives []v1.NodeSelectorTerm,
) *v1.Affinity {
	if len(prefer)+len(alternatives) == 0 {
		return pod.Spec.Affinity
	}
	nodes := NodeAffinityOf(pod)
	preferred := slices.Clip(nodes.PreferredDuringSchedulingIgnoredDuringExecution)
	for _, term := range prefer {
		same := func(own v1.PreferredSchedulingTerm) bool { return equality.Semantic.DeepEqual(own, term) }
		if !slices.ContainsFunc(preferred, same) {
			preferred = append(preferred, term)
		}
	}
	nodes.PreferredDuringSchedulingIgnoredDuringExecution = preferred
	required := nodes.RequiredDuringSchedulingIgnoredDuringExecution
	nodes.RequiredDuringSchedulingIgnoredDuringExecution = narrowed(required, alternatives)
	affinity := ptr.Deref(pod.Spec.Affinity, v1.Affinity{})
	affinity.NodeAffinity = &nodes
	return &affinity
}

func narrowed(required *v1.NodeSelector, alternatives []v1.NodeSelectorTerm) *v1.NodeSelector {
	if len(alternatives) == 0 {
		return required
	}
	if required == nil {
		return &v1.NodeSelector{NodeSelectorTerms: alternatives}
	}
	var terms []v1.NodeSelectorTerm
	for _, alternative := range alternatives {
		for _, term := range required.NodeSelectorTerms {
			if !isEmpty(term) { // an empty one matches no node, and must stay so
				term = both(term, alternative)
			}
			terms = append(terms, term)
		}
	}
	return &v1.NodeSelector{NodeSelectorTerms: terms}
}

// OwnAffinity returns a spilled pod's affinity as it was before, as far as real nodes go.
func (f *Fleet) OwnAffinity(pod *v1.Pod) *v1.Affinity {
	affinity := ptr.Deref(pod.Spec.Affinity, v1.Affinity{})
	nodes := v1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: f.OwnPreferences(pod)}
	affinity.NodeAffinity = &nodes
	required := NodeAffinityOf(pod).RequiredDuringSchedulingIgnoredDuringExecution
	if required == nil {
		return &affinity
	}
	var terms []v1.NodeSelectorTerm
	for _, term := range required.NodeSelectorTerms {
		own := f.withoutVirtual(term)
		if isEmpty(own) && !isEmpty(term) { // every real node meets it
			return &affinity
		}
		terms = append(terms, own)
	}
	nodes.RequiredDuringSchedulingIgnoredDuringExecution = &v1.NodeSelector{NodeSelectorTerms: terms}
	return &affinity
}
