package policy

import (
	"slices"
	"time"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file sees through the moves that have begun.

// current reports whether a group's owner is known as it is, and has been read within so long. If not, it asks for it.
func (p *planning) current(g *group, within time.Duration) bool {
	o := g.owner
	fresh := o != nil && !o.Outdated && p.Now.Sub(o.ReadAt) < within
	retry := timing.OwnerUnreadable
	if len(g.leaving) > 0 || g.move != nil && g.move.Leaving { // an eviction is waiting
		retry = timing.OwnerFresh
	}
	if fresh && (o.Unreadable == "" || !p.after(o.ReadAt.Add(retry))) {
		return true
	}
	if !g.asked && len(p.Read) < MostWrites {
		g.asked, p.Read = true, append(p.Read, g.ref)
	}
	return false
}

// reread asks for an owner every few seconds. No watch shows that a ReplicaSet cannot create a pod.
func (p *planning) reread(g *group) {
	if p.current(g, timing.OwnerFresh) {
		p.after(g.owner.ReadAt.Add(timing.OwnerFresh))
	}
}

// follow takes a move that has begun one step further.
func (p *planning) follow(g *group) {
	if g.move == nil || p.Busy.Has(g.ref.Workload.Namespace) || !p.current(g, timing.OwnerReread) {
		return
	}
	var step workload.Progress
	switch o := g.owner; {
	case o.Unreadable != "":
		patience := timing.ReplacementCreated
		if g.move.Leaving {
			patience = max(patience, p.MaxWait)
		}
		step.Over = p.after(g.move.At.Add(patience))
		step.Cause = blocker.ControllerUnreadable.Of(o.Unreadable).String()
	case o.Orphaned:
		step = workload.Progress{Over: true, Cause: "its ReplicaSet has gone, and has left its pods"}
	case p.Burst.Mode == config.Disabled: // which takes away the right to evict
		step = workload.Progress{Over: true, Cause: "burst.mode is disabled"}
	case o.Selector == nil:
		step = workload.Progress{Evict: int32(len(g.released)), Over: len(g.released) == 0}
	default:
		step = g.move.Progress(p.toward(o, g.move.Pools), p.Now)
		// Those that the owner was read without are going. Of the rest, one that is not ready is missed least.
		g.released = slices.DeleteFunc(g.released, func(pod *Pod) bool {
			_, listed := o.Released[pod.UID]
			return !listed
		})
		slices.SortStableFunc(g.released, func(a, b *Pod) int { return trueLast(o.Released[a.UID], o.Released[b.UID]) })
		step = p.unlessCalledOff(g, p.unlessRefused(g, step))
	}
	if step.Next.After(p.Now) {
		p.after(step.Next)
	}
	if step.Reread {
		p.reread(g)
	}
	if (step.Evict > 0 || step.Over) && !p.current(g, timing.OwnerFresh) {
		return
	}
	for _, pod := range g.released[:min(int(step.Evict), len(g.released))] {
		if len(p.Evict) < MostWrites && p.after(p.pods[pod.UID].retry.Until) {
			p.Evict = append(p.Evict, pod)
		}
	}
	if !step.Over {
		return
	}
	for _, pod := range g.released {
		if p.putBack(pod, step.Cause) && step.Failed && g.move.Leaving {
			p.noteFailure(pod, step.Cause)
		}
	}
	move := g.move
	counted := move.At.Equal(g.ended) // a watch that is behind shows its pods as released again
	g.move, g.ended = nil, move.At
	switch w := g.ref.Workload; {
	case move.Leaving: // that says nothing of moves to save money
	case counted && step.Blameless:
	case step.Failed && step.Blameless && g.misses+1 < mostMisses && p.pauses[w].Length == 0:
		g.misses++
	case step.Failed:
		p.pause(w, step.Cause, p.Now)
	case step.Cause == "" && p.after(p.pauses[w].Until):
		g.misses = 0
		delete(p.pauses, w)
	}
}

// mostMisses is how many moves in a row may fail blamelessly, before that is put down to the workload: its new pods
// may ask for more than can be foreseen.
const mostMisses = 3

// unlessRefused ends a move whose pods can all be spared, if their eviction keeps being refused. That may last for
// good, as under two budgets, or once the workload is scaled below its budget.
func (p *planning) unlessRefused(g *group, step workload.Progress) workload.Progress {
	if len(g.released) == 0 || int(step.Evict) < len(g.released) {
		return step
	}
	note := p.pods[g.released[0].UID]
	if note.retry.Length < timing.EvictionRefused || note.retry.Waiting(p.Now) {
		return step
	}
	// If it comes to this again, the ReplicaSet has removed another pod in its place.
	return workload.Progress{Over: true, Cause: workload.EvictionRefused, Failed: note.wasPutBack}
}

func trueLast(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// putBack reports whether it is the pod's turn.
func (p *planning) putBack(pod *Pod, cause string) bool {
	due := len(p.PutBack) < MostWrites && !p.Busy.Has(pod.Key.Namespace) && p.after(p.pods[pod.UID].retry.Until)
	if due {
		p.PutBack = append(p.PutBack, PutBack{pod, cause})
	}
	return due
}
