package builtin

import (
	"fmt"
	"math"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/quantity"
)

// CheckQuotas returns why quotas would refuse a pod however much they have
// left: one on CPU or memory requires every container to name that resource.
func CheckQuotas(pod *v1.Pod, quotas []*v1.ResourceQuota) error {
	charge := capacity.NewCharge(pod)
	for _, quota := range quotas {
		if !charge.Under(quota) || resourcehelper.IsPodLevelResourcesSet(pod) {
			continue
		}
		for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory,
			v1.ResourceRequestsCPU, v1.ResourceRequestsMemory, v1.ResourceLimitsCPU, v1.ResourceLimitsMemory} {
			if _, limited := quota.Spec.Hard[name]; !limited {
				continue
			}
			for c := range containers(pod) {
				given := c.Resources.Requests
				if strings.HasPrefix(string(name), "limits.") {
					given = c.Resources.Limits
				}
				if _, ok := given[capacity.ResourceOf(name)]; !ok {
					return fmt.Errorf("the quota %q limits %s, which container %s does not set", quota.Name, name, c.Name)
				}
			}
		}
	}
	return nil
}

// QuotaRoom returns how many more such pods the quotas admit. The ledger holds the pods that exist.
func QuotaRoom(pod *v1.Pod, quotas []*v1.ResourceQuota, ledger *capacity.Ledger, now time.Time) int {
	room, charge := int64(math.MaxInt32), capacity.NewCharge(pod)
	for _, quota := range quotas {
		for name, hard := range quota.Spec.Hard {
			if cost := charge.Cost(name, now); cost > 0 && charge.Under(quota) {
				room = min(room, max(quantity.Amount(capacity.ResourceOf(name), hard)-ledger.Used(quota, name), 0)/cost)
			}
		}
	}
	return int(room)
}
