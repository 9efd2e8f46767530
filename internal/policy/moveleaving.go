package policy

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file moves the pods that have to leave their nodes. Such a move needs no room first: its replacement is placed
// as any pod is.

// DrainFacts is what bears on moving the pods that have to leave their nodes.
type DrainFacts struct {
	DrainMode config.Mode
	MaxWait   time.Duration
	Closed    ClosedNodes
	// Unmarked are the pods whose Leaving is missing or out of date.
	Unmarked []Mark
}

// Mark is a Leaving for a pod to carry.
type Mark struct {
	Key      types.NamespacedName
	UID      types.UID
	Workload workload.Workload
	// Leaving is nil if the pod is to lose its own.
	Leaving *workload.Leaving
	// Fails is set if it has a new cause of failure.
	Fails bool
}

// LeavingState is how far a pod has come in leaving its node. It is empty for one that is not leaving.
type LeavingState string

// The states are values of a metric's label.
const (
	AwaitsMove        LeavingState = "waiting"
	AwaitsReplacement LeavingState = "replacing"
	NotReplaced       LeavingState = "failed"
)

// LeavingState returns the pod's.
func (p *Pod) LeavingState() LeavingState {
	switch {
	case p.Leaving == nil:
		return ""
	case workload.ReleasedHash(p.Object) != "":
		return AwaitsReplacement
	case p.Leaving.Failed != "":
		return NotReplaced
	}
	return AwaitsMove
}

// stillLeaves reports whether anybody still wants a pod off its node. An autoscaler that has given up on an eviction
// will try again, so only an uncordon calls one off.
func (p *planning) stillLeaves(pod *Pod) bool {
	switch l, node := pod.Leaving, p.Closed[pod.Node]; {
	case l == nil, p.DrainMode != config.Enforce, !OptedIn(p.Namespace(pod.Key.Namespace)):
		return false
	case l.HeldAt.IsZero():
		return node.Departure.Going()
	case l.Open && l.Failed != "" && !node.IsOpen(): // a drain starts afresh
		return false
	default:
		return !node.IsOpen() || !l.Cordoned && !p.after(l.HeldAt.Add(timing.LeavingRemembered))
	}
}

// triesToLeave is false after a failure, unless a drain may still be waiting for the pod.
func (p *planning) triesToLeave(pod *Pod) bool {
	return p.stillLeaves(pod) && workload.OwnerOf(pod.Object).Name != "" &&
		(pod.Leaving.Failed == "" || !p.Closed[pod.Node].IsOpen() && p.after(pod.Leaving.RetryAt))
}

// planMarks gives the pods the marks that they lack, and takes away those that have no use.
func (p *planning) planMarks() {
	for _, m := range p.Unmarked {
		p.mark(m)
	}
	for _, pod := range p.Pods {
		// With burst disabled, there is no right to change a pod.
		if pod.Leaving != nil && pod.keepsRunning() && p.Burst.Mode != config.Disabled && !p.stillLeaves(pod) {
			p.mark(Mark{Key: pod.Key, UID: pod.UID})
		}
	}
}

func (p *planning) mark(m Mark) {
	marked := slices.ContainsFunc(p.Marks, func(other Mark) bool { return other.UID == m.UID })
	retry := p.marks[m.UID]
	if m.Leaving != nil && !m.Leaving.HeldAt.IsZero() && !m.Fails { // an eviction is waiting
		retry.Until = retry.Until.Add(timing.RefusedRetry.First - retry.Length)
	}
	if !marked && len(p.Marks) < MostWrites && !p.Busy.Has(m.Key.Namespace) && p.after(retry.Until) {
		p.Marks = append(p.Marks, m)
	}
}

// failure returns the mark of a pod that could not be replaced, with which its eviction passes. No cause undoes that.
func failure(pod *Pod, cause string) Mark {
	l := *pod.Leaving
	l.Failed = fmt.Sprintf("%.300s", cause)
	return Mark{Key: pod.Key, UID: pod.UID, Workload: pod.Workload, Leaving: &l, Fails: cause != ""}
}

// unlessCalledOff ends a move that nobody wants any more.
func (p *planning) unlessCalledOff(g *group, step workload.Progress) workload.Progress {
	if g.move.Leaving && slices.ContainsFunc(g.released, func(pod *Pod) bool { return !p.stillLeaves(pod) }) {
		return workload.Progress{Over: true, Cause: "it no longer has to leave its node"}
	}
	return step
}

// noteFailure marks a released pod that is being put back. Each try may have a node added, so the next waits longer.
func (p *planning) noteFailure(pod *Pod, cause string) {
	if pod.Leaving == nil {
		return
	}
	m := failure(pod, cause)
	wait := timing.MoveRetry.First << min(max(m.Leaving.Tries, 0), 8)
	m.Leaving.Tries, m.Leaving.RetryAt = m.Leaving.Tries+1, p.Now.Add(min(wait, timing.MoveRetry.Longest))
	p.Marks = append(p.Marks, m)
}

