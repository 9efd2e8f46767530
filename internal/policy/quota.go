package policy

import (
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/quantity"
)

// wouldRefuse says why a new pod would not be admitted after the others, if that is so. If it replaces a pod,
// that one still counts against quotas while it terminates.
func wouldRefuse(p *Pod, others []*Pod, f *GrantFacts) blocker.Blocker {
	name := p.Object.Spec.PriorityClassName
	named := func(c *schedulingv1.PriorityClass) bool { return c.Name == name }
	if name != "" && !slices.ContainsFunc(f.Classes, named) {
		return blocker.NoClass.Of()
	}
	if d := CheckGrant(p, f, GrantRequest{}); d.Refuses {
		return d.Why
	}
	if len(f.Quotas) == 0 {
		return blocker.Blocker{}
	}
	used := func(quota *v1.ResourceQuota, name v1.ResourceName) int64 {
		sum := usedOf(quota, name)
		for _, other := range others {
			sum = quantity.Add(sum, other.QuotaCost()(quota, name))
		}
		return sum
	}
	if room, limit := quantity.QuotaRoom(f.Quotas, p.QuotaCost(), used); room == 0 {
		return blocker.OverQuota.Of(strconv.Quote(limit.Quota), string(limit.Name))
	}
	return blocker.Blocker{}
}

// quotasTake reports whether there is room for so many new pods like this one.
func quotasTake(p *Pod, pods int, quotas []*v1.ResourceQuota) bool {
	if len(quotas) == 0 {
		return true
	}
	room, _ := quantity.QuotaRoom(quotas, p.QuotaCost(), usedOf)
	return room >= int64(pods)
}

// grantsTake is quotasTake for a pod's grants, beside the pods that have appeared. A quota's status counts others too.
func grantsTake(p *Pod, pods int, f *GrantFacts) bool {
	if !Capable(p.Object, f.threshold()) {
		return true
	}
	room, _ := quantity.QuotaRoom(grantsOf(p.Charge(), f.Quotas), p.QuotaCost(), f.Ledger.SeenAt(f.Now))
	return room >= int64(pods)
}

func usedOf(quota *v1.ResourceQuota, name v1.ResourceName) int64 {
	return quantity.Amount(quantity.ResourceOf(name), quota.Status.Used[name])
}

// wouldRefuseAfter is wouldRefuse for a pod that takes the share of another, once that has gone.
func wouldRefuseAfter(gone, p *Pod, f *GrantFacts) blocker.Blocker {
	after, same := *f, *p.Object
	after.Quotas, same.UID = nil, gone.UID // the ledger counts a UID once
	for _, quota := range f.Quotas {
		freed := quota.DeepCopy()
		for name, used := range quota.Status.Used {
			unit := quantity.ResourceOf(name)
			left := max(quantity.Amount(unit, used)-gone.QuotaCost()(quota, name), 0)
			freed.Status.Used[name] = resource.MustParse(quantity.Format(unit, left))
		}
		after.Quotas = append(after.Quotas, freed)
	}
	return wouldRefuse(NewPod(&same), nil, &after)
}

// outsideRanges says why a LimitRange refuses a pod that has had its defaults, if that is so.
func outsideRanges(pod *v1.Pod, ranges []*v1.LimitRange) blocker.Blocker {
	for _, r := range ranges {
		if err := quantity.CheckLimitRange(pod, r); err != nil {
			return blocker.OutsideLimitRange.Of(err.Error())
		}
	}
	return blocker.Blocker{}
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
