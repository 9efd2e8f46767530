package policy

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	schedulingv1 "k8s.io/api/scheduling/v1"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file decides which pods have a shadow.

// shadowRequest is a pod that has a shadow, or should get the one that order describes.
type shadowRequest struct {
	*candidate
	order *shadowOrder
	// cost is what the pod costs where it is, which is what a shadow counts for under cost=N.
	cost int64
}

// planShadows goes on from the plan in which every pod that has real room has taken it.
func (p *planning) planShadows(plan *fit.Plan) {
	scaleUp := &p.Burst.ScaleUp
	var requests []shadowRequest
	for _, c := range p.stopping {
		if c.outlivedByShadow() && scaleUp.Mode == config.Enforce {
			requests = append(requests, shadowRequest{candidate: c})
		}
	}
	for _, g := range p.all {
		p.watchIdleness(g)
		p.watchPending(g)
	}
	for _, c := range p.candidates {
		if c.shadow != nil && scaleUp.Mode == config.Enforce {
			requests = append(requests, p.keepAsking(c, plan))
		}
	}
	for _, c := range p.candidates {
		if c.fits || c.blocked.Blocks() || c.shadow != nil && scaleUp.Mode == config.Enforce {
			continue
		}
		if order := p.order(c, plan); order != nil {
			requests = append(requests, shadowRequest{candidate: c, order: order})
		}
	}
	requests = append(requests, p.shadowsInPools(plan)...)

	limit, _ := quantity.ParseCap(scaleUp.Limit) // none, if it is empty
	granted, denied := shareOut(p.priced(requests, limit), limit)
	for _, w := range denied {
		if !w.fits && !w.blocked.Blocks() {
			w.stay = blocker.ScaleUpLimit.Of(limit.String())
		}
	}
	for _, w := range granted {
		if w.order == nil {
			p.keep(w.candidate)
		} else {
			p.create(w)
		}
	}
	for _, s := range p.Start {
		p.kept[s.Shadow] = true
	}
	for _, s := range p.Shadows {
		if p.kept[s] || s.deleting {
			continue
		}
		p.Drop = append(p.Drop, s)
		if len(p.Drop) == MostWrites { // more may be left, and count against the limit
			p.Create = nil
			break
		}
	}
	if p.Busy.Has(p.Template.Namespace) {
		p.Drop, p.Create = nil, nil
	}
}

// keepAsking counts a pod that has a shadow in the domains which that asks for.
func (p *planning) keepAsking(c *candidate, plan *fit.Plan) shadowRequest {
	if !c.fits && !c.blocked.Blocks() {
		plan.TryNewNode(c.replacement.Request.In(c.goal), fit.Move{Pod: p.Room.Bound(c.Key)}, c.shadow.nodeSelector)
	}
	return shadowRequest{candidate: c}
}

// watchPending gives up on a group's shadows if no node comes for one. There may be no autoscaler, or it is at its
// limit.
func (p *planning) watchPending(g *group) {
	w := g.ref.Workload
	unserved := func(c *candidate) bool {
		return c.shadow.pending() && p.after(c.shadow.Created.Add(timing.ShadowUnserved))
	}
	switch retry := p.unserved[w]; {
	case retry.Waiting(p.Now):
	case slices.ContainsFunc(g.pods, unserved):
		p.restShadows(w)
	case slices.ContainsFunc(g.pods, func(c *candidate) bool { return c.shadow.bound() }):
		delete(p.unserved, w)
	}
	retry := p.unserved[w]
	for _, c := range g.pods {
		if c.shadow.pending() && retry.Waiting(p.Now) {
			c.shadow, g.pendingShadows = nil, false
		}
	}
}

func (p *planning) restShadows(w workload.Workload) {
	retry := p.unserved[w]
	retry.Extend(p.Now, timing.ShadowRetry)
	p.unserved[w] = retry
}

// mayAsk reports whether a group may have one more shadow. Once nobody has served them, a single one tries again.
func (p *planning) mayAsk(g *group) bool {
	retry, unserved := p.unserved[g.ref.Workload]
	return !unserved || p.after(retry.Until) && !g.pendingShadows
}

