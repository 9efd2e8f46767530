package workload

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/blocker"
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

// MustStay returns what a pod itself says against being moved. Only controllers that are known to make an equal
// replacement qualify, which leaves out bare pods and Jobs.
func MustStay(pod *v1.Pod) blocker.Blocker {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return blocker.NoController.Of()
	}
	switch owner.APIVersion + "/" + owner.Kind {
	case "apps/v1/ReplicaSet", "apps/v1/StatefulSet", "v1/ReplicationController":
	default:
		return blocker.UnknownController.Of(owner.Kind)
	}
	for _, a := range doNotDisrupt {
		if value, ok := pod.Annotations[a.key]; ok && (a.value == "" || a.value == value) {
			return blocker.DoNotDisrupt.Of(a.key)
		}
	}
	return blocker.Blocker{}
}

// doNotDisrupt lists the annotations by which other tools are asked to leave a pod alone. An empty value matches any.
var doNotDisrupt = [...]struct{ key, value string }{
	{"karpenter.sh/do-not-disrupt", ""},
	{"descheduler.alpha.kubernetes.io/prefer-no-eviction", ""},
	{"cluster-autoscaler.kubernetes.io/safe-to-evict", "false"},
}

// BudgetsOf returns those of a namespace's disruption budgets that cover a pod.
func BudgetsOf(pod *v1.Pod, budgets []*policyv1.PodDisruptionBudget) []*policyv1.PodDisruptionBudget {
	return slices.DeleteFunc(slices.Clone(budgets), func(b *policyv1.PodDisruptionBudget) bool {
		selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector)
		return err != nil || !selector.Matches(labels.Set(pod.Labels))
	})
}
