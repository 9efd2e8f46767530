package policy

import (
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/provider"
	"github.com/spillway-k8s/spillway/internal/quantity"
)

// Demand is what a pod would take from a virtual node.
type Demand struct {
	Workload Workload
	requests capacity.Resources
	size     provider.Size
}

// DemandOf reads a pod.
func DemandOf(pod *v1.Pod) Demand {
	requests := capacity.Requests(pod)
	return Demand{Workload: WorkloadOf(pod), requests: requests, size: provider.SizeOf(pod, requests.MilliCPU, requests.Memory)}
}

// On returns the pod's share of a node's target, with the provider's defaults for missing requests.
func (d *Demand) On(v *VirtualNode) Share {
	s := Share{Workload: d.Workload, Target: v.TargetName(), Resources: d.requests}
	s.Resources.MilliCPU, s.Resources.Memory = v.Limits.Billed(d.size)
	return s
}

// Share is what one pod counts against caps.
type Share struct {
	Workload  Workload
	Target    string
	Resources capacity.Resources
	// also holds the other targets where a pending pod could land.
	also []string
}

// Scope is a set of pods that a cap can apply to. Exactly one of the three forms below is used.
type Scope struct {
	Workload Workload
	Target   string
}

// NamespaceScope holds a namespace's pods on all targets.
func NamespaceScope(namespace string) Scope { return Scope{Workload: Workload{Namespace: namespace}} }

// WorkloadScope holds a workload's pods on all targets.
func WorkloadScope(w Workload) Scope { return Scope{Workload: w} }

// TargetScope holds all pods on a target.
func TargetScope(target string) Scope { return Scope{Target: target} }

func (s *Share) scopes() []Scope {
	scopes := []Scope{NamespaceScope(s.Workload.Namespace), WorkloadScope(s.Workload), TargetScope(s.Target)}
	for _, target := range s.also {
		scopes = append(scopes, TargetScope(target))
	}
	return scopes
}

// Use tallies the pods that are bound to virtual nodes, reserved on them, or pending and spilled. It is safe
// for concurrent use, and its zero value is empty.
type Use struct {
	mu     sync.RWMutex
	shares map[types.UID]Share
	totals map[tallyKey]quantity.Total
}

// tallyKey has the resource in lower case, as caps do.
type tallyKey struct {
	scope    Scope
	resource v1.ResourceName
}

func keyOf(scope Scope, name v1.ResourceName) tallyKey {
	return tallyKey{scope, v1.ResourceName(strings.ToLower(string(name)))}
}

// Set counts a pod, in place of what it counted for before.
func (u *Use) Set(uid types.UID, share Share) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.shares == nil {
		u.shares, u.totals = map[types.UID]Share{}, map[tallyKey]quantity.Total{}
	}
	u.remove(uid)
	u.shares[uid] = share
	u.apply(1, &share)
}

// Delete stops counting a pod.
func (u *Use) Delete(uid types.UID) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.remove(uid)
}

func (u *Use) remove(uid types.UID) {
	if share, ok := u.shares[uid]; ok {
		u.apply(-1, &share)
		delete(u.shares, uid)
	}
}

func (u *Use) apply(sign int64, share *Share) {
	for _, scope := range share.scopes() {
		for name, amount := range share.Resources.All() {
			key := keyOf(scope, name)
			total := u.totals[key]
			if total.Add(sign * amount); total.Value() == 0 {
				delete(u.totals, key)
			} else {
				u.totals[key] = total
			}
		}
	}
}

// Of returns how much of a resource a scope uses.
func (u *Use) Of(scope Scope, name v1.ResourceName) int64 { return u.others(scope, name, "") }

// others leaves out one pod, so that a pod that is already counted does not stand in its own way.
func (u *Use) others(scope Scope, name v1.ResourceName, except types.UID) int64 {
	u.mu.RLock()
	defer u.mu.RUnlock()
	total := u.totals[keyOf(scope, name)]
	if own, ok := u.shares[except]; ok {
		for _, s := range own.scopes() {
			if s == scope {
				total.Add(-own.amount(name))
			}
		}
	}
	return total.Value()
}

func (s *Share) amount(name v1.ResourceName) int64 {
	for have, amount := range s.Resources.All() {
		if strings.EqualFold(string(have), string(name)) {
			return amount
		}
	}
	return 0
}
