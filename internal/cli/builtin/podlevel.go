package builtin

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

// validatePodLevel checks spec.resources against the containers, as validatePodResources does in Kubernetes. The pod
// must have its defaults, after which each limit has a request.
func validatePodLevel(pod *v1.Pod) error {
	own := pod.Spec.Resources
	if pod.Spec.OS != nil && pod.Spec.OS.Name == v1.Windows {
		return errors.New("a Windows pod cannot have this field")
	}
	if own.Claims != nil {
		return errors.New("claims can be set only on containers")
	}
	sums := resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{})
	for _, name := range slices.Sorted(maps.Keys(own.Requests)) {
		if !resourcehelper.IsSupportedPodLevelResource(name) {
			return fmt.Errorf("%s cannot be set for a whole pod: only cpu, memory and hugepages-SIZE can", name)
		}
		request, sum := own.Requests[name], sums[name]
		if !sum.IsZero() && request.Cmp(sum) < 0 {
			return fmt.Errorf("the request for %s, %s, is below the %s that its containers request, defaults included",
				name, &request, &sum)
		}
	}
	// Kubernetes leaves the limits of init containers unchecked.
	for _, name := range slices.Sorted(maps.Keys(own.Limits)) {
		for i := range pod.Spec.Containers {
			c := &pod.Spec.Containers[i]
			podLimit, limit := own.Limits[name], c.Resources.Limits[name]
			if !limit.IsZero() && limit.Cmp(podLimit) > 0 {
				return fmt.Errorf("container %s's limit for %s, %s, is above the pod's, %s", c.Name, name, &limit, &podLimit)
			}
		}
	}
	return validateResources(own)
}
