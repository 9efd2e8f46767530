// Package cluster holds what Spillway knows of a cluster, and hands it to the decisions in package policy.
// It has no client: informers feed it in serve, and files or lists do on the command line. Objects may arrive
// in any order, and must not change once they are handed over.
package cluster

import (
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// Options configures a State.
type Options struct {
	Settings *config.Settings
	// Namespace is Spillway's own.
	Namespace string
	// Now defaults to time.Now.
	Now func() time.Time
}

// State is safe for concurrent use.
type State struct {
	// Index holds the real nodes, and Ledger the pods that have a priority class.
	Index    *capacity.Index
	Ledger   *capacity.Ledger
	Use      policy.Use
	Failures policy.Failures

	Namespaces Objects[*v1.Namespace]
	Classes    Objects[*schedulingv1.PriorityClass]
	Quotas     Objects[*v1.ResourceQuota]
	Policies   Objects[*networkingv1.NetworkPolicy]

	opts     Options
	settings atomic.Pointer[config.Settings]
	fleet    atomic.Pointer[policy.Fleet]
	// Each of these holds at most one signal.
	changed, podsMissing chan struct{}

	// mu guards the rest, and orders writes to fleet and Use.
	mu      sync.Mutex
	real    map[string]struct{}
	virtual map[string]*policy.VirtualNode
	// tracked holds the unfinished pods that are not on a node known to be real or foreign, and byNode their keys.
	tracked map[types.NamespacedName]*Pod
	byNode  map[string]map[types.NamespacedName]struct{}
}

// New returns an empty State.
func New(opts Options) *State {
	if opts.Now == nil {
		opts.Now = time.Now
	}
	s := &State{
		Index: capacity.New(capacity.Options{Now: opts.Now}), Ledger: capacity.NewLedger(opts.Now),
		opts: opts, changed: make(chan struct{}, 1), podsMissing: make(chan struct{}, 1),
		real: map[string]struct{}{}, virtual: map[string]*policy.VirtualNode{},
		tracked: map[types.NamespacedName]*Pod{}, byNode: map[string]map[types.NamespacedName]struct{}{},
	}
	s.Namespaces.changed, s.Policies.changed = s.changed, s.changed
	s.settings.Store(opts.Settings)
	s.fleet.Store(policy.NewFleet(policy.NewTargets(&opts.Settings.Burst), nil))
	return s
}

// Settings returns the current settings.
func (s *State) Settings() *config.Settings { return s.settings.Load() }

// Fleet returns the current virtual nodes.
func (s *State) Fleet() *policy.Fleet { return s.fleet.Load() }

// Changed signals that a tracked pod, or something that bears on one, has changed. It has one reader.
func (s *State) Changed() <-chan struct{} { return s.changed }

// PodsMissing signals that a real node has become virtual. Its pods were not tracked, and must be fed again.
func (s *State) PodsMissing() <-chan struct{} { return s.podsMissing }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Facts returns what bears on spilling a namespace's pods.
func (s *State) Facts(namespace string) policy.Facts {
	ns, _ := s.Namespaces.Get("", namespace)
	return policy.Facts{Burst: &s.Settings().Burst, Namespace: ns, Policies: s.Policies.In(namespace),
		Fleet: s.Fleet(), Use: &s.Use, Failures: &s.Failures, Now: s.opts.Now()}
}

// PriorityFacts returns what bears on whether a namespace's pods may preempt.
func (s *State) PriorityFacts(namespace string) policy.PriorityFacts {
	priority := &s.Settings().Priority
	return policy.PriorityFacts{Priority: priority, OwnNamespace: s.opts.Namespace,
		Threshold: policy.Threshold(priority, s.Classes.In("")), Quotas: s.Quotas.In(namespace), Ledger: s.Ledger}
}
