package quantity

import (
	"maps"
	"math"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// QuotaLimit is one of a ResourceQuota's hard limits, in the units of Amount. Needs is what one more pod would add.
type QuotaLimit struct {
	Quota             string
	Name              v1.ResourceName
	Used, Needs, Hard int64
}

// Measure says how much something counts against one of a quota's limits.
type Measure func(quota *v1.ResourceQuota, name v1.ResourceName) int64

// ResourceOf returns the resource that a quota's hard limit measures, such as "cpu" for "limits.cpu".
func ResourceOf(name v1.ResourceName) v1.ResourceName {
	trimmed := strings.TrimPrefix(string(name), v1.DefaultResourceRequestsPrefix)
	return v1.ResourceName(strings.TrimPrefix(trimmed, "limits."))
}

// QuotaLimits returns a quota's limits, sorted by name, each with its use.
func QuotaLimits(quota *v1.ResourceQuota, used Measure) (limits []QuotaLimit) {
	for _, name := range slices.Sorted(maps.Keys(quota.Spec.Hard)) {
		limits = append(limits, limitOf(quota, name, used))
	}
	return limits
}

func limitOf(quota *v1.ResourceQuota, name v1.ResourceName, used Measure) QuotaLimit {
	hard := Amount(ResourceOf(name), quota.Spec.Hard[name])
	return QuotaLimit{Quota: quota.Name, Name: name, Used: used(quota, name), Hard: hard}
}

// QuotaRoom returns how many more pods with these needs the quotas admit, and the first limit that admits so few.
func QuotaRoom(quotas []*v1.ResourceQuota, needs, used Measure) (room int64, tightest QuotaLimit) {
	room = math.MaxInt64
	for _, quota := range quotas {
		for _, name := range slices.Sorted(maps.Keys(quota.Spec.Hard)) {
			cost := needs(quota, name)
			if cost == 0 || room == 0 {
				continue
			}
			// A limit that has saturated counts as no limit.
			if l := limitOf(quota, name, used); l.Hard < math.MaxInt64 && max(l.Hard-l.Used, 0)/cost < room {
				room, tightest = max(l.Hard-l.Used, 0)/cost, l
				tightest.Needs = cost
			}
		}
	}
	return room, tightest
}
