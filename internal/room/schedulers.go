package room

import (
	"cmp"
	"math"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/timing"
)

// schedulers knows how far each scheduler has come through its pods, which are numbered in turn as they appear.
type schedulers struct {
	// byName has the default one, and those that have been seen to work. Only a scheduler's own writes add to it, so
	// tenants cannot make it grow.
	byName map[string]*scheduler
	turns  uint64
}

type scheduler struct {
	// attempts are recent ones, in order of both turn and time. A later one for an earlier turn replaces those behind it.
	attempts []attempt
	// stalled is set once it has left a pod alone that needed only room, and dealt with none meanwhile.
	stalled bool
}

type attempt struct {
	turn uint64
	at   time.Time
}

func newSchedulers() schedulers {
	return schedulers{byName: map[string]*scheduler{v1.DefaultSchedulerName: {}}}
}

func (all *schedulers) works(name string) bool {
	s := all.byName[name]
	return s != nil && !s.stalled
}

func (all *schedulers) nextTurn() uint64 {
	all.turns++
	return all.turns
}

// noteAttempt says that a scheduler has just dealt with a pod.
func (all *schedulers) noteAttempt(name string, turn uint64, now time.Time) {
	if all.byName[name] == nil {
		all.byName[name] = &scheduler{}
	}
	s := all.byName[name]
	s.attempts, s.stalled = append(s.ahead(turn), attempt{turn, now}), false
	for now.Sub(s.attempts[0].at) > timing.QueuedRoom {
		s.attempts = s.attempts[1:]
	}
}

func (s *scheduler) ahead(turn uint64) []attempt {
	byTurn := func(a attempt, turn uint64) int { return cmp.Compare(a.turn, turn) }
	i, _ := slices.BinarySearchFunc(s.attempts, turn, byTurn)
	return s.attempts[:i]
}

// lastAhead returns when a scheduler last dealt with a pod that came before a turn, or zero. So a pod that it passes
// over gains nothing from those behind.
func (all *schedulers) lastAhead(name string, turn uint64) time.Time {
	s := all.byName[name]
	if s == nil {
		return time.Time{}
	}
	ahead := s.ahead(turn)
	if len(ahead) == 0 {
		return time.Time{}
	}
	return ahead[len(ahead)-1].at
}

// noteNeglect says that a scheduler has not tried a pod in all the time that room was held for it.
func (all *schedulers) noteNeglect(name string, now time.Time) {
	if now.Sub(all.lastAhead(name, math.MaxUint64)) >= timing.QueuedRoom {
		all.byName[name].stalled = true
	}
}
