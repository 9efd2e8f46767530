package fit

import (
	"iter"
	"maps"
	"math"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	helpers "k8s.io/component-helpers/resource"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// Requests returns what the scheduler counts for a pod, with one pod slot. For a bound pod that includes the
// room that a resize in progress still holds.
func Requests(pod *v1.Pod) Resources {
	bound := pod.Spec.NodeName != ""
	r, ok := quickSum(pod, bound)
	if !ok {
		r = NewResources(helpers.PodRequests(Summable(pod), helpers.PodResourcesOptions{
			UseStatusResources: bound, InPlacePodLevelResourcesVerticalScalingEnabled: bound}))
	}
	r.Pods = 1
	return r
}

// Summable returns the pod, or a copy, in the form that Kubernetes' own helpers sum as the API server will.
func Summable(pod *v1.Pod) *v1.Pod { return asStored(clampQuantities(pod)) }

// asStored gives a new pod the pod-level requests that it will get after the webhooks.
func asStored(pod *v1.Pod) *v1.Pod {
	if pod.Spec.Resources == nil || isStored(pod) || pod.Spec.NodeName != "" {
		return pod
	}
	stored := *pod
	requests := quantity.PodLevelRequests(pod)
	stored.Spec.Resources = &v1.ResourceRequirements{Requests: requests, Limits: pod.Spec.Resources.Limits}
	return &stored
}

// quickSum is PodRequests without its maps, for the usual pod: whole amounts, no pod-level resources, and no
// resize under way. It reports false for any other.
func quickSum(pod *v1.Pod, useStatus bool) (total Resources, ok bool) {
	if pod.Spec.Resources != nil {
		return total, false
	}
	var sidecars, peak Resources
	for i := range pod.Spec.InitContainers {
		c, running := &pod.Spec.InitContainers[i], sidecars
		if !running.addWhole(c.Resources.Requests) {
			return total, false
		}
		if isSidecar(c) {
			sidecars = running
		}
		peak.raise(&running)
	}
	total = sidecars
	for i := range pod.Spec.Containers {
		if !total.addWhole(pod.Spec.Containers[i].Resources.Requests) {
			return total, false
		}
	}
	total.raise(&peak)
	if useStatus && !raiseToStatus(&total, pod) {
		return total, false
	}
	ok = total.addWhole(pod.Spec.Overhead)
	return total, ok
}

func raiseToStatus(total *Resources, pod *v1.Pod) bool {
	status := &pod.Status
	if helpers.IsPodResizeInfeasible(pod) {
		return false
	}
	if status.AllocatedResources == nil || status.Resources == nil || status.Resources.Requests == nil {
		return settled(pod.Spec.Containers, status.ContainerStatuses) &&
			settled(pod.Spec.InitContainers, status.InitContainerStatuses)
	}
	var allocated, actuated Resources
	if !allocated.addWhole(status.AllocatedResources) || !actuated.addWhole(status.Resources.Requests) {
		return false
	}
	total.raise(&allocated)
	total.raise(&actuated)
	return true
}

// settled reports whether each status is known to agree with its container's spec.
func settled(containers []v1.Container, statuses []v1.ContainerStatus) bool {
	for i := range statuses {
		status := &statuses[i]
		var spec v1.ResourceList
		for j := range containers {
			if containers[j].Name == status.Name {
				spec = containers[j].Resources.Requests
				break
			}
		}
		if status.AllocatedResources != nil && !maps.Equal(spec, status.AllocatedResources) ||
			status.Resources != nil && status.Resources.Requests != nil && !maps.Equal(spec, status.Resources.Requests) {
			return false
		}
	}
	return true
}

// addWhole adds a list. It reports false if an amount would need rounding, which must be done once, on the sum,
// or if there are so many resources that inserting each would be slow.
func (r *Resources) addWhole(list v1.ResourceList) bool {
	if len(list) == 0 {
		return true
	}
	for name, q := range list {
		if q.IsZero() {
			continue
		}
		value, ok := whole(name, q)
		if !ok || value < 0 || len(r.Other) > 16 {
			return false
		}
		r.Set(name, quantity.Add(r.Get(name), value))
	}
	return true
}

func whole(name v1.ResourceName, q resource.Quantity) (int64, bool) {
	if quantity.Overflows(q) {
		return 0, false
	}
	if name != v1.ResourceCPU {
		return q.AsInt64()
	}
	millis := quantity.Amount(name, q)
	var rounded resource.Quantity
	rounded.SetMilli(millis)
	return millis, q.Cmp(rounded) == 0
}

func isSidecar(c *v1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == v1.ContainerRestartPolicyAlways
}

// clampQuantities returns the pod, or a copy that is safe to hand to PodRequests: quantities that would stall exact
// arithmetic are saturated.
func clampQuantities(pod *v1.Pod) *v1.Pod {
	// PodRequests adds the overhead into the pod's own pod-level quantity if that has a fraction, as "1.5Gi" has.
	needsCopy := pod.Spec.Resources != nil && pod.Spec.Overhead != nil
	for list := range resourceLists(pod) {
		for _, q := range list {
			needsCopy = needsCopy || quantity.Overflows(q)
		}
	}
	if !needsCopy {
		return pod
	}
	pod = pod.DeepCopy()
	for list := range resourceLists(pod) {
		for name, q := range list {
			if quantity.Overflows(q) {
				list[name] = *resource.NewQuantity(int64(q.Sign())*math.MaxInt64, resource.DecimalSI)
			}
		}
	}
	return pod
}

func resourceLists(pod *v1.Pod) iter.Seq[v1.ResourceList] {
	return func(yield func(v1.ResourceList) bool) {
		both := func(r *v1.ResourceRequirements) bool { return r == nil || yield(r.Requests) && yield(r.Limits) }
		for _, containers := range [...][]v1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
			for i := range containers {
				if !both(&containers[i].Resources) {
					return
				}
			}
		}
		for _, statuses := range [...][]v1.ContainerStatus{pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses} {
			for i := range statuses {
				if !both(statuses[i].Resources) || !yield(statuses[i].AllocatedResources) {
					return
				}
			}
		}
		if both(pod.Spec.Resources) && both(pod.Status.Resources) && yield(pod.Spec.Overhead) {
			yield(pod.Status.AllocatedResources)
		}
	}
}
