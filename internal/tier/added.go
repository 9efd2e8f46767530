package tier

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/spillway-k8s/spillway/internal/names"
)

// A pod's affinity cannot change, and may outlive its use in a backup or a copy. So what Spillway adds to a term stands
// between two requirements that every node meets, and can be taken out again whatever else has changed.

func bracket(key string) v1.NodeSelectorRequirement {
	return v1.NodeSelectorRequirement{Key: key, Operator: v1.NodeSelectorOpDoesNotExist}
}

// Added returns terms that Without can take out again. key is a label that no node has.
func Added(key string, terms []v1.NodeSelectorTerm) (marked []v1.NodeSelectorTerm) {
	for _, term := range terms {
		term.MatchExpressions = slices.Concat(requirements{bracket(key)}, term.MatchExpressions, requirements{bracket(key)})
		marked = append(marked, term)
	}
	return marked
}

// withoutAdded also reports whether the term had anything to take out.
func withoutAdded(key string, term v1.NodeSelectorTerm) (_ v1.NodeSelectorTerm, had bool) {
	isBracket := func(r v1.NodeSelectorRequirement) bool { return r.Key == key }
	all := term.MatchExpressions
	open := slices.IndexFunc(all, isBracket)
	inside := slices.IndexFunc(all[open+1:], isBracket)
	if open < 0 || inside < 0 {
		return term, false
	}
	term.MatchExpressions = slices.Concat(all[:open], all[open+inside+2:])
	if key == names.AddedForDrain { // fields cannot stand between labels
		rulesOut := func(r v1.NodeSelectorRequirement) bool { return r.Operator == v1.NodeSelectorOpNotIn }
		term.MatchFields = slices.DeleteFunc(slices.Clone(term.MatchFields), rulesOut)
	}
	return term, true
}

func hasAdded(key string, term v1.NodeSelectorTerm) bool {
	return slices.ContainsFunc(term.MatchExpressions, func(r v1.NodeSelectorRequirement) bool { return r.Key == key })
}

// Requires reports whether a pod's required affinity has anything that was added under a key.
func Requires(key string, pod *v1.Pod) bool {
	required := NodeAffinityOf(pod).RequiredDuringSchedulingIgnoredDuringExecution
	return required != nil &&
		slices.ContainsFunc(required.NodeSelectorTerms, func(t v1.NodeSelectorTerm) bool { return hasAdded(key, t) })
}

// HasAdded is Requires for the preferred affinity too.
func HasAdded(key string, pod *v1.Pod) bool {
	return Requires(key, pod) || slices.ContainsFunc(NodeAffinityOf(pod).PreferredDuringSchedulingIgnoredDuringExecution,
		func(t v1.PreferredSchedulingTerm) bool { return hasAdded(key, t.Preference) })
}

// Without returns a pod's affinity without what was added under a key.
func Without(key string, pod *v1.Pod) *v1.Affinity {
	if !HasAdded(key, pod) {
		return pod.Spec.Affinity
	}
	affinity, nodes := *pod.Spec.Affinity, NodeAffinityOf(pod)
	affinity.NodeAffinity = &nodes
	nodes.PreferredDuringSchedulingIgnoredDuringExecution = slices.DeleteFunc(
		slices.Clone(nodes.PreferredDuringSchedulingIgnoredDuringExecution),
		func(t v1.PreferredSchedulingTerm) bool { return hasAdded(key, t.Preference) })
	if !Requires(key, pod) {
		return &affinity
	}

	var terms []v1.NodeSelectorTerm
	required := nodes.RequiredDuringSchedulingIgnoredDuringExecution
	nodes.RequiredDuringSchedulingIgnoredDuringExecution = nil
	for _, term := range required.NodeSelectorTerms {
		own, had := withoutAdded(key, term)
		if had && isEmpty(own) { // the pod had no required affinity
			return &affinity
		}
		same := func(other v1.NodeSelectorTerm) bool { return equality.Semantic.DeepEqual(own, other) }
		if !isEmpty(own) && !slices.ContainsFunc(terms[:min(len(terms), mostTerms)], same) {
			terms = append(terms, own)
		}
	}
	nodes.RequiredDuringSchedulingIgnoredDuringExecution = &v1.NodeSelector{NodeSelectorTerms: terms}
	return &affinity
}

// KeptTo returns a pod's affinity, narrowed to nodes that meet one of the terms.
func KeptTo(pod *v1.Pod, terms []v1.NodeSelectorTerm) *v1.Affinity {
	terms = Added(names.AddedForPools, terms)
	// To a scheduler an empty term matches no node. To Karpenter it matches any, and is its last resort. So it can still
	// replace the pod's node once those pools are sold out. That would drop a pod's own terms too.
	if NodeAffinityOf(pod).RequiredDuringSchedulingIgnoredDuringExecution == nil {
		terms = append(terms, v1.NodeSelectorTerm{})
	}
	return WithNodeAffinity(pod, nil, terms)
}

// Preferring returns a pod's affinity, with a preference for nodes that meet one of the terms.
func Preferring(pod *v1.Pod, terms []v1.NodeSelectorTerm) *v1.Affinity {
	var prefer []v1.PreferredSchedulingTerm
	for _, term := range Added(names.AddedForPools, terms) {
		own := slices.Clone(NodeAffinityOf(pod).PreferredDuringSchedulingIgnoredDuringExecution)
		prefer = append(prefer, preferring(term, own)...)
	}
	return WithNodeAffinity(pod, prefer, nil)
}
