package policy

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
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
// needs that. Otherwise it returns the pod's own object. A pod that would take real room which is kept for others gets
// none. One that brings another pod home is kept off virtual nodes for good: an autoscaler would remove the node that
// it has just added, if the pod could run on those.
func preferReal(p *Pod, f *Facts, answer *room.Answer) *v1.Pod {
	nodes := steeredFrom(p, f)
	if nodes == nil {
		return p.Object
	}
	var prefer []v1.PreferredSchedulingTerm
	if !answer.KeptForOthers {
		prefer = f.Fleet.PreferReal(p.Object)
	}
	var require []v1.NodeSelectorTerm
	if answer.Replaces && answer.Verdict == fit.Fits {
		require = keepOff(p, f.Fleet, nil, nodes)
	}
	steered := withAnnotation(p.Object, names.PrefersReal, "true")
	steered.Spec.Affinity = tier.WithNodeAffinity(p.Object, prefer, require)
	return steered
}

// keepIsolated keeps a new pod off the nodes that its own tolerations open, and where its NetworkPolicy would not hold.
func keepIsolated(p *Pod, f *Facts) *Pod {
	if len(f.Policies) == 0 || provider.NetworkPolicy.In(new(subjectOf(p, f))) == "" {
		return p
	}
	isolates := func(v *tier.VirtualNode) bool { return !slices.Contains(v.Limits.Denied, provider.NetworkPolicy) }
	return p.narrowed(nil, keepOff(p, f.Fleet, nil, slices.DeleteFunc(steeredFrom(p, f), isolates)))
}

// steeredFrom returns the nodes that a pod reaches by itself, if it should prefer real ones. A gang should not, since
// that would split it.
func steeredFrom(p *Pod, f *Facts) []*tier.VirtualNode {
	nodes := toleratedNodes(p, f.Fleet)
	if len(nodes) == 0 || workload.GangMark(p.Object) != "" || asksForVirtual(p, f, nodes) {
		return nil
	}
	return nodes
}

// LacksPreference reports whether a pod's replacement would get the preference for real nodes, and the pod did not, as
// when no replica reviewed it.
func LacksPreference(p *Pod, f *Facts) bool {
	if p.Steered() || p.Object == nil || workload.NotReplaced(p.Object).Blocks() {
		return false
	}
	next := Replacement(p.Object, f.Fleet)
	return !f.ineligible(next).Blocks() && steeredFrom(next, f) != nil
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
	next, _ = openedReplacement(p.Object, f.Fleet, f.Namespace)
	d, s := decide(next, &f, &room.Answer{Verdict: f.Room.First.Check(next.Request)}, Attempt{})
	return d.Why.Kind == blocker.RealRoom || s != nil
}
