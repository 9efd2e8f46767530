package scheduler

import (
	"context"
	"math"
	"sync"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/tier"
)

// noRank stands for no node at all.
const noRank = math.MinInt

// probing marks the context of the plugin's own runs of the filters, in which its Filter heeds only nominations.
type probing struct{}

// Filter keeps the room of pods that other schedulers have nominated. It rejects a virtual node if policy keeps the pod
// off it, and any node if one of a better rank takes the pod.
// To know that, it runs the profile's other filters itself, once in an attempt.
func (p *plugin) Filter(ctx context.Context, state fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	c, err := cycleOf(state)
	if err != nil {
		return fwk.AsStatus(err)
	}
	if len(c.nominated) > 0 {
		if ctx.Value(withNominated{}) != nil {
			return nil
		}
		if status := p.leavesNominatedRoom(ctx, c, state, info); !status.IsSuccess() {
			return status
		}
	}
	name := info.Node().Name
	n := p.mirror.virtual[name]
	if n == nil && len(c.extenders) == 0 && !c.preempting && c.order == (fit.Order{}) || ctx.Value(probing{}) != nil {
		return nil
	}
	if n != nil {
		if why := p.blockerOn(c, n.virtual); why.Blocks() {
			return refuse("virtual node(s) held the pod back: " + why.String())
		}
	}
	if c.preempting {
		return p.evictsOnlyPlaceholders(ctx, c, state, info)
	}
	rank := c.rankOf(p.mirror.byName[name])
	c.search.Do(func() { c.best = p.bestRank(context.WithValue(context.WithoutCancel(ctx), probing{}, true), c) })
	switch {
	case c.best == noRank || rank == c.best:
		return nil
	case rank < c.best && len(c.extenders) == 0:
		return nil // it failed a filter a moment ago, so something has changed for the better
	case rank < c.best:
		// Without this, these nodes could fill the scheduler's sample.
		c.deferred.Store(true)
		return refuse("node(s) were refused by an extender")
	}
	c.deferred.Store(true)
	if n == nil {
		return refuse("node(s) come after an earlier pool")
	}
	if c.best <= tier.First {
		return refuse("virtual node(s) come after the real nodes")
	}
	return refuse("virtual node(s) come after an earlier target")
}

func refuse(reason string) *fwk.Status {
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reason)
}

// extendersFor returns the extenders that filter nodes for a pod, if it tolerates any virtual node.
func (p *plugin) extendersFor(pod *v1.Pod) []fwk.Extender {
	var extenders []fwk.Extender
	for _, e := range p.handle.Extenders() {
		if (e.IsFilter() || e.SupportsPreemption()) && e.IsInterested(pod) {
			extenders = append(extenders, e)
		}
	}
	if len(extenders) > 0 {
		for _, n := range p.mirror.virtual {
			if n.virtual.ToleratedBy(pod) {
				return extenders
			}
		}
	}
	return nil
}

// bestRank returns the lowest rank at which a node takes the pod, or noRank.
func (p *plugin) bestRank(ctx context.Context, c *cycle) int {
	m := p.mirror
	nodes := m.list
	if c.kept != nil {
		nodes = m.named(c.candidates)
	}
	for pool := range c.order.All {
		isFull := c.modelled && m.first.Check(c.pod.Request.In(fit.OnePool(pool))) == fit.NoFit
		if !isFull && p.anyTakes(ctx, c, c.rankOfPool(pool), nodes) {
			return c.rankOfPool(pool)
		}
	}
	if p.anyTakes(ctx, c, tier.First, nodes) {
		return tier.First
	}
	c.displaceable = p.displaceable(ctx, c)
	if c.displaceable != nil {
		return tier.First
	}
	for i, tier := range m.tiers {
		last := i == len(m.tiers)-1 && len(c.extenders) == 0 // nothing depends on whether it passes
		if last || p.anyTakes(ctx, c, tier[0].rank, tier) {
			return tier[0].rank
		}
	}
	return noRank
}

// anyTakes reports whether one of the nodes has that rank, and passes all filters and extenders.
func (p *plugin) anyTakes(ctx context.Context, c *cycle, rank int, nodes []*node) bool {
	enough := 1
	if len(c.extenders) > 0 {
		enough = len(nodes)
	}
	passing := p.find(ctx, nodes, enough, func(n *node) bool {
		return c.rankOf(n) == rank && (n.virtual == nil || !p.blockerOn(c, n.virtual).Blocks()) &&
			p.handle.RunFilterPluginsWithNominatedPods(ctx, c.state, c.pod.Object, n.info).IsSuccess()
	})
	for _, e := range c.extenders {
		if len(passing) == 0 {
			break
		}
		// The scheduler's own call will report an error, and until then the pod must not spill.
		if left, _, _, err := e.Filter(c.pod.Object, passing); err == nil {
			passing = left
		}
	}
	return len(passing) > 0
}

// find returns nodes that pass, and stops once it has enough. It leaves out those beyond a pod group's placement.
func (p *plugin) find(ctx context.Context, nodes []*node, enough int, passes func(*node) bool) []fwk.NodeInfo {
	placement, placed := p.handle.SnapshotSharedLister().NodeInfos().(interface {
		GetNodeInPlacement(string) (fwk.NodeInfo, error)
	})
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var mu sync.Mutex
	var found []fwk.NodeInfo
	try := func(i int) {
		if placed {
			if _, err := placement.GetNodeInPlacement(nodes[i].name); err != nil {
				return
			}
		}
		if passes(nodes[i]) {
			mu.Lock()
			defer mu.Unlock()
			found = append(found, nodes[i].info)
			if len(found) >= enough {
				stop()
			}
		}
	}
	// The first node usually settles it, and then no goroutine is needed.
	if len(nodes) > 0 {
		try(0)
	}
	if len(nodes) > 1 && ctx.Err() == nil {
		p.handle.Parallelizer().Until(ctx, len(nodes)-1, func(i int) { try(i + 1) }, Name)
	}
	return found
}
