package policy

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// This file finds the moves between pools that there is room for.

// emptying is what one plan has decided about real nodes.
type emptying struct {
	*planning
	plan *fit.Plan
	// leaving nodes are emptied, and those that receive a pod are not.
	leaving, receiving sets.Set[string]
}

// findRoomInPools goes on from the plan in which the spilled pods have their room, which may be nil.
func (p *planning) findRoomInPools(plan *fit.Plan) *fit.Plan {
	if len(p.poolMoves) == 0 {
		return plan
	}
	if plan == nil {
		plan = p.newPlan()
	}
	e := emptying{p, plan, sets.New[string](), sets.New[string]()}
	var floors, free, holdingFloors []*poolMove
	for _, m := range p.poolMoves {
		switch {
		case m.node == nil:
			floors = append(floors, m)
		case p.isBlocked(m):
		case m.holdsFloor:
			holdingFloors = append(holdingFloors, m)
		default:
			free = append(free, m)
			e.staying[m.node.Pool.Rank].Delete(m.node.Name)
		}
	}
	for _, m := range floors {
		e.makeUpFloor(m)
	}
	for _, m := range slices.Concat(free, holdingFloors) {
		e.empty(m)
	}

	p.noteRoom(p.inPools)
	for _, m := range p.poolMoves {
		// What only a controller shows may keep one pod, and so all.
		if slices.ContainsFunc(m.pods, func(c *candidate) bool { return c.fits }) && !p.ownersKnown(m) {
			for _, c := range m.pods {
				c.eligible = false
			}
		}
	}
	return plan
}

func (p *planning) ownersKnown(m *poolMove) bool {
	known := true
	for _, c := range m.pods {
		known = (c.group.owner != nil || p.current(c.group, timing.OwnerReread)) && known
	}
	return known
}

// isBlocked makes all of a node's pods wait if one must. A pod that is left for the autoscaler to move need not be free
// to move by Spillway's rules.
func (p *planning) isBlocked(m *poolMove) bool {
	i := slices.IndexFunc(m.pods, func(c *candidate) bool { return c.blocked.Blocks() && c.goal != 0 })
	if i < 0 {
		return false
	}
	first := m.pods[i]
	m.hasRoom = !first.fitsSince.IsZero() && !first.stay.Blocks() // a blocker that passes at once leaves it under way
	for _, c := range m.pods {
		c.blocked = cmp.Or(c.blocked, blocker.NodeStays.Of(first.Key.String()))
		if first.stay.Blocks() {
			c.stay = c.blocked
		}
	}
	lasts := !first.blockedSince.IsZero() && p.after(first.blockedSince.Add(timing.LastingBlocker))
	if lasts || first.blocked.Kind == blocker.Paused {
		p.dropShadows(m)
	}
	return true
}

// tryUp reports whether the pools that a pod is to go to have room for it, and where.
func (e *emptying) tryUp(c *candidate) (node string, fits bool) {
	if c.goal == 0 {
		return "", false
	}
	move := e.inPlace(c)
	move.Onto = func(node string) bool { return !e.leaving.Has(node) && e.isOpen(node) }
	node, verdict := e.plan.TryMove(e.request(c), move)
	return node, verdict == fit.Fits
}

// tryAside is tryUp for the nodes of a pod's own pool that stay, which are paid for already.
func (e *emptying) tryAside(c *candidate, from *PoolNode) (node string, fits bool) {
	staying := e.staying[from.Pool.Rank]
	if c.replacement == nil || len(staying) == 0 {
		return "", false
	}
	stays := func(node string) bool { return staying.Has(node) && node != from.Name }
	request := c.replacement.Request.In(fit.OnePool(from.Pool.Rank)).WithoutPreempting()
	node, verdict := e.plan.TryMove(request, fit.Move{Pod: e.Room.Bound(c.Key), Onto: stays})
	return node, verdict == fit.Fits
}

func (e *emptying) makeUpFloor(m *poolMove) {
	for _, c := range m.pods {
		if c.blocked.Blocks() {
			continue
		}
		node, fits := e.tryUp(c)
		if fits {
			c.fits, c.targetNode, c.eligible = true, node, e.addedFor(c, node)
			e.receiving.Insert(node)
		} else if c.group.move == nil || c.shadow != nil { // a replacement that has yet to appear may make it up
			m.asking = append(m.asking, c)
		}
	}
}

