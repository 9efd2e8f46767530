package controller

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// mover brings pods to earlier tiers, and off nodes that are drained. policy.Move plans each step, movewrites.go sends
// it, and movereads.go supplies the owners that it asks for.
type mover struct {
	*Controller
	memory *policy.MoveMemory
	owners map[workload.OwnerKey]*followedOwner
	// There is nothing to do before wakeAt, while the State is at version.
	wakeAt  time.Time
	version uint64
	// sent has the writes of each namespace where one has not ended.
	sent map[string][]moveWrite
	// unseen are checks that pass once the State shows the last writes. No plan is made before that, or seenBy.
	unseen []func() bool
	seenBy time.Time
	// stored is what the MemoryStore holds, once it has been read.
	stored       *policy.Stored
	saves, drops timing.Backoff
	// noShadows is the last cause that was logged.
	noShadows string
}

func newMover(c *Controller) *mover {
	return &mover{
		Controller: c, memory: policy.NewMoveMemory(),
		owners: map[workload.OwnerKey]*followedOwner{}, sent: map[string][]moveWrite{},
	}
}

func (m *mover) sweep(ctx context.Context) {
	m.collect()
	version, now := m.State.Version(), m.State.Now()
	m.unseen = slices.DeleteFunc(m.unseen, func(seen func() bool) bool { return seen() })
	atRest := version == m.version && now.Before(m.wakeAt)
	if atRest || len(m.unseen) > 0 && now.Before(m.seenBy) {
		return
	}
	restored := m.restore(ctx)
	if !restored {
		return
	}
	m.version, m.wakeAt, m.unseen = version, now.Add(timing.Recheck), nil
	plan := m.plan()
	if len(plan.Read) > 0 {
		m.read(ctx, plan.Read)
		plan = m.plan()
	}
	m.adopt(plan)
	if plan.NoShadows != "" && plan.NoShadows != m.noShadows {
		m.noShadows = plan.NoShadows
		klog.InfoS("Shadows are off, so pods move only to real room that comes by itself", "cause", plan.NoShadows)
	}
	if len(plan.Read) > 0 {
		m.wakeBy(now)
	}
	// A pause is stored before the step that shows no more of its cause.
	m.save(ctx)
	m.carryOut(ctx, plan)
}

func (m *mover) plan() *policy.MovePlan {
	facts := m.State.MoveFacts()
	facts.Template, facts.Owners, facts.Busy = m.Shadows, m.currentOwners(), sets.KeySet(m.sent)
	facts.Unmarked = m.State.Unmarked()
	return policy.Move(facts, m.memory)
}

// adopt takes the plan that is to be carried out.
func (m *mover) adopt(plan *policy.MovePlan) {
	m.memory = plan.Memory
	m.wakeBy(plan.Next)
	maps.DeleteFunc(m.owners, func(key workload.OwnerKey, _ *followedOwner) bool { return !m.memory.Follows(key) })
}

// wakeBy takes a zero time for never.
func (m *mover) wakeBy(at time.Time) { m.wakeAt = timing.Sooner(m.wakeAt, at) }

// restore takes over what earlier leaders stored, and reports whether it has.
func (m *mover) restore(ctx context.Context) bool {
	if m.stored != nil {
		return true
	}
	memory, err := m.Memory.Load(ctx)
	if err != nil {
		klog.InfoS("Cannot read the stored pauses; moving nothing back yet", "cause", cause(err))
		return false
	}
	m.stored = &memory
	m.memory.RestorePauses(memory.Pauses)
	m.State.RestoreFailures(memory.Failures)
	return true
}

func (m *mover) save(ctx context.Context) {
	now := m.State.Now()
	failures := m.State.Failures().Saved(now)
	memory := policy.Stored{Version: policy.StoredVersion, Pauses: m.memory.Pauses(), Failures: failures}
	if slices.Equal(memory.Pauses, m.stored.Pauses) && slices.Equal(memory.Failures, m.stored.Failures) {
		return
	}
	if !m.saves.Waiting(now) {
		err := m.Memory.save(ctx, memory)
		if err == nil {
			m.stored, m.saves = &memory, timing.Backoff{}
			return
		}
		klog.InfoS("Cannot store the pauses and back-offs; the next leader will not know them", "configMap", m.Memory.Name,
			"cause", cause(err))
		m.saves.Extend(now, timing.OwnObjectRetry)
	}
	m.wakeBy(m.saves.Until)
}
