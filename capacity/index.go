// Package capacity answers, in about a microsecond, whether a pod fits on any of a cluster's real nodes.
//
// An Index is fed nodes and pods, and does no I/O. It mirrors kube-scheduler for resources, taints, cordons,
// node selectors, required node affinity and host ports. Counting bound pods alone, its NoFit is never wrong,
// as long as the scheduler checks every resource and leaves to dynamic resource allocation only those that
// no real node advertises. Its Fits can be optimistic, since other pods' anti-affinity is not modelled.
//
// A Ledger counts pods against ResourceQuotas, by the API server's rules.
package capacity

import (
	"container/list"
	"hash/maphash"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/names"
)

// Options configures an Index. The zero value is usable.
type Options struct {
	// Real picks the nodes that count. If it is nil, all do.
	Real func(*v1.Node) bool
	// Now is the clock by which claims expire. If it is nil, time.Now is.
	Now func() time.Time
	// MaxClaims bounds the number of claims. The default is 20,000. Beyond it a pod is checked, and claims nothing.
	MaxClaims int
	// FollowSchedulers ties the claims of pods that exist to the schedulers' progress, in place of a fixed 30 s:
	//
	//   - A claim lasts until 30 s after the pod's scheduler last dealt with a pod ahead of it. It lasts 10 s if that
	//     scheduler is not the default one and has not been seen to work, or if it has stalled.
	//   - A claim counts in its own namespace alone if its pod may never bind: the pod has not appeared, its scheduler
	//     is not working, or its verdict is Unknown.
	//   - A claim moves to another node if a pod is bound in its place. So the index keeps each claim's Request.
	FollowSchedulers bool
	// WaitForRoom, if set, returns for how long after the last sign of progress room counts as on its way: see Awaited.
	// It is called with the index locked.
	WaitForRoom func() time.Duration
}

// Index holds the room on a cluster's real nodes. It is safe for concurrent use.
type Index struct {
	opts Options
	mu   sync.Mutex

	// hosts has an entry for each real node, and for each other node name that a pod or a claim refers to.
	hosts map[string]*host
	// slots maps a position in the columns and bitsets to its real node, or to nil if the position is in vacant.
	slots  []*host
	vacant []int
	// words is the length of every bitset, and covers all slots.
	words int
	// fixed holds the resources that every node has. A column in other lives while a real node advertises it.
	fixed [fixedResources]column
	other map[v1.ResourceName]*column
	// restricted marks nodes with a taint or a cordon, and unready those with a taint that passes. The last two mark
	// those with a claim, and with a placeholder.
	present, cordoned, restricted, unready, claimed, placeholders bitset

	// epoch counts changes to nodes' labels, taints and presence. changed holds each slot's last.
	epoch   uint64
	changed []uint64
	allowed allowedCache

	bound   map[types.NamespacedName]*boundPod
	waiting map[types.NamespacedName]*waitingPod
	// priorities counts the bound pods of each priority.
	priorities map[int32]int
	// workloads is empty without Options.WaitForRoom.
	workloads map[names.Workload]*workload
	// elsewhere is the host of promises that name no node.
	elsewhere host

	// claims counts promises too. unseen holds those whose pod has not appeared, in order of deadline.
	claims   int
	unseen   list.List
	tickets  map[claimKey]*claim
	unseenOf map[revisionKey]int
	// A pod that may hold a claim is in its scheduler's queue, in unserved, or in timed, where nothing extends it.
	schedulers      map[string]*queue
	unserved, timed queue
	// cursor is the word at which the next search for a claim's node starts.
	cursor int
}

// New returns an empty Index.
func New(opts Options) *Index {
	if opts.Now == nil {
		opts.Now = time.Now
	}
	if opts.MaxClaims <= 0 {
		opts.MaxClaims = 20_000
	}
	x := &Index{
		opts:     opts,
		hosts:    map[string]*host{},
		other:    map[v1.ResourceName]*column{},
		allowed:  newAllowedCache(),
		bound:    map[types.NamespacedName]*boundPod{},
		waiting:  map[types.NamespacedName]*waitingPod{},
		tickets:  map[claimKey]*claim{},
		unseenOf: map[revisionKey]int{},

		elsewhere:  host{slot: absent},
		priorities: map[int32]int{},
		workloads:  map[names.Workload]*workload{},
		schedulers: map[string]*queue{v1.DefaultSchedulerName: {}},
	}
	for i, name := range fixedNames {
		x.fixed[i] = newColumn(name, 0)
		x.fixed[i].position = i
	}
	return x
}

// Stats summarises an Index.
type Stats struct {
	// Nodes counts the real nodes, and Pods the unfinished pods that are bound to any node.
	Nodes, Pods, Claims int
	// Allocatable and Free are summed over the real nodes that are not cordoned. Free leaves claims out of account.
	Allocatable, Free Resources
}

// Stats returns the current totals.
func (x *Index) Stats() Stats {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.expire()
	s := Stats{Nodes: len(x.slots) - len(x.vacant), Pods: len(x.bound), Claims: x.claims}
	for slot, h := range x.slots {
		if h != nil && !x.cordoned.has(slot) {
			s.Allocatable.add(&h.allocatable)
			free := h.free()
			s.Free.add(&free)
		}
	}
	return s
}

// seeds key the hashes that stand for a pod's constraints. They are secret, so nobody can aim at a collision.
var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}
