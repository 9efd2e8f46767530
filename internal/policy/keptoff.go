package policy

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/hold"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// A scheduler whose binding is refused goes on choosing the same node. Meanwhile the pod takes no other room, and no
// autoscaler sees it. A toleration cannot be taken away, so a new pod is kept off such a node by a required affinity.
// That cannot change either, so a pod that is steered wrongly, and has never run, is replaced.

// keepWithinCaps keeps a new pod off the nodes that it tolerates, and where a cap has no room for it.
func keepWithinCaps(p *Pod, f *Facts) *Pod {
	if !maySteerForCaps(p, f) || workload.NotReplaced(p.Object).Blocks() {
		return p
	}
	full := fullNodes(p, f)
	if full == nil {
		return p
	}
	list := make([]string, len(full))
	for i, v := range full {
		list[i] = v.Node.Name
	}
	pod := withAnnotation(p.Object, names.KeptOff, strings.Join(list, ","))
	pod.Spec.Affinity = tier.WithNodeAffinity(pod, nil, keepOff(p, f.Fleet, nil, full))
	return NewPod(pod)
}

// avoidFullCaps is for a pod that may not spill, since a cap refuses its binding all the same. If it cannot be replaced
// once the cap has room again, it only prefers real nodes.
func avoidFullCaps(p *Pod, f *Facts) *Pod {
	if maySteerForCaps(p, f) && !p.Daemon && workload.NotReplaced(p.Object).Blocks() && fullNodes(p, f) != nil {
		return p.narrowed(f.Fleet.PreferReal(p.Object), nil)
	}
	return keepWithinCaps(p, f)
}

func fullNodes(p *Pod, f *Facts) (full []*tier.VirtualNode) {
	for _, v := range toleratedNodes(p, f.Fleet) {
		if _, why := checkCaps(p, hold.ForToken(p.Object), f.atBinding(), v, ledger.Used.All); why.Blocks() {
			full = append(full, v)
		}
	}
	return full
}

func maySteerForCaps(p *Pod, f *Facts) bool {
	return f.enforcing() && p.Node == "" && !usesPlugin(p, f) && !f.Grants.Exempts(p.Key.Namespace)
}

func isKeptOff(p *Pod, v *tier.VirtualNode) bool {
	return !p.Selects(v.Node) && slices.Contains(strings.Split(p.Object.Annotations[names.KeptOff], ","), v.Node.Name)
}

// whyKeptOff returns the cap, if that is still reached.
func whyKeptOff(p *Pod, f *Facts, v *tier.VirtualNode) blocker.Blocker {
	_, why := checkCaps(p, p.Owner(), f, v, ledger.Used.All)
	return cmp.Or(why, blocker.KeptOff.Of())
}

// BindingFailed reports whether a scheduler chose a node for a pending pod, and could not bind it there.
func BindingFailed(p *Pod) bool {
	failed := func(c v1.PodCondition) bool {
		return c.Type == v1.PodScheduled && c.Reason == v1.PodReasonSchedulerError
	}
	return slices.ContainsFunc(p.Object.Status.Conditions, failed)
}

// MayBeSteeredWrongly is a quick test of whether SteeredWrongly or InWrongPools is worth asking about a pending pod.
func MayBeSteeredWrongly(p *Pod) bool {
	steered := p.Object.Annotations[names.KeptOff] != "" || IsKeptToPools(p.Object)
	return BindingFailed(p) || steered && fit.Unschedulable(p.Object) != nil
}

// SteeredWrongly reports whether a pending pod's replacement would fare better: a cap refuses the pod's binding, or has
// room again on a node that the pod is kept off. That node is returned too.
func SteeredWrongly(p *Pod, f *Facts) (wrongly bool, open *tier.VirtualNode) {
	if f.Follower || p.Object.DeletionTimestamp != nil || !maySteerForCaps(p, f) ||
		workload.NotReplaced(p.Object).Blocks() {
		return false, nil
	}
	refuses := func(v *tier.VirtualNode) bool {
		why, _ := Bind(p, f, v)
		return why.Blocks()
	}
	if BindingFailed(p) {
		return slices.ContainsFunc(toleratedNodes(p, f.Fleet), refuses), nil
	}
	hasOpened := func(v *tier.VirtualNode) bool { return v.Ready && isKeptOff(p, v) && !refuses(v) }
	i := slices.IndexFunc(f.Fleet.Nodes, hasOpened)
	if i < 0 {
		return false, nil
	}
	answer, rescue := f.Room.AskAgain(p.Room, f.Now), Attempt{Rescue: true, PendingFor: f.Now.Sub(p.Created)}
	if waits, _ := staysInFirstTier(p, f, &answer, rescue); waits.Blocks() {
		return false, nil
	}
	return true, f.Fleet.Nodes[i]
}
