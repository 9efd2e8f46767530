package cluster

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// SetPod adds or updates a pod.
func (s *State) SetPod(pod *v1.Pod) {
	r := s.NewRecord(pod)
	s.Index.SetPod(r.engine)
	if r.charge != nil {
		s.Ledger.Set(r.charge)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.track(r)
}

// DeletePod removes a pod.
func (s *State) DeletePod(pod *v1.Pod) {
	s.Index.DeletePod(keyOf(pod), pod.UID)
	s.Ledger.Delete(pod.Namespace, pod.UID)
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.tracked[keyOf(pod)]; p != nil && p.UID == pod.UID {
		s.untrack(p.Key)
	}
}

// ReplacePods makes these the only pods.
func (s *State) ReplacePods(records []*Record) {
	s.Index.ReplacePods(func(yield func(capacity.Pod) bool) {
		for _, r := range records {
			if !yield(r.engine) {
				return
			}
		}
	})
	s.Ledger.Replace(func(yield func(*capacity.Charge) bool) {
		for _, r := range records {
			if r.charge != nil && !yield(r.charge) {
				return
			}
		}
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	// The new go in before the old go out, so that a cap never seems to have more room than it has.
	gone := maps.Clone(s.tracked)
	for _, r := range records {
		s.track(r)
		delete(gone, r.Key())
	}
	for key := range gone {
		s.untrack(key)
	}
}

// Pods returns the tracked pods, in no order.
func (s *State) Pods() []*Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(make([]*Pod, 0, len(s.tracked)), maps.Values(s.tracked))
}

// Assume counts a pod as spilled for as long as p is its latest version. The patch that spills it
// applies to that version alone, so the next one seen tells whether it did. It reports false if p is out of date.
func (s *State) Assume(p *Pod, d *policy.Decision) bool {
	// An earlier patch that timed out may still be the one to apply.
	return s.amend(p, func(p *Pod) { p.Target, p.assumed = d.Target.Name, slices.Concat(p.assumed, d.Tolerations) })
}

// Forget undoes Assume, once the patch is known to have failed.
func (s *State) Forget(p *Pod) {
	s.amend(p, func(p *Pod) { p.Target, p.assumed = policy.SpilledTo(p.Object), nil })
}

func (s *State) amend(p *Pod, change func(*Pod)) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	current := s.tracked[p.Key]
	if current == nil || current.UID != p.UID || current.ResourceVersion != p.ResourceVersion {
		return false
	}
	amended := *current
	change(&amended)
	s.tracked[p.Key] = &amended
	s.count(&amended)
	return true
}

func (s *State) tracks(node string) bool {
	_, isReal := s.real[node]
	v := s.virtual[node]
	return !isReal && (v == nil || inFleet(v))
}

func (s *State) track(r *Record) {
	p, old := r.pod, s.tracked[r.Key()]
	if p != nil && old != nil && old.assumed != nil && old.UID == p.UID && old.ResourceVersion == p.ResourceVersion {
		return
	}
	if p != nil {
		s.stamp(p, old)
	}
	if p == nil || p.finished || !s.tracks(p.Node) {
		s.untrack(r.Key())
		return
	}
	if old != nil && old.UID != p.UID {
		s.untrack(p.Key)
	} else if old != nil {
		s.unlist(old)
	}
	s.tracked[p.Key] = p
	if s.byNode[p.Node] == nil {
		s.byNode[p.Node] = map[types.NamespacedName]struct{}{}
	}
	s.byNode[p.Node][p.Key] = struct{}{}
	s.count(p)
	signal(s.changed)
}

// stamp sets the times of a pod that is not published yet, and notes a failure at its provider.
func (s *State) stamp(p, old *Pod) {
	now := s.opts.Now()
	// The timestamp is rounded down to the second, and a grace must not end early.
	p.Waiting = p.Created.Add(time.Second)
	known := old != nil && old.UID == p.UID
	if known {
		p.Waiting, p.SpilledAt, p.FailingSince = old.Waiting, old.SpilledAt, old.FailingSince
		if old.Object != nil && len(old.Object.Spec.SchedulingGates) > 0 {
			p.Waiting = now
		}
	}
	if p.Target != "" && (!known || old.assumed != nil || old.Target != p.Target) {
		p.SpilledAt = now
	}
	if !p.Failing {
		p.FailingSince = time.Time{}
		return
	}
	if p.FailingSince.IsZero() {
		p.FailingSince = now
	}
	p.recorded = known && old.recorded
	// Its eviction counts as a failure too, so that the backoff is in force when the replacement comes.
	leaving := p.Terminating && known && !old.Terminating
	if v := s.virtual[p.Node]; (!p.recorded || leaving) && p.Target != "" && v != nil && v.Target != nil {
		at := now
		if !leaving && (!known || old.Failing) { // we did not see it fail, and that may have been long ago
			at = p.Created
		}
		p.recorded = true
		s.Failures.Record(v.Target.Name, p.Demand.Workload, at, &s.Settings().Burst)
	}
}

func (s *State) untrack(key types.NamespacedName) {
	if p := s.tracked[key]; p != nil {
		delete(s.tracked, key)
		s.unlist(p)
		s.Use.Delete(p.UID)
		signal(s.changed)
	}
}

func (s *State) unlist(p *Pod) {
	if delete(s.byNode[p.Node], p.Key); len(s.byNode[p.Node]) == 0 {
		delete(s.byNode, p.Node)
	}
}

func (s *State) count(p *Pod) {
	share, ok := p.Share(s.Fleet())
	if ok && p.Node == "" { // in a namespace that has not opted in, the annotation is not our doing
		namespace, known := s.Namespaces.Get("", p.Key.Namespace)
		ok = !known || policy.OptedIn(namespace)
	}
	if ok {
		s.Use.Set(p.UID, share)
	} else {
		s.Use.Delete(p.UID)
	}
}

// Share returns what the pod counts against caps, if it is on a virtual node or is pending and spilled.
// No provider runs a DaemonSet's pod, so that counts for nothing.
func (p *Pod) Share(fleet *policy.Fleet) (policy.Share, bool) {
	switch v := fleet.Node(p.Node); {
	case p.Daemon:
	case v != nil:
		return p.Demand.On(v), true
	case p.Node == "" && p.Target != "":
		return policy.PendingShare(p.Object, &p.Demand, fleet, p.assumed)
	}
	return policy.Share{}, false
}
