package policy

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// WouldRefuse says why a new pod would not be admitted after the others, or returns "". If it replaces a pod,
// that one still counts against quotas while it terminates.
func WouldRefuse(p *Pod, others []*Pod, f *PriorityFacts) string {
	name := p.Object.Spec.PriorityClassName
	if name != "" && !slices.ContainsFunc(f.Classes, func(c *schedulingv1.PriorityClass) bool { return c.Name == name }) {
		return "its priority class no longer exists"
	}
	if d := CheckGrant(p, f, Attempt{}); d.Refuses(f.Priority) {
		return d.Detail
	}
	if len(f.Quotas) == 0 {
		return ""
	}
	used := func(quota *v1.ResourceQuota, name v1.ResourceName) int64 {
		sum := quantity.Amount(quantity.ResourceOf(name), quota.Status.Used[name])
		for _, other := range others {
			sum = quantity.Add(sum, other.QuotaCost()(quota, name))
		}
		return sum
	}
	if room, limit := quantity.QuotaRoom(f.Quotas, p.QuotaCost(), used); room == 0 {
		return fmt.Sprintf("the quota %q has too little %s left", limit.Quota, limit.Name)
	}
	return ""
}

// QuotaCost measures what a new pod adds to quotas.
func (p *Pod) QuotaCost() quantity.Measure {
	charge := p.Charge()
	return func(quota *v1.ResourceQuota, name v1.ResourceName) int64 {
		if !charge.Under(quota) {
			return 0
		}
		return charge.Cost(name, time.Time{})
	}
}
