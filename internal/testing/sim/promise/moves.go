package promise

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

var (
	// Unavailable is an eviction by Spillway that leaves fewer pods serving than the workload's own rollout would.
	Unavailable = Rule{5, "a move costs availability"}
	// AgainstBudget is an eviction of a workload's ready pod that Spillway asks for, though a budget forbids it.
	AgainstBudget = Rule{5, "a move is tried against a budget"}
	// Surged is a move with more replacements at once than maxSurge allows.
	Surged = Rule{5, "a move surges too far"}
	// ReplicaLost is an eviction by Spillway after which no replacement gets a node.
	ReplicaLost = Rule{5, "a move loses a replica"}
	// Upgraded is an eviction by Spillway that rolls out a revision which is being held back.
	Upgraded = Rule{5, "a move changes the revision"}
	// Futile is a move whose replacement spills again, or stays in its pool, though nothing came between.
	Futile = Rule{5, "a move gains nothing"}
	// Skewed is a move that leaves a required spread broken, or more so than it was.
	Skewed = Rule{5, "a move breaks a spread"}
)

// Their circumstances.
const (
	EvictedFirst Circumstance = "pods are evicted before they are replaced"
	NodeDeleted  Circumstance = "a pod of the workload is on a node that was deleted"
	RoomTaken    Circumstance = "the room that a move was for has been taken"
	RoomPromised Circumstance = "the scheduler keeps room for a pod that has preempted"
	Refused      Circumstance = "the namespace has a LimitRange"
)

// move is how a workload stood when Spillway began to release or evict pods that served.
type move struct {
	beganAt, lastStepAt        time.Time
	serving, bound, excessSkew int
	// from is the node of its first pod.
	from *node
	// leaving is set if that had to leave its node, and so may be replaced anywhere.
	leaving bool
}

// sameMove is the longest pause within one batch of releases or evictions.
const sameMove = time.Second

func (c *checker) checkMove(change *history.Change) {
	c.checkReplacement(change)
	release := isRelease(change)
	if !release && !isEviction(change) {
		return
	}
	before, _ := podChange(change)
	p := c.pod(before)
	w := p.workload
	if !w.movable || !p.ready() {
		return
	}
	if w.lastMove == nil || w.count((*pod).released) == 0 && c.now.Sub(w.lastMove.lastStepAt) > sameMove {
		w.lastMove = &move{
			beganAt: c.now, serving: w.count(c.serves), bound: w.count(isPlaced), excessSkew: c.excessSkew(p, anyPod),
			from: p.node, leaving: p.hasToLeave(),
		}
	}
	w.lastMove.lastStepAt = c.now
	if c.mayBeBlind(c.now) || c.now.Sub(w.editedAt) < lag {
		return
	}
	if !release {
		c.checkEviction(p)
	} else if released := w.count((*pod).released) + 1; released > w.surge {
		c.report(violation(Surged, w.Workload, "%d pods are being replaced, and maxSurge allows %d", released, w.surge))
	}
}

func isPlaced(p *pod) bool { return p.node != nil && !p.terminating() }

func (c *checker) checkEviction(p *pod) {
	w := p.workload
	// What has failed only just now, Spillway need not know.
	left := w.count(func(o *pod) bool {
		justFailed := !o.evicted && o.node != nil && (c.now.Sub(o.unreadyAt) < lag || c.now.Sub(o.node.changedAt) < lag)
		return o != p && (c.serves(o) || justFailed)
	})
	floor := w.replicas - w.unavailable
	if p.released() {
		floor = min(floor, w.lastMove.serving)
	}
	if left < floor && c.serves(p) {
		c.report(violation(Unavailable, w.Workload, "evicting %s leaves %d serving, and its own rollout would keep %d",
			p.Name, left, floor).
			with(EvictedFirst, !p.released()).
			with(NodeDeleted, w.count(func(o *pod) bool { return o.node != nil && !o.node.exists }) > 0))
	}
	if !p.hasToLeave() {
		c.checkFloor(p)
	}
	if isOutdated(p) {
		c.report(violation(Upgraded, w.Workload, "%s is evicted, and its replacement will have the new template", p.Name))
	}
	lastOfMove := p.released() && w.count((*pod).released) == 1
	if lastOfMove && !c.disturbedAt.After(w.lastMove.beganAt) &&
		c.excessSkew(p, func(o *pod) bool { return o != p }) > w.lastMove.excessSkew {
		c.report(violation(Skewed, w.Workload, "without %s the skew is above maxSkew", p.Name))
	}
}

