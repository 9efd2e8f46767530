package policy

import (
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// MoveMemory is what one plan of moves hands to the next: how long things have lasted, and how often they have failed.
type MoveMemory struct {
	pods   map[types.UID]*podNote
	groups map[workload.OwnerKey]*groupNote
	pauses map[workload.Workload]pause
	// unserved paces the shadows of the workloads whose last ones got no node, or kept one for nothing.
	unserved map[workload.Workload]timing.Backoff
	// supplies is by the pools that are asked for.
	poolMoveNotes map[poolMoveKey]*poolMoveNote
	supplies      map[fit.Pools]supply
	// lastInTurn is the last node that was looked at in its turn.
	lastInTurn string
	// marks paces the annotations of pods, so that a controller that removes one starts no write fight.
	marks map[types.UID]timing.Backoff
	// startedAt is the time of the last batch.
	startedAt time.Time
}

type pause struct {
	timing.Backoff
	cause string
}

// podNote is what is remembered of a pod that may move, or is pending.
type podNote struct {
	source      replacementSource
	replacement *Pod
	// usable are the pools that its replacement may use. goal is those that it is to go to, if it is on a real node.
	usable, goal fit.Pools
	// These are zero unless it has real room, and unless something blocks it.
	fitsSince, blockedSince time.Time
	// retry paces its shadows, or its eviction once it is released. renewed is set once a useless shadow was replaced.
	retry   timing.Backoff
	renewed bool
	// starting is set while the write that begins its move may not have ended.
	// moved stays set after that.
	starting, moved bool
	// wasPutBack is set once it has been put back for its ReplicaSet to remove it.
	wasPutBack bool
	// inOwnWay is set once its replacement has found no place beside it. Then other pods get room first.
	inOwnWay bool
	// told holds the reasons that it has been given. telling paces those that come again.
	told    []blocker.Reason
	telling timing.Backoff
}

// replacementSource is what a replacement was made from. template is nil unless it was needed.
type replacementSource struct {
	object   *v1.Pod
	template *v1.PodSpec
	fleet    *tier.Fleet
}

// groupNote is what is remembered of a controller whose pods may move.
type groupNote struct {
	ref workload.OwnerRef
	// move is the one under way, or nil. ended is when the last that is over had begun.
	move  *workload.Move
	ended time.Time
	// misses counts the moves in a row that gained nothing, through no fault of its own.
	misses int
	// idleSince is set while a shadow has a node and no pod moves.
	idleSince time.Time
	// These pace moves and shadows that the API server refused.
	moves, shadows refusals
}

type refusals struct {
	timing.Backoff
	cause string
}

// NewMoveMemory returns one that remembers nothing.
func NewMoveMemory() *MoveMemory {
	return &MoveMemory{pauses: map[workload.Workload]pause{}, unserved: map[workload.Workload]timing.Backoff{}}
}

// carriedOver returns a copy of what does not belong to a pod or a controller, and still matters.
func (m *MoveMemory) carriedOver(now time.Time) *MoveMemory {
	pauses := maps.Clone(m.pauses)
	maps.DeleteFunc(pauses, func(_ workload.Workload, p pause) bool { return now.Sub(p.Until) > timing.PauseForgotten })
	unserved := maps.Clone(m.unserved)
	maps.DeleteFunc(unserved, func(_ workload.Workload, b timing.Backoff) bool {
		return now.Sub(b.Until) > timing.ShadowRetry.First
	})
	marks, supplies := map[types.UID]timing.Backoff{}, map[fit.Pools]supply{}
	maps.Copy(supplies, m.supplies)
	maps.Copy(marks, m.marks)
	maps.DeleteFunc(marks, func(_ types.UID, b timing.Backoff) bool {
		return now.Sub(b.Until) > timing.RefusedRetry.Longest
	})
	return &MoveMemory{
		poolMoveNotes: map[poolMoveKey]*poolMoveNote{}, supplies: supplies, marks: marks, lastInTurn: m.lastInTurn,
		pods: make(map[types.UID]*podNote, len(m.pods)), groups: map[workload.OwnerKey]*groupNote{},
		pauses: pauses, unserved: unserved, startedAt: m.startedAt,
	}
}

// Follows reports whether a controller is still of interest.
func (m *MoveMemory) Follows(owner workload.OwnerKey) bool { return m.groups[owner] != nil }

// pause leaves a pause that is in force as it is.
func (m *MoveMemory) pause(w workload.Workload, cause string, now time.Time) {
	if b := m.pauses[w]; !b.Waiting(now) {
		b.Extend(now, timing.MoveRetry)
		m.pauses[w] = pause{b.Backoff, fmt.Sprintf("%.200s", cause)}
	}
}

// remember notes a plan's effects as sent.
func (m *MoveMemory) remember(plan *MovePlan, now time.Time) *MoveMemory {
	for _, s := range plan.Start {
		g := m.groups[s.Owner]
		g.move, g.idleSince = &s.Move, time.Time{}
		note := m.pods[s.Pod.UID]
		m.startedAt, note.starting, note.moved, note.retry = now, true, true, timing.Backoff{}
		if together := m.poolMoveNotes[s.poolMove]; together != nil {
			together.startedAt, together.bought = now, together.bought || s.bought
		}
	}
	for _, c := range plan.Costs {
		m.noteMark(c.Pod.UID, now)
	}
	for _, mark := range plan.Marks {
		m.noteMark(mark.UID, now)
	}
	for _, pod := range plan.Evict {
		m.pods[pod.UID].retry.Extend(now, timing.ReleasedRetry)
	}
	for _, s := range plan.PutBack {
		note := m.pods[s.Pod.UID]
		note.retry.Extend(now, timing.ReleasedRetry)
		note.fitsSince, note.wasPutBack = time.Time{}, s.Cause == workload.EvictionRefused
	}
	for _, s := range plan.Create {
		m.pods[s.Of.UID].retry.Extend(now, timing.OwnObjectRetry)
	}
	for _, s := range plan.Drop {
		if note := m.pods[s.Of]; note != nil && s.bound() {
			note.renewed = true
		}
	}
	for _, s := range plan.Stays {
		note := m.pods[s.Pod.UID]
		note.telling.Extend(now, timing.ReasonRetry)
		if !s.Again {
			note.told = append(slices.Clip(note.told), s.Why.Kind.Reason())
		}
	}
	return m
}

func (m *MoveMemory) noteMark(pod types.UID, now time.Time) {
	retry := m.marks[pod]
	retry.Extend(now, timing.RefusedRetry)
	m.marks[pod] = retry
}

// Started takes the outcome of a controller's starts. cause is empty if any pod began to move.
func (m *MoveMemory) Started(owner workload.OwnerKey, cause string, now time.Time) {
	g := m.groups[owner]
	if g == nil || !g.moves.note(cause, now) {
		return
	}
	g.move = nil
	if g.moves.Length > timing.LastingBlocker { // or each attempt would have a node added again
		m.pause(g.ref.Workload, "the API server refused to move its pods: "+cause, now)
	}
}

// Created takes the outcome of creating a controller's shadows. cause is empty if any was created.
func (m *MoveMemory) Created(owner workload.OwnerKey, cause string, now time.Time) {
	if g := m.groups[owner]; g != nil {
		g.shadows.note(cause, now)
	}
}

func (r *refusals) note(cause string, now time.Time) (refused bool) {
	if cause == "" {
		*r = refusals{}
		return false
	}
	r.cause = cause
	r.Extend(now, timing.RefusedRetry)
	return true
}
