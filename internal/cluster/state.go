// Package cluster holds what Spillway knows of a cluster, and hands it to the decisions in package policy.
// It has no client: package watch feeds it in serve, and files or lists do on the command line. Objects may arrive
// in any order, and must not change once they are handed over.
package cluster

import (
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Options configures a State.
type Options struct {
	Settings *config.Settings
	// Namespace is Spillway's own.
	Namespace string
	// Now is the clock of all that works on the State. It defaults to time.Now.
	Now func() time.Time
	// MayGrant reports whether this process may spill pods under caps now. If it is nil, it always may.
	MayGrant func() bool
}

// State is a Tracker, with the nodes' room and the objects that decisions consult. It is safe for concurrent use.
type State struct {
	*Tracker
	// Room has the nodes, pods and volumes, and Grants the pods that have a priority class.
	Room   *room.Index
	Grants *ledger.Grants

	Namespaces Objects[*v1.Namespace]
	Classes    Objects[*schedulingv1.PriorityClass]
	Quotas     Objects[*v1.ResourceQuota]
	Ranges     Objects[*v1.LimitRange]
	Policies   Objects[*networkingv1.NetworkPolicy]
	Budgets    Objects[*policyv1.PodDisruptionBudget]
	// Services are best fed as SlimService leaves them. ServicesUnknown may be set until they are first replaced.
	Services        Objects[*v1.Service]
	ServicesUnknown atomic.Bool

	// PodObserver, while it is set, is shown each version of a pod that the watch brings.
	PodObserver atomic.Pointer[func(*v1.Pod)]

	// CapScopes has those that this process has last given the API server, if any.
	CapScopes atomic.Pointer[[]policy.CapScope]

	// The Tracker's mu guards these.
	shadows map[types.NamespacedName]*policy.Shadow
	// followed has a channel for each workload whose next change someone waits for.
	followed map[workload.Workload]chan struct{}

	// granting makes one step of a grant's check and its hold. The guard fails closed, so it must not wait for a relist.
	granting sync.Mutex

	addresses addressIndex
	misses    atomic.Pointer[policy.Misses]

	ownNamespace string
	mayGrant     func() bool
}

// New returns an empty State.
func New(opts Options) *State {
	if opts.Now == nil {
		opts.Now = time.Now
	}
	s := &State{Grants: ledger.NewGrants(), ownNamespace: opts.Namespace, mayGrant: opts.MayGrant,
		shadows: map[types.NamespacedName]*policy.Shadow{}, followed: map[workload.Workload]chan struct{}{}}
	s.Room = room.New(func() time.Duration { return time.Duration(s.Settings().Burst.WaitForRoom) })
	s.Tracker = NewTracker(opts.Settings, opts.Now, func(name string) *v1.Namespace {
		namespace, _ := s.Namespaces.Get("", name)
		return namespace
	})
	s.room = s.Room
	s.misses.Store(&policy.Misses{})
	s.addresses.ownNamespace, s.addresses.byPod = opts.Namespace, map[digest]podAddresses{}
	s.Namespaces.onSet = func(n *v1.Namespace) { s.Room.Fit.SetNamespace(n); s.log.namespace(n.Name); s.noteOptIn(n) }
	s.Namespaces.onDelete = func(n *v1.Namespace) { s.Room.Fit.DeleteNamespace(n); s.log.namespace(n.Name) }
	s.Namespaces.onReplace = func(all []*v1.Namespace) {
		s.Room.Fit.ReplaceNamespaces(all)
		s.log.all()
		s.noteOptIn(all...)
	}
	s.Policies.notify(s.log.namespace, s.log.all)
	s.Services.notify(s.log.namespace, func() { s.ServicesUnknown.Store(false); s.log.all() })
	otherChange := func(string) { s.log.other() }
	s.Budgets.notify(otherChange, s.log.other)
	s.Ranges.notify(otherChange, s.log.other)
	s.Quotas.notify(otherChange, s.log.other)
	s.Classes.notify(otherChange, s.log.other)
	return s
}

// SlimService keeps what says which pods a Service selects.
func SlimService(s *v1.Service) *v1.Service {
	return &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name}, Spec: v1.ServiceSpec{Selector: s.Spec.Selector},
	}
}

// Facts returns what bears on placing a namespace's pods.
func (s *State) Facts(namespace string) policy.Facts {
	facts := s.FactsWith(namespace, provider.Selectors{
		ServicesUnknown: s.ServicesUnknown.Load(), Policies: s.Policies.In(namespace), Services: s.Services.In(namespace),
	})
	facts.Room, facts.Terms, facts.Grants = s.Room, s.Room.Terms, s.grantFacts(namespace, facts.Now)
	facts.Ranges, facts.Follower, facts.Misses = s.Ranges.In(namespace), s.Follows(), *s.misses.Load()
	facts.Closed = s.Closed()
	return facts
}

// Follows reports whether caps are for another replica to decide.
func (s *State) Follows() bool { return s.mayGrant != nil && !s.mayGrant() }

// BelongsWithLeader reports whether a new pod's review should be passed to another replica, which leads.
func (s *State) BelongsWithLeader(p *policy.Pod) bool {
	return s.Follows() && policy.BelongsWithLeader(p, new(s.Facts(p.Key.Namespace)))
}

// EscapesCaps reports whether a new pod could be bound before the webhooks that check its caps are there.
func (s *State) EscapesCaps(p *policy.Pod) bool {
	scopes := s.CapScopes.Load()
	return scopes != nil && policy.EscapesCaps(p, new(s.FactsWith(p.Key.Namespace, provider.Selectors{})), *scopes)
}

// NeedsRescue reports whether the scheduler has found no node for a pod that may spill.
func (s *State) NeedsRescue(p *Pod) bool {
	return policy.NeedsRescue(&p.Pod, &s.Settings().Burst, s.namespace(p.Key.Namespace))
}

// GrantFacts returns what bears on whether a namespace's pods may preempt.
func (s *State) GrantFacts(namespace string) policy.GrantFacts {
	return s.grantFacts(namespace, s.Now())
}

func (s *State) grantFacts(namespace string, now time.Time) policy.GrantFacts {
	return policy.GrantFacts{
		Now: now, Priority: &s.Settings().Priority, OwnNamespace: s.ownNamespace,
		Classes: s.Classes.In(""), Quotas: s.Quotas.In(namespace), Ledger: s.Grants,
	}
}
