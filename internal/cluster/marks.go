package cluster

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file finds the pods that are to leave their nodes, and do not say so yet.

// markFor returns the mark that a pod should have for an eviction, and reports whether it lacks that.
func (s *State) markFor(key types.NamespacedName, e *eviction) (_ policy.Mark, lacks bool) {
	pod, ready := s.Room.ReadyPod(key)
	if !ready || pod.UID != e.uid || !e.isHeld(s.Now()) {
		return policy.Mark{}, false
	}
	l, node := s.leavingOf(&pod), s.Closed()[pod.Node].Departure
	lacks = l.HeldAt.IsZero()
	l.UID, l.HeldAt, l.Open, l.Cordoned = pod.UID, e.firstAt, node == provider.Stays, node == provider.Cordoned
	return policy.Mark{Key: key, UID: pod.UID, Workload: s.workloadOf(&pod), Leaving: &l}, lacks
}

// Unmarked returns the marks that pods lack: first for evictions that were held, and then for nodes that are going.
func (s *State) Unmarked() (marks []policy.Mark) {
	if s.Settings().DrainMode() != config.Enforce {
		return nil
	}
	s.mu.Lock()
	for key, e := range s.evictions {
		if m, lacks := s.markFor(key, e); lacks {
			marks = append(marks, m)
		}
	}
	s.mu.Unlock()
	slices.SortFunc(marks, func(a, b policy.Mark) int {
		return cmp.Or(a.Leaving.HeldAt.Compare(b.Leaving.HeldAt), cmp.Compare(a.UID, b.UID))
	})

	// Of a workload's last pods, one is enough.
	kept := sets.New[workload.Workload]()
	for _, pod := range s.onGoingNodes() {
		if p := s.Pod(pod.Key); p != nil && p.moving {
			continue
		}
		why := policy.LeavesEarly(s.EvictionFacts(pod))
		if why.Blocks() && (why.Kind != blocker.LastReady || !kept.Has(pod.Workload)) {
			kept.Insert(pod.Workload)
			l := &workload.Leaving{UID: pod.UID}
			marks = append(marks, policy.Mark{Key: pod.Key, UID: pod.UID, Workload: pod.Workload, Leaving: l})
		}
	}
	return marks
}

// onGoingNodes returns the ready pods there, in the namespaces that have opted in.
func (s *State) onGoingNodes() (pods []room.ReadyPod) {
	for name, node := range s.Closed() {
		if !node.Departure.Going() {
			continue
		}
		for _, key := range s.Room.Fit.PodsOn(name) {
			if pod, ready := s.Room.ReadyPod(key); ready && policy.OptedIn(s.namespace(key.Namespace)) {
				pods = append(pods, pod)
			}
		}
	}
	slices.SortFunc(pods, func(a, b room.ReadyPod) int { return cmp.Compare(a.UID, b.UID) })
	return pods
}
