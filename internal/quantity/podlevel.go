package quantity

import (
	"maps"

	v1 "k8s.io/api/core/v1"
	helpers "k8s.io/component-helpers/resource"
)

// PodLevelRequests returns spec.resources.requests as the API server defaults them, for a pod that has spec.resources.
// A missing request for CPU or memory is the containers' sum if they ask for any. Otherwise it is the pod's limit.
func PodLevelRequests(pod *v1.Pod) v1.ResourceList {
	own := pod.Spec.Resources
	if len(own.Requests)+len(own.Limits) == 0 {
		return own.Requests
	}
	requests := v1.ResourceList{}
	maps.Copy(requests, own.Limits.DeepCopy())
	for name, sum := range helpers.AggregateContainerRequests(pod, helpers.PodResourcesOptions{}) {
		if name == v1.ResourceCPU || name == v1.ResourceMemory {
			requests[name] = sum
		}
	}
	maps.Copy(requests, own.Requests)
	return requests
}
