package policy

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// No platform says that a pool is sold out, or is fixed in size. So one shadow asks first, and the rest follow once a
// node has been added for it.

// poolMoveNote is what is remembered of a poolMove.
type poolMoveNote struct {
	// startedAt is when a pod last began to move, and askedAt when its shadows last gave up.
	startedAt, askedAt time.Time
	// hasRoom is set if its pods had room in the last plan.
	hasRoom bool
	// leftSince is set while some of its pods are left for an autoscaler to move.
	leftSince time.Time
	// wasted paces its shadows, once nodes were added for some and it still could not be made.
	wasted timing.Backoff
	// bought is set from when a pod moves to a node that was added for it until its own is empty. emptied counts those
	// times.
	bought  bool
	emptied int
}

// mostEmptied is how often nodes are bought to empty one that is not removed. Once may be chance, since new pods can
// come first.
const mostEmptied = 2

// supply is what is remembered of asking for nodes in some pools.
type supply struct {
	// servedAt is when a node last joined for a shadow. probes paces the single shadows.
	servedAt time.Time
	probes   timing.Backoff
}

// goal returns the pools whose supply a move waits for: the fewest that one of its pods may go to.
func (m *poolMove) goal() (pools fit.Pools) {
	for _, c := range m.pods {
		if c.goal != 0 && (c.shadow != nil || slices.Contains(m.asking, c)) && (pools == 0 || c.goal < pools) {
			pools = c.goal
		}
	}
	return pools
}

// servedAt returns when a node joined for a pod's shadow, or zero.
func (p *planning) servedAt(c *candidate) time.Time {
	if c.shadow.bound() && !p.Joined(c.shadow.Node).Before(c.shadow.Created) {
		return p.Joined(c.shadow.Node)
	}
	return time.Time{}
}

func (p *planning) serves(pools fit.Pools) bool {
	return !p.after(p.supplies[pools].servedAt.Add(timing.PoolServes))
}

// dropShadows gives up on a move for now.
func (p *planning) dropShadows(m *poolMove) {
	bought := slices.ContainsFunc(m.pods, func(c *candidate) bool { return !p.servedAt(c).IsZero() })
	if bought && !m.wasted.Waiting(p.Now) {
		m.wasted.Extend(p.Now, timing.MoveRetry)
	}
	for _, c := range m.pods {
		if c.shadow != nil {
			c.shadow, m.askedAt = nil, p.Now
		}
	}
}

// shadowsInPools returns the shadows to keep and to create for the moves between pools.
func (p *planning) shadowsInPools(plan *fit.Plan) (requests []shadowRequest) {
	for _, c := range p.inPools {
		if at := p.servedAt(c); at.After(p.supplies[c.goal].servedAt) {
			p.supplies[c.goal] = supply{servedAt: at}
		}
	}
	// Moves take turns to ask, since one that no node suits must not keep others from asking.
	moves := slices.Clone(p.poolMoves)
	slices.SortStableFunc(moves, func(a, b *poolMove) int {
		return cmp.Or(trueLast(!a.hasShadow(), !b.hasShadow()), a.askedAt.Compare(b.askedAt))
	})
	probed := sets.New[fit.Pools]()
	for _, m := range moves {
		p.watchShadows(m, probed)
		for _, c := range m.pods {
			if c.shadow != nil {
				requests = append(requests, p.keepAsking(c, plan))
			}
		}
	}
	for _, m := range moves {
		requests = append(requests, p.askFor(m, plan, probed)...)
	}
	return requests
}

func (m *poolMove) hasShadow() bool {
	return slices.ContainsFunc(m.pods, func(c *candidate) bool { return c.shadow != nil })
}

// watchShadows drops those of a move that are of no more use. probed has the pools that a shadow is pending for.
func (p *planning) watchShadows(m *poolMove, probed sets.Set[fit.Pools]) {
	var since time.Time
	for _, c := range m.pods {
		elsewhere := c.shadow.bound() && !p.among(c.goal)(c.shadow.Node)
		if elsewhere || p.Burst.ScaleUp.Mode != config.Enforce {
			c.shadow = nil
		} else if c.shadow != nil {
			since = timing.Sooner(since, c.shadow.Created)
		}
	}
	if since.IsZero() {
		return
	}

	goal := m.goal()
	if p.after(timing.Later(since, m.startedAt).Add(timing.ShadowUnserved)) {
		asked := p.supplies[goal]
		if !asked.probes.Waiting(p.Now) {
			asked.probes.Extend(p.Now, timing.ProbeRetry)
		}
		p.supplies[goal] = asked
		p.dropShadows(m)
		return
	}
	isProbe, pending := !probed.Has(goal), 0
	for _, c := range m.pods {
		if !c.shadow.pending() {
			continue
		}
		switch overdue := !p.serves(goal) && p.after(c.shadow.Created.Add(timing.PoolServes)); {
		case overdue && !isProbe:
			p.dropShadows(m)
			return
		case overdue && pending > 0:
			c.shadow = nil
		default:
			pending++
		}
	}
	if pending > 0 {
		probed.Insert(goal)
	}
}

func (p *planning) cannotAsk(c *candidate) bool { return !p.isDue(c) || p.mayReturn(c) }

// askFor says why the pods of a move wait that have no room and no shadow, and returns the shadows that they get now.
func (p *planning) askFor(m *poolMove, plan *fit.Plan, probed sets.Set[fit.Pools]) (requests []shadowRequest) {
	lacking := slices.DeleteFunc(slices.Clone(m.asking), func(c *candidate) bool { return c.shadow != nil })
	if len(lacking) == 0 {
		return nil
	}
	goal := m.goal()
	stay := func(kind blocker.Kind) []shadowRequest {
		for _, c := range lacking {
			c.stay = kind.Of(strings.Join(p.Fleet.Pools.Names(c.goal), " or "))
		}
		return nil
	}
	stay(blocker.NoRoomInPools)
	if slices.ContainsFunc(lacking, p.cannotAsk) || !p.mayMakeShadows() {
		return nil
	}
	if !p.after(m.wasted.Until) {
		return stay(blocker.PoolSoldOut)
	}
	if !p.serves(goal) {
		stay(blocker.PoolSoldOut)
		if probed.Has(goal) || !p.after(p.supplies[goal].probes.Until) {
			return nil
		}
		lacking = []*candidate{slices.MinFunc(lacking, func(a, b *candidate) int { return cmp.Compare(a.goal, b.goal) })}
	}

	if !p.ownersKnown(m) {
		probed.Insert(goal)
		return nil
	}
	for _, c := range lacking {
		order := p.newOrder(c, plan)
		if order == nil { // no new node would help
			return nil
		}
		requests = append(requests, shadowRequest{candidate: c, order: order})
	}
	probed.Insert(goal)
	return requests
}
