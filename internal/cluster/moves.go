package cluster

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file keeps what moving pods needs to know.

// MoveFacts returns what bears on moving pods, but for their owners, their marks and the shadows' template.
func (s *State) MoveFacts() *policy.MoveFacts {
	f := &policy.MoveFacts{
		Now: s.Now(), Burst: &s.Settings().Burst, Fleet: s.Fleet(), Room: s.Room, Shadows: s.Shadows(),
		Namespace: s.namespace, Grants: s.GrantFacts, Budgets: s.Budgets.In, Ranges: s.Ranges.In, Joined: s.Joined, Up: s.Up,
		Misses: *s.misses.Load(),
	}
	f.DrainFacts = policy.DrainFacts{
		DrainMode: s.Settings().DrainMode(), MaxWait: time.Duration(s.Settings().Drain.MaxWait), Closed: s.Closed(),
	}
	// A node's pool must be one of the fleet's, and new settings may have come between.
	for f.Nodes = s.PoolNodes(); f.Fleet != s.Fleet(); f.Nodes = s.PoolNodes() {
		f.Fleet = s.Fleet()
	}
	for _, p := range s.unsettled() {
		if p.Object != nil && (p.Node == "" || p.moving || p.Steered()) {
			f.Pods = append(f.Pods, &p.Pod)
		}
	}
	return f
}

// unsettled returns the tracked pods that are not on a real node, or are moving.
func (s *State) unsettled() (pods []*Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for node, own := range s.byNode {
		if s.real[node].pool == nil {
			pods = slices.AppendSeq(slices.Grow(pods, len(own)), maps.Values(own))
		}
	}
	for _, own := range s.moving {
		for _, p := range own {
			if s.real[p.Node].pool != nil {
				pods = append(pods, p)
			}
		}
	}
	return pods
}

// SupposeMoved lets a tracked, bound pod stand for its replacement on a real node, which is far cheaper than reading
// that. Its object still names the old node. It is for a copy of a cluster.
func (s *State) SupposeMoved(key types.NamespacedName, node string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	moved := *s.tracked[key]
	moved.Node = node
	s.Room.Fit.Rebind(s.Room.Bound(key), node)
	s.track(key, &moved)
}

// Shadows returns the shadows, in no order.
func (s *State) Shadows() []*policy.Shadow {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.shadows))
}

// Shadow returns a shadow, or nil.
func (s *State) Shadow(key types.NamespacedName) *policy.Shadow {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shadows[key]
}

// setShadow takes nil for a pod that is no shadow, or has gone.
func (s *State) setShadow(key types.NamespacedName, shadow *policy.Shadow) {
	switch {
	case shadow != nil:
		s.shadows[key] = shadow
	case s.shadows[key] != nil:
		delete(s.shadows, key)
	default:
		return
	}
	s.log.other()
}

// NextChange returns a channel that is closed when the workload's terms next change, or one of its pods comes, goes, or
// changes in a way that could matter to its controller. That changes Version too.
func (s *State) NextChange(w workload.Workload) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.followed[w] == nil {
		s.followed[w] = make(chan struct{})
	}
	return s.followed[w]
}

func (s *State) tell(pod *v1.Pod) {
	if len(s.followed) > 0 {
		s.tellOf(workload.Of(pod))
	}
}

func (s *State) tellOf(w workload.Workload) {
	if s.followed[w] != nil {
		close(s.followed[w])
		delete(s.followed, w)
		s.log.other()
	}
}

// noteUpdate compares two versions of a tracked pod. next is not published yet, and may be nil. Every
// replica holds room for the replacement of a pod that has just been released, since any of them may review the pods
// that come first.
func (s *State) noteUpdate(last, next *Pod, pod *v1.Pod) {
	old := last.Object
	was, is := workload.ReleasedHash(old) != "", workload.ReleasedHash(pod) != ""
	if next != nil {
		next.replacementHeldAt = last.replacementHeldAt
	}
	if is && !was && next != nil {
		s.holdReplacement(old, next)
	}
	// A pod that is put back has no controller until its ReplicaSet adopts it, and so seems to change its workload.
	if was != is || workload.Of(old) != workload.Of(pod) || old.Spec.NodeName == "" ||
		old.Status.Phase != pod.Status.Phase || workload.IsReady(old) != workload.IsReady(pod) ||
		!old.DeletionTimestamp.Equal(pod.DeletionTimestamp) || workload.CannotStart(old) != workload.CannotStart(pod) {
		s.tell(old)
		s.tell(pod)
	}
}

func (s *State) holdReplacement(old *v1.Pod, released *Pod) {
	move, _ := workload.MoveOf(released.Object)
	fleet, namespace, now := s.Fleet(), s.namespace(old.Namespace), s.Now()
	saves := s.Settings().Burst.MoveBack && (fleet.Away(old.Spec.NodeName) || move.Pools != nil)
	if now.Sub(released.replacementHeldAt) >= timing.ReplacementRoomOnceIn && (saves || move.Leaving) &&
		policy.OptedIn(namespace) {
		released.replacementHeldAt = now
		s.Room.HoldReplacement(policy.ReplacementRequest(old, &move, fleet, namespace), move.Domains, now)
	}
}

// forgetMoves is for when all pods are about to be fed again.
func (s *State) forgetMoves() {
	for _, changed := range s.followed {
		close(changed)
	}
	clear(s.followed)
	clear(s.shadows)
	s.log.other()
}
