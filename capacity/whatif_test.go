package capacity_test

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/testing/fittest"
)

func TestAPlanCountsItsPodsAndClaimsNothing(t *testing.T) {
	s, r := newScene(capacity.Options{}), requestOf(pod("web", "cpu=600m"))
	plan := s.Plan()
	got := []capacity.Claim{plan.Try(r), plan.Try(r), s.Plan().Try(r)}
	fits := capacity.Claim{Verdict: capacity.Fits, Node: "a"}
	if want := []capacity.Claim{fits, {Verdict: capacity.NoFit}, fits}; !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestBlocksAnswersForAnyNode(t *testing.T) {
	s := newScene(capacity.Options{Real: func(n *v1.Node) bool { return n.Name != "virtual" }})
	for _, name := range []string{"real", "virtual"} {
		s.SetNode(node(name, "cpu=1"))
		s.see(on(name, fittest.WithHostPort(pod(name, ""))))
	}
	port := capacity.Block{Constraint: "a host port in use", Nodes: 1}
	for name, want := range map[string]capacity.Block{"a": {}, "real": port, "virtual": port, "missing": {}} {
		got, blocked := s.Blocks(requestOf(fittest.WithHostPort(pod("web", "cpu=9"))), name)
		if got != want || blocked != (want == port) {
			t.Errorf("%s: got %+v and %t", name, got, blocked)
		}
	}
}

func TestPreemption(t *testing.T) {
	s := newScene(capacity.Options{})
	ordinary := capacity.NewPod(on("a", pod("ordinary", "cpu=500m")))
	placeholder := capacity.NewPod(on("a", fittest.WithPriority(-1, pod("placeholder", "cpu=500m"))))
	s.SetPod(ordinary)
	s.SetPod(placeholder)
	for _, tc := range []struct {
		requests     string
		priority     int32
		displaceable []string
		preempts     bool
		victims      []int
	}{
		{"cpu=500m", 0, []string{"a"}, false, []int{1}},
		{"cpu=1", 1, nil, true, []int{0, 1}},
		{"cpu=2", 1, nil, false, nil},
	} {
		r := requestOf(fittest.WithPriority(tc.priority, pod("web", tc.requests)))
		nodes, preempts := s.Displaceable(r), s.Preempts(r)
		if !slices.Equal(nodes, tc.displaceable) || preempts != tc.preempts {
			t.Errorf("%s: it can displace on %v, and preempts is %t", tc.requests, nodes, preempts)
		}
		victims, ok := s.Victims(r, "a", []*capacity.Pod{&ordinary, &placeholder})
		if !slices.Equal(victims, tc.victims) || ok != (tc.victims != nil) {
			t.Errorf("%s: the victims are %v, and ok is %t", tc.requests, victims, ok)
		}
	}
}