func (p *planning) watchIdleness(g *group) {
	if g.move != nil || !slices.ContainsFunc(g.pods, func(c *candidate) bool { return c.shadow.bound() }) {
		g.idleSince = time.Time{}
		return
	}
	g.idleSince = cmp.Or(g.idleSince, p.Now)
	isBlocked := func(c *candidate) bool { return c.shadow.bound() && c.blocked.Blocks() }
	switch idle := timing.ShadowIdle + time.Duration(p.Burst.MoveBackAfter); {
	case !p.after(g.idleSince.Add(idle)):
	case g.unsettled, slices.ContainsFunc(g.pods, isBlocked): // no move has failed, so only its shadows rest
		p.restShadows(g.ref.Workload)
		for _, c := range g.pods {
			c.shadow = nil
		}
	default:
		p.pause(g.ref.Workload, fmt.Sprintf("its shadows held real room for %s, and no pod could move there", idle), p.Now)
		p.Next = p.Now
	}
	if g.pendingShadows || slices.ContainsFunc(g.pods, func(c *candidate) bool { return c.fits }) {
		return
	}
	for _, c := range g.pods {
		if c.shadow.bound() && !c.blocked.Blocks() && !c.renewed && p.after(g.idleSince.Add(timing.ShadowRenewed)) {
			c.shadow, c.blocked = nil, blocker.UnusableShadow.Of() // the next is planned once this one has gone
		}
	}
}

// isDue reports whether the settings give a pod with no room a shadow by now.
func (p *planning) isDue(c *candidate) bool {
	scaleUp := &p.Burst.ScaleUp
	return scaleUp.On() && p.after(runsSince(c.Object).Add(time.Duration(scaleUp.After))) &&
		(workload.IsReady(c.Object) || c.broken)
}

func (p *planning) mayMakeShadows() bool {
	if p.Burst.ScaleUp.Mode == config.Enforce {
		_, p.NoShadows = p.shadowClass()
	}
	return p.NoShadows == ""
}

// order says why a pod with no real room stays, and returns the shadow that it should get now, or nil.
func (p *planning) order(c *candidate, plan *fit.Plan) *shadowOrder {
	g := c.group
	wants := p.isDue(c) && p.current(g, timing.OwnerReread)
	if p.Burst.ScaleUp.On() && !wants {
		return nil
	}
	// An autoscaler would remove the new node again, if the pod could run without it.
	if !wants || !p.mayMakeShadows() || p.mayReturn(c) {
		c.stay = blocker.NoRoomToMove.Of("") // report fills in the figures
		node := plan.TryNewNode(c.replacement.Request, fit.Move{Pod: p.Room.Bound(c.Key)}, nil)
		if node.Verdict == fit.Unknown {
			c.stay = blocker.UnknownMove.Of(node.Unmodelled)
		}
		return nil
	}
	if !p.mayAsk(g) {
		c.stay = blocker.ShadowUnserved.Of(timing.ShadowUnserved.String())
		return nil
	}
	order := p.newOrder(c, plan)
	_, probes := p.unserved[g.ref.Workload]
	g.pendingShadows = g.pendingShadows || probes && order != nil
	return order
}

// newOrder returns a shadow for a pod whose owner is known, or says why no new node would help it.
func (p *planning) newOrder(c *candidate, plan *fit.Plan) *shadowOrder {
	g, move := c.group, fit.Move{Pod: p.Room.Bound(c.Key)}
	if p.surges(c) && (!g.owner.MayDip || p.toleratesByItself(c) || c.goal != 0) {
		move.Meanwhile = workload.WithoutHash(c.Object.Labels)
	}
	node := plan.TryNewNode(c.replacement.Request.In(c.goal), move, nil)
	switch node.Verdict {
	case fit.Unknown:
		c.stay = blocker.UnknownMove.Of(node.Unmodelled)
		return nil
	case fit.NoFit:
		c.stay = blocker.NoDomain.Of()
		return nil
	}
	return &shadowOrder{
		pod: c.Pod, replacement: c.replacement, owner: g.ref.UID, siblings: g.owner.Selector, node: node,
		pools: p.Fleet.Pools.Terms(c.goal), inPlace: move.Meanwhile == nil,
	}
}

func (p *planning) keep(c *candidate) {
	p.kept[c.shadow] = true
	if !c.fits && !c.blocked.Blocks() && !c.shadow.bound() {
		c.stay = blocker.AwaitsNode.Of(c.shadow.Key.String())
	}
}

func (p *planning) shadowClass() (_ *schedulingv1.PriorityClass, problem string) {
	return p.Template.class(p.Grants(p.Template.Namespace).Classes)
}

func (p *planning) create(w shadowRequest) {
	if p.Burst.ScaleUp.Mode == config.Warn {
		w.stay = blocker.WouldScaleUp.Of()
		return
	}
	class, _ := p.shadowClass()
	if cause := w.group.shadows.cause; cause != "" {
		w.stay = blocker.ShadowRefused.Of(cause)
	}
	if class != nil && !p.roomIsOpen && len(p.Create) < MostWrites &&
		p.after(w.retry.Until) && p.after(w.group.shadows.Until) {
		p.Create = append(p.Create, NewShadow{w.Pod, w.group.ref.Key(), p.Template.pod(w.order, class, p.Fleet)})
	}
}
