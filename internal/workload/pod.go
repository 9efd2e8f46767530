package workload

import (
	"cmp"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// PodKey returns a pod's namespace and name.
func PodKey(pod *v1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

// SchedulerOf returns the name of a pod's scheduler, whether or not the API server has set its defaults.
func SchedulerOf(pod *v1.Pod) string { return cmp.Or(pod.Spec.SchedulerName, v1.DefaultSchedulerName) }

// IsDaemon reports whether a DaemonSet controls the pod.
func IsDaemon(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "DaemonSet"
}

// IsMirror reports whether the pod stands for one that a kubelet runs from a file.
func IsMirror(pod *v1.Pod) bool {
	_, ok := pod.Annotations[v1.MirrorPodAnnotationKey]
	return ok
}

// IsReady reports whether a pod's Ready condition holds.
func IsReady(pod *v1.Pod) bool {
	ready, _ := readiness(pod)
	return ready
}

// readiness also returns since when the pod has been as it is.
func readiness(pod *v1.Pod) (ready bool, since time.Time) {
	for _, c := range pod.Status.Conditions {
		if c.Type == v1.PodReady {
			return c.Status == v1.ConditionTrue, timing.Later(c.LastTransitionTime.Time, pod.CreationTimestamp.Time)
		}
	}
	return false, pod.CreationTimestamp.Time
}

// NotReplaced returns a blocker unless a pod's controller is known to make an equal replacement at no loss, which
// leaves out bare pods and Jobs.
func NotReplaced(pod *v1.Pod) blocker.Blocker {
	owner := ControllerOf(pod)
	if owner == nil {
		return blocker.NoController.Of()
	}
	switch owner.APIVersion + "/" + owner.Kind {
	case "apps/v1/ReplicaSet", "apps/v1/StatefulSet", "v1/ReplicationController":
		return blocker.Blocker{}
	}
	return blocker.UnknownController.Of(owner.Kind)
}

// MustStay returns what a pod itself, or its namespace, says against its being moved. The namespace may be nil.
func MustStay(pod *v1.Pod, namespace *v1.Namespace, now time.Time) blocker.Blocker {
	switch why := NotReplaced(pod); {
	case why.Blocks():
		return why
	case namespace != nil && isTrue(namespace.Annotations[names.DoNotMove]):
		return blocker.NamespaceDoNotMove.Of()
	case isTrue(pod.Annotations[names.DoNotMove]):
		return blocker.DoNotDisrupt.Of(names.DoNotMove)
	}
	return NotToBeDisrupted(pod, now)
}

// NotToBeDisrupted returns the annotation by which a pod asks other tools to leave it running, if it has one.
func NotToBeDisrupted(pod *v1.Pod, now time.Time) blocker.Blocker {
	_, descheduler := pod.Annotations[deschedulerStay]
	switch {
	case karpenterProtects(pod, now):
		return blocker.DoNotDisrupt.Of(karpenterStay)
	case descheduler:
		return blocker.DoNotDisrupt.Of(deschedulerStay)
	case pod.Annotations[autoscalerEvict] == "false":
		return blocker.DoNotDisrupt.Of(autoscalerEvict)
	}
	return blocker.Blocker{}
}

// The annotations by which other tools are asked to leave a pod alone.
const (
	karpenterStay   = "karpenter.sh/do-not-disrupt"
	deschedulerStay = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
	autoscalerEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"
)

func isTrue(value string) bool { return strings.EqualFold(strings.TrimSpace(value), "true") }

// karpenterProtects reads the annotation as Karpenter does: "true", or a duration from the pod's start.
func karpenterProtects(pod *v1.Pod, now time.Time) bool {
	value := pod.Annotations[karpenterStay]
	lasts, err := time.ParseDuration(value)
	started := pod.Status.StartTime
	return value == "true" || err == nil && lasts > 0 && (started == nil || now.Before(started.Add(lasts)))
}

// LostReadiness reports whether a pod has been ready, and is so no more.
func LostReadiness(pod *v1.Pod) bool {
	ready, since := readiness(pod)
	// A pod that is starting has been unready from when its kubelet took it, give or take the rounding of timestamps.
	began := cmp.Or(pod.Status.StartTime, &pod.CreationTimestamp).Add(2 * time.Second)
	return !ready && pod.Status.Phase == v1.PodRunning && since.After(began)
}
