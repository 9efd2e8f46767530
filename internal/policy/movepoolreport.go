package policy

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// WhyInPools plans as Move does. It returns what keeps each pod on a real node out of the pools that it should be in, or
// how far it has come on its way there. A pod that is where it should be has no entry.
func WhyInPools(f *MoveFacts, last *MoveMemory) map[types.UID]blocker.Blocker {
	p, reasons := plan(f, last), map[types.UID]blocker.Blocker{}
	for _, n := range f.Nodes {
		for _, pod := range n.Pods {
			if pod.Object != nil && workload.ReleasedHash(pod.Object) != "" {
				reasons[pod.UID] = blocker.Moving.Of()
			} else if pod.keepsNode && n.Pool.Rank > 0 {
				reasons[pod.UID] = cmp.Or(p.staysInPool(pod, n.Pool), movingOff(f.Burst), p.nodeStays[n.Name])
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
