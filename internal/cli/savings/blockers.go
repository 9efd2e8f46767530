package savings

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file says what keeps money where it is, once the copy has settled.

// cause is a blocker, in the namespace where it would be cured. That is empty if the cure is the same for all.
type cause struct {
	why       blocker.Blocker
	namespace string
}

func causeOf(pod *policy.Pod, why blocker.Blocker) cause {
	switch why.Kind {
	case blocker.InFloor, blocker.NodeIsKept, blocker.NoRoomInPools, blocker.NoRoomToMove, blocker.MovingOff:
		return cause{why: why}
	}
	return cause{why, pod.Key.Namespace}
}

// kept is what one cause keeps.
type kept struct {
	paid
	podsOf map[workload.Workload]int
}

type keptBy map[cause]*kept

func (all keptBy) add(c cause, more paid, pods ...*policy.Pod) {
	if all[c] == nil {
		all[c] = &kept{podsOf: map[workload.Workload]int{}}
	}
	all[c].paid = all[c].plus(more)
	for _, pod := range pods {
		all[c].podsOf[pod.Workload]++
	}
}

func (f *forecast) blockers(outlook *policy.Outlook, r *Report) []Blocker {
	all, stays := keptBy{}, outlook.Stays()
	for _, n := range f.realNodes() {
		if n.Pool.Rank == 0 || f.isFixed(n.Name) { // emptying it would save nothing
			continue
		}
		causes := map[cause][]*policy.Pod{}
		for _, pod := range n.Pods {
			// These two kinds stay for their neighbours' sake.
			if why := stays[pod.UID]; why.Kind.Reason() != "" &&
				why.Kind != blocker.NodeStays && why.Kind != blocker.LeftToAutoscaler {
				causes[causeOf(pod, why)] = append(causes[causeOf(pod, why)], pod)
			}
		}
		if len(causes) > 1 { // a floor costs nothing on a node that stays anyway
			delete(causes, cause{why: blocker.InFloor.Of()})
		}
		for c, pods := range causes {
			parts := int64(len(causes))
			part := Usage{Nodes: 1, MilliCPU: n.Allocatable.MilliCPU / parts}
			all.add(c, paid{Usage: part, cost: n.Pool.Cost(n.Allocatable) / parts}, pods...)
		}
	}
	facts := f.state.MoveFacts()
	for p, share := range f.state.Billed {
		why, planned := stays[p.UID]
		if !planned {
			why = policy.WhyNotPlanned(facts, &p.Pod)
		}
		pod := paid{Usage: Usage{Pods: 1, MilliCPU: share.Resources.MilliCPU}, cost: share.Cost}
		all.add(causeOf(&p.Pod, why), pod, &p.Pod)
	}

	blockers := []Blocker{}
	for _, c := range slices.SortedFunc(maps.Keys(all), func(a, b cause) int {
		dearer := 0
		if r.Priced {
			dearer = cmp.Compare(all[b].cost, all[a].cost)
		}
		return cmp.Or(dearer, cmp.Compare(all[b].MilliCPU, all[a].MilliCPU),
			cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.why.String(), b.why.String()))
	}) {
		if b := f.describe(c, all[c]); len(b.Workloads) > 0 {
			b.Cost = r.money(all[c].cost)
			blockers = append(blockers, b)
		}
	}
	return blockers
}

func (f *forecast) describe(c cause, k *kept) Blocker {
	b := Blocker{
		Reason: c.why.Kind.Reason(), Says: strings.TrimSuffix(c.why.String(), ": "), Cure: c.why.Kind.Cure(),
		Nodes: k.Nodes, Pods: k.Pods, MilliCPU: k.MilliCPU,
	}
	switch kind := c.why.Kind; {
	case kind == blocker.NamespaceLeft && f.LeavesAlone(c.namespace):
		b.Says = "Spillway leaves its namespace alone"
		b.Cure = "give its pods a node selector for nodes that stay, such as those of the first pool"
	case kind == blocker.NamespaceLeft:
		b.canOptIn = true
	case (kind == blocker.NoRoomInPools || kind == blocker.NoRoomToMove) && f.Settings.Burst.ScaleUp.On():
		b.Cure = "make cheaper nodes available that suit the pod's requests and selectors, with no taint that it lacks " +
			"a toleration for"
	case kind == blocker.UnknownMove && !f.knownKinds.HasAll("PersistentVolume", "CSINode"):
		b.Cure = "if that is a volume, add persistentvolumes, persistentvolumeclaims and csinodes to what savings reads"
	}
	b.Workloads = slices.SortedFunc(maps.Keys(k.podsOf), func(x, y workload.Workload) int {
		return cmp.Or(k.podsOf[y]-k.podsOf[x], x.Compare(y))
	})
	b.Workloads = slices.DeleteFunc(b.Workloads, func(w workload.Workload) bool {
		return w.Namespace != cmp.Or(f.Namespace, w.Namespace)
	})
	return b
}
