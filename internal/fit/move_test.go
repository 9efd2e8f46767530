package fit_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/fit"
)

func TestAPlaceholdersRoomCountsOnce(t *testing.T) {
	s := newScene()
	shadow := on("a", pod("shadow", "cpu=1"))
	shadow.Spec.Priority = new(int32(-10))
	s.see(shadow)
	plan := s.Plan()
	_, first := plan.TryMove(requestOf(pod("a", "cpu=1")), fit.Move{Placeholder: s.bound["shadow"]})
	_, second := plan.Try(requestOf(pod("b", "cpu=1")))
	if first != fit.Fits || second != fit.NoFit {
		t.Errorf("got %s and %s", first, second)
	}
}

func webReplica(name, spreadKey string) *v1.Pod {
	p := pod(name, "cpu=1")
	p.Labels = map[string]string{"app": "web", "hash": "h"}
	spreadBy(spreadKey)(p)
	p.Spec.TopologySpreadConstraints[0].LabelSelector.MatchLabels = p.Labels
	return p
}

// spreadScene has a real and a virtual node in each of two zones. The real ones have that much CPU, and the virtual
// ones so many pods, named as in "a0".
func spreadScene(cpu [2]string, pods [2]int, key string) (*scene, *fit.Request) {
	x := emptyScene()
	for i, zone := range []string{"a", "b"} {
		own, virtual := node("real-"+zone, "cpu="+cpu[i]), node("virtual-"+zone, "cpu=100")
		own.Labels = map[string]string{v1.LabelTopologyZone: zone, v1.LabelHostname: own.Name}
		virtual.Labels = map[string]string{v1.LabelTopologyZone: zone, v1.LabelHostname: virtual.Name}
		x.SetNode(own)
		x.index.Tier(1).SetNode(virtual)
		for n := range pods[i] {
			x.see(on(virtual.Name, webReplica(fmt.Sprint(zone, n), key)))
		}
	}
	return x, requestOf(webReplica("next", key))
}

func TestAPodThatRunsOnCountsAgainstItsReplacement(t *testing.T) {
	same, relabelled := map[string]string{"app": "web", "hash": "h"}, map[string]string{"app": "web"}
	for name, tc := range map[string]struct {
		cpu       [2]string
		pods      [2]int
		meanwhile map[string]string
		want      string
	}{
		"evicted first":                {[2]string{"1", "0"}, [2]int{2, 1}, nil, "real-a"},
		"in its own way":               {[2]string{"1", "0"}, [2]int{2, 1}, same, ""},
		"no longer selected":           {[2]string{"1", "0"}, [2]int{2, 1}, relabelled, "real-a"},
		"to the other zone":            {[2]string{"1", "1"}, [2]int{2, 1}, same, "real-b"},
		"not if that ends with a skew": {[2]string{"0", "1"}, [2]int{1, 1}, same, ""},
	} {
		x, r := spreadScene(tc.cpu, tc.pods, v1.LabelTopologyZone)
		got, _ := x.Plan().TryMove(r, fit.Move{Pod: x.bound["a0"], Meanwhile: tc.meanwhile})
		if got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestNewNodes(t *testing.T) {
	x, r := spreadScene([2]string{"0", "0"}, [2]int{4, 0}, v1.LabelTopologyZone)
	plan, zones := x.Plan(), ""
	for n := range 4 {
		zones += plan.TryNewNode(r, fit.Move{Pod: x.bound[fmt.Sprint("a", n)]}, nil).Labels[v1.LabelTopologyZone]
	}
	if zones != "bbaa" {
		t.Errorf("four pods of one zone ask for %q", zones)
	}

	for cpu, alone := range map[string]bool{"1": false, "2": true} {
		x, r = spreadScene([2]string{cpu, "0"}, [2]int{2, 0}, v1.LabelHostname)
		plan = x.Plan()
		plan.TryMove(r, fit.Move{Pod: x.bound["a0"]})
		got := plan.TryNewNode(r, fit.Move{Pod: x.bound["a1"]}, nil)
		if got.Alone != alone || got.Labels != nil || got.Verdict != fit.Fits {
			t.Errorf("spread by hostname, beside a node of %s CPUs: %+v", cpu, got)
		}
	}

	device := pod("device", "cpu=1")
	device.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "gpu"}}
	for p, want := range map[*v1.Pod]fit.Verdict{pod("first-gpu", "example.com/gpu=1"): fit.Fits, device: fit.Unknown} {
		if got := x.Plan().TryNewNode(requestOf(p), fit.Move{}, nil); got.Verdict != want {
			t.Errorf("%s: got %+v, want %s", p.Name, got, want)
		}
	}
}

// Each case begins with one pod in each zone, of which the plan has moved that of the zone a.
func TestAPlanFollowsTheCluster(t *testing.T) {
	sibling := webReplica("new", v1.LabelTopologyZone)
	for name, tc := range map[string]struct {
		change func(*scene)
		want   string
	}{
		"nothing changes":         {func(*scene) {}, "abab"},
		"a pod comes":             {func(x *scene) { x.see(on("virtual-a", sibling)) }, "baba"},
		"the moved pod goes":      {func(x *scene) { x.index.Unbind(x.bound["a0"]) }, "abab"},
		"another pod goes":        {func(x *scene) { x.index.Unbind(x.bound["b0"]) }, "baba"},
		"another pod's node goes": {func(x *scene) { x.index.DeleteNode("virtual-b") }, "baba"},
	} {
		x, r := spreadScene([2]string{"100", "10"}, [2]int{1, 1}, v1.LabelTopologyZone)
		plan, zones := x.Plan(), ""
		plan.TryMove(r, fit.Move{Pod: x.bound["a0"]})
		tc.change(x)
		for range 4 {
			node, _ := plan.Try(r)
			zones += strings.TrimPrefix(node, "real-")
		}
		if zones != tc.want {
			t.Errorf("%s: got %q, want %q", name, zones, tc.want)
		}
	}
}
