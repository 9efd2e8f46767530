package room_test

import (
	"math/rand/v2"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/fit"
)

// These tests cover what holds count for in spreads and affinities.

func TestHoldsCountWhereverThePodsAreBound(t *testing.T) {
	const (
		repelled = "6 nodes with room are ruled out by its pod anti-affinity to app=web by "
		skewed   = "6 nodes with room are ruled out by its spread over topology.kubernetes.io/zone " +
			"(zone a has 1, zone d 0, maxSkew 1, and the virtual node virtual counts as a domain of " +
			"topology.kubernetes.io/zone unless the constraint has nodeTaintsPolicy: Honor)"
	)
	for name, tc := range map[string]struct {
		change func(*v1.Pod)
		fit    int
		why    string
	}{
		"apart by node":  {apartBy(v1.LabelHostname), 6, repelled + "kubernetes.io/hostname"},
		"apart by zone":  {apartBy(v1.LabelTopologyZone), 3, repelled + "topology.kubernetes.io/zone"},
		"spread by zone": {spreadBy(v1.LabelTopologyZone), 3, skewed},
	} {
		for seed := range uint64(20) {
			s, random := newZones("d"), rand.New(rand.NewPCG(seed, 0))
			var pods []*v1.Pod
			for {
				p := webPod(len(pods), tc.change)
				answer := s.admit(p)
				if answer.Verdict != fit.Fits {
					break
				}
				p = p.DeepCopy()
				if seed%2 == 1 { // as in a StatefulSet
					p.Labels["name"] = p.Name
				}
				s.see(p)
				pods = append(pods, p)
			}
			if len(pods) != tc.fit {
				t.Fatalf("%s: %d pods fit, want %d", name, len(pods), tc.fit)
			}
			for _, p := range pods {
				allowed, _ := s.First.Candidates(&requestOf(p).Fit, 6)
				p = on(allowed[random.IntN(len(allowed))], p.DeepCopy())
				p.Labels[v1.LabelTopologyZone] = p.Spec.NodeName[:1] // the API server adds it with the binding
				s.see(p)
				if got := s.First.Explain(&requestOf(webPod(9, tc.change)).Fit).String(); got != tc.why {
					t.Fatalf("%s, seed %d, once %s is bound: %s", name, seed, p.Name, got)
				}
			}
		}
	}
}

func TestASpilledPodCountsOnItsVirtualNode(t *testing.T) {
	spread := spreadBy(v1.LabelTopologyZone)
	const full = "its spread over topology.kubernetes.io/zone (zone a has 1, zone b 0, maxSkew 1)"
	admit := func(s *scene) { s.holdAdmitted(webPod(0, spread), onVirtual(webPod(0, spread, hasSpilled))) }
	rescue := func(s *scene) {
		s.see(webPod(0, spread, markUnschedulable))
		s.HoldPending(requestOf(webPod(0, spread)), onVirtual(webPod(0, spread, hasSpilled)), s.now)
	}
	for name, tc := range map[string]struct {
		do   func(*scene)
		want string
	}{
		"none has":     {func(*scene) {}, ""},
		"at admission": {func(s *scene) { admit(s) }, full},
		"and never appears": {func(s *scene) {
			admit(s)
			s.wait(3 * time.Second)
		}, ""},
		"by another replica": {func(s *scene) { s.see(webPod(0, spread, hasSpilled)) }, full},
		"by a rescue":        {rescue, full},
		"that is seen":       {func(s *scene) { rescue(s); s.see(webPod(0, spread, markUnschedulable, hasSpilled)) }, full},
		"and never bound": {func(s *scene) {
			rescue(s)
			s.see(webPod(0, spread, markUnschedulable, hasSpilled))
			s.wait(30 * time.Second)
		}, ""},
		"that has failed": {func(s *scene) { rescue(s); s.askAgain(webPod(0, spread)) }, ""},
	} {
		s := newZones("a")
		tc.do(s)
		if block := s.blockOnVirtual(webPod(1, spread, hasSpilled)); block != tc.want {
			t.Errorf("%s: got %q, want %q", name, block, tc.want)
		}
	}
}

func TestAHoldThatMayNeverBindRepelsOnlyItsOwnNamespace(t *testing.T) {
	s := newZones("a")
	for i := range 3 {
		s.admit(webPod(i, apartBy(v1.LabelTopologyZone)))
	}
	for _, namespace := range []string{"shop", "other", "shop"} {
		p := webPod(9)
		p.Namespace = namespace
		if got := s.Ask(requestOf(p), s.now).Verdict; (got == fit.NoFit) != (namespace == "shop") {
			t.Errorf("%s: got %v", namespace, got)
		}
	}
}

func TestAHoldOnASecondTargetEndsAndIsNotInItsOwnPodsWay(t *testing.T) {
	s, apart := newZones("d"), apartBy(v1.LabelHostname)
	spilled, twin := webPod(0, apart, markUnschedulable, hasSpilled), webPod(1, apart, hasSpilled)
	blocked := func(p *v1.Pod) bool { return s.blockOnVirtual(p) != "" }
	s.see(spilled)
	s.wait(30 * time.Second)
	s.HoldPending(requestOf(spilled), onVirtual(spilled), s.now)
	generation := s.Fit.Generation()
	itself, itsTwin := blocked(spilled), blocked(twin)
	if changes := s.Fit.Generation() - generation; itself || !itsTwin || changes != 0 {
		t.Errorf("it blocks itself: %t, its twin: %t; changes: %d", itself, itsTwin, changes)
	}
	s.wait(30 * time.Second)
	if blocked(twin) {
		t.Error("the hold has not ended")
	}
}
