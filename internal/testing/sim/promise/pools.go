package promise

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

var (
	// LaterPool is a pod that is bound in one pool, though an earlier one has had room for it and every rival.
	LaterPool = Rule{2, "a pod starts in a later pool beside room"}
	// NodeKept is a node in a later pool, all of whose pods could move to earlier ones.
	NodeKept = Rule{2, "a node is not emptied that could be"}
	// BelowFloor is a workload at rest with too few pods off interruptible pools, beside room there.
	BelowFloor = Rule{2, "a floor is not made up"}
	// FloorMoved is an eviction by Spillway that takes a workload below its floor.
	FloorMoved = Rule{5, "a move breaks a floor"}
	// PreemptedForPool is a pod that is evicted for one that Spillway has kept off a node with room.
	PreemptedForPool = Rule{3, "a pod is evicted for one that a later pool has room for"}
)

// poolOf returns the rank of a real node's pool, and whether that is interruptible. It knows the preset by
// sandbox.CapacityType alone.
func (w *world) poolOf(n *node) (rank int, interruptible bool) {
	for i, pool := range w.settings.Burst.Pools {
		selector, _ := labels.Parse(pool.NodeSelector) // it was validated
		isSpot := pool.Preset != ""
		if selector.Matches(labels.Set(n.Labels)) && (!isSpot || n.Labels[sandbox.CapacityType] == sandbox.Spot) {
			return i, isSpot
		}
	}
	return len(w.settings.Burst.Pools), false
}

func (w *world) hasPools() bool { return len(w.settings.Burst.Pools) > 0 }

func (w *world) isStable(p *pod) bool {
	if !p.onReal() || p.terminating() || !p.node.exists {
		return false
	}
	_, interruptible := w.poolOf(p.node)
	return !interruptible
}

func (w *world) floorOf(of *workload) int {
	if !w.hasPools() || !of.movable {
		return 0
	}
	text := cmp.Or(config.Replicas(of.template.Annotations[names.StableReplicas]), w.settings.Burst.StableReplicas)
	floor, _ := text.Of(of.replicas) // a scene's are valid
	return floor
}

// isOrdinary reports whether nothing about a pod keeps Spillway from holding it to a pool.
func (w *world) isOrdinary(p *pod) bool {
	return w.hasPools() && w.maySpill(p) && p.workload.movable && p.priority() == 0 && !p.constrained() &&
		p.workload.template.Spec.NodeName == ""
}

// slotsIn adds up the slots of the real nodes that pass a test, and that have not changed since a time.
func (w *world) slotsIn(p *pod, since time.Time, passes func(rank int, interruptible bool) bool) (slots int) {
	for _, n := range w.nodes {
		if !n.virtual && w.admits(n, p) && n.freedAt.Before(since) && !w.isPromised(n, p) && passes(w.poolOf(n)) {
			slots += n.slots(p, anyPod)
		}
	}
	return slots
}

// leaderless reports whether a review since then may have met no leader that is sure of its view.
func (c *checker) leaderless(since time.Time) bool {
	return c.anyFault(since.Add(-recovery), func(f *history.Fault) bool { return f.Kind != history.WritesFail })
}

func (c *checker) checkPool(change *history.Change) {
	before, after := podChange(change)
	if before == nil || after == nil || before.Spec.NodeName == after.Spec.NodeName {
		return
	}
	p, n := c.pod(before), c.node(after.Spec.NodeName)
	if n.virtual || !c.isOrdinary(p) || c.leaderless(p.createdAt) || c.now.Sub(p.createdAt) > lag {
		return
	}
	w := p.workload
	rank, interruptible := c.poolOf(n)
	// Of the pods that are created together, any may be the floor.
	older := func(o *pod) bool {
		return c.isStable(o) && !o.released() && o.revision() == p.revision() && o.boundAt.Before(p.createdAt.Add(-lag))
	}
	mayBeFloor := !interruptible && (w.count(older) < c.floorOf(w) || c.now.Sub(w.editedAt) < lag)
	earlier := func(other int, interruptible bool) bool { return other < rank && (!mayBeFloor || !interruptible) }
	own, others := c.rivals(p)
	if slots := c.slotsIn(p, p.createdAt.Add(-lag), earlier); slots > own+others {
		c.report(violation(LaterPool, w.Workload, "%s is bound to %s, and earlier pools have room for %d like it",
			p.Name, n.Name, slots))
	}
}

// mayChangePool reports whether nothing but room decides if a pod moves.
func (c *checker) mayChangePool(p *pod) bool {
	w := p.workload
	return c.isOrdinary(p) && c.settings.Burst.MoveBack && c.atRest(w) && !w.rolling() && !heldBack(w) &&
		w.count((*pod).onVirtual) == 0 && !c.cannotAct(w.Namespace) && c.couldMove(p) &&
		!c.writesFailed(w.Namespace, c.now.Add(-workloadBackOff)) && (w.lastMove == nil || !c.wasSpoiled(w))
}

