package policy

import (
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/room"
)

// This file says what warn mode reports of a pod: where enforce mode would put it, and at what price. A price is worked
// out only when it is asked for, so enforce mode pays nothing for it.

// Cost returns what an hour of the pod costs on the Target or in the Pool, as an amount of quantity.Cost, and whether
// that has a price.
func (d *Placement) Cost(p *Pod) (cost int64, priced bool) {
	switch {
	case d.spill != nil:
		return d.spill.pod.CostOn(d.spill.node), d.spill.node.Priced()
	case d.Pool != nil:
		return d.Pool.Cost(p.requests), d.Pool.Priced()
	}
	return 0, false
}

// Quote names the Target or the Pool with the pod's cost there, as in "the pool spot, for 0.012 an hour".
func (d *Placement) Quote(p *Pod) (text string) {
	switch {
	case d.Target != nil:
		text = "the target " + d.Target.Name
	case d.Pool != nil:
		text = "the pool " + d.Pool.Name
	}
	if cost, priced := d.Cost(p); priced {
		text += ", for " + quantity.RoundMoney(quantity.Money(cost)) + " an hour"
	}
	return text
}

// wouldOpenPools reports whether enforce mode would give a pending pod room in a tainted pool, and so would not spill
// it. That room is held, or every pod of a surge would be counted into it.
func wouldOpenPools(p *Pod, f *Facts, answer *room.Answer) (_ Placement, found bool) {
	order := poolOrderOf(p, f)
	opened := order.open(p, f.Fleet.Pools, order.Pools())
	if opened == p || answer.Verdict != fit.NoFit {
		return Placement{}, false
	}
	node := f.Room.Choose(opened.Room.InOrder(order.Order))
	rank, found := f.Room.First.PoolOf(node)
	if !found || rank >= len(f.Fleet.Pools.List) { // the settings may just have changed
		return Placement{}, false
	}
	return Placement{
		Why: blocker.OpensPools.Of(), Pool: f.Fleet.Pools.List[rank], Verdict: answer.Verdict,
		Effects: Effects{Room: &room.Hold{Node: node}, Asks: opened.Room},
	}, true
}
