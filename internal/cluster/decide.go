package cluster

import (
	"cmp"
	"time"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/tier"
)

// This file runs policy's decisions on the live facts, and begins the holds that they return. Both are one step, so no
// two pods are given the same room, or the same share of a cap or a grant. Writing to the pod is left to the caller.

// Admit places a pod that is being created.
func (s *State) Admit(p *policy.Pod, a policy.Attempt) policy.Placement {
	s.mu.Lock()
	defer s.mu.Unlock()
	a.SiblingMoves = len(s.moving[p.Workload]) > 0
	d, now := s.place(p, a)
	if d.Room != nil {
		s.Room.HoldAdmitted(cmp.Or(d.Asks, p.Room), a.Token, *d.Room, now)
	}
	return d
}

// Rescue places a pod that the scheduler has found no node for. If it spills, it counts as spilled for as long as p is
// its latest version. The patch applies to that version alone, so the next one seen tells whether it did. Rescue does
// nothing, and reports false, if p is out of date.
func (s *State) Rescue(p *Pod, a policy.Attempt) (_ policy.Placement, current bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isLatest(p) {
		return policy.Placement{}, false
	}
	d, now := s.place(&p.Pod, a)
	if d.Room != nil {
		s.Room.HoldPending(cmp.Or(d.Asks, p.Room), *d.Room, now)
	}
	return d, true
}

func (s *State) place(p *policy.Pod, a policy.Attempt) (policy.Placement, time.Time) {
	facts := s.Facts(p.Key.Namespace)
	s.Room.Expire(facts.Now)
	s.Grants.Expire(facts.Now)
	d := policy.Place(p, &facts, a)
	if d.Cap != nil {
		s.Caps.Hold(d.Cap.Owner, d.Cap.Share, d.Cap.Until)
	}
	return d, facts.Now
}

// Bind says whether a pod may get a virtual node. Unless it is a dry run, one that may counts against its caps at once.
// sure is false if the facts are too old to count by.
func (s *State) Bind(p *policy.Pod, v *tier.VirtualNode, sure, dryRun bool) blocker.Blocker {
	s.mu.Lock()
	defer s.mu.Unlock()
	facts := s.Facts(p.Key.Namespace)
	facts.Follower = facts.Follower || !sure
	why, held := policy.Bind(p, &facts, v)
	// A pod that has a node already counts by that, and its binding will fail.
	if known := s.tracked[p.Key]; held != nil && !dryRun && (known == nil || known.UID != p.UID || known.Node == "") {
		s.Caps.Hold(held.Owner, held.Share, held.Until)
	}
	return why
}

// NoteMiss says that a pod is about to be replaced for being in the wrong pools, which gave a verdict on it.
func (s *State) NoteMiss(p *policy.Pod, verdict fit.Verdict, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.misses.Store(new(s.misses.Load().With(p, verdict, now)))
}

// Forget ends a rescue's holds, once its patch is known to have failed.
func (s *State) Forget(p *Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isLatest(p) {
		s.count(p, true)
		s.Room.HoldPending(p.Room, room.Hold{}, s.Now())
	}
}

func (t *Tracker) isLatest(p *Pod) bool { return p.sameVersion(t.tracked[p.Key]) }

// CheckGrant says whether a pod may preempt. Unless it is a dry run, one that may counts against its grants at once.
func (s *State) CheckGrant(
	p *policy.Pod, f *policy.GrantFacts, r policy.GrantRequest, dryRun bool,
) policy.GrantDecision {
	s.granting.Lock()
	defer s.granting.Unlock()
	now := s.Now()
	s.Grants.Expire(now)
	d := policy.CheckGrant(p, f, r)
	if d.Hold != nil && !dryRun {
		s.Grants.Hold(d.Hold, now)
	}
	return d
}

// Expire ends the holds, and fails the starts, whose time is up. Every change before seenUntil must have been fed.
func (s *State) Expire(seenUntil time.Time) {
	s.Room.Expire(s.Now())
	s.Grants.Expire(s.Now())
	s.Caps.Expire(seenUntil)
	s.ExpireStarts(seenUntil)
	s.forgetEvictions()
}