// wasSpoiled reports whether a workload may be paused, for a move that something else made fail.
func (c *checker) wasSpoiled(w *workload) bool {
	failed := func(r history.Request) bool {
		refused, isPod := r.Refused.(*v1.Pod)
		return isPod && workloadOf(refused) == w.Workload
	}
	return slices.ContainsFunc(between(c.history.Requests, w.lastMove.beganAt, c.now, requestTime), failed)
}

// roomIsWanted reports whether pods that come before those on real nodes may be about to take the room.
func (c *checker) roomIsWanted() bool {
	return slices.ContainsFunc(c.pods, func(p *pod) bool {
		return p.released() || p.onVirtual() || p.pending() && !p.isShadow() || p.terminating()
	})
}

func (c *checker) checkPools() {
	if !c.hasPools() || c.roomIsWanted() {
		return
	}
	limit := time.Duration(c.settings.Burst.MoveBackAfter) + planning
	for _, w := range c.workloads {
		i := slices.IndexFunc(w.pods, func(p *pod) bool { return p.onReal() && !c.isStable(p) })
		stable := func(_ int, interruptible bool) bool { return !interruptible }
		lacks := i >= 0 && w.count(c.isStable) < c.floorOf(w)
		if lacks && c.slotsIn(w.pods[i], c.now, stable) > 0 && c.mayChangePool(w.pods[i]) {
			c.tolerate(BelowFloor, w.String(), limit, func(since time.Time) Violation {
				return c.withFaults(violation(BelowFloor, w.Workload, "it has had %d of %d stable pods beside room for %v",
					w.count(c.isStable), c.floorOf(w), limit), since)
			})
		}
	}
	for _, n := range c.nodes {
		if pods := slices.DeleteFunc(slices.Clone(n.pods), (*pod).isShadow); c.couldEmpty(n, pods) {
			c.tolerate(NodeKept, n.Name, limit, func(since time.Time) Violation {
				return c.withFaults(violation(NodeKept, pods[0].workload.Workload,
					"earlier pools have had room for all %d pods of %s for %v", len(pods), n.Name, limit), since)
			})
		}
	}
}

// couldEmpty is cautious: it takes every pod to be as large as the largest, and a floor to need every other node's.
func (c *checker) couldEmpty(n *node, pods []*pod) bool {
	rank, interruptible := c.poolOf(n)
	if n.virtual || !n.exists || rank == 0 || len(pods) == 0 {
		return false
	}
	largest := slices.MaxFunc(pods, func(a, b *pod) int { return cmp.Compare(a.request.milliCPU, b.request.milliCPU) })
	if c.slotsIn(largest, c.now, func(other int, _ bool) bool { return other < rank }) < len(pods) {
		return false
	}
	return !slices.ContainsFunc(pods, func(p *pod) bool {
		elsewhere := p.workload.count(func(o *pod) bool {
			return c.isStable(o) && o.node != n && (len(c.laterStableNodes(p.workload)) == 1 || c.inFirstPool(o))
		})
		return !c.mayChangePool(p) || !interruptible && elsewhere < c.floorOf(p.workload)
	})
}

func (w *world) inFirstPool(p *pod) bool {
	rank, _ := w.poolOf(p.node)
	return rank == 0
}

func (w *world) laterStableNodes(of *workload) sets.Set[*node] {
	nodes := sets.New[*node]()
	for _, p := range of.pods {
		if w.isStable(p) && !w.inFirstPool(p) {
			nodes.Insert(p.node)
		}
	}
	return nodes
}

// checkFloor takes a pod that Spillway evicts once its replacement runs.
func (c *checker) checkFloor(p *pod) {
	w := p.workload
	left := w.count(func(o *pod) bool { return o != p && c.isStable(o) })
	if p.released() && c.isStable(p) && left < c.floorOf(w) && !c.wasDisturbed(w) && !lostOtherPods(w) {
		c.report(violation(FloorMoved, w.Workload, "evicting %s leaves %d stable pods of %d", p.Name, left, c.floorOf(w)))
	}
}

// checkPreemptionForPool takes a pod that has evicted another. A move's replacement may, if its room is taken.
func (c *checker) checkPreemptionForPool(p, victim *pod) {
	w := p.workload
	hasRoom := func(n *node) bool { return c.fits(p, n, anyPod) && n.freedAt.Before(p.createdAt.Add(-lag)) }
	kept := p.Spec.Affinity != nil && p.Spec.Affinity.NodeAffinity != nil &&
		p.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil
	if n := c.findNode(false, hasRoom); kept && n != nil && (w.lastMove == nil || !c.roomWasTaken(w)) {
		c.report(violation(PreemptedForPool, w.Workload, "%s evicts %s, and %s has room", p.Name, victim.Name, n.Name))
	}
}
