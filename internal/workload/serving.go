package workload

import (
	"cmp"
	"iter"
	"time"

	"github.com/spillway-k8s/spillway/internal/timing"
)

// This file tells which of a workload's pods serve.

// Workload is zero for a pod with no controller.
func (m *Member) Workload() Workload {
	if m.revision == nil {
		return Workload{}
	}
	return m.revision.key.Workload()
}

// ReadySince is zero unless the pod is ready, and is not terminating.
func (m *Member) ReadySince() time.Time {
	if m.readySince == 0 {
		return time.Time{}
	}
	return time.Unix(int64(m.readySince), 0)
}

// NoteEviction says that the pod is about to terminate.
func (m *Member) NoteEviction(now time.Time) { m.evictedAt = uint32(now.Unix()) }

// Serves reports whether the pod is ready, and is not about to terminate.
func (m *Member) Serves(now time.Time) bool {
	return m.readySince != 0 && now.Sub(time.Unix(int64(m.evictedAt), 0)) >= timing.UnseenEviction
}

// Bound yields the pods of all of a workload's revisions that have a node.
func (all *Rollouts) Bound(of Workload) iter.Seq[*Member] {
	return cmp.Or(all.workloads[of], &rollout{}).members
}
