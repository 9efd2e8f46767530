package policy

import (
	"cmp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// A required affinity cannot be widened. So a pod is kept to some pools only if a wrong guess costs nothing but that
// pod, which has never run, and only while a leader is there to replace it.

// unsteerable says why a pod would only be given a preference for pools, whatever room there is. It returns "" if it
// could be kept to them.
func unsteerable(p *Pod, pools fit.Pools, f *Facts, keepsSpreads bool) string {
	switch {
	case workload.NotReplaced(p.Object).Blocks():
		return "no controller would replace it at no cost"
	case workload.SchedulerOf(p.Object) != v1.DefaultSchedulerName && !usesPlugin(p, f):
		return "it has another scheduler"
	case !keepsSpreads:
		return "more node affinity would change which nodes its spread counts"
	case f.Misses.unexplained(p.Workload, f.Now):
		return "the scheduler has lately found no node for its pods where there seemed to be room"
	case f.Fleet.Pools.Terms(pools) == nil:
		return "the pools' selectors have too many requirements"
	}
	return ""
}

// mayBeKeptTo takes whether the pod replaces one that is moving. Any other could evict pods for room that a later pool
// has free.
func mayBeKeptTo(pools fit.Pools, p *Pod, f *Facts, o *poolOrder, replaces bool) bool {
	return !f.Follower && unsteerable(p, pools, f, o.keepsSpreads) == "" &&
		(replaces || !f.Room.First.Preempts(p.Request.In(pools)))
}

func keptTo(among fit.Pools, p *Pod, pools tier.Pools) *Pod {
	pod := *p.Object
	pod.Spec.Affinity = tier.KeptTo(p.Object, pools.Terms(among))
	// By default a spread counts only the nodes that the affinity allows, and so would overlook the other pools' pods.
	var keys []string
	for _, c := range pod.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable == v1.DoNotSchedule && ptr.Deref(c.NodeAffinityPolicy, "") != v1.NodeInclusionPolicyIgnore {
			keys = append(keys, c.TopologyKey)
		}
	}
	if keys == nil {
		return NewPod(&pod)
	}
	setAffinityPolicy(&pod, keys, v1.NodeInclusionPolicyIgnore)
	return NewPod(withAnnotation(&pod, names.ChangedSpreads, strings.Join(keys, " ")))
}

// setAffinityPolicy changes the required spreads over some topology keys, in a shallow copy of a pod.
func setAffinityPolicy(pod *v1.Pod, keys []string, policy v1.NodeInclusionPolicy) {
	pod.Spec.TopologySpreadConstraints = slices.Clone(pod.Spec.TopologySpreadConstraints)
	for i := range pod.Spec.TopologySpreadConstraints {
		c := &pod.Spec.TopologySpreadConstraints[i]
		if c.WhenUnsatisfiable == v1.DoNotSchedule && slices.Contains(keys, c.TopologyKey) {
			c.NodeAffinityPolicy = &policy
		}
	}
}

// IsKeptToPools reports whether a pod has Spillway's required affinity for pools, no node, and a controller that would
// replace it.
func IsKeptToPools(pod *v1.Pod) bool {
	return pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil && tier.Requires(names.AddedForPools, pod) &&
		!workload.NotReplaced(pod).Blocks()
}

// waitsInPools returns what a pod that is kept to some pools, and has found no node, is waiting for. That is WrongPool
// if it should be replaced.
func waitsInPools(p *Pod, f *Facts, answer *room.Answer, a Attempt) (blocker.Blocker, time.Duration) {
	if waitsForStorage(p.Object) {
		return blocker.AwaitsVolume.Of(), 0
	}
	// Only a rollout waits. Any other pod would have started in a later pool by now.
	if answer.Offer.Awaits != room.AwaitsWorkload || !answer.Rolling || a.NoRoomComes {
		answer.Offer = room.Hold{}
	}
	why, after := staysInFirstTier(p, f, answer, a)
	return cmp.Or(why, blocker.WrongPool.Of()), after
}

// InWrongPools reports whether to replace a pending pod that is kept to some pools, and gives their verdict on it.
// fitsFor is how long that has been Fits.
func InWrongPools(p *Pod, f *Facts, fitsFor time.Duration) (bool, fit.Verdict) {
	if f.Follower || !IsKeptToPools(p.Object) || fit.Unschedulable(p.Object) == nil {
		return false, fit.NoFit
	}
	answer := f.Room.AskAgain(p.Room, f.Now)
	why, _ := waitsInPools(p, f, &answer, Attempt{Rescue: true, PendingFor: f.Now.Sub(p.Created), FitsFor: fitsFor})
	return why.Kind == blocker.WrongPool, answer.Verdict
}

// Misses remembers the workloads whose pods were lately replaced for being in the wrong pools. It never changes.
type Misses map[workload.Workload]misses

type misses struct {
	// at is the time of the last. A round takes the pods that existed when it began.
	at, roundBegan time.Time
	rounds         int
	// preferUntil is set once the engine cannot account for them.
	preferUntil time.Time
}

// mostRounds is how often the replacements of replacements may miss, before that is put down to something unseen.
const mostRounds = 3

// With returns the misses once a pod has been replaced, for which its pools gave a verdict.
func (m Misses) With(p *Pod, verdict fit.Verdict, now time.Time) Misses {
	next, own := Misses{}, m[p.Workload]
	for w, other := range m {
		if m.recent(w, now) || m.unexplained(w, now) {
			next[w] = other
		}
	}
	if !m.recent(p.Workload, now) {
		own.rounds = 0
	}
	if own.rounds == 0 || now.After(own.at) && !p.Created.Before(own.roundBegan) {
		own.rounds, own.roundBegan = own.rounds+1, now.Truncate(time.Second) // as a pod's timestamp is
	}
	if verdict != fit.NoFit || own.rounds >= mostRounds {
		own.preferUntil = now.Add(timing.PoolsPreferred)
	}
	own.at = now
	next[p.Workload] = own
	return next
}

func (m Misses) recent(w workload.Workload, now time.Time) bool {
	return now.Before(m[w].at.Add(timing.AfterMiss))
}

func (m Misses) unexplained(w workload.Workload, now time.Time) bool {
	return now.Before(m[w].preferUntil)
}
