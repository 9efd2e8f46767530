package policy

import (
	"cmp"
	"maps"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// restingNamespaces is how many must fail on a target together before it rests for everyone.
const restingNamespaces = 3

// StartDeadline returns when a pod that was bound to a node at the given time must have started, or zero for never.
func StartDeadline(pod *v1.Pod, v *tier.VirtualNode, bound time.Time) time.Time {
	deadline := bound.Add(v.Limits.StartTimeout)
	if v.Limits.StartTimeout == 0 {
		return time.Time{}
	}
	if at := pod.DeletionTimestamp; at != nil {
		grace := time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second
		if toldToStop := at.Add(time.Second - grace); toldToStop.Before(deadline) { // then it need not start
			return time.Time{}
		}
	}
	return deadline
}

// BoundAt returns when a pod was bound, rounded up, or zero if its provider has written over that.
func BoundAt(pod *v1.Pod) time.Time {
	for _, c := range pod.Status.Conditions {
		if c.Type == v1.PodScheduled && c.Status == v1.ConditionTrue && !c.LastTransitionTime.IsZero() {
			return timing.Later(c.LastTransitionTime.Time, pod.CreationTimestamp.Time).Add(time.Second)
		}
	}
	return time.Time{}
}

// ShouldEvictFailed reports whether to evict a pod that has been failing on its virtual node for so long. Only
// a pod that never started, and whose controller will make another, loses nothing by that.
func ShouldEvictFailed(pod *v1.Pod, failingFor time.Duration, f *Facts) bool {
	replaced := pod.DeletionTimestamp == nil && !workload.FailedUncounted(pod) && workload.ControllerOf(pod) != nil
	return replaced && failingFor >= time.Duration(f.Burst.FailureTimeout) && !provider.Started(pod) && sparesRetry(pod, f)
}

// Failures says which workloads have failed on which targets, by the target's name. It never changes.
type Failures map[string]targetFailures

type targetFailures struct {
	workloads map[workload.Workload]timing.Backoff
	// namespaces holds the time of each one's last failure.
	namespaces map[string]time.Time
	restsUntil time.Time
}

// revisionOf returns a pod's controller, or a StatefulSet's revision. A workload that mends its image has another.
func revisionOf(p *Pod) workload.Workload {
	if ref := workload.ControllerOf(p.Object); ref != nil {
		name := cmp.Or(p.Object.Labels[appsv1.StatefulSetRevisionLabel], ref.Name)
		return workload.Workload{Kind: ref.Kind, Namespace: p.Key.Namespace, Name: name}
	}
	return p.Workload
}

// With returns the failures after one more: a pod failed on the target at the given time. A failure that may be the
// pod's own keeps only its revision away.
func (f Failures) With(target string, p *Pod, failure provider.Failure, at time.Time, burst *config.Burst) Failures {
	w := p.Workload
	if failure == provider.OwnFailure {
		w = revisionOf(p)
	}
	t := targetFailures{
		workloads: map[workload.Workload]timing.Backoff{}, namespaces: map[string]time.Time{},
		restsUntil: f[target].restsUntil,
	}
	maps.Copy(t.workloads, f[target].workloads)
	maps.Copy(t.namespaces, f[target].namespaces)
	forgotten := func(_ workload.Workload, b timing.Backoff) bool { return at.Sub(b.Until) > timing.TargetRetry.Longest }
	maps.DeleteFunc(t.workloads, forgotten)
	maps.DeleteFunc(t.namespaces, func(_ string, last time.Time) bool { return at.Sub(last) > timing.FailingTogether })
	b := t.workloads[w]
	if !b.Waiting(at) {
		b.Extend(at, timing.TargetRetry)
		// It must outlast the wait for eviction, or the replacement would come straight back.
		b.Length = max(b.Length, 2*time.Duration(burst.FailureTimeout))
	}
	b.Until = timing.Later(b.Until, at.Add(b.Length))
	t.workloads[w] = b
	if failure == provider.ProviderFailure {
		t.countNamespace(w.Namespace, at)
	}
	next := Failures{}
	maps.Copy(next, f)
	next[target] = t
	return next
}

func (t *targetFailures) countNamespace(namespace string, at time.Time) {
	t.namespaces[namespace] = timing.Later(t.namespaces[namespace], at)
	together := 0
	for _, last := range t.namespaces {
		if last.Sub(at) <= timing.FailingTogether { // failures may be recorded out of order
			together++
		}
	}
	if together >= restingNamespaces {
		t.restsUntil = timing.Later(t.restsUntil, at.Add(timing.TargetRetry.First))
	}
}

// Resting reports whether a target takes no pods at all.
func (f Failures) Resting(target string, now time.Time) bool { return now.Before(f[target].restsUntil) }

func (f Failures) backingOff(target string, w workload.Workload, now time.Time) bool {
	return now.Before(f[target].workloads[w].Until)
}

func checkFailures(p *Pod, f *Facts, target *tier.Tier) blocker.Blocker {
	switch {
	case f.Failures.backingOff(target.Name, p.Workload, f.Now):
		return blocker.WorkloadFailed.Of(p.Workload.String())
	case f.Failures.backingOff(target.Name, revisionOf(p), f.Now):
		return blocker.RevisionFailed.Of(revisionOf(p).String())
	case f.Failures.Resting(target.Name, f.Now):
		return blocker.TargetRests.Of()
	}
	return blocker.Blocker{}
}

// isFailing reports whether failures keep a pod from the node's target.
func isFailing(p *Pod, f *Facts, v *tier.VirtualNode) bool {
	return v.Target != nil && checkFailures(p, f, v.Target).Blocks()
}
