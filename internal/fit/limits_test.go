package fit_test

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/fit"
)

// A mutating webhook sees pods that validation is about to refuse.
func TestAnInvalidPodLeavesTheCountsRight(t *testing.T) {
	anyPod := &metav1.LabelSelector{}
	namingStar := v1.PodAffinityTerm{LabelSelector: anyPod, Namespaces: []string{"*", "shop"}}
	everywhere := v1.PodAffinityTerm{LabelSelector: anyPod, NamespaceSelector: anyPod}
	ownNamespace := v1.PodAffinityTerm{LabelSelector: anyPod}
	for name, tc := range map[string]struct {
		term    v1.PodAffinityTerm
		invalid func(*v1.Pod)
	}{
		"a term names the namespace *": {namingStar, func(*v1.Pod) {}},
		"a pod is in it":               {everywhere, func(p *v1.Pod) { p.Namespace = "*" }},
		"a label has no key":           {ownNamespace, func(p *v1.Pod) { p.Labels[""] = "x" }},
	} {
		t.Run(name, func(t *testing.T) {
			s, other := newZones("a"), on("a1", webPod(0, tc.invalid))
			tc.term.TopologyKey = v1.LabelHostname
			nodes := func() int { got, _ := s.Candidates(requestOf(webPod(1, repelling(tc.term))), 6); return len(got) }
			s.see(other)
			before := nodes()
			s.remove(other.Name)
			if after := nodes(); before != 5 || after != 6 {
				t.Errorf("%d nodes pass beside the pod, and %d once it has gone", before, after)
			}
		})
	}
}

// unlike returns terms that differ, and that each select every pod.
func unlike(from, to int, namespaces *metav1.LabelSelector) (terms []v1.PodAffinityTerm) {
	for i := from; i < to; i++ {
		lacks := metav1.LabelSelectorRequirement{Key: fmt.Sprint("k", i), Operator: metav1.LabelSelectorOpDoesNotExist}
		pods := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{lacks}}
		term := v1.PodAffinityTerm{TopologyKey: v1.LabelHostname, NamespaceSelector: namespaces, LabelSelector: pods}
		terms = append(terms, term)
	}
	return terms
}

func TestOtherPodsAntiAffinityIsCheckedUpToALimit(t *testing.T) {
	everywhere := &metav1.LabelSelector{}
	for name, tc := range map[string]struct {
		pods, terms    int
		namespaces     *metav1.LabelSelector
		own, neighbour fit.Verdict
	}{
		"many terms":                    {100, 10, everywhere, fit.NoFit, fit.NoFit},
		"too many":                      {200, 10, everywhere, fit.Unknown, fit.Unknown},
		"too many, in one namespace":    {200, 10, nil, fit.Unknown, fit.Fits},
		"too many in a pod":             {6, 100, everywhere, fit.Unknown, fit.Unknown},
		"and for its namespace alone":   {6, 100, nil, fit.Unknown, fit.Fits},
		"few enough, for its namespace": {6, 10, nil, fit.NoFit, fit.Fits},
	} {
		s := newZones("a")
		for i := range tc.pods {
			p := pod(fmt.Sprint(i), "")
			repelling(unlike(i*tc.terms, (i+1)*tc.terms, tc.namespaces)...)(p)
			s.see(on(s.Nodes()[i%6].Name, p))
		}
		stranger := webPod(0, func(p *v1.Pod) { p.Namespace = "other" })
		own, neighbour := s.Check(requestOf(webPod(0))), s.Check(requestOf(stranger))
		if own != tc.own || neighbour != tc.neighbour {
			t.Errorf("%s: got %v in their namespace, and %v in another", name, own, neighbour)
		}
	}
}

func TestOneCheckCountsOnlySoManyPods(t *testing.T) {
	s := newZones("a")
	for i := range 5000 {
		s.see(on("virtual", webPod(i, func(p *v1.Pod) { p.Labels["index"] = p.Name })))
	}
	r := requestOf(webPod(-1, repelling(unlike(0, 15, nil)...)))
	if first, second := s.Check(r), s.Check(r); first != fit.Unknown || second != fit.Fits {
		t.Errorf("got %v, and then with the counts that were kept %v", first, second)
	}
}

func TestATopologyKeyCountsOnceANodeHasIt(t *testing.T) {
	s, apart := newZones("a"), apartBy("rack")
	s.see(on("a1", webPod(0)))
	for _, step := range []struct {
		rack  map[string]string
		nodes int
	}{{nil, 6}, {map[string]string{"rack": "1"}, 5}, {nil, 6}, {map[string]string{"rack": "2"}, 5}} {
		n := node("a1", "cpu=4")
		n.Labels = step.rack
		s.SetNode(n)
		if got, _ := s.Candidates(requestOf(webPod(1, apart)), 6); len(got) != step.nodes {
			t.Errorf("with %v, the pod passes %v", step.rack, got)
		}
	}
}

func TestAPlanOutlastsAChangeOfLabels(t *testing.T) {
	s, apart := newZones("a"), apartBy(v1.LabelTopologyZone)
	s.see(on("virtual", webPod(0)))
	plan := s.Plan()
	plan.TryMove(requestOf(pod("replacement", "cpu=1")), fit.Move{Pod: s.bound["web-0"]})
	s.see(on("virtual", webPod(0, func(p *v1.Pod) { p.Labels = nil })))
	for i, want := range []fit.Verdict{fit.Fits, fit.Fits, fit.Fits, fit.NoFit} {
		if _, got := plan.Try(requestOf(webPod(1+i, apart))); got != want {
			t.Errorf("pod %d: got %v", 1+i, got)
		}
	}
}
