package policy

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/quantity"
)

// Movable reports whether a spilled pod may be evicted for the sake of real room. Only controllers that are known
// to make an equal replacement qualify, which leaves out bare pods and Jobs.
func Movable(pod *v1.Pod, f *Facts) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || !OptedIn(f.Namespace) || SpilledTo(pod) == "" {
		return false
	}
	_, undisturbed := pod.Annotations["karpenter.sh/do-not-disrupt"]
	_, preferred := pod.Annotations["descheduler.alpha.kubernetes.io/prefer-no-eviction"]
	if undisturbed || preferred || pod.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false" {
		return false
	}
	kind := owner.APIVersion + "/" + owner.Kind
	return kind == "apps/v1/ReplicaSet" || kind == "apps/v1/StatefulSet" || kind == "v1/ReplicationController"
}

// Replacement returns the pod that would take a bound pod's place, as far as that pod tells.
func Replacement(pod *v1.Pod) *v1.Pod {
	next := &v1.Pod{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
	next.UID, next.DeletionTimestamp, next.Spec.NodeName = "", nil, ""
	return next
}

// WouldRefuse says why a new pod would not be admitted after the others, or returns "". If it replaces a pod,
// that one still counts against quotas while it terminates.
func WouldRefuse(pod *v1.Pod, others []*v1.Pod, f *PriorityFacts, classes []*schedulingv1.PriorityClass) string {
	if name := pod.Spec.PriorityClassName; name != "" && !slices.ContainsFunc(classes, func(c *schedulingv1.PriorityClass) bool { return c.Name == name }) {
		return "its priority class no longer exists"
	}
	if ruling := Rule(pod, f, Attempt{}); !ruling.Allowed() && f.Priority.Mode == config.Enforce {
		return ruling.Detail
	}
	if len(f.Quotas) == 0 {
		return ""
	}
	own := capacity.NewCharge(pod)
	for _, quota := range f.Quotas {
		for name, hard := range quota.Spec.Hard {
			needs := own.Cost(name, time.Time{})
			if needs == 0 || !own.Under(quota) {
				continue
			}
			for _, other := range others {
				if charge := capacity.NewCharge(other); charge.Under(quota) {
					needs = quantity.Add(needs, charge.Cost(name, time.Time{}))
				}
			}
			unit := capacity.ResourceOf(name)
			if quantity.Add(quantity.Amount(unit, quota.Status.Used[name]), needs) > quantity.Amount(unit, hard) {
				return fmt.Sprintf("the quota %q has too little %s left", quota.Name, name)
			}
		}
	}
	return ""
}
