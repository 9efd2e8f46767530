package workload

import (
	"math"
	"slices"
	"time"
	"unique"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// This file follows the pods of each workload, to know which are giving up room, and whether they are getting on.

// Revision is interned, so that a cluster's pods share few strings. It is zero for a pod with no controller.
type Revision struct{ name unique.Handle[revisionName] }

type revisionName struct {
	workload Workload
	hash     string
}

// RevisionOf returns a pod's revision.
func RevisionOf(pod *v1.Pod) Revision {
	if ControllerOf(pod) == nil {
		return Revision{}
	}
	w, hash := WithRevision(pod)
	return Revision{unique.Make(revisionName{w, hash})}
}

// Exists reports whether the pod has a controller.
func (r Revision) Exists() bool { return r != Revision{} }

// Workload returns that of a revision that exists.
func (r Revision) Workload() Workload { return r.name.Value().workload }

// String tells a revision that exists from the others of its namespace.
func (r Revision) String() string { return r.Workload().String() + "/" + r.name.Value().hash }

// Status is what a rollout depends on in one version of a pod.
type Status struct {
	Revision                    Revision
	ready, terminating, spilled bool
	// In Unix seconds. changed is when the pod became ready or began to terminate, or zero.
	created, changed int64
	// grace is the seconds that it has to terminate, once it does.
	grace int32
}

// StatusOf reads a pod. spilled is set if it is pending, and has spilled.
func StatusOf(pod *v1.Pod, spilled bool) Status {
	s := Status{Revision: RevisionOf(pod), spilled: spilled, created: pod.CreationTimestamp.Unix()}
	for i := range pod.Status.Conditions {
		if c := &pod.Status.Conditions[i]; c.Type == v1.PodReady && c.Status == v1.ConditionTrue {
			s.ready, s.changed = true, c.LastTransitionTime.Unix()
		}
	}
	if at := pod.DeletionTimestamp; at != nil {
		s.grace = int32(min(ptr.Deref(pod.DeletionGracePeriodSeconds, 0), math.MaxInt32))
		s.terminating, s.changed = true, at.Unix()-int64(s.grace)
	}
	return s
}

// Created returns when the pod was created, in Unix seconds.
func (s *Status) Created() int64 { return s.created }

// Terminating reports whether the pod is being deleted.
func (s *Status) Terminating() bool { return s.terminating }

// Member is a pod's part in its workload, with its room once it has a node. Its zero value is part of none.
type Member struct {
	fit.Bound
	// revision is nil for a pod with no controller.
	revision *revision
	// position is one more than its index among its revision's bound pods, or zero.
	position              int32
	wasReady, terminating bool
	// In Unix seconds. readySince is zero unless the pod is ready, and is not terminating.
	readySince, evictedAt uint32
}

// Rollouts follows all workloads. Its caller has the lock and the clock.
type Rollouts struct {
	// Patience returns how long a workload counts as getting on once nothing is under way.
	Patience func() time.Duration
	Terms    Register
	// First is the tier where pods should run.
	First *fit.Tier

	workloads map[Workload]*rollout
	// nodeChanges counts the nodes that have joined or left a tier.
	nodeChanges uint64
	// tags counts the revisions that there have been.
	tags uint32
}

// rollout is one workload. It lives while it has a pod.
type rollout struct {
	revisions []*revision
	// progressAt is when a pod last became ready for the first time, began to terminate, or went.
	progressAt time.Time
	// boundAt is when a pod that had yet to be ready last got a node, and readyAt when one last became ready.
	boundAt, readyAt time.Time
	// before is the room that it had when its latest rollout began. That rollout was last under way at rolledAt.
	before   formerRoom
	rolledAt time.Time
	// version counts the changes to its pods.
	version uint64
}

// formerRoom has the node of each pod, and the size of one. away counts those outside the first tier.
type formerRoom struct {
	hosts []*fit.Host
	each  fit.Usage
	away  int
	at    time.Time
}

type revision struct {
	key     Revision
	rollout *rollout
	// tag is on each of its bound pods.
	tag uint32
	// began is when its first pod was created.
	began time.Time
	// members counts all of its pods, and terminating those that are.
	members, terminating int
	// graceEnds is the latest end of a terminating pod's grace period, but for those known to be outside the first tier.
	graceEnds time.Time
	bound     []*Member
	running   running
	// formerSize is how many pods it had before it began to shrink, until it outgrows that. shrunkAt is its last loss.
	formerSize int
	shrunkAt   time.Time
	// spilledAt is when a pod was last seen that had spilled, and had no node yet.
	spilledAt time.Time
}

// running counts a revision's bound pods. It is right while nodeChanges is that of the Rollouts.
type running struct {
	// Of those that do not terminate, some are in the first tier, some outside it, and some of both have yet to be ready.
	home, away, starting int
	// inPool divides home by the rank of the pool.
	inPool [fit.MostPools]int32
	// stopping terminate in the first tier.
	stopping    int
	nodeChanges uint64
}

// NoteNodeChange says that a node has joined or left a tier.
func (all *Rollouts) NoteNodeChange() { all.nodeChanges++ }

func (all *Rollouts) running(r *revision) *running {
	if r.running.nodeChanges != all.nodeChanges {
		r.running = running{nodeChanges: all.nodeChanges}
		for _, m := range r.bound {
			all.countRunning(m, 1)
		}
	}
	return &r.running
}

func (all *Rollouts) countRunning(m *Member, n int) {
	if m.position == 0 {
		return
	}
	switch counts, home := &m.revision.running, m.Host().In(all.First); {
	case m.terminating && home:
		counts.stopping += n
	case m.terminating:
	case home:
		counts.home += n
		counts.inPool[m.Host().Pool()] += int32(n)
	default:
		counts.away += n
	}
	if !m.wasReady && !m.terminating {
		m.revision.running.starting += n
	}
}

// Follow brings a member into line with its pod's latest version. It comes before the pod's room is counted.
func (all *Rollouts) Follow(m *Member, s *Status, now time.Time) {
	if m.revision == nil || m.revision.key != s.Revision {
		all.Leave(m, now)
		all.join(m, s, now)
	}
	m.readySince = 0
	if s.ready && !s.terminating {
		m.readySince = uint32(max(s.changed, 1))
	}
	r := m.revision
	if r == nil {
		return
	}
	w := r.rollout
	w.version++
	if s.spilled {
		r.spilledAt = now
	}
	// Only the first readiness counts, or a pod that flaps would keep others waiting for ever.
	if s.ready && !m.wasReady {
		all.countRunning(m, -1)
		m.wasReady, w.progressAt, w.readyAt = true, now, now
		all.countRunning(m, 1)
	}
	if s.terminating && !m.terminating {
		if !w.rolling(now.Add(-all.Patience())) { // a rollout's first old pods can go before a new one is seen
			w.before = all.roomBefore(w, now)
		}
		all.countRunning(m, -1)
		m.terminating, w.progressAt = true, now
		all.countRunning(m, 1)
		r.noteLoss(now)
		var graceEnds time.Time
		if m.position == 0 || m.Host().In(all.First) {
			graceEnds = now.Add(seconds(s.grace))
		}
		r.noteTerminating(graceEnds)
	}
}

// NoteBound comes after the pod's room is counted on the node that it got at some time.
func (all *Rollouts) NoteBound(m *Member, at time.Time) {
	if r := m.revision; r != nil && m.position == 0 {
		r.bound = append(r.bound, m)
		m.position, m.Tag = int32(len(r.bound)), r.tag
		all.countRunning(m, 1)
		if !m.wasReady {
			r.rollout.boundAt = timing.Later(r.rollout.boundAt, at)
		}
	}
}

func (all *Rollouts) join(m *Member, s *Status, now time.Time) {
	if !s.Revision.Exists() {
		return
	}
	if all.workloads == nil {
		all.workloads = map[Workload]*rollout{}
	}
	w := all.workloads[s.Revision.Workload()]
	if w == nil {
		w = &rollout{}
		all.workloads[s.Revision.Workload()] = w
	}
	r := w.revision(s.Revision)
	if r == nil {
		all.tags++
		r = &revision{key: s.Revision, rollout: w, tag: all.tags, began: now}
		w.before = all.roomBefore(w, now)
		w.revisions = append(w.revisions, r)
	}
	if s.created > 0 { // a pod that is only predicted has no timestamp
		r.began = timing.Sooner(r.began, timing.Happened(s.created, now))
	}
	if s.ready || s.terminating {
		w.progressAt = timing.Later(w.progressAt, timing.Happened(s.changed, now))
	}
	if s.ready && !s.terminating {
		w.readyAt = timing.Later(w.readyAt, timing.Happened(s.changed, now))
	}
	r.members++
	if s.terminating {
		r.noteTerminating(timing.Happened(s.changed, now).Add(seconds(s.grace)))
	}
	if r.size() > r.formerSize {
		r.formerSize = 0
	}
	m.revision, m.wasReady, m.terminating = r, s.ready, s.terminating
}

// Leave takes a pod out of its workload.
func (all *Rollouts) Leave(m *Member, now time.Time) {
	r := m.revision
	if r == nil {
		return
	}
	all.countRunning(m, -1)
	if m.position > 0 {
		last := r.bound[len(r.bound)-1]
		r.bound[m.position-1], last.position = last, m.position
		r.bound = slices.Delete(r.bound, len(r.bound)-1, len(r.bound))
	}
	w := r.rollout
	w.version++
	if !m.terminating || m.position == 0 || m.Host().In(all.First) { // any other was known to give up no room there
		w.progressAt = now
	}
	if m.terminating {
		r.terminating--
	} else {
		r.noteLoss(now)
	}
	r.members--
	if r.members == 0 {
		w.revisions, w.rolledAt = slices.DeleteFunc(w.revisions, func(other *revision) bool { return other == r }), now
	}
	if len(w.revisions) == 0 {
		delete(all.workloads, r.key.Workload())
	}
	m.revision, m.position, m.Tag = nil, 0, 0
}

// roomBefore returns the room to measure a rollout by that begins now. One that has just begun keeps its own.
func (all *Rollouts) roomBefore(w *rollout, now time.Time) formerRoom {
	pods := 0
	for _, r := range w.revisions {
		pods += len(r.bound)
	}
	if pods <= len(w.before.hosts) && now.Sub(w.before.at) < all.Patience() {
		return w.before
	}
	room := formerRoom{at: now}
	for b := range w.members {
		room.hosts, room.each = append(room.hosts, b.Host()), *b.Usage()
		if !b.Host().In(all.First) {
			room.away++
		}
	}
	return room
}

// members yields those that have a node.
func (w *rollout) members(yield func(*Member) bool) {
	for _, r := range w.revisions {
		for _, m := range r.bound {
			if !yield(m) {
				return
			}
		}
	}
}

// revision returns nil for one that has no pod yet.
func (w *rollout) revision(key Revision) *revision {
	for _, r := range w.revisions {
		if r.key == key {
			return r
		}
	}
	return nil
}

// rolling reports whether it has had several revisions at any time since then.
func (w *rollout) rolling(since time.Time) bool {
	return len(w.revisions) > 1 || w.rolledAt.After(since)
}

func (r *revision) size() int { return r.members - r.terminating }

func (r *revision) noteTerminating(graceEnds time.Time) {
	if r.terminating == 0 || graceEnds.After(r.graceEnds) {
		r.graceEnds = graceEnds
	}
	r.terminating++
}

// noteLoss is called while the pod still counts in the size.
func (r *revision) noteLoss(now time.Time) {
	if r.formerSize == 0 || now.Sub(r.shrunkAt) > timing.Shrinking {
		r.formerSize = r.size()
	}
	r.shrunkAt = now
}

// yieldsTo reports whether all of a revision's pods are to make way for those of own, which is nil if it is new.
// An older revision that grows back to its former size is a rollback. Beyond that it is being scaled up.
func (r *revision) yieldsTo(own *revision) bool {
	return r != own && (own == nil || !own.began.Before(r.began) || own.formerSize > 0)
}
