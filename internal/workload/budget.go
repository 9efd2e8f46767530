package workload

import (
	"slices"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// BudgetsOf returns those of a namespace's disruption budgets that cover a pod with some labels.
func BudgetsOf(pod labels.Labels, budgets []*policyv1.PodDisruptionBudget) []*policyv1.PodDisruptionBudget {
	return slices.DeleteFunc(slices.Clone(budgets), func(b *policyv1.PodDisruptionBudget) bool {
		selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector)
		return err != nil || !selector.Matches(pod)
	})
}

// AllowsEviction reports whether the Eviction API would let a pod go, by the status of its one budget.
func AllowsEviction(budget *policyv1.PodDisruptionBudget, ready bool) bool {
	always := ptr.Deref(budget.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow
	healthy := budget.Status.DesiredHealthy > 0 && budget.Status.CurrentHealthy >= budget.Status.DesiredHealthy
	return budget.Status.DisruptionsAllowed > 0 || !ready && (always || healthy)
}

// NeverAllows reports whether a budget would refuse an eviction even with all its pods healthy. wanted is the replicas
// of the pod's workload, since the pods that a budget expects may include some that have ended.
func NeverAllows(budget *policyv1.PodDisruptionBudget, wanted int32) bool {
	s := &budget.Status
	return s.DisruptionsAllowed <= 0 && s.DesiredHealthy > 0 &&
		(s.DesiredHealthy >= s.ExpectedPods || s.DesiredHealthy == wanted)
}
