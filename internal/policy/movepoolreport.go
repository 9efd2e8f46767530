package policy

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// WhyInPools plans as Move does. It returns what keeps each pod on a real node out of the pools that it should be in,
// or how far it has come on its way there. A pod that is where it should be has no entry.
func WhyInPools(f *MoveFacts, last *MoveMemory) map[types.UID]blocker.Blocker {
	all := *f
	all.Exhaustive = true
	return plan(&all, last).whyInPools()
}

func (p *planning) whyInPools() map[types.UID]blocker.Blocker {
	reasons := map[types.UID]blocker.Blocker{}
	for _, n := range p.Nodes {
		for _, pod := range n.Pods {
			if pod.Object != nil && workload.ReleasedHash(pod.Object) != "" {
				reasons[pod.UID] = blocker.Moving.Of()
			} else if pod.keepsNode && n.Pool.Rank > 0 {
				reasons[pod.UID] = cmp.Or(p.staysInPool(pod, n.Pool), movingOff(p.Burst), p.nodeStays[n.Name])
			}
		}
	}
	for _, own := range p.floors {
		for _, pod := range own.stable[:min(own.wanted, len(own.stable))] {
			if pod.pool.Rank > 0 && p.pods[pod.UID] == nil {
				reasons[pod.UID] = blocker.InFloor.Of()
			}
		}
	}
	for _, c := range p.inPools {
		switch {
		case c.inFloor && !c.fits:
			reasons[c.UID] = blocker.InFloor.Of()
		case c.fits && !c.stay.Blocks():
			reasons[c.UID] = p.whyNotYet(c)
		default:
			reasons[c.UID] = cmp.Or(c.blocked, c.stay, blocker.UnusableShadow.Of())
		}
	}
	return reasons
}

// PoolUse sums a pool's nodes, and their pods.
type PoolUse struct {
	Pool                   *tier.Pool
	Nodes                  int
	Allocatable, Requested fit.Resources
}

// PoolUse returns that of each pool in order. It leaves out the one for nodes that match none, if it has no node.
func (f *MoveFacts) PoolUse() []PoolUse {
	all := make([]PoolUse, len(f.Fleet.Pools.List))
	for rank, pool := range f.Fleet.Pools.List {
		all[rank].Pool = pool
	}
	for _, n := range f.Nodes {
		use := &all[n.Pool.Rank]
		use.Nodes++
		use.Allocatable.Add(&n.Allocatable)
		for _, pod := range n.Pods {
			use.Requested.Add(&pod.requests)
		}
	}
	return slices.DeleteFunc(all, func(use PoolUse) bool { return use.Pool.Name == tier.OtherPool && use.Nodes == 0 })
}
