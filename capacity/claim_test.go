package capacity_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/names"
)

// scene is one node of 1 CPU, and a clock.
type scene struct {
	*capacity.Index
	now time.Time
}

func newScene() *scene { return newSceneWith(capacity.Options{}) }

func newSceneWith(opts capacity.Options) *scene {
	s := &scene{now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
	opts.Now = func() time.Time { return s.now }
	s.Index = capacity.New(opts)
	s.SetNode(node("a", "cpu=1"))
	return s
}

func (s *scene) admit(p *v1.Pod) capacity.Claim {
	claim := s.Claim(new(capacity.NewRequest(p)))
	p.Annotations[capacity.ClaimAnnotation] = claim.Token
	return claim
}

func (s *scene) see(p *v1.Pod)        { s.SetPod(capacity.NewPod(p)) }
func (s *scene) wait(d time.Duration) { s.now = s.now.Add(d) }

// free returns the most CPU that admission would still find, in thousandths.
func (s *scene) free() int64 {
	return s.Explain(new(capacity.NewRequest(pod("probe", "cpu=9")))).Lacking[0].MostFree
}

func markUnschedulable(p *v1.Pod) {
	p.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled, Status: v1.ConditionFalse, Reason: v1.PodReasonUnschedulable}}
}

func TestLifeOfAClaim(t *testing.T) {
	for _, tc := range []struct {
		name string
		// then runs after a pod of 600m was admitted.
		then   func(*scene, *v1.Pod)
		free   int64
		claims int
	}{
		{"not seen yet", func(s *scene, _ *v1.Pod) { s.wait(2 * time.Second) }, 400, 1},
		{"never seen", func(s *scene, _ *v1.Pod) { s.wait(3 * time.Second) }, 1000, 0},
		{"seen", func(s *scene, p *v1.Pod) { s.see(p); s.wait(29 * time.Second) }, 400, 1},
		{"seen late", func(s *scene, p *v1.Pod) { s.wait(time.Minute); s.see(p) }, 400, 1},
		{"seen larger", func(s *scene, p *v1.Pod) { p.Spec.Overhead = list("cpu=100m"); s.see(p) }, 300, 1},
		{"unbound too long, and updated", func(s *scene, p *v1.Pod) { s.see(p); s.wait(30 * time.Second); s.see(p) }, 1000, 0},
		{"bound", func(s *scene, p *v1.Pod) { s.see(p); s.see(on("a", p)) }, 400, 0},
		{"first seen bound", func(s *scene, p *v1.Pod) { s.see(on("a", p)) }, 400, 0},
		{"bound elsewhere", func(s *scene, p *v1.Pod) { s.see(p); s.see(on("virtual", p)) }, 1000, 0},
		{"deleted", func(s *scene, p *v1.Pod) {
			s.see(p)
			s.DeletePod(types.NamespacedName{Namespace: "shop", Name: p.Name}, p.UID)
		}, 1000, 0},
		{"being deleted", func(s *scene, p *v1.Pod) { s.see(p); p.DeletionTimestamp = &metav1.Time{}; s.see(p) }, 1000, 0},
		{"spilled", func(s *scene, p *v1.Pod) { s.see(p); p.Annotations[names.Target] = "x"; s.see(p) }, 1000, 0},
		{"unschedulable", func(s *scene, p *v1.Pod) { s.see(p); markUnschedulable(p); s.see(p) }, 1000, 0},
		{"nominated", func(s *scene, p *v1.Pod) { markUnschedulable(p); s.see(p); p.Status.NominatedNodeName = "a"; s.see(p) }, 400, 1},
		{"gated", func(s *scene, p *v1.Pod) { p.Spec.SchedulingGates = []v1.PodSchedulingGate{{}}; s.see(p) }, 1000, 0},
		{"ungated", func(s *scene, p *v1.Pod) {
			p.Spec.SchedulingGates = []v1.PodSchedulingGate{{}}
			s.see(p)
			s.wait(time.Hour)
			p.Spec.SchedulingGates = nil
			s.see(p)
		}, 400, 1},
		{"reinvoked", func(s *scene, p *v1.Pod) { p.Spec.Overhead = list("cpu=300m"); s.admit(p) }, 100, 1},
		{"reinvoked too large", func(s *scene, p *v1.Pod) { p.Spec.Overhead = list("cpu=500m"); s.admit(p) }, 1000, 0},
		{"beside a pending placeholder", func(s *scene, _ *v1.Pod) {
			spare := pod("spare", "cpu=300m")
			spare.Spec.Priority = new(int32(-1))
			s.see(spare)
		}, 400, 1},
		{"beside another replica's pod", func(s *scene, _ *v1.Pod) { s.see(pod("other", "cpu=300m")) }, 100, 2},
		{"its token on another pod", func(s *scene, p *v1.Pod) {
			thief := pod("thief", "cpu=100m")
			thief.Annotations[capacity.ClaimAnnotation] = p.Annotations[capacity.ClaimAnnotation]
			s.see(on("virtual", thief.DeepCopy()))
			s.admit(thief)
		}, 300, 2},
		{"its token used again once it was seen", func(s *scene, p *v1.Pod) { s.see(p); s.admit(p.DeepCopy()) }, 400, 1},
		{"its node returns", func(s *scene, _ *v1.Pod) { s.DeleteNode("a"); s.SetNode(node("a", "cpu=1")) }, 400, 1},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s, p := newScene(), pod("web", "cpu=600m")
			if claim := s.admit(p); claim.Verdict != capacity.Fits || claim.Node != "a" {
				t.Fatalf("got %+v", claim)
			}
			tc.then(s, p)
			if free, claims := s.free(), s.Stats().Claims; free != tc.free || claims != tc.claims {
				t.Errorf("got %dm free and %d claims, want %dm and %d", free, claims, tc.free, tc.claims)
			}
		})
	}
}

