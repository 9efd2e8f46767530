package policy

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/capacity"
)

// Share is what one pod counts against caps.
type Share struct {
	Workload Workload
	Target   string
	// Resources has the provider's defaults for missing requests.
	Resources capacity.Resources
	// Pending is set until the pod is bound. Meanwhile it also counts on the other targets where it could land.
	Pending bool
	also    []string
	// WouldSpill is set for a pending pod that has not spilled only because the mode is warn.
	WouldSpill bool
}

// ShareOf returns what a pod counts against caps: nothing, unless it is on a virtual node, or is pending and has
// spilled. Its namespace is nil if that is not known.
func ShareOf(p *Pod, namespace *v1.Namespace, fleet *Fleet) (share Share, counts bool) {
	switch v := fleet.Node(p.Node); {
	case p.Daemon: // no provider runs it
		return share, false
	case v != nil:
		return p.shareOn(v), true
	case p.Node != "" || p.Target == "" || len(p.Object.Spec.SchedulingGates) > 0:
		return share, false
	case namespace != nil && !OptedIn(namespace): // the annotation is not our doing
		return share, false
	}
	// One that can land nowhere, such as a pod with a copied annotation, counts for nothing.
	for _, v := range fleet.Nodes {
		switch {
		case !v.reachedBy(p, nil) || v.tooSmallFor(p) != "":
		case !counts:
			share, counts = p.shareOn(v), true
		case v.TargetName() != share.Target && !slices.Contains(share.also, v.TargetName()):
			share.also = append(share.also, v.TargetName())
		}
	}
	share.Pending = true
	return share, counts
}

func (p *Pod) shareOn(v *VirtualNode) Share {
	s := Share{Workload: p.Workload, Target: v.TargetName(), Resources: p.requests}
	s.Resources.MilliCPU, s.Resources.Memory = v.Limits.Billed(p.size)
	return s
}

func (s *Share) amount(name v1.ResourceName) int64 {
	for have, amount := range s.Resources.All() {
		if strings.EqualFold(string(have), string(name)) {
			return amount
		}
	}
	return 0
}

func (s *Share) scopes() []Scope {
	scopes := []Scope{NamespaceScope(s.Workload.Namespace), WorkloadScope(s.Workload), TargetScope(s.Target)}
	for _, target := range s.also {
		scopes = append(scopes, TargetScope(target))
	}
	if s.Pending && s.Target != "" {
		scopes = append(scopes, Scope{s.Workload, s.Target})
	}
	return scopes
}

// Scope is a set of pods that a cap can apply to. Besides the three forms below, one with both fields holds a
// workload's pods that are pending for a target.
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

// String names the scope in a message.
func (s Scope) String() string {
	switch {
	case s.Workload.Kind != "":
		return s.Workload.String()
	case s.Workload.Namespace != "":
		return "the namespace " + s.Workload.Namespace
	}
	return "the target " + s.Target
}
