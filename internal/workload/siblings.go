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
	key Revision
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
	return Siblings{all, w, w.revision(key), key, now}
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
	if s.rollout == nil || s.all.Patience() == 0 {
		return false
	}
	return s.own == nil || s.JustChanged() || s.own.began.After(s.since()) || s.underWayUntil().After(s.since())
}

// underWayUntil returns how long Kubernetes would call what the workload is doing healthy: a pod terminates until its
// grace period ends, and a rollout waits for new pods to be available, within its progress deadline.
func (s *Siblings) underWayUntil() (until time.Time) {
	w, starting := s.rollout, 0
	for _, r := range w.revisions {
		if s.all.running(r).stopping > 0 {
			until = timing.Later(until, r.graceEnds)
		}
		if !r.yieldsTo(s.own) {
			starting += s.all.running(r).starting
		}
	}
	if len(w.revisions) == 1 {
		return until
	}
	terms, _ := s.all.Terms.Get(s.key.Workload())
	if starting > 0 {
		until = timing.Later(until, timing.Later(w.progressAt, w.boundAt).Add(terms.progressDeadline()))
	}
	return timing.Later(until, w.readyAt.Add(terms.MinReady))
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
	for b := range s.rollout.members {
		if counts(b.Host()) {
			now.Add(b.Usage())
		}
	}
	return before, now
}

// ReplacesPodAway reports whether a new pod of a rollout is one that the older revision gives up no room for in the
// first tier. Such pods come first, since the rollout cannot get on without them: those that take over from pods
// outside that tier, which go first at scale-in, and those that the workload has grown by. ahead corrects the count of
// the revision's pods to those that came before this one.
func (s *Siblings) ReplacesPodAway(size *fit.Usage, ahead int) bool {
	yields := func(old *revision) bool { return old.yieldsTo(s.own) }
	if s.rollout == nil || !slices.ContainsFunc(s.rollout.revisions, yields) {
		return false
	}
	if s.own != nil {
		ahead += s.own.size()
	}
	runsAway := func(old *revision) bool { return yields(old) && s.all.running(old).away > 0 }
	terms, _ := s.all.Terms.Get(s.key.Workload())
	anyAway := slices.ContainsFunc(s.rollout.revisions, runsAway)
	if !anyAway && terms.Wanted == 0 {
		return false
	}
	before, withoutRoom := s.before(), 0
	if anyAway {
		withoutRoom = before.away
	}
	if before.each.Equal(size) { // otherwise there is no telling how many the old room takes
		withoutRoom += max(int(terms.Wanted)-len(before.hosts), 0)
	}
	return ahead < withoutRoom
}

// MayBeGivingUp reports whether a new pod may replace one in the first tier that has not been seen to terminate yet:
// its controller, which is named, seems to have all the pods that it wants. ahead is as for ReplacesPodAway.
func (s *Siblings) MayBeGivingUp(controller Workload, ahead int) bool {
	if s.own == nil || s.all.Patience() == 0 || s.all.running(s.own).home == 0 {
		return false
	}
	if terms, known := s.all.Terms.Get(controller); known {
		return s.own.size()+ahead >= int(terms.Wanted)
	}
	return s.now.Sub(s.own.spilledAt) >= timing.Growing
}

// Rolling reports whether the pod's revision is taking over from another.
func (s *Siblings) Rolling() bool {
	return s.rollout != nil && (s.own == nil || s.rollout.rolling(s.since()))
}

// Size counts the revision's pods that are not terminating, and those of them that are bound in some pools.
func (s *Siblings) Size(pools fit.Pools) (all, inPools int) {
	if s.own == nil {
		return 0, 0
	}
	for rank := range pools.All {
		inPools += int(s.all.running(s.own).inPool[rank])
	}
	return s.own.size(), inPools
}

// OlderYieldIn reports whether the older revisions will give up room in some pools for a new pod of a rollout, without
// its having to start first. Their pods elsewhere go first at scale-in. ahead is as for ReplacesPodAway.
func (s *Siblings) OlderYieldIn(pools fit.Pools, ahead int) bool {
	terms, known := s.all.Terms.Get(s.key.Workload())
	if !known || !terms.MayDip {
		return false
	}
	before := s.before()
	withoutRoom := max(int(terms.Wanted), len(before.hosts))
	for _, h := range before.hosts {
		if h.InPools(s.all.First, pools) {
			withoutRoom--
		}
	}
	size, _ := s.Size(0)
	return size+ahead >= withoutRoom
}
