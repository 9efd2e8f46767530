package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file finds the spilled pods that the first tier has room for.

// readReplacement goes by the pod, which has what webhooks add. If that has been edited since, its template knows
// better.
func (p *planning) readReplacement(c *candidate) {
	from := replacementSource{object: c.Object, fleet: p.Fleet}
	if c.group != nil && wasEdited(c.Object) {
		p.current(c.group, timing.OwnerReread)
		from.template = cmp.Or(c.group.owner, &workload.Owner{}).Template
	}
	if c.source == from {
		return
	}
	pod := c.Object
	if from.template != nil {
		pod = sizedAsNew(pod, from.template, p.Ranges(c.Key.Namespace))
	}
	c.source = from
	c.replacement, c.usable = openedReplacement(pod, p.Fleet, p.Namespace(c.Key.Namespace))
}

// request returns what the replacement asks for. With a shadow of its own to make way, it leaves other pods' alone.
func (p *planning) request(c *candidate) *fit.Request {
	request := c.replacement.Request.In(cmp.Or(c.goal, c.usable))
	if c.shadow.bound() || p.mayReturn(c) {
		return request.WithoutPreempting()
	}
	return request
}

// mayReturn reports whether a pod's replacement would tolerate a virtual node by itself, and not be kept off it. It
// would go there sooner than displace a shadow.
func (p *planning) mayReturn(c *candidate) bool {
	known := c.group != nil && c.group.owner != nil
	return known && p.toleratesByItself(c) && !p.surges(c)
}

func (p *planning) toleratesByItself(c *candidate) bool {
	return toleratedNodes(c.replacement, p.Fleet) != nil
}

func (p *planning) inPlace(c *candidate) fit.Move {
	move := fit.Move{Pod: p.Room.Bound(c.Key)}
	if len(p.Closed) > 0 { // a pod may tolerate them
		move.Onto = p.isOpen
	}
	if c.shadow.bound() {
		move.Placeholder = p.Room.Bound(c.shadow.Key)
	}
	return move
}

func (p *planning) isOpen(node string) bool { return p.Closed[node].IsOpen() }

func (p *planning) replacementFirst(c *candidate) fit.Move {
	move := p.inPlace(c)
	move.Meanwhile = workload.WithoutHash(c.Object.Labels)
	if c.leaves {
		move.Onto = func(node string) bool { return node != c.Node && p.isOpen(node) }
	}
	return move
}

// outlivedByShadow reports whether a pod's shadow stays until the pod has gone, for the replacement to displace. An
// autoscaler could remove an empty node while a StatefulSet waits.
func (c *candidate) outlivedByShadow() bool {
	return c.shadow.bound() && c.Workload.Kind == "StatefulSet" && c.replacement.Request.Displaces()
}

// surges reports whether a pod whose owner is known may get its replacement first.
func (p *planning) surges(c *candidate) bool {
	return (p.Burst.MoveBackSurge || c.leaves) && c.group.owner.Surge > 0 &&
		p.Room.Fit.SharesVolumes(c.replacement.Request) && !p.Fleet.RevertsLabels(c.Node)
}

// newPlan returns a plan in which the pods ahead have their room.
func (p *planning) newPlan() *fit.Plan {
	plan := p.Room.First.Plan()
	for _, c := range p.pending {
		// One that leaves room unused for longer than its scheduler takes to retry is held back by something else.
		if p.Room.First.Check(c.Request) == fit.NoFit {
			c.fitsSince = time.Time{}
			continue
		}
		c.fitsSince = cmp.Or(c.fitsSince, p.Now)
		if !p.after(c.fitsSince.Add(timing.SchedulerRetry)) {
			plan.Try(c.Request)
		}
	}
	for _, c := range p.stopping {
		plan.TryMove(p.request(c), p.inPlace(c))
	}
	for _, c := range slices.Concat(p.candidates, p.inPools) {
		if c.starting {
			plan.TryMove(p.request(c), p.inPlace(c))
		}
	}
	return plan
}

// findRoom places the replacements of all pods that could move, as they would stand in the end. It holds nothing: the
// replacement would find the room taken, and spill. It returns nil if there is no such pod.
func (p *planning) findRoom() (plan *fit.Plan) {
	// A pod that may not use its room comes after those that will, and either kind has first call on its own shadow's.
	var inOrder [4][]*candidate
	for _, c := range p.candidates {
		if c.blocked.Blocks() { // it must not keep the room from others
			continue
		}
		rank := 0
		if c.inOwnWay || c.group.unsettled || c.group.moves.cause != "" {
			rank = 2
		}
		if !c.shadow.bound() {
			rank++
		}
		inOrder[rank] = append(inOrder[rank], c)
		if plan == nil {
			plan = p.newPlan()
		}
	}
	for _, pods := range inOrder {
		placeInPasses(pods, 3, func(c *candidate) bool {
			node, verdict := plan.TryMove(p.request(c), p.inPlace(c))
			c.fits, c.targetNode = verdict == fit.Fits, node
			c.eligible = c.fits && p.addedFor(c, node)
			return c.fits
		})
	}
	p.noteRoom(p.candidates)
	return plan
}

// noteRoom makes the pods eligible whose room has lasted.
func (p *planning) noteRoom(pods []*candidate) {
	shadowsPending := slices.ContainsFunc(p.Shadows, (*Shadow).pending)
	for _, c := range pods {
		switch {
		case c.fits:
			c.fitsSince = cmp.Or(c.fitsSince, p.Now)
			losesToShadows := shadowsPending && !c.replacement.Request.Displaces()
			c.eligible = (c.eligible || p.waitedForRoom(c)) && (!losesToShadows || p.after(c.fitsSince.Add(timing.ShadowsBind)))
		case !c.blocked.Blocks() || c.stay.Blocks(): // a blocker that passes at once does not start the wait again
			c.fitsSince = time.Time{}
		}
	}
}

// addedFor reports whether an autoscaler seems to have added a pod's room for it: for its shadow, which another pod's
// replacement may have displaced since, or for the pod itself before it was rescued. That is no passing gap, and would
// be removed again if it stood idle. Any other new node may be about to take the pods of one that is drained.
func (p *planning) addedFor(c *candidate, node string) bool {
	if c.shadow.bound() {
		return p.Joined(c.shadow.Node).After(c.Created)
	}
	justRescued := c.Object.Annotations[names.Rescued] != "" && p.Now.Sub(c.Created) < timing.ShadowUnserved
	return p.Joined(node).After(c.Created) && (blocker.LastStay(c.Object) == blocker.AwaitsNode || justRescued)
}

// waitedForRoom is true at once for a broken pod, which has nothing to lose if the room does not last.
func (p *planning) waitedForRoom(c *candidate) bool {
	return c.broken || p.after(c.fitsSince.Add(time.Duration(p.Burst.MoveBackAfter)))
}

// placeInPasses returns the pods that place takes. One that depends on other pods is tried again once others have been
// placed, since a spread may want another domain filled first.
func placeInPasses(pods []*candidate, passes int, place func(*candidate) bool) (placed []*candidate) {
	for before := -1; passes > 0 && len(placed) > before; passes-- {
		var again []*candidate
		before = len(placed)
		for _, c := range pods {
			if place(c) {
				placed = append(placed, c)
			} else if c.replacement.Request.DependsOnPods() {
				again = append(again, c)
			}
		}
		pods = again
	}
	return placed
}
