package workload

import (
	"math"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// A Job counts a pod as failed if its provider refuses it, if it is evicted, and if it goes with its node.

const defaultBackoffLimit = 6

// lostExitCode is what virtual-kubelet gives the containers of a pod that its provider has lost.
const lostExitCode = -137

// Retries is how many more failed pods a Job survives.
type Retries struct {
	// Left is for the whole Job, and PerIndex is what each index starts with.
	Left, PerIndex int32
	// IgnoresDisruptions is set if a pod that is evicted, or goes with its node, is no failure. With IgnoresLosses, nor
	// is one that its provider loses.
	IgnoresDisruptions, IgnoresLosses bool
}

func retriesOf(job *batchv1.Job) Retries {
	spec, limit := &job.Spec, int32(defaultBackoffLimit)
	if spec.BackoffLimitPerIndex != nil {
		limit = math.MaxInt32
	}
	r := Retries{
		Left:     ptr.Deref(spec.BackoffLimit, limit) - job.Status.Failed,
		PerIndex: ptr.Deref(spec.BackoffLimitPerIndex, math.MaxInt32),
	}
	if uncounted := job.Status.UncountedTerminatedPods; uncounted != nil {
		r.Left -= int32(len(uncounted.Failed))
	}
	disrupted, lost := actionOn(spec, matchesDisruption), actionOn(spec, matchesLoss)
	r.IgnoresDisruptions = disrupted == batchv1.PodFailurePolicyActionIgnore
	r.IgnoresLosses = r.IgnoresDisruptions && lost == batchv1.PodFailurePolicyActionIgnore
	for _, action := range []batchv1.PodFailurePolicyAction{disrupted, lost} {
		if action == batchv1.PodFailurePolicyActionFailJob || action == batchv1.PodFailurePolicyActionFailIndex {
			r.Left = 0
		}
	}
	return r
}

// actionOn returns that of the first rule to match.
func actionOn(spec *batchv1.JobSpec, matches func(batchv1.PodFailurePolicyRule) bool) batchv1.PodFailurePolicyAction {
	rules := ptr.Deref(spec.PodFailurePolicy, batchv1.PodFailurePolicy{}).Rules
	if i := slices.IndexFunc(rules, matches); i >= 0 {
		return rules[i].Action
	}
	return batchv1.PodFailurePolicyActionCount
}

func matchesDisruption(rule batchv1.PodFailurePolicyRule) bool {
	return slices.ContainsFunc(rule.OnPodConditions, func(p batchv1.PodFailurePolicyOnPodConditionsPattern) bool {
		return p.Type == v1.DisruptionTarget && (p.Status == v1.ConditionTrue || p.Status == "")
	})
}

func matchesLoss(rule batchv1.PodFailurePolicyRule) bool {
	codes := rule.OnExitCodes
	return codes != nil &&
		slices.Contains(codes.Values, lostExitCode) == (codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn)
}

// Spare returns how many pods like this one the Job can lose, and keep half its retries for losses of its own.
func (r Retries) Spare(pod *v1.Pod) int32 {
	failed, _ := strconv.Atoi(pod.Annotations[batchv1.JobIndexFailureCountAnnotation]) // none, if it has no index
	if int(r.PerIndex)-failed < 2 {
		return 0
	}
	return max(r.Left/2, 0)
}

// SurvivesLosing reports whether the Job can lose a pod with its node, together with so many others.
func (r Retries) SurvivesLosing(pod *v1.Pod, others int) bool {
	return r.IgnoresDisruptions || others < int(r.Spare(pod))
}

// JobOf returns the Job that controls a pod, and whether one does.
func JobOf(pod *v1.Pod) (Workload, bool) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind != "Job" || owner.APIVersion != "batch/v1" {
		return Workload{}, false
	}
	return Workload{"Job", pod.Namespace, owner.Name}, true
}

// FailedUncounted reports whether a pod has failed, and its Job's status may not show that yet.
func FailedUncounted(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodFailed && slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer)
}

func hasEnded(job *batchv1.Job) bool {
	return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == v1.ConditionTrue && (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed)
	})
}

// isShort reports whether a Job that has not ended has fewer pods than it wants.
func isShort(job *batchv1.Job) bool {
	left := ptr.Deref(job.Spec.Completions, math.MaxInt32) - job.Status.Succeeded
	return job.Status.Active < min(ptr.Deref(job.Spec.Parallelism, 1), left) && !ptr.Deref(job.Spec.Suspend, false)
}
