package ledger

import (
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	helpers "k8s.io/component-helpers/resource"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/quantity"
)

// Charge is what a pod costs a ResourceQuota, and what decides which quotas it falls under. It never changes.
type Charge struct {
	namespace        string
	uid              types.UID
	class            string
	requests, limits fit.Resources
	// countsUntil is when a terminating pod stops counting, in Unix seconds, or zero.
	countsUntil                                       int64
	finished, hasDeadline, bestEffort, crossNamespace bool
}

// NewCharge reads a pod.
func NewCharge(pod *v1.Pod) *Charge {
	pod = fit.Summable(pod)
	opts := helpers.PodResourcesOptions{UseStatusResources: true}
	c := &Charge{
		namespace: pod.Namespace, uid: pod.UID, class: pod.Spec.PriorityClassName,
		requests: fit.NewResources(helpers.PodRequests(pod, opts)), limits: fit.NewResources(helpers.PodLimits(pod, opts)),
		finished:       fit.Finished(pod),
		hasDeadline:    pod.Spec.ActiveDeadlineSeconds != nil && *pod.Spec.ActiveDeadlineSeconds >= 0,
		bestEffort:     isBestEffort(pod),
		crossNamespace: crossesNamespaces(pod.Spec.Affinity),
	}
	if pod.DeletionTimestamp != nil && pod.DeletionGracePeriodSeconds != nil {
		c.countsUntil = pod.DeletionTimestamp.Unix() + *pod.DeletionGracePeriodSeconds
	}
	return c
}

// Cost returns what the pod adds to one of a quota's hard limits, such as "pods" or "requests.cpu", in the units
// of fit.Resources. It is zero for a name that does not count pods.
func (c *Charge) Cost(name v1.ResourceName, now time.Time) int64 {
	switch {
	case name == "count/pods":
		return 1
	case c.finished || c.countsUntil != 0 && now.After(time.Unix(c.countsUntil, 0)):
		return 0
	case name == v1.ResourcePods:
		return 1
	case name == v1.ResourceLimitsCPU || name == v1.ResourceLimitsMemory || name == v1.ResourceLimitsEphemeralStorage:
		return c.limits.Get(quantity.ResourceOf(name))
	case fit.IsExtended(name): // a quota must spell it with the prefix
		return 0
	}
	return c.requests.Get(v1.ResourceName(strings.TrimPrefix(string(name), v1.DefaultResourceRequestsPrefix)))
}

// Under reports whether the pod is in the quota's namespace and matches all of its scopes.
func (c *Charge) Under(quota *v1.ResourceQuota) bool {
	for _, scope := range quota.Spec.Scopes {
		if !c.matches(&v1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: v1.ScopeSelectorOpExists}) {
			return false
		}
	}
	if selector := quota.Spec.ScopeSelector; selector != nil {
		for i := range selector.MatchExpressions {
			if !c.matches(&selector.MatchExpressions[i]) {
				return false
			}
		}
	}
	return quota.Namespace == c.namespace
}

func (c *Charge) matches(r *v1.ScopedResourceSelectorRequirement) bool {
	switch r.ScopeName {
	case v1.ResourceQuotaScopeTerminating:
		return c.hasDeadline
	case v1.ResourceQuotaScopeNotTerminating:
		return !c.hasDeadline
	case v1.ResourceQuotaScopeBestEffort:
		return c.bestEffort
	case v1.ResourceQuotaScopeNotBestEffort:
		return !c.bestEffort
	case v1.ResourceQuotaScopeCrossNamespacePodAffinity:
		return c.crossNamespace
	case v1.ResourceQuotaScopePriorityClass:
		named := c.class != "" && slices.Contains(r.Values, c.class)
		switch r.Operator {
		case v1.ScopeSelectorOpIn:
			return named
		case v1.ScopeSelectorOpNotIn:
			return !named
		case v1.ScopeSelectorOpExists:
			return c.class != ""
		case v1.ScopeSelectorOpDoesNotExist:
			return c.class == ""
		}
	}
	return false
}

func isBestEffort(pod *v1.Pod) bool {
	if pod.Status.QOSClass != "" {
		return pod.Status.QOSClass == v1.PodQOSBestEffort
	}
	asks := func(r *v1.ResourceRequirements) bool {
		return r.Requests.Cpu().Sign() > 0 || r.Requests.Memory().Sign() > 0 ||
			r.Limits.Cpu().Sign() > 0 || r.Limits.Memory().Sign() > 0
	}
	if helpers.IsPodLevelResourcesSet(pod) {
		return !asks(pod.Spec.Resources)
	}
	for _, containers := range [...][]v1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i := range containers {
			if asks(&containers[i].Resources) {
				return false
			}
		}
	}
	return true
}

func crossesNamespaces(a *v1.Affinity) bool {
	if a == nil {
		return false
	}
	// The two kinds have the same fields.
	return anyTermCrosses(a.PodAffinity) || anyTermCrosses((*v1.PodAffinity)(a.PodAntiAffinity))
}

func anyTermCrosses(a *v1.PodAffinity) bool {
	if a == nil {
		return false
	}
	crosses := func(t v1.PodAffinityTerm) bool { return len(t.Namespaces) > 0 || t.NamespaceSelector != nil }
	weightedCrosses := func(t v1.WeightedPodAffinityTerm) bool { return crosses(t.PodAffinityTerm) }
	return slices.ContainsFunc(a.RequiredDuringSchedulingIgnoredDuringExecution, crosses) ||
		slices.ContainsFunc(a.PreferredDuringSchedulingIgnoredDuringExecution, weightedCrosses)
}
