package fit_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/hold"
)

// threeTiers has one node in each of the ranks 0, 1 and 3. Only the last has a GPU.
func threeTiers() (s *scene, second, last *fit.Tier) {
	s = newScene()
	second, last = s.index.Tier(1), s.index.Tier(3)
	second.SetNode(node("b", "cpu=2"))
	last.SetNode(node("c", "cpu=4 example.com/gpu=1 hugepages-2Mi=2Mi"))
	return s, second, last
}

func TestRoomOfOneTierNeverAnswersForAnother(t *testing.T) {
	s, second, last := threeTiers()
	for requests, want := range map[string][3]string{
		"cpu=1":             {"a", "b", "c"},
		"cpu=2":             {"", "b", "c"},
		"cpu=4":             {"", "", "c"},
		"cpu=5":             {"", "", ""},
		"hugepages-2Mi=2Mi": {"", "", "c"},
	} {
		r := requestOf(pod("p", requests))
		for i, tier := range []*fit.Tier{s.Tier, second, last} {
			chosen, _ := tier.Choose(r, nil)
			candidates, _ := tier.Candidates(r, 3)
			if chosen != want[i] || strings.Join(candidates, " ") != want[i] {
				t.Errorf("%s in tier %d: chose %q of %v, want %q", requests, i, chosen, candidates, want[i])
			}
			verdict, e := tier.Check(r), tier.Explain(r)
			if fits := want[i] != ""; (verdict == fit.Fits) != fits || (e.Fitting == 1) != fits || e.Nodes != 1 {
				t.Errorf("%s in tier %d: %v, because %s", requests, i, verdict, e)
			}
		}
	}
	gpu := requestOf(pod("p", "example.com/gpu=1"))
	if without, with := s.Check(gpu), last.Check(gpu); without != fit.Unknown || with != fit.Fits {
		t.Errorf("a device gives %v in a tier that has none, and %v in one that has", without, with)
	}
	s.Examine(gpu, nil, func(trial *fit.Trial) {
		if trial.Host("a") == nil || trial.Host("b") != nil {
			t.Error("a trial must know the nodes of its tier, and no others")
		}
	})
}

func TestANodeTakesWhatIsOnItToAnotherTier(t *testing.T) {
	s, second, _ := threeTiers()
	moving := node("moving", "cpu=10")
	s.SetNode(moving)
	s.see(on("moving", pod("bound", "cpu=1")))
	s.see(on("moving", withPriority(-1, pod("placeholder", "cpu=3"))))
	s.index.SetUsage("moving", fit.Resources{MilliCPU: 500, Pods: 1}, nil)
	s.index.Hold(requestOf(pod("queued", "cpu=1")), "moving", hold.Everyone, false)
	s.index.Hold(requestOf(pod("unseen", "cpu=2")), "moving", "shop", false)
	for i, step := range []struct {
		to *fit.Tier
		// The CPU that is free in the first tier, and in the second.
		want [2]int64
	}{{second, [2]int64{1000, 5500}}, {s.Tier, [2]int64{5500, 2000}}} {
		step.to.SetNode(moving)
		if got := [2]int64{s.free(), mostFree(second, "shop")}; got != step.want {
			t.Errorf("step %d: %v are free, want %v", i, got, step.want)
		}
		if got := mostFree(step.to, "other"); got != 7500 {
			t.Errorf("step %d: %dm is free to a neighbour", i, got)
		}
		if nodes, _, _ := step.to.Totals(); nodes != 2 {
			t.Errorf("step %d: the tier has %d nodes", i, nodes)
		}
	}
}

func TestHoldsFillTheLaterTiersInOrder(t *testing.T) {
	s, second, _ := threeTiers()
	r := requestOf(pod("p", "cpu=2"))
	var holds []*fit.Held
	for i, want := range []string{"b", "c", "c"} {
		if got := s.ChooseLater(r); got != want {
			t.Fatalf("pod %d: got %q, want %q", i, got, want)
		}
		holds = append(holds, s.index.Hold(r, want, "shop", false))
	}
	if got := s.ChooseLater(r); got != "" || s.free() != 1000 {
		t.Errorf("with the later tiers full: got %q, and %dm is free in the first", got, s.free())
	}
	if got, _ := second.Choose(r, holds[0]); got != "b" {
		t.Errorf("a pod's own hold is in its way: got %q", got)
	}
	if got := mostFree(second, "other"); got != 2000 {
		t.Errorf("%dm is free to a neighbour", got)
	}
	s.index.Release(holds[0])
	if got, afterSecond := s.ChooseLater(r), second.ChooseLater(r); got != "b" || afterSecond != "" {
		t.Errorf("after a release: got %q, and %q after the second tier", got, afterSecond)
	}
}

func TestADisplacedHoldStaysInItsTier(t *testing.T) {
	s, second, _ := threeTiers()
	held := s.index.Hold(requestOf(pod("queued", "cpu=1")), "b", hold.Everyone, false)
	s.see(on("b", pod("first", "cpu=2")))
	if got := held.Host().Name(); got != "b" {
		t.Errorf("with its tier full, it is on %s", got)
	}
	second.SetNode(node("b2", "cpu=1"))
	s.see(on("b", pod("second", "")))
	if got := held.Host().Name(); got != "b2" {
		t.Errorf("with room in its tier, it is on %s", got)
	}
}

func TestChooseAndExamineLeaveTheIndexAsItWas(t *testing.T) {
	kinds := []func(*v1.Pod){
		func(*v1.Pod) {}, func(p *v1.Pod) { withHostPort(p) }, apartBy(v1.LabelHostname), spreadBy(v1.LabelTopologyZone),
	}
	for seed := range uint64(20) {
		s, random := newZones("a"), rand.New(rand.NewPCG(seed, 0))
		// Nodes of several words give the search for a node a place to start from.
		for i := range 200 {
			s.SetNode(zoned(fmt.Sprint("n", i), "b"))
		}
		var requests []*fit.Request
		var holds []*fit.Held
		for i := range 8 {
			r := requestOf(webPod(i, kinds[random.IntN(len(kinds))]))
			name := []string{"a1", "b1", "c1", "virtual"}[random.IntN(4)]
			scope := []hold.Scope{hold.Everyone, "shop"}[random.IntN(2)]
			requests, holds = append(requests, r), append(holds, s.index.Hold(r, name, scope, false))
		}
		answers := func() (all []string) {
			for _, r := range requests {
				chosen, _ := s.Choose(r, nil)
				all = append(all, chosen, s.Explain(r).String())
			}
			return append(all, fmt.Sprint(s.index.Generation()))
		}
		before := answers()
		for i, r := range requests {
			for _, tier := range []*fit.Tier{s.Tier, s.index.Tier(1)} {
				tier.Choose(r, holds[i])
				tier.Examine(r, holds[i], func(trial *fit.Trial) { trial.CrowdedOut() })
			}
			if diff := cmp.Diff(before, answers()); diff != "" {
				t.Fatalf("seed %d, pod %d (-before +after):\n%s", seed, i, diff)
			}
		}
	}
}
