// Package room says which room is held for which pod. It feeds a fit.Index with nodes and bound pods, and keeps a hold
// for each pod that is about to be bound: one that is being admitted, is in a scheduler's queue, is nominated, has
// spilled, waits for room that is on its way, or is yet to be created in place of another.
package room

import (
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/hold"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// mostHolds bounds the memory of a backlog. Beyond it a pod is checked, and nothing is held for it.
const mostHolds = 20_000

// Index is a cluster's room. It has no clock, and is safe for concurrent use. A caller that asks and then holds what
// was offered must see to it that nothing comes between.
type Index struct {
	// Fit is fed nodes and pods through this Index alone. First is its tier of rank zero, where pods should run.
	Fit   *fit.Index
	First *fit.Tier
	// Terms tells how long a workload's room may take to come, and a replacement from growth. It may stay empty.
	Terms *workload.Register

	mu   sync.Mutex
	pods map[types.NamespacedName]*record
	// pendingPods counts those of pods that have no node.
	pendingPods int
	rollouts    workload.Rollouts
	schedulers  schedulers
	starting    startingNodes

	holds hold.Table[kept]
	// These count the holds of pods that have not appeared, and those of replacements.
	unseen       map[workload.Revision]unseenPods
	replacements int
	// boundForStable counts the pods that were sent to the stable pools, and have no node yet.
	boundForStable map[workload.Revision]int
	// awaited sums the holds on room that is on its way. They count only against each other.
	awaited      fit.Tallies[awaitedRoom]
	awaitedHolds int
	// lastMiss is the latest search for such room that found none.
	lastMiss search
}

// unseenPods counts a revision's pods that were admitted and have not appeared, those of them with free real room, and
// those that spilled.
type unseenPods struct{ pods, withRoom, spilled int }

// New returns an empty Index. patience returns how long room counts as on its way once nothing is under way.
func New(patience func() time.Duration) *Index {
	x := &Index{
		Fit:        fit.New(),
		pods:       map[types.NamespacedName]*record{},
		schedulers: newSchedulers(),
		starting:   newStartingNodes(),
		unseen:     map[workload.Revision]unseenPods{},

		boundForStable: map[workload.Revision]int{},
	}
	x.First = x.Fit.Tier(0)
	x.Terms = &x.rollouts.Terms
	x.rollouts.First, x.rollouts.Patience = x.First, patience
	x.holds.Ended, x.holds.Renew = x.giveBack, x.renew
	return x
}

// SetNode is SetNodeIn for a tier's first pool.
func (x *Index) SetNode(node *v1.Node, rank int, now time.Time) { x.SetNodeIn(node, rank, 0, now) }

// SetNodeIn adds or updates a node, in a pool of the tier of a rank.
func (x *Index) SetNodeIn(node *v1.Node, rank, pool int, now time.Time) {
	x.mu.Lock()
	defer x.mu.Unlock()
	joins, changed := x.Fit.Tier(rank).SetNodeIn(pool, node)
	if joins {
		x.rollouts.NoteNodeChange()
	}
	if changed {
		x.starting.see(node, joins, now)
		x.lastMiss = search{}
	}
}

// DeleteNode removes a node.
func (x *Index) DeleteNode(name string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.Fit.DeleteNode(name)
	x.starting.forget(name)
	x.rollouts.NoteNodeChange()
	x.lastMiss = search{}
}

// Expire ends the holds whose time is up.
func (x *Index) Expire(now time.Time) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.holds.Expire(now)
}

// Counts returns the number of unfinished pods that have a node, and that of holds.
func (x *Index) Counts() (boundPods, holds int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return len(x.pods) - x.pendingPods, x.holds.Len()
}

// Bound returns a bound pod, for a fit.Plan or a preemption. It returns nil for any other.
func (x *Index) Bound(key types.NamespacedName) *fit.Bound {
	x.mu.Lock()
	defer x.mu.Unlock()
	if r := x.pods[key]; r != nil && r.pending == nil {
		return &r.Bound
	}
	return nil
}