func TestCheckIgnoresClaimsAndTryTakesNone(t *testing.T) {
	s := newScene()
	request := capacity.NewRequest(pod("web", "cpu=600m"))
	if got := s.Try(&request, &request); got[0].Verdict != capacity.Fits || got[1].Verdict != capacity.NoFit || s.free() != 1000 {
		t.Errorf("got %+v, and %dm free", got, s.free())
	}
	s.Claim(&request)
	if got := s.Check(&request); got != capacity.Fits {
		t.Errorf("got %v", got)
	}
}

func TestClaimsAreBounded(t *testing.T) {
	x := capacity.New(capacity.Options{MaxClaims: 3})
	x.SetNode(node("a", "cpu=100"))
	for i := range 10 {
		if claim := x.Claim(new(capacity.NewRequest(pod("web", "cpu=1")))); claim.Verdict != capacity.Fits || (claim.Token != "") != (i < 3) {
			t.Errorf("claim %d: got %+v", i, claim)
		}
	}
}

func TestPlaceholdersYieldOnlyToPodsThatCanPreempt(t *testing.T) {
	s := newScene()
	spare, polite, lower := on("a", pod("spare", "cpu=800m")), pod("polite", "cpu=500m"), pod("lower", "cpu=500m")
	spare.Spec.Priority, lower.Spec.Priority, polite.Spec.PreemptionPolicy = new(int32(-1)), new(int32(-1)), new(v1.PreemptNever)
	s.see(spare)
	for i, step := range []struct {
		pod  *v1.Pod
		want capacity.Verdict
	}{{polite, capacity.NoFit}, {lower, capacity.NoFit}, {pod("a", "cpu=500m"), capacity.Fits}, {pod("b", "cpu=500m"), capacity.Fits}, {pod("c", "cpu=1m"), capacity.NoFit}} {
		if got := s.admit(step.pod).Verdict; got != step.want {
			t.Errorf("step %d: got %v, want %v", i, got, step.want)
		}
	}
}

func TestClaimsSpreadAsTheSchedulerDoes(t *testing.T) {
	s := newScene()
	s.SetNode(node("b", "cpu=1"))
	if first, second := s.admit(pod("a", "cpu=100m")), s.admit(pod("b", "cpu=100m")); first.Node == second.Node {
		t.Errorf("both claims are on %s", first.Node)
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
				if claim := x.Claim(&request); claim.Verdict == capacity.Fits {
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
	if stats := x.Stats(); fitted.Load() != 350 || stats.Pods != 350 || stats.Claims != 0 || stats.Free.MilliCPU != 0 {
		t.Errorf("%d pods fitted, want 350; stats %+v", fitted.Load(), stats)
	}
}

func (s *scene) remove(p *v1.Pod) { s.DeletePod(keyOf(p), p.UID) }

func keyOf(p *v1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: p.Namespace, Name: p.Name}
}
