package policy

import (
	"slices"

	policyv1 "k8s.io/api/policy/v1"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file picks the pods that begin to move now.

// batch is the pods that one plan starts. A pod may be eligible only thanks to another that does not move now, so they
// are placed once more.
type batch struct {
	*planning
	plan *fit.Plan
	// replacements are by namespace. evictions counts those under each budget.
	replacements map[string][]*Pod
	evictions    map[*policyv1.PodDisruptionBudget]int32
	// closed is set if no other pod may start with those that it has.
	closed bool
}

func (p *planning) startBatch() {
	b := batch{planning: p, replacements: map[string][]*Pod{}, evictions: map[*policyv1.PodDisruptionBudget]int32{}}
	for _, g := range p.all {
		if len(g.leaving) > 0 {
			b.addLeaving(g)
		}
	}
	for _, g := range p.all {
		pods := slices.DeleteFunc(slices.Concat(g.pods, g.inPools), func(c *candidate) bool { return !c.eligible })
		switch {
		case len(pods) == 0 || g.move != nil || len(g.released) > 0 || !p.current(g, timing.OwnerReread) || g.unsettled:
		case b.closed || len(p.Start) == MostWrites || !p.after(p.startedAt.Add(timing.BetweenBatches)):
		default:
			b.add(g, pods)
		}
	}
}

// settled reports whether a controller has all its pods, and all that can be are available.
func (p *planning) settled(g *group) bool {
	c := g.owner.Census(p.Now, p.Now)
	if c.Starting+c.Stranded > 0 {
		p.after(timing.Sooner(c.Next, p.Now.Add(timing.Stuck)))
	}
	return c.Starting+c.Stranded == 0 && g.owner.Converged()
}

func (b *batch) add(g *group, pods []*candidate) {
	o, surges, goal := g.owner, b.surges(pods[0]), pods[0].goal
	// Pods on different providers may move in different ways, and a batch moves in one, to the same pools.
	pods = slices.DeleteFunc(pods, func(c *candidate) bool { return b.surges(c) != surges || c.goal != goal })
	var placed []*candidate
	if surges {
		placed = b.place(pods, o.Surge, true)
	}
	release := len(placed) > 0
	if surges && !release {
		// The pod itself is in its replacement's way. One may go first if no more room is coming, and a rollout could do the
		// same. A saving between pools is not worth that.
		if goal != 0 || g.pendingShadows || b.evictionBlocker(pods[0]).Blocks() {
			for _, c := range pods {
				c.inOwnWay = true
				if b.waitedForRoom(c) {
					c.stay = blocker.InOwnWay.Of()
				}
			}
			return
		}
		pods = slices.DeleteFunc(pods, func(c *candidate) bool { return !b.waitedForRoom(c) })
	}
	if !release { // one at a time, since a replacement may be refused for a cause that cannot be foreseen
		placed = b.place(pods, 1, false)
	}
	if len(placed) == 0 || !b.current(g, timing.OwnerFresh) {
		return
	}
	// Other replacements could take the last room in its domain, and its spread may keep it off virtual nodes too.
	alone := !release && placed[0].domains != nil
	if alone && len(b.Start) > 0 {
		return
	}
	b.closed = alone
	b.start(g, placed, workload.Move{Pools: b.Fleet.Pools.Names(goal)}, release)
}

// start takes a move that says only where the pods are to go.
func (b *batch) start(g *group, placed []*candidate, move workload.Move, release bool) {
	move.Owner, move.UID, move.At = g.ref.Name, g.ref.UID, b.Now
	move.Replicas, move.Pods = g.owner.Wanted, int32(len(placed))
	move.Home = b.toward(g.owner, move.Pools).Census(b.Now, b.Now).Home
	for _, c := range placed {
		start := Start{
			Pod: c.Pod, Owner: g.ref.Key(), Shadow: c.shadow, Move: move,
			Release: release, Deployment: g.owner.Deployment, ShadowFirst: !c.replacement.Request.Displaces(),
			poolMove: c.poolMove, bought: !b.servedAt(c).IsZero(),
		}
		if release {
			start.Move.Domains = c.domains
		}
		if c.leaves {
			start.Move.Added = b.forAutoscalers(c)
		}
		if c.outlivedByShadow() {
			start.Shadow = nil
		}
		b.Start = append(b.Start, start)
		b.roomIsOpen = b.roomIsOpen || start.ShadowFirst || b.mayReturn(c)
	}
}

// place returns as many of the pods as may move together.
func (b *batch) place(pods []*candidate, most int32, replacementFirst bool) []*candidate {
	if b.plan == nil {
		b.plan = b.newPlan()
	}
	left := min(int(most), MostWrites-len(b.Start))
	return placeInPasses(pods[:min(len(pods), 8*MostWrites)], left, func(c *candidate) bool {
		namespace := c.Key.Namespace
		var move fit.Move
		var budgets []*policyv1.PodDisruptionBudget
		if replacementFirst {
			move = b.replacementFirst(c)
		} else {
			move, budgets = b.inPlace(c), b.budgetsOf(c)
		}
		// The first in a namespace has been checked by itself.
		ahead := b.replacements[namespace]
		if left == 0 || slices.ContainsFunc(budgets, b.usedUp) ||
			len(ahead) > 0 && wouldRefuse(c.replacement, ahead, new(b.Grants(namespace))).Blocks() {
			return false
		}
		node, verdict := b.plan.TryMove(b.request(c), move)
		if verdict != fit.Fits {
			return false
		}
		c.domains = b.Room.Fit.Domains(b.request(c), node)
		if c.domains != nil { // replicas could not tell which replacement is for which domain
			left = 1
		}
		for _, budget := range budgets {
			b.evictions[budget]++
		}
		left, b.replacements[namespace] = left-1, append(b.replacements[namespace], c.replacement)
		return true
	})
}

func (b *batch) usedUp(budget *policyv1.PodDisruptionBudget) bool {
	return b.evictions[budget] >= max(budget.Status.DisruptionsAllowed, 1) // a broken pod may need none
}
