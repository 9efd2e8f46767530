package capacity_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/capacity"
)

func withPriority(priority int32, p *v1.Pod) *v1.Pod {
	p.Spec.Priority = &priority
	return p
}

func withHostPort(p *v1.Pod) *v1.Pod {
	p.Spec.Containers[0].Ports = []v1.ContainerPort{{HostPort: 80}}
	return p
}

func TestVictims(t *testing.T) {
	x := capacity.New(capacity.Options{})
	x.SetNode(node("a", "cpu=7"))
	x.SetPod(capacity.NewPod(on("a", pod("stays", "cpu=1"))))
	var evictable []*capacity.Pod
	for _, p := range []*v1.Pod{withHostPort(pod("first", "cpu=1")), pod("second", "cpu=3"), pod("third", "cpu=1")} {
		evictable = append(evictable, new(capacity.NewPod(on("a", p))))
		x.SetPod(*evictable[len(evictable)-1])
	}
	for name, tc := range map[string]struct {
		pod  *v1.Pod
		node string
		want []int
		ok   bool
	}{
		"it fits already":         {pod("p", "cpu=1"), "a", nil, true},
		"the least important":     {pod("p", "cpu=2"), "a", []int{2}, true},
		"a later one is spared":   {pod("p", "cpu=3"), "a", []int{1}, true},
		"all of them":             {pod("p", "cpu=6"), "a", []int{0, 1, 2}, true},
		"the holder of its port":  {withHostPort(pod("p", "cpu=1")), "a", []int{0}, true},
		"all of them will not do": {pod("p", "cpu=7"), "a", nil, false},
		"no such node":            {pod("p", "cpu=1"), "b", nil, false},
	} {
		if got, ok := x.Victims(new(capacity.NewRequest(tc.pod)), tc.node, evictable); ok != tc.ok || !slices.Equal(got, tc.want) {
			t.Errorf("%s: got %v and %t, want %v and %t", name, got, ok, tc.want, tc.ok)
		}
	}
}

// An index that is given sums, as in the scheduler, must answer as one that is given pods.
func TestDisplaceable(t *testing.T) {
	byPods, bySums := capacity.New(capacity.Options{}), capacity.New(capacity.Options{})
	for name, spare := range map[string]int64{"none": 0, "small": 1, "large": 3} {
		byPods.SetNode(node(name, "cpu=4"))
		bySums.SetNode(node(name, "cpu=4"))
		byPods.SetPod(capacity.NewPod(on(name, pod(name, fmt.Sprint("cpu=", 4-spare)))))
		var placeholders []*v1.Pod
		for i := range spare {
			placeholders = append(placeholders, on(name, withPriority(-10, pod(fmt.Sprint(name, i), "cpu=1"))))
			byPods.SetPod(capacity.NewPod(placeholders[i]))
		}
		bySums.SetUsage(name, capacity.Resources{MilliCPU: 4000, Pods: 1 + spare}, nil)
		bySums.SetPlaceholders(name, placeholders)
	}
	never := pod("p", "cpu=1")
	never.Spec.PreemptionPolicy = new(v1.PreemptNever)
	for name, tc := range map[string]struct {
		pod  *v1.Pod
		want []string
	}{
		"small":          {pod("p", "cpu=1"), []string{"large", "small"}},
		"large":          {pod("p", "cpu=3"), []string{"large"}},
		"too large":      {pod("p", "cpu=4"), nil},
		"a placeholder":  {withPriority(-10, pod("p", "cpu=1")), nil},
		"never preempts": {never, nil},
	} {
		for _, x := range []*capacity.Index{byPods, bySums} {
			if diff := cmp.Diff(tc.want, slices.Sorted(slices.Values(x.Displaceable(new(capacity.NewRequest(tc.pod)))))); diff != "" {
				t.Errorf("%s (-want +got):\n%s", name, diff)
			}
		}
	}
	bySums.SetPlaceholders("large", nil)
	if got := bySums.Displaceable(new(capacity.NewRequest(pod("p", "cpu=3")))); got != nil {
		t.Errorf("once the placeholders are gone: got %v", got)
	}
}

func TestWhoWouldPreempt(t *testing.T) {
	ranked := func(p *v1.Pod, priority int32) *v1.Pod { p.Spec.Priority = &priority; return p }
	polite := ranked(pod("polite", "cpu=500m"), 100)
	polite.Spec.PreemptionPolicy = new(v1.PreemptNever)
	for name, tc := range map[string]struct {
		lower              int32
		pod                *v1.Pod
		outranks, preempts bool
	}{
		"evicting makes room":   {0, ranked(pod("p", "cpu=500m"), 100), true, true},
		"too little":            {0, ranked(pod("p", "cpu=501m"), 100), true, false},
		"an equal":              {100, ranked(pod("p", "cpu=500m"), 100), false, false},
		"only a placeholder":    {-1, ranked(pod("p", "cpu=500m"), 100), true, false},
		"it never preempts":     {0, polite, false, false},
		"the lower pod's equal": {0, pod("p", "cpu=500m"), false, false},
	} {
		s := newScene()
		gone := ranked(on("a", pod("gone", "")), -5)
		for _, p := range []*v1.Pod{gone, ranked(on("a", pod("high", "cpu=500m")), 100), ranked(on("a", pod("lower", "cpu=500m")), tc.lower)} {
			s.see(p)
		}
		s.remove(gone)
		r := capacity.NewRequest(tc.pod)
		if outranks, preempts := s.Outranks(&r), s.Preempts(&r); outranks != tc.outranks || preempts != tc.preempts {
			t.Errorf("%s: outranks is %t, and preempts %t", name, outranks, preempts)
		}
	}
}
