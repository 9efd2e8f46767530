package builtin

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

// applyLimitRange gives containers the range's defaults. A range in a manifest
// has not had its own defaults set, hence the fallbacks.
func applyLimitRange(pod *v1.Pod, r *v1.LimitRange) {
	for _, item := range slices.Backward(r.DeepCopy().Spec.Limits) { // The last item wins.
		if item.Type != v1.LimitTypeContainer {
			continue
		}
		for c := range containers(pod) {
			c.Resources.Limits = withDefaults(c.Resources.Limits, item.Default, item.Max)
			c.Resources.Requests = withDefaults(c.Resources.Requests, item.DefaultRequest, item.Default, item.Max, item.Min)
		}
	}
}

func checkLimitRange(pod *v1.Pod, r *v1.LimitRange) error {
	for _, item := range r.Spec.Limits {
		if item.Type == v1.LimitTypePod {
			options := resourcehelper.PodResourcesOptions{ExcludeOverhead: true}
			requests, limits := resourcehelper.PodRequests(pod, options), resourcehelper.PodLimits(pod, options)
			if err := checkBounds(&item, requests, limits); err != nil {
				return fmt.Errorf("the pod breaks the LimitRange %q: %w", r.Name, err)
			}
		}
		for c := range containers(pod) {
			if item.Type != v1.LimitTypeContainer {
				break
			}
			if err := checkBounds(&item, c.Resources.Requests, c.Resources.Limits); err != nil {
				return fmt.Errorf("container %s breaks the LimitRange %q: %w", c.Name, r.Name, err)
			}
		}
	}
	return nil
}

func checkBounds(item *v1.LimitRangeItem, requests, limits v1.ResourceList) error {
	for _, name := range slices.Sorted(maps.Keys(item.Min)) {
		least := item.Min[name]
		if request, ok := requests[name]; !ok || request.Cmp(least) < 0 {
			return fmt.Errorf("%s needs a request of at least %s", name, &least)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(item.Max)) {
		most, request := item.Max[name], requests[name]
		if limit, ok := limits[name]; !ok || limit.Cmp(most) > 0 || request.Cmp(most) > 0 {
			return fmt.Errorf("%s needs a limit of at most %s", name, &most)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(item.MaxLimitRequestRatio)) {
		ratio, request, limit := item.MaxLimitRequestRatio[name], requests[name], limits[name]
		if request.IsZero() || limit.IsZero() ||
			float64(limit.MilliValue())/float64(request.MilliValue())*1000 > float64(ratio.MilliValue()) {
			return fmt.Errorf("%s needs a request, and a limit of at most %s times it", name, &ratio)
		}
	}
	return nil
}