func (c *checker) checkRefusedEviction(r *history.Request) {
	if r.User != sandbox.ServeUser || r.Resource != "pods/eviction" || !apierrors.IsTooManyRequests(r.Err) ||
		c.mayBeBlind(c.now) {
		return
	}
	i := slices.IndexFunc(c.pods, func(p *pod) bool { return p.Namespace == r.Namespace && p.Name == r.Name })
	unknowable := c.now.Sub(c.namespaces[r.Namespace].budgetsTightenedAt) < lag || c.now.Sub(c.disturbedAt) < lag
	if i >= 0 && c.pods[i].ready() && !c.pods[i].released() && !unknowable {
		c.report(violation(AgainstBudget, c.pods[i].workload.Workload, "%s: %v", r.Name, r.Err))
	}
}

func (c *checker) checkReplacement(change *history.Change) {
	before, after := podChange(change)
	if before == nil || after == nil || before.Spec.NodeName == after.Spec.NodeName {
		return
	}
	p := c.pod(before)
	m := p.workload.lastMove
	if m == nil || m.leaving || p.createdAt.Before(m.beganAt) || c.wasDisturbed(p.workload) || lostOtherPods(p.workload) {
		return
	}
	n := c.node(after.Spec.NodeName)
	from, _ := c.poolOf(m.from)
	if to, _ := c.poolOf(n); !n.virtual && (m.from.virtual || to != from) {
		return
	}
	nominated := func(o *pod) bool { return o.pending() && o.Status.NominatedNodeName != "" && o.workload != p.workload }
	c.report(violation(Futile, p.workload.Workload, "the replacement %s is bound to %s", p.Name, n.Name).
		with(OwnToleration, p.workload.tolerates()).with(RoomPromised, slices.ContainsFunc(c.pods, nominated)))
}

// roomWasTaken reports whether other pods have come to real nodes, or those have changed, since a workload's last move
// began.
func (w *world) roomWasTaken(from *workload) bool {
	since := from.lastMove.beganAt.Add(-lag)
	for _, p := range w.podsByUID {
		if p.workload != from && !p.isShadow() && p.onReal() && p.boundAt.After(since) {
			return true
		}
	}
	return slices.ContainsFunc(w.nodes, func(n *node) bool { return n.changedAt.After(from.lastMove.beganAt) })
}

// hasFailedMove reports whether, since its last move began, a workload has had a pod put back or spilled anew.
func hasFailedMove(w *workload) bool {
	return w.lastMove != nil && w.count(func(p *pod) bool {
		return p.onVirtual() && (p.putBackAt.After(w.lastMove.beganAt) || p.createdAt.After(w.lastMove.beganAt))
	}) > 0
}

// wasDisturbed reports whether anything but Spillway may have made a workload's last move fail.
func (c *checker) wasDisturbed(w *workload) bool {
	m := w.lastMove
	return c.disturbedAt.After(m.beganAt) || c.anyFault(m.beganAt.Add(-recovery), anyKind) || c.roomWasTaken(w)
}

// lostOtherPods reports whether, since its last move began, a workload has lost a pod that it would have lost anyway.
func lostOtherPods(w *workload) bool {
	since := w.lastMove.beganAt
	return slices.ContainsFunc(slices.Concat(w.pods, w.ended), func(p *pod) bool {
		doomed := p.node != nil && p.node.isLost() && (p.unreadyAt.IsZero() || !p.unreadyAt.Before(since))
		return doomed || !p.evicted && p.unreadyAt.After(since) || p.preemptedAt.After(since)
	})
}

// replacement outlasts a pod's stop, and the start of another that an ordered StatefulSet waits for.
const replacement = 4 * time.Minute

func (c *checker) checkLostReplica(w *workload) {
	m := w.lastMove
	if m == nil || m.leaving || w.count(isPlaced) >= min(m.bound, w.replicas) ||
		!w.editedAt.Before(m.beganAt.Add(-lag)) ||
		!c.namespaces[w.Namespace].rulesChangedAt.Before(m.beganAt.Add(-lag)) ||
		c.namespaces[w.Namespace].capChangedAt.After(m.beganAt) && w.count(isPlaced) == m.bound-1 ||
		lostOtherPods(w) {
		return
	}
	c.tolerate(ReplicaLost, w.String()+w.progressAt.String(), replacement, func(time.Time) Violation {
		return violation(ReplicaLost, w.Workload, "it had %d pods on nodes before a move, and has had %d for %v",
			m.bound, w.count(isPlaced), replacement).
			with(Refused, len(c.namespaces[w.Namespace].limits) > 0).with(RoomTaken, c.roomWasTaken(w))
	})
}

func (n *node) isLost() bool { return !n.exists || n.hasTaint(v1.TaintNodeUnreachable) }
