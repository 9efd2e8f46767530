package policy

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// A pod may tolerate a target by itself, as every pod of a namespace that Liqo offloads does. Left alone, it goes to
// the huge and empty virtual node while real nodes stand idle.

// toleratedNodes returns the targets' nodes that a pod reaches as it is.
func toleratedNodes(p *Pod, fleet *tier.Fleet) (nodes []*tier.VirtualNode) {
	for _, v := range fleet.Nodes {
		if v.Target != nil && p.reaches(v, nil) {
			nodes = append(nodes, v)
		}
	}
	return nodes
}

// preferReal returns a pod that is being created, and that does not spill, with the preference for real nodes if it
// needs that. Otherwise it returns the pod's own object. A gang gets none, since the preference would split it. Nor
// does a pod that would take real room which is kept for others.
func preferReal(p *Pod, f *Facts, keptForOthers bool) *v1.Pod {
	nodes := toleratedNodes(p, f.Fleet)
	if len(nodes) == 0 || workload.GangMark(p.Object) != "" || asksForVirtual(p, f, nodes) {
		return p.Object
	}
	steered := withAnnotation(p.Object, names.PrefersReal, "true")
	if !keptForOthers {
		steered.Spec.Affinity = tier.WithNodeAffinity(p.Object, f.Fleet.PreferReal(p.Object), nil)
	}
	return steered
}

// asksForVirtual reports whether a pod that reaches these nodes selects no real one, or prefers what only they have.
func asksForVirtual(p *Pod, f *Facts, nodes []*tier.VirtualNode) bool {
	if selectsNodes(p.Object) && !f.Room.First.Selects(p.Request) {
		return true
	}
	return slices.ContainsFunc(f.Fleet.OwnPreferences(p.Object), func(term v1.PreferredSchedulingTerm) bool {
		required := tier.WithNodeAffinity(&v1.Pod{}, nil, []v1.NodeSelectorTerm{term.Preference})
		insisting := NewPod(&v1.Pod{Spec: v1.PodSpec{Affinity: required}})
		selected := func(v *tier.VirtualNode) bool { return insisting.Selects(v.Node) }
		return slices.ContainsFunc(nodes, selected) && !f.Room.First.Selects(insisting.Request)
	})
}

// HasAlternative reports whether the replacement of a pod that has failed would not come straight back. A spilled pod's
// gets no toleration for that target. One that has its own stays away only for real room, or for another target.
func HasAlternative(p *Pod, failure provider.Failure, f Facts) bool {
	next, v := Replacement(p.Object, f.Fleet), f.Fleet.Node(p.Node)
	if !slices.Contains(toleratedNodes(next, f.Fleet), v) {
		return true
	}
	if f.ineligible(next).Blocks() {
		return false
	}
	// Its eviction will count as a failure, if the back-off has run out.
	f.Failures = f.Failures.With(v.Target.Name, p, failure, f.Now, f.Burst)
	d, s := decide(next, &f, &room.Answer{Verdict: f.Room.First.Check(next.Request)}, Attempt{})
	return d.Why.Kind == blocker.RealRoom || s != nil
}
