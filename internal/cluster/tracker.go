package cluster

import (
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Tracker follows the virtual nodes, the pods that are on them or pending, and what those count against caps. It
// keeps the pods on real nodes only if it has their room, and the settings list pools. It is safe for concurrent use.
type Tracker struct {
	Caps *ledger.Caps
	// Now is the clock.
	Now func() time.Time

	// namespace returns nil for one that is not known.
	namespace func(name string) *v1.Namespace
	// room gets the nodes. It is nil in a scheduler, which knows their room itself.
	room     *room.Index
	settings atomic.Pointer[config.Settings]
	fleet    atomic.Pointer[tier.Fleet]
	failures atomic.Pointer[policy.Failures]
	log      changeLog
	siblings siblings
	// podsMissing holds at most one signal.
	podsMissing chan struct{}

	// mu guards the rest, orders all writes, and makes one step of a decision and its holds.
	mu      sync.Mutex
	real    map[string]realNode
	virtual map[string]*tier.VirtualNode
	// gone names the virtual nodes that were deleted, and are kept for the pods that are still billed there.
	gone sets.Set[string]
	// hasKarpenter is set once a node of Karpenter's has been seen.
	hasKarpenter bool
	// trimmedIn names the namespaces that had not opted in when a pod of theirs on a real node was read.
	trimmedIn sets.Set[string]
	// tracked holds the unfinished pods that are worth it, and byNode the same by node.
	tracked map[types.NamespacedName]*Pod
	byNode  podsBy[string]
	// starting holds the steered ones that are on their way: they have not started, failed or stalled.
	starting sets.Set[types.NamespacedName]
	departures
}

// departures are the nodes and the pods that are about to go.
type departures struct {
	// closed may be read without the Tracker's mu.
	closed atomic.Pointer[policy.ClosedNodes]
	// moving has the tracked pods that are released or leaving.
	moving podsBy[workload.Workload]
	// evictions has the last word on each eviction that was held, or passed though it needed help.
	evictions map[types.NamespacedName]*eviction
}

// NewTracker returns an empty Tracker. namespace returns nil for one that is not known.
func NewTracker(settings *config.Settings, now func() time.Time, namespace func(name string) *v1.Namespace) *Tracker {
	t := &Tracker{
		Now: now, namespace: namespace, siblings: newSiblings(), podsMissing: make(chan struct{}, 1),
		real: map[string]realNode{}, virtual: map[string]*tier.VirtualNode{},
		tracked: map[types.NamespacedName]*Pod{}, byNode: podsBy[string]{},
		starting: sets.New[types.NamespacedName](), gone: sets.New[string](), trimmedIn: sets.New[string](),
	}
	t.log.signal, t.log.changes.All = make(chan struct{}, 1), true
	t.Caps = ledger.NewCaps(t.log.freed)
	t.settings.Store(settings)
	t.fleet.Store(tier.NewFleet(tier.NewList(&settings.Burst), nil))
	t.failures.Store(&policy.Failures{})
	t.moving, t.evictions = podsBy[workload.Workload]{}, map[types.NamespacedName]*eviction{}
	t.closed.Store(&policy.ClosedNodes{})
	return t
}

// Settings returns the current settings.
func (t *Tracker) Settings() *config.Settings { return t.settings.Load() }

// Fleet returns the current virtual nodes.
func (t *Tracker) Fleet() *tier.Fleet { return t.fleet.Load() }

// Failures returns the recent failures at providers.
func (t *Tracker) Failures() policy.Failures { return *t.failures.Load() }

// RestoreFailures adds those that another process saw.
func (t *Tracker) RestoreFailures(saved []policy.SavedWait) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failures.Store(new(t.Failures().Restored(saved)))
}

// PodsMissing signals that the pods must be fed again, since more is needed of some than was kept.
func (t *Tracker) PodsMissing() <-chan struct{} { return t.podsMissing }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// FactsWith returns what bears on spilling a namespace's pods, given the objects that select them.
func (t *Tracker) FactsWith(namespace string, selectors provider.Selectors) policy.Facts {
	return policy.Facts{
		Now: t.Now(), Burst: &t.Settings().Burst, Namespace: t.namespace(namespace), Selectors: selectors,
		Fleet: t.Fleet(), Failures: t.Failures(), Caps: t.Caps,
	}
}
