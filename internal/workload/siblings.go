package workload

import (
	"iter"
	"slices"
	"time"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// Siblings is a workload as one of its pods that has no node sees it, at one moment. The zero value has no pods.
type Siblings struct {
	all     *Rollouts
	rollout *rollout
	// own is nil if the pod's revision is new.
	own *revision
	now time.Time
}

// Siblings returns those of a revision's next pod.
func (all *Rollouts) Siblings(key Revision, now time.Time) Siblings {
	if !key.Exists() {
		return Siblings{}
	}
	w := all.workloads[key.Workload()]
	if w == nil {
		return Siblings{}
	}
	return Siblings{all, w, w.revision(key), now}
}

// Version is equal for two looks at one workload, if none of its pods changed between them.
type Version struct {
	rollout *rollout
	changes uint64
}

// Version returns the workload's. It must be Progressing.
func (s *Siblings) Version() Version { return Version{s.rollout, s.rollout.version} }

func (s *Siblings) since() time.Time { return s.now.Add(-s.all.Patience()) }

// Progressing reports whether the workload is getting on. The start of the pod's revision counts as progress.
func (s *Siblings) Progressing() bool {
	if s.rollout == nil {
		return false
	}
	if s.own == nil {
		return s.now.After(s.since())
	}
	return s.JustChanged() || s.own.began.After(s.since())
}

// JustChanged reports whether a pod has lately become ready, begun to terminate, or gone.
func (s *Siblings) JustChanged() bool {
	return s.rollout != nil && s.rollout.progressAt.After(s.since())
}

// Leaves reports whether a bound pod is one of the workload's that terminates, or with olderToo, that is to make way
// for the pod's revision.
func (s *Siblings) Leaves(b *fit.Bound, olderToo bool) bool {
	return slices.ContainsFunc(s.rollout.revisions, func(r *revision) bool {
		return r.tag == b.Tag && (b.Terminating() || olderToo && r.yieldsTo(s.own))
	})
}

// Leaving yields the pods for which Leaves holds. It goes round each revision from a position.
func (s *Siblings) Leaving(olderToo bool, from int) iter.Seq[*fit.Bound] {
	return func(yield func(*fit.Bound) bool) {
		for _, r := range s.rollout.revisions {
			all := olderToo && r.yieldsTo(s.own)
			if !all && r.terminating == 0 {
				continue
			}
			for i := range r.bound {
				m := r.bound[(from+i)%len(r.bound)]
				if (all || m.Terminating()) && !yield(&m.Bound) {
					return
				}
			}
		}
	}
}

func (s *Siblings) before() formerRoom {
	if s.own == nil {
		return s.all.roomBefore(s.rollout, s.now)
	}
	return s.rollout.before
}

// RoomInRollout sums, on some nodes, the room that the workload had when its rollout began, and what it has now. Both
// are empty if it is in no rollout.
func (s *Siblings) RoomInRollout(counts func(*fit.Host) bool) (before, now fit.Tally) {
	if s.own != nil && !s.rollout.rolling(s.since()) {
		return before, now
	}
	former := s.before()
	for _, h := range former.hosts {
		if counts(h) {
			before.Add(&former.each)
		}
	}
	for b := range s.rollout.pods {
		if counts(b.Host()) {
			now.Add(b.Usage())
		}
	}
	return before, now
}

// ReplacesPodAway reports whether a new pod of a rollout takes over from one outside the first tier. Those go first at
// scale-in, so the older revision gives up no room in that tier until they have. ahead corrects the count of the
// revision's pods to those that came before this one.
func (s *Siblings) ReplacesPodAway(ahead int) bool {
	runsAway := func(old *revision) bool { return old.yieldsTo(s.own) && s.all.running(old).away > 0 }
	if s.rollout == nil || !slices.ContainsFunc(s.rollout.revisions, runsAway) {
		return false
	}
	if s.own != nil {
		ahead += s.own.size()
	}
	return ahead < s.before().away
}

// MayBeGivingUp reports whether the pod's revision has room in the first tier, and is not known to be growing. Then the
// pod may replace one that has not been seen to terminate yet.
func (s *Siblings) MayBeGivingUp() bool {
	return s.own != nil && s.all.Patience() > 0 && s.now.Sub(s.own.spilledAt) >= timing.Growing &&
		s.all.running(s.own).home > 0
}
