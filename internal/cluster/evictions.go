package cluster

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file decides on evictions, from memory alone. The leader then writes on a pod that its eviction was held.

// eviction is what was last said of one.
type eviction struct {
	uid             types.UID
	node            string
	kind            blocker.Kind
	firstAt, lastAt time.Time
}

// Evicting is the answer to an eviction.
type Evicting struct {
	Why blocker.Blocker
	// Terms are those of the pod's workload. IsNews is set if that has yet to hear of this answer.
	Terms  workload.Terms
	IsNews bool
}

// Evict decides on a pod's eviction. uid may be empty. Unless it is a dry run, a pod that may go stops counting as ready
// in the same step, so that its siblings cannot all go at once.
func (s *State) Evict(key types.NamespacedName, uid types.UID, dryRun bool) Evicting {
	s.mu.Lock()
	defer s.mu.Unlock()
	pod, ready := s.Room.ReadyPod(key)
	if !ready || uid != "" && uid != pod.UID {
		return Evicting{Why: blocker.NotServing.Of()}
	}
	f := s.evictionFacts(pod)
	d := Evicting{Why: policy.Evict(f), Terms: f.Terms}
	if dryRun {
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
	f.SharesVolumes, f.Others = s.Room.Fit.SharesClaims(namespace, strings.Fields(f.Terms.Claims)...), s.othersOf(f)
	if e := s.evictionOf(&pod); e != nil {
		f.HeldAt = e.firstAt
	}
	if p := s.moving[pod.Workload][pod.Key]; p != nil {
		move, _ := workload.MoveOf(p.Object)
		f.ReleasedAt = move.At
		if l := p.Leaving; l != nil {
			f.HeldAt, f.Failed = timing.Sooner(f.HeldAt, l.HeldAt), l.Failed
		}
	}
	return f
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
	}
	others.Staying = s.hasLeavingPod(f.Pod.Workload)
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

func (s *State) hasLeavingPod(w workload.Workload) bool {
	for _, p := range s.moving[w] {
		if p.Leaving != nil && p.Leaving.Failed == "" && !p.Terminating {
			return true
		}
	}
	return false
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

// markFor returns the mark that a pod should have for an eviction, and reports whether it lacks that.
func (s *State) markFor(key types.NamespacedName, e *eviction) (_ policy.Mark, lacks bool) {
	pod, ready := s.Room.ReadyPod(key)
	if !ready || pod.UID != e.uid || e.kind.Action() != blocker.Wait || s.Now().Sub(e.lastAt) >= timing.MoveBegins {
		return policy.Mark{}, false
	}
	w, has := s.workloadOf(&pod), workload.Leaving{}
	if p := s.moving[w][key]; p != nil && p.Leaving != nil {
		has = *p.Leaving
	}
	l := has
	l.UID, l.HeldAt = pod.UID, cmp.Or(l.HeldAt, e.firstAt)
	l.Cordoned = l.Cordoned || s.Closed()[pod.Node].Departure == provider.Cordoned
	return policy.Mark{Key: key, UID: pod.UID, Workload: w, Leaving: &l}, l != has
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

func (s *State) onGoingNodes() []room.ReadyPod {
	going := maps.Clone(s.Closed())
	maps.DeleteFunc(going, func(_ string, n policy.ClosedNode) bool { return !n.Departure.Going() })
	if len(going) == 0 {
		return nil
	}
	pods := s.Room.ReadyPods(func(node string) bool { return going[node].Departure.Going() })
	slices.SortFunc(pods, func(a, b room.ReadyPod) int { return cmp.Compare(a.UID, b.UID) })
	return pods
}
