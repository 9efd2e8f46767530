package fit_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/fit"
)

func TestVictims(t *testing.T) {
	x := emptyScene()
	x.SetNode(node("a", "cpu=7"))
	x.see(on("a", pod("stays", "cpu=1")))
	var evictable []*fit.Bound
	for _, p := range []*v1.Pod{withHostPort(pod("first", "cpu=1")), pod("second", "cpu=3"), pod("third", "cpu=1")} {
		evictable = append(evictable, x.see(on("a", p)))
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
		got, ok := x.Victims(requestOf(tc.pod), tc.node, evictable)
		if ok != tc.ok || !slices.Equal(got, tc.want) {
			t.Errorf("%s: got %v and %t, want %v and %t", name, got, ok, tc.want, tc.ok)
		}
	}
}

// An index that is given sums, as in the scheduler, must answer as one that is given pods.
func TestDisplaceable(t *testing.T) {
	byPods, bySums := emptyScene(), emptyScene()
	for name, spare := range map[string]int64{"none": 0, "small": 1, "large": 3} {
		byPods.SetNode(node(name, "cpu=4"))
		bySums.SetNode(node(name, "cpu=4"))
		byPods.see(on(name, pod(name, fmt.Sprint("cpu=", 4-spare))))
		var placeholders []*v1.Pod
		for i := range spare {
			placeholders = append(placeholders, on(name, withPriority(-10, pod(fmt.Sprint(name, i), "cpu=1"))))
			byPods.see(placeholders[i])
		}
		bySums.index.SetUsage(name, fit.Resources{MilliCPU: 4000, Pods: 1 + spare}, nil)
		bySums.index.SetPlaceholders(name, placeholders)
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
		for _, x := range []*scene{byPods, bySums} {
			got := slices.Sorted(slices.Values(x.Displaceable(requestOf(tc.pod))))
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("%s (-want +got):\n%s", name, diff)
			}
		}
	}
	bySums.index.SetPlaceholders("large", nil)
	if got := bySums.Displaceable(requestOf(pod("p", "cpu=3"))); got != nil {
		t.Errorf("once the placeholders are gone: got %v", got)
	}
}

func TestWhoWouldPreempt(t *testing.T) {
	polite := withPriority(100, pod("polite", "cpu=500m"))
	polite.Spec.PreemptionPolicy = new(v1.PreemptNever)
	for name, tc := range map[string]struct {
		lower              int32
		pod                *v1.Pod
		outranks, preempts bool
	}{
		"evicting makes room":   {0, withPriority(100, pod("p", "cpu=500m")), true, true},
		"too little":            {0, withPriority(100, pod("p", "cpu=501m")), true, false},
		"an equal":              {100, withPriority(100, pod("p", "cpu=500m")), false, false},
		"only a placeholder":    {-1, withPriority(100, pod("p", "cpu=500m")), true, false},
		"it never preempts":     {0, polite, false, false},
		"the lower pod's equal": {0, pod("p", "cpu=500m"), false, false},
	} {
		s := newScene()
		s.see(on("a", withPriority(-5, pod("gone", ""))))
		s.see(on("a", withPriority(100, pod("high", "cpu=500m"))))
		s.see(on("a", withPriority(tc.lower, pod("lower", "cpu=500m"))))
		s.remove("gone")
		r := fit.NewRequest(tc.pod)
		outranks, preempts := s.index.Outranks(&r), s.Preempts(&r)
		if outranks != tc.outranks || preempts != tc.preempts {
			t.Errorf("%s: outranks is %t, and preempts %t", name, outranks, preempts)
		}
	}
}

func TestEvictingAPodCanLiftAntiAffinity(t *testing.T) {
	s, apart := newZones("d"), apartBy(v1.LabelTopologyZone)
	var residents []*fit.Bound
	for i, name := range []string{"a1", "b1", "c1"} {
		residents = append(residents, s.see(on(name, webPod(i))))
	}
	urgent := requestOf(webPod(9, apart, func(p *v1.Pod) { p.Spec.Priority = new(int32(1)) }))
	victims, ok := s.Victims(urgent, "a1", residents[:1])
	_, elsewhere := s.Victims(urgent, "a2", nil)
	preempts, verdict := s.Preempts(urgent), s.Check(urgent)
	if !preempts || !ok || len(victims) != 1 || elsewhere || verdict != fit.NoFit {
		t.Errorf("preempts %t, victims %v and %t, on another node %t, then %v", preempts, victims, ok, elsewhere, verdict)
	}
}
