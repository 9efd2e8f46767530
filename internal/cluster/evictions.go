package cluster

import (
	"cmp"
	"maps"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file decides on evictions, from memory alone. marks.go finds what the leader then writes on the pods.

// eviction is what was last said of one.
type eviction struct {
	uid             types.UID
	node            string
	kind            blocker.Kind
	firstAt, lastAt time.Time
	// unmarkable is set once a write to the pod has failed.
	unmarkable bool
}

// isHeld reports whether it was held just now.
func (e *eviction) isHeld(now time.Time) bool {
	return e.kind.Action() == blocker.Wait && now.Sub(e.lastAt) < timing.MoveBegins
}

// EvictionRequest is a call of the Eviction API.
type EvictionRequest struct {
	Pod types.NamespacedName
	// UID is empty unless the caller names it.
	UID                   types.UID
	DryRun, ByDescheduler bool
}

// Evicting is the answer to an eviction.
type Evicting struct {
	Why blocker.Blocker
	// Terms are those of the pod's workload. IsNews is set if that has yet to hear of this answer.
	Terms  workload.Terms
	IsNews bool
}

// Evict decides on a pod's eviction. Unless it is a dry run, a pod that may go stops counting as ready in the same
// step, so that its siblings cannot all go at once.
func (s *State) Evict(r EvictionRequest) Evicting {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := r.Pod
	pod, ready := s.Room.ReadyPod(key)
	if !ready || r.UID != "" && r.UID != pod.UID {
		return Evicting{Why: blocker.NotServing.Of()}
	}
	f := s.evictionFacts(pod)
	f.OutOfTurn = r.ByDescheduler && s.isBeingLeft(pod.Node)
	d := Evicting{Why: policy.Evict(f), Terms: f.Terms}
	if r.DryRun || d.Why.Kind == blocker.OneAtATime {
		return d
	}
	held := d.Why.Kind.Action() == blocker.Wait && f.Settings.DrainMode() == config.Enforce
	if !held && f.BudgetsAllow() {
		s.Room.NoteEviction(key, f.Now)
	}

	last := s.evictionOf(&pod)
	if d.Why.Kind.Event() == (blocker.Event{}) && last == nil {
		return d
	}
	last = cmp.Or(last, &eviction{uid: pod.UID, node: pod.Node, firstAt: f.Now})
	d.IsNews = last.kind != d.Why.Kind && d.Why.Kind.Event() != blocker.Event{}
	last.kind, last.lastAt, s.evictions[key] = d.Why.Kind, f.Now, last
	if _, lacks := s.markFor(key, last); lacks {
		s.log.other()
	}
	return d
}

// isBeingLeft reports whether some pod is being replaced to leave a node.
func (s *State) isBeingLeft(node string) bool {
	for _, p := range s.byNode[node] {
		if p.isBeingReplaced() {
			return true
		}
	}
	for _, e := range s.evictions {
		if e.node == node && e.isHeld(s.Now()) {
			return true
		}
	}
	return false
}

func (p *Pod) isBeingReplaced() bool {
	return p.Leaving != nil && p.LeavingState() != policy.NotReplaced && !p.Terminating
}

// NoteUnmarkable says that a write to a pod has failed, so that its eviction is not held for long.
func (s *State) NoteUnmarkable(pod types.NamespacedName) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.evictions[pod]; e != nil {
		e.unmarkable = true
	}
}

// MayHoldEviction reports whether a pod is of a kind whose evictions are ever held.
func (s *State) MayHoldEviction(key types.NamespacedName) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	pod, ready := s.Room.ReadyPod(key)
	terms, _ := s.Room.Terms.Get(s.workloadOf(&pod))
	return ready && terms.Surges
}

// EvictionFacts returns what bears on a pod's eviction.
func (s *State) EvictionFacts(pod room.ReadyPod) *policy.EvictionFacts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.evictionFacts(pod)
}

func (s *State) evictionFacts(pod room.ReadyPod) *policy.EvictionFacts {
	pod.Workload = s.workloadOf(&pod)
	namespace := pod.Key.Namespace
	f := &policy.EvictionFacts{
		Now: s.Now(), Settings: s.Settings(), Namespace: s.namespace(namespace), Pod: pod,
		Budgets:   workload.BudgetsOf(pod.Labels, s.Budgets.In(namespace)),
		Departure: s.Closed()[pod.Node].Departure, Up: s.up(pod.Node), RevertsLabels: s.Fleet().RevertsLabels(pod.Node),
	}
	f.Terms, _ = s.Room.Terms.Get(pod.Workload)
	if !f.Terms.Surges {
		return f
	}
	f.SharesVolumes = !f.Terms.HasDisk && s.Room.Fit.SharesClaims(namespace, strings.Fields(f.Terms.Claims)...)
	f.Others = s.othersOf(f)
	l := s.leavingOf(&pod)
	f.HeldAt, f.Failed, f.Stalled = l.HeldAt, l.Failed, s.Follows()
	if e := s.evictionOf(&pod); e != nil {
		f.HeldAt, f.Stalled = timing.Sooner(f.HeldAt, e.firstAt), f.Stalled || e.unmarkable
	}
	if p := s.moving[pod.Workload][pod.Key]; p != nil {
		move, _ := workload.MoveOf(p.Object)
		f.ReleasedAt = move.At
	}
	return f
}

// leavingOf returns a pod's mark, or zero. One from before its node was closed has no bearing on a drain.
func (s *State) leavingOf(pod *room.ReadyPod) workload.Leaving {
	p, closed := s.tracked[pod.Key], !s.Closed()[pod.Node].IsOpen()
	if p == nil || p.Leaving == nil || p.Leaving.Open && closed {
		return workload.Leaving{}
	}
	return *p.Leaving
}

// workloadOf also knows that of a released pod.
func (s *State) workloadOf(pod *room.ReadyPod) workload.Workload {
	if p := s.tracked[pod.Key]; p != nil && p.moving {
		return p.Workload
	}
	return pod.Workload
}

func (s *State) othersOf(f *policy.EvictionFacts) (others policy.Others) {
	var released []types.NamespacedName
	for key, p := range s.moving[f.Pod.Workload] {
		if workload.ReleasedHash(p.Object) != "" {
			released = append(released, key)
		}
		others.Staying = others.Staying || p.isBeingReplaced()
	}
	s.Room.OthersServing(&f.Pod, released, f.Now, func(node string, readySince time.Time) bool {
		if s.up(node) {
			others.Ready = true
			others.Available = others.Available || f.Now.Sub(readySince) >= f.Terms.MinReady
			others.Staying = others.Staying || !s.Closed()[node].Departure.Going()
		}
		return !others.Available || !others.Staying && f.Departure.Going()
	})
	return others
}

func (s *State) evictionOf(pod *room.ReadyPod) *eviction {
	if e := s.evictions[pod.Key]; e != nil && e.uid == pod.UID {
		return e
	}
	return nil
}

func (s *State) forgetEvictions() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.Now()
	maps.DeleteFunc(s.evictions, func(key types.NamespacedName, e *eviction) bool {
		pod, ready := s.Room.ReadyPod(key)
		return !ready || pod.UID != e.uid || now.Sub(e.firstAt) >= timing.LeavingRemembered
	})
}
