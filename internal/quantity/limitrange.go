package quantity

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

// ApplyLimitRange gives containers the range's defaults. A range in a manifest
// has not had its own defaults set, hence the fallbacks.
func ApplyLimitRange(pod *v1.Pod, r *v1.LimitRange) {
	for _, item := range slices.Backward(r.DeepCopy().Spec.Limits) { // The last item wins.
		if item.Type != v1.LimitTypeContainer {
			continue
		}
		for c := range Containers(pod) {
			c.Resources.Limits = WithDefaults(c.Resources.Limits, item.Default, item.Max)
			c.Resources.Requests = WithDefaults(c.Resources.Requests, item.DefaultRequest, item.Default, item.Max, item.Min)
		}
	}
}

// CheckLimitRange returns why the range refuses a pod that has had its defaults, or nil.
func CheckLimitRange(pod *v1.Pod, r *v1.LimitRange) error {
	for _, item := range r.Spec.Limits {
		if item.Type == v1.LimitTypePod {
			options := resourcehelper.PodResourcesOptions{ExcludeOverhead: true}
			requests, limits := resourcehelper.PodRequests(pod, options), resourcehelper.PodLimits(pod, options)
			if err := checkBounds(&item, requests, limits); err != nil {
				return fmt.Errorf("the pod breaks the LimitRange %q: %w", r.Name, err)
			}
		}
		for c := range Containers(pod) {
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
	for _, name := range slices.Sorted(maps.Keys(item.Default)) {
		if request, limit := requests[name], limits[name]; !limit.IsZero() && request.Cmp(limit) > 0 {
			return fmt.Errorf("%s has a request of %s, which is above its limit of %s", name, &request, &limit)
		}
	}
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

// Containers yields a pod's init containers, and then the others.
func Containers(pod *v1.Pod) iter.Seq[*v1.Container] {
	return func(yield func(*v1.Container) bool) {
		for _, list := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
	}
}

// WithDefaults returns m with the entries that it lacks, the earlier defaults first. It never writes to m.
func WithDefaults[M ~map[K]V, K comparable, V any](m M, defaults ...M) M {
	given := len(m)
	for _, d := range defaults {
		for key, value := range d {
			if _, ok := m[key]; ok {
				continue
			}
			if len(m) == given {
				own := make(M, given+len(d))
				maps.Copy(own, m)
				m = own
			}
			m[key] = value
		}
	}
	return m
}
