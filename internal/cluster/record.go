package cluster

import (
	"maps"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/capacity"
)

// Record is what a State keeps of a pod. It is small for a pod on a real node.
type Record struct {
	Indexed capacity.Pod
	// charge is nil for a pod with no priority class, and tracked for one that is not worth tracking.
	charge  *capacity.Charge
	tracked *Pod
}

// NewRecord reads a pod. What it keeps depends on the nodes known so far, so those are best fed first.
func (s *State) NewRecord(pod *v1.Pod) *Record {
	read, classed := s.readIfTracked(pod), pod.Spec.PriorityClassName != ""
	if read == nil {
		r := &Record{Indexed: capacity.NewPod(pod)}
		if classed {
			r.charge = capacity.NewCharge(pod)
		}
		return r
	}
	r := &Record{Indexed: read.Request.Pod(pod), tracked: newPod(read)}
	if classed {
		r.charge = read.Charge()
	}
	return r
}

// SetPod adds or updates a pod.
func (s *State) SetPod(pod *v1.Pod) { s.SetRecord(s.NewRecord(pod)) }

// SetRecord is SetPod for a pod that has been read.
func (s *State) SetRecord(r *Record) {
	s.Index.SetPod(r.Indexed)
	if r.charge != nil {
		s.Ledger.Set(r.charge)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.track(r.Indexed.Key(), r.tracked)
}

// DeletePod removes a pod.
func (s *State) DeletePod(pod *v1.Pod) {
	s.Index.DeletePod(keyOf(pod), pod.UID)
	s.Ledger.Delete(pod.Namespace, pod.UID)
	s.UntrackPod(keyOf(pod), pod.UID)
}

// ReplacePods makes these the only pods.
func (s *State) ReplacePods(records []*Record) {
	s.Index.ReplacePods(func(yield func(capacity.Pod) bool) {
		for _, r := range records {
			if !yield(r.Indexed) {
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
	// Add the new pods before removing the old, so that a cap never seems to have more room than it has.
	gone := maps.Clone(s.tracked)
	for _, r := range records {
		s.track(r.Indexed.Key(), r.tracked)
		delete(gone, r.Indexed.Key())
	}
	for key := range gone {
		s.untrack(key)
	}
}