// addLeaving starts as many of a group's leaving pods as its Deployment allows. Nothing else of the group starts then.
func (b *batch) addLeaving(g *group) {
	if len(g.released) > 0 || b.Busy.Has(g.ref.Workload.Namespace) || len(b.Start) == MostWrites ||
		!b.current(g, timing.OwnerReread) || g.owner.Unreadable != "" || len(g.owner.Released) > 0 {
		return
	}
	pods := slices.DeleteFunc(slices.Clone(g.leaving), func(c *candidate) bool {
		b.readReplacement(c)
		if b.giveUp(c, b.cannotLeave(c)) {
			return true
		}
		if b.awaitsEviction(c) && c.Leaving.Failed != "" { // the cause may have passed
			b.mark(failure(c.Pod, ""))
		}
		return b.awaitsEviction(c) && workload.NotToBeDisrupted(c.Object, b.Now).Blocks()
	})
	if len(pods) == 0 || !b.after(g.moves.Until) {
		return
	}
	if !g.owner.Converged() {
		b.reread(g)
		return
	}
	placed := b.place(pods, g.owner.Surge, true)
	if len(placed) == 0 {
		placed = slices.DeleteFunc(pods, func(c *candidate) bool {
			return b.awaitsEviction(c) || b.giveUp(c, b.needsOwnRoom(c))
		})
		placed = placed[:min(len(placed), int(g.owner.Surge), MostWrites-len(b.Start))]
		if len(placed) > 0 && b.keepSpread(placed[0]) {
			placed = placed[:1]
		}
	}
	if len(placed) > 0 && b.current(g, timing.OwnerFresh) {
		b.start(g, placed, workload.Move{Leaving: true}, true)
		g.unsettled = true
	}
}

// keepSpread gives domains to a replacement that has real room only where it would break its spread once the pod has
// gone. It then waits for a node, as it would have without Spillway. keepSpread reports whether it did so.
func (b *batch) keepSpread(c *candidate) bool {
	if b.Room.First.Check(b.request(c)) == fit.Fits {
		c.domains = b.plan.TryNewNode(b.request(c), b.replacementFirst(c), nil).Labels
	}
	return c.domains != nil
}

// awaitsEviction reports whether a pod's autoscaler has yet to evict it. That may be adding a node first, and then no
// replacement should spill or ask for another.
func (p *planning) awaitsEviction(c *candidate) bool {
	return c.Leaving.HeldAt.IsZero() && p.Closed[c.Node].Departure == provider.Removed
}

// giveUp reports whether there is a cause to.
func (p *planning) giveUp(c *candidate, why blocker.Blocker) bool {
	if why.Blocks() && c.Leaving.Failed == "" {
		p.mark(failure(c.Pod, why.String()))
	}
	return why.Blocks()
}

func (p *planning) cannotLeave(c *candidate) blocker.Blocker {
	o := c.group.owner
	switch why := notRecreated(o); {
	case why.Blocks():
		return why
	case !p.surges(c):
		return blocker.NoSurge.Of()
	case c.group.moves.Length > 2*timing.RefusedRetry.First && !p.after(c.group.moves.Until): // for the third time
		return blocker.MoveRefused.Of(c.group.moves.cause)
	case !o.Converged() && o.Refusal != "":
		return blocker.CannotScale.Of(o.Refusal)
	}
	if refusal := p.refusal(c); refusal.Blocks() {
		return blocker.NotAdmitted.Of(refusal.String())
	}
	return blocker.Blocker{}
}

// needsOwnRoom returns why a replacement that no real node has room for should not wait for one, if that is so.
func (p *planning) needsOwnRoom(c *candidate) blocker.Blocker {
	node := p.Closed[c.Node]
	switch {
	case p.Room.First.Check(p.request(c)) == fit.Unknown:
	case p.fitsOnlyInPlace(c):
		return blocker.InOwnWay.Of()
	// Without Spillway it would have the pod's room. It must evict nobody for want of that.
	case node.IsOpen() && p.Room.First.Preempts(p.request(c)),
		// It would land on the same node.
		node.stillTakes(c.replacement) && !p.toleratesByItself(c):
		return blocker.NeedsOwnRoom.Of()
	}
	return blocker.Blocker{}
}

// forAutoscalers returns the annotations that a leaving pod gets while it is released.
func (p *planning) forAutoscalers(c *candidate) map[string]string {
	if p.Closed[c.Node].Departure != provider.Removed {
		return nil
	}
	return workload.ForAutoscalers(c.Object, timing.Sooner(p.Now, c.Leaving.HeldAt).Add(p.MaxWait))
}
