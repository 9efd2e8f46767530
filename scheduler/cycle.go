package scheduler

import (
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/tier"
)

const cycleKey fwk.StateKey = Name

// cycle is one attempt to schedule a pod. Nothing in it depends on a what-if, so clones of the state share it.
type cycle struct {
	pod *policy.Pod
	// state is the attempt's own, where Filter may be handed a clone with pods added or taken away.
	state fwk.CycleState
	// modelled is set if the engine's NoFit for this pod is the profile's too.
	modelled bool
	// kept is nil unless PreFilter left nodes out. Then candidates holds the real nodes among the kept.
	kept       sets.Set[string]
	candidates []string
	// nominated holds, by node, the pods of other schedulers whose room this one must leave alone.
	nominated map[string][]*v1.Pod
	// extenders are those that will have a say on a pod that could spill.
	extenders []fwk.Extender

	// order is how the pod tries the pools.
	order fit.Order
	// search sets best, which is the rank that the pod goes to, and displaceable, which is nil unless it gets there
	// by evicting placeholders from one of those nodes.
	search       sync.Once
	best         int
	displaceable sets.Set[string]
	// deferred is set once a node has been rejected in favour of a better one.
	deferred atomic.Bool
	// preempting is set by PostFilter. From then on Filter is asked what evictions would achieve.
	preempting bool
	// scores is by node, and is set by PreScore.
	scores map[string]int64

	mu sync.Mutex
	// blockers has an entry for each virtual node that was looked at, so that the attempt sees one answer.
	blockers map[*tier.VirtualNode]blocker.Blocker
}

// rankOf returns a node's place in the pod's order. That of a real node is at most tier.First.
func (c *cycle) rankOf(n *node) int {
	if n.virtual != nil {
		return n.rank
	}
	return c.rankOfPool(n.pool)
}

func (c *cycle) rankOfPool(pool int) int {
	if !c.order.Pools().Has(pool) {
		return tier.First
	}
	return tier.First - fit.MostPools + bits.OnesCount32(uint32(c.order.Before(pool)))
}

func (c *cycle) Clone() fwk.StateData { return c }

func cycleOf(state fwk.CycleState) (*cycle, error) {
	data, err := state.Read(cycleKey)
	if err != nil {
		return nil, fmt.Errorf("reading what PreFilter wrote: %w", err)
	}
	c, ok := data.(*cycle)
	if !ok {
		return nil, fmt.Errorf("the state under %q is a %T", cycleKey, data)
	}
	return c, nil
}