// empty finds room for all of a node's pods: in earlier pools, or else where an autoscaler would put what is left.
func (e *emptying) empty(m *poolMove) {
	if e.receiving.Has(m.node.Name) {
		e.keepNode(m, blocker.NodeIsKept.Of("other pods are about to move there"))
		return
	}
	up, aside := map[*candidate]string{}, map[*candidate]string{}
	// A pod that displaces shadows must leave the others the room of their own.
	pods := slices.Clone(m.pods)
	slices.SortStableFunc(pods, func(a, b *candidate) int { return trueLast(!a.shadow.bound(), !b.shadow.bound()) })
	hasRoom := false
	fits := e.plan.Together(func() bool {
		hasRoom = e.tryAll(pods, m.node, up, aside)
		return hasRoom && e.trustsAutoscaler(m, aside)
	})
	if !hasRoom {
		m.leftSince = time.Time{}
	}
	if !fits {
		e.ask(m)
		return
	}

	e.leaving.Insert(m.node.Name)
	e.staying[m.node.Pool.Rank].Delete(m.node.Name)
	for c, node := range up {
		c.fits, c.targetNode, c.eligible = true, node, e.addedFor(c, node)
		m.hasRoom = m.hasRoom || !c.inOwnWay
		e.receiving.Insert(node)
	}
	e.leaveAside(aside)
}

func (e *emptying) leaveAside(aside map[*candidate]string) {
	for c, node := range aside {
		c.stay, c.targetNode, c.shadow = blocker.LeftToAutoscaler.Of(), node, nil
		e.receiving.Insert(node)
	}
}

// tryAll notes where each pod would go, and reports whether all have a place. With up nil, none changes pool.
func (e *emptying) tryAll(pods []*candidate, from *PoolNode, up, aside map[*candidate]string) bool {
	var cpu, memory int64
	for _, c := range pods {
		if up != nil {
			if node, fits := e.tryUp(c); fits {
				up[c] = node
				continue
			}
		}
		// By default Cluster Autoscaler leaves alone a node that is half full.
		cpu, memory = cpu+c.requests.MilliCPU, memory+c.requests.Memory
		if cpu >= from.Allocatable.MilliCPU/2 || memory >= from.Allocatable.Memory/2 {
			return false
		}
		node, fits := e.tryAside(c, from)
		if !fits {
			return false
		}
		aside[c] = node
	}
	return true
}

// trustsAutoscaler is false once pods that could have asked for a new node have long been left for an autoscaler.
func (e *emptying) trustsAutoscaler(m *poolMove, aside map[*candidate]string) bool {
	if !slices.ContainsFunc(m.pods, func(c *candidate) bool { return aside[c] != "" && !c.inFloor }) {
		return true
	}
	m.leftSince = cmp.Or(m.leftSince, e.Now)
	return !e.after(m.leftSince.Add(timing.NodeRemoved))
}

// ask finds the pods that need new nodes for theirs to be emptied, if it could be then.
func (e *emptying) ask(m *poolMove) {
	inFloor := slices.DeleteFunc(slices.Clone(m.pods), func(c *candidate) bool { return !c.inFloor })
	aside := map[*candidate]string{}
	if !e.plan.Together(func() bool { return e.tryAll(inFloor, m.node, nil, aside) }) {
		clear(aside)
	}
	for _, c := range m.pods {
		if c.goal == 0 && aside[c] == "" {
			e.keepNode(m, blocker.NodeStays.Of(c.Key.String()))
			return
		}
	}
	e.leaveAside(aside)
	m.asking = slices.DeleteFunc(slices.Clone(m.pods), func(c *candidate) bool { return aside[c] != "" })
	if m.holdsFloor { // it must not be counted on to take another node's floor
		e.staying[m.node.Pool.Rank].Delete(m.node.Name)
	}
}

func (e *emptying) keepNode(m *poolMove, why blocker.Blocker) {
	for _, c := range m.pods {
		c.stay = why
	}
	e.dropShadows(m)
}
