package capacity_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/testing/fittest"
)

// scene is an index with the node "a", of 1 CPU, and a clock.
type scene struct {
	*capacity.Index
	now time.Time
}

func newScene(opts capacity.Options) *scene {
	s := &scene{now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
	opts.Now = func() time.Time { return s.now }
	s.Index = capacity.New(opts)
	s.SetNode(node("a", "cpu=1"))
	return s
}

func (s *scene) see(p *v1.Pod)        { s.SetPod(capacity.NewPod(p)) }
func (s *scene) wait(d time.Duration) { s.now = s.now.Add(d) }

func requestOf(p *v1.Pod) *capacity.Request { return new(capacity.NewRequest(p)) }

func TestCheckFollowsNodesAndPods(t *testing.T) {
	s := newScene(capacity.Options{Real: func(n *v1.Node) bool { return n.Name != "virtual" }})
	web, key := pod("web", "cpu=1"), types.NamespacedName{Namespace: "shop", Name: "db"}
	for _, step := range []struct {
		name string
		do   func()
		want capacity.Verdict
	}{
		{"an empty node", func() {}, capacity.Fits},
		{"a bound pod", func() { s.see(on("a", pod("db", "cpu=1"))) }, capacity.NoFit},
		{"a node that is not real", func() { s.SetNode(node("virtual", "cpu=9")) }, capacity.NoFit},
		{"the deletion of another UID", func() { s.DeletePod(key, "earlier") }, capacity.NoFit},
		{"its own deletion", func() { s.DeletePod(key, "db") }, capacity.Fits},
		{"summed usage", func() { s.SetUsage("a", capacity.Resources{MilliCPU: 1}, nil) }, capacity.NoFit},
		{"a port in use", func() { s.SetUsage("a", capacity.Resources{}, []capacity.Port{{Number: 80}}) }, capacity.Fits},
		{"the same port", func() { fittest.WithHostPort(web) }, capacity.NoFit},
		{"no usage", func() { s.SetUsage("a", capacity.Resources{}, nil) }, capacity.Fits},
		{"a volume claim", func() { fittest.WithVolume(web) }, capacity.Unknown},
		{"no real node", func() { s.DeleteNode("a") }, capacity.NoFit},
	} {
		step.do()
		if got := s.Check(requestOf(web)); got != step.want {
			t.Fatalf("%s: got %v, want %v", step.name, got, step.want)
		}
	}
}

func TestAClaimPassesToThePodWithItsToken(t *testing.T) {
	s, p := newScene(capacity.Options{}), pod("web", "cpu=400m")
	claim := s.Claim(requestOf(p))
	if claim.Verdict != capacity.Fits || claim.Node != "a" || claim.Token == "" || claim.Waits {
		t.Fatalf("got %+v", claim)
	}
	p.Annotations[capacity.ClaimAnnotation] = claim.Token
	s.see(p)
	got := s.Explain(requestOf(pod("probe", "cpu=1")))
	want := capacity.Explanation{Nodes: 1, Lacking: []fit.Shortage{{Name: "cpu", Nodes: 1, Needs: 1000, MostFree: 600}}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestEveryQuestionSeesThatAClaimHasEnded(t *testing.T) {
	r := requestOf(fittest.WithHostPort(pod("web", "cpu=1")))
	for name, fits := range map[string]func(*scene) bool{
		"Claim":   func(s *scene) bool { return s.Claim(r).Verdict == capacity.Fits },
		"Explain": func(s *scene) bool { return s.Explain(r).Fitting == 1 },
		"Try":     func(s *scene) bool { return s.Plan().Try(r).Verdict == capacity.Fits },
		"Blocks":  func(s *scene) bool { _, blocked := s.Blocks(r, "a"); return !blocked },
	} {
		s := newScene(capacity.Options{})
		s.Claim(r)
		before := fits(s)
		s.wait(3 * time.Second)
		if after := fits(s); before || !after {
			t.Errorf("%s: it fits beside the claim: %t, and after its end: %t", name, before, after)
		}
	}
}

func TestAClaimWaitsForAStartingNode(t *testing.T) {
	minute := capacity.Options{WaitForRoom: func() time.Duration { return time.Minute }}
	for _, tc := range []struct {
		opts  capacity.Options
		after time.Duration
		waits bool
	}{{capacity.Options{}, 29 * time.Second, true}, {after: 30 * time.Second}, {minute, 59 * time.Second, true}} {
		s := newScene(tc.opts)
		s.SetNode(fittest.Tainted(node("a", "cpu=1"), v1.TaintNodeNotReady))
		s.wait(tc.after)
		got := s.Claim(requestOf(pod("web", "cpu=1")))
		if got.Verdict != capacity.NoFit || got.Node != "" || got.Waits != tc.waits || (got.Token != "") != tc.waits {
			t.Errorf("after %v: got %+v", tc.after, got)
		}
	}
}

func TestClaimsAreBounded(t *testing.T) {
	const most = 20_000
	s, r := newScene(capacity.Options{}), requestOf(pod("web", "cpu=1m"))
	s.SetNode(node("a", "cpu=100 pods=100k"))
	for i := range most + 7 {
		claim := s.Claim(r)
		if claim.Verdict != capacity.Fits || (claim.Token != "") != (i < most) {
			t.Fatalf("claim %d: got %+v", i, claim)
		}
	}
}

func TestConcurrentClaimsTakeExactlyTheRoom(t *testing.T) {
	x := capacity.New(capacity.Options{Now: func() time.Time { return time.Time{} }})
	for i := range 70 {
		x.SetNode(node(fmt.Sprint("n", i), "cpu=2"))
	}
	var fitted atomic.Int32
	var wg sync.WaitGroup
	for worker := range 8 {
		wg.Go(func() {
			for i := range 100 {
				p := pod(fmt.Sprint(worker, "-", i), "cpu=400m")
				request := capacity.NewRequest(p)
				claim := x.Claim(&request)
				if claim.Verdict == capacity.Fits {
					fitted.Add(1)
					p.Annotations[capacity.ClaimAnnotation] = claim.Token
					x.SetPod(capacity.NewPod(p))
					x.SetPod(capacity.NewPod(on(claim.Node, p)))
				}
				x.SetNode(node(fmt.Sprint("no-cpu-", worker), ""))
				x.Explain(&request)
				x.DeleteNode(fmt.Sprint("no-cpu-", worker))
			}
		})
	}
	wg.Wait()
	pods, holds := x.Room().Counts()
	_, _, free := x.Room().First.Totals()
	if fitted.Load() != 350 || pods != 350 || holds != 0 || free.MilliCPU != 0 {
		t.Errorf("%d of 350 pods fitted: %d bound, %d held, %dm free", fitted.Load(), pods, holds, free.MilliCPU)
	}
}
