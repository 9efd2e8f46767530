// Package fit answers, in about a microsecond, whether a pod fits on any node of a tier.
//
// An Index is fed nodes and bound pods, and has no I/O and no clock. It mirrors kube-scheduler for resources, taints,
// cordons, node selectors, node affinity, host ports, declared node features, topology spread and affinity between
// pods. Fed namespaces and storage too, it mirrors namespace selectors, and the topology and attach limits of volumes.
// If a pod depends on anything else, or on something that was not fed, its verdict is Unknown where it would be Fits.
package fit

import (
	"hash/maphash"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"k8s.io/apimachinery/pkg/labels"
)

const cachedSizes = 4096

// Index holds the room on a cluster's nodes. It and its tiers are safe for concurrent use.
type Index struct {
	mu sync.Mutex

	// hosts has an entry for each node, and for each other node name that a pod or a hold refers to.
	hosts map[string]*Host
	// slots maps a position in the columns and bitsets to its node, or to nil if the position is in vacant.
	slots  []*Host
	vacant []int
	// words is the length of every bitset, and covers all slots.
	words                      int
	present, cordoned, tainted bitset
	// tiers is by rank.
	tiers   []*Tier
	allowed allowedCache
	// summed counts the hosts that SetUsage has told of. Their pods' labels are not known.
	summed int
	// generation counts all changes that could change a verdict.
	generation uint64

	boundPods
	counters *counters
	// heldIn is what is held against each namespace alone.
	heldIn map[string]Tallies[*Host]
	// namespaceEpoch counts changes to namespaces.
	namespaces     map[string]labels.Set
	namespaceEpoch uint64
	storage        storage
	attach         attachIndex

	scratch scratch
}

// boundPods is what is known of the pods across all nodes.
type boundPods struct {
	// priorities counts those of each priority.
	priorities map[int32]int
	// sizes lets pods that take the same share one Usage.
	sizes *simplelru.LRU[[fixedResources]int64, *Usage]
	podIndex
}

// scratch is the memory of the one query that is in use at a time.
type scratch struct {
	// queries counts them.
	queries                                                           uint64
	term, labelled, reachable, open, allowed, fitting, pools, limited buffer
	hosts                                                             []*Host
	rules                                                             []rule
	counters                                                          []*counter
	repelling                                                         []*term
	trial                                                             Trial
}

// New returns an empty Index.
func New() *Index {
	return &Index{
		hosts:   map[string]*Host{},
		allowed: newAllowedCache(),
		boundPods: boundPods{
			priorities: map[int32]int{}, sizes: newLRU[[fixedResources]int64, *Usage](cachedSizes, nil),
			podIndex: newPodIndex(),
		},
		counters:   newCounters(),
		heldIn:     map[string]Tallies[*Host]{},
		namespaces: map[string]labels.Set{},
		storage:    newStorage(),
		attach:     attachIndex{dependents: map[uint64][]*Host{}, drivers: map[string]*driverNodes{}},
	}
}

// Generation grows whenever a verdict may have changed, so a caller that sees the same number need not ask again.
func (x *Index) Generation() uint64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.generation
}

// seeds key the hashes that stand for a pod's constraints. They are secret, so nobody can aim at a collision.
var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}
