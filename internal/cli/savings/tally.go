package savings

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file counts what the copy costs at one stage.

// tally has its costs as amounts of quantity.Cost.
type tally struct {
	tiers     map[tierKey]paid
	nodes     map[string]nodeTally
	workloads map[workload.Workload]placed
	unused    int64
}

// tierKey keeps a pool apart from a target of the same name.
type tierKey struct {
	name    string
	virtual bool
}

// noTarget stands for the virtual nodes that belong to none.
const noTarget = "(no target)"

type paid struct {
	Usage
	cost   int64
	priced bool
}

func (p paid) plus(o paid) paid {
	return paid{Usage{
		Nodes: p.Nodes + o.Nodes, Pods: p.Pods + o.Pods,
		MilliCPU: quantity.Add(p.MilliCPU, o.MilliCPU), Memory: quantity.Add(p.Memory, o.Memory),
	}, quantity.Add(p.cost, o.cost), p.priced || o.priced}
}

type nodeTally struct {
	paid
	pool        string
	percentFull int
	// idle is set for a node after the first pool that no pod needs.
	idle bool
}

// placed is some pods. Most workloads are in one or two tiers.
type placed struct {
	in   []inTier
	cost int64
}

type inTier struct {
	tierKey
	pods int
}

func (p placed) plus(cost int64, more ...inTier) placed {
	for _, m := range more {
		if i := slices.IndexFunc(p.in, func(in inTier) bool { return in.tierKey == m.tierKey }); i >= 0 {
			p.in[i].pods += m.pods
		} else {
			p.in = append(p.in, m)
		}
	}
	return placed{p.in, quantity.Add(p.cost, cost)}
}

// realNodes returns them as they are paid for. The state has a new node without its daemons, and without their room.
func (f *forecast) realNodes() []policy.PoolNode {
	nodes := f.state.PoolNodes()
	for i := range nodes {
		if t := f.added[nodes[i].Name]; t != nil {
			nodes[i].Allocatable, nodes[i].Pods = t.allocatable, append(nodes[i].Pods, t.daemons...)
		}
	}
	return nodes
}

func (f *forecast) tally() *tally {
	t := &tally{tiers: map[tierKey]paid{}, nodes: map[string]nodeTally{}, workloads: map[workload.Workload]placed{}}
	for _, n := range f.realNodes() {
		key, whole := tierKey{name: n.Pool.Name}, n.Allocatable
		node := paid{Usage{Nodes: 1, Pods: len(n.Pods), MilliCPU: whole.MilliCPU, Memory: whole.Memory},
			n.Pool.Cost(whole), n.Pool.Priced()}
		var requested fit.Resources
		t.unused = quantity.Add(t.unused, node.cost)
		for _, pod := range n.Pods {
			requests := pod.Requests()
			cost := n.Pool.Cost(requests)
			requested.Add(&requests)
			t.workloads[pod.Workload], t.unused = t.workloads[pod.Workload].plus(cost, inTier{key, 1}), t.unused-cost
		}
		t.tiers[key] = t.tiers[key].plus(node)
		t.nodes[n.Name] = nodeTally{node, key.name, percentFull(requested, whole), n.Pool.Rank > 0 && !n.InUse()}
	}
	for p, share := range f.state.Billed {
		key := tierKey{cmp.Or(share.Target, noTarget), true}
		t.tiers[key] = t.tiers[key].plus(paid{
			Usage{Pods: 1, MilliCPU: share.Resources.MilliCPU, Memory: share.Resources.Memory},
			share.Cost, f.state.Fleet().BilledAs(p.Node, p.Target).Priced(),
		})
		t.workloads[p.Workload] = t.workloads[p.Workload].plus(share.Cost, inTier{key, 1})
	}
	return t
}

func (t *tally) total() (sum paid) {
	for _, each := range t.tiers {
		sum = sum.plus(each)
	}
	return sum
}

// unpricedDevices names the pools whose new nodes have a device that only other pools have a price for, each with the
// device.
func (f *forecast) unpricedDevices() []string {
	found, pools := sets.New[string](), f.state.Fleet().Pools
	for name, t := range f.added {
		own := f.state.PoolOf(name)
		for _, device := range t.allocatable.Other {
			prices := func(p *tier.Pool) bool { return p.Prices(device.Name) }
			if own != nil && own.Priced() && !prices(own) && pools.Where(prices) != 0 {
				found.Insert(own.Name + " (" + string(device.Name) + ")")
			}
		}
	}
	return sets.List(found)
}

func percentFull(requested, whole fit.Resources) (percent int) {
	for name, amount := range whole.All() {
		if name != v1.ResourcePods {
			percent = max(percent, int(min(100*float64(requested.Get(name))/float64(amount), 100)))
		}
	}
	return percent
}
