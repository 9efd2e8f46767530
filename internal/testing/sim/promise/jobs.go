package promise

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// JobFailed is a Job that fails after it lost pods on virtual or tainted spot nodes, and not without Spillway.
var JobFailed = Rule{5, "a Job fails"}

// Its circumstances.
const (
	ProviderFailed  Circumstance = "a provider refused its pods, or did not start them"
	VirtualNodeLost Circumstance = "its pods went with a virtual node"
)

func hasFailed(o history.Object) bool {
	job, ok := o.(*batchv1.Job)
	return ok && slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Type == batchv1.JobFailureTarget && c.Status == v1.ConditionTrue
	})
}

func (c *checker) checkJob(change *history.Change) {
	if !hasFailed(change.New) || hasFailed(change.Old) {
		return
	}
	w := c.workload(Workload{change.New.GetNamespace(), change.New.GetName()})
	lost := slices.DeleteFunc(slices.Concat(w.ended, w.pods), func(p *pod) bool {
		return !p.onVirtual() && !c.wasOpenedToSpot(p) || p.dismissed || p.Status.Phase != v1.PodFailed && !p.terminating()
	})
	failsAnyway := func(other history.Change) bool {
		return hasFailed(other.New) && w.Workload == Workload{other.New.GetNamespace(), other.New.GetName()}
	}
	if len(lost) == 0 || slices.ContainsFunc(c.withoutSpillway().Changes, failsAnyway) {
		return
	}
	neverRan := slices.ContainsFunc(lost, func(p *pod) bool { return !p.failedAt.IsZero() || p.evicted })
	nodeChanged := slices.ContainsFunc(lost, func(p *pod) bool { return p.node.changedAt.After(p.boundAt) })
	c.report(violation(JobFailed, w.Workload, "it has lost %d pods on later tiers, and does not fail without Spillway",
		len(lost)).
		with(ProviderFailed, neverRan).with(VirtualNodeLost, !neverRan && nodeChanged))
}

// wasOpenedToSpot reports whether a pod is on a spot node only by a toleration, which no scene's pod has by itself.
func (w *world) wasOpenedToSpot(p *pod) bool {
	return p.onReal() && slices.ContainsFunc(p.node.Spec.Taints, func(t v1.Taint) bool {
		return t.Key == sandbox.SpotTaint.Key
	})
}

// hasRetryFor is false if a pod's Job would use over half its retries, were it to lose the pod with all that have
// spilled. Until one of those has started, it may risk a third as many.
func hasRetryFor(p *pod) bool {
	job, isJob := p.workload.owner.(*batchv1.Job)
	if !isJob {
		return true
	}
	atRisk := p.workload.count(func(o *pod) bool { return o != p && !o.spilledAt.IsZero() && !o.onReal() })
	spare := int(*job.Spec.BackoffLimit-job.Status.Failed) / 2
	if p.workload.count(func(o *pod) bool { return o.onVirtual() && !o.readyAt.IsZero() }) == 0 {
		spare = (spare + 2) / 3
	}
	return atRisk < spare
}
