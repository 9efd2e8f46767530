package fit_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/spillway-k8s/spillway/internal/fit"
)

// preemptions is a scene where pods come by preempting.
type preemptions struct {
	*scene
	ranking *fit.Ranking
	pods    map[string][]*v1.Pod
	// asked counts the nodes whose harm the ranking asked for.
	asked int
}

func newPreemptions(s *scene) *preemptions {
	return &preemptions{scene: s, ranking: s.NewRanking(), pods: map[string][]*v1.Pod{}}
}

func (s *preemptions) victims(p *v1.Pod, node string) (victims []*v1.Pod, harm fit.Harm) {
	lower := slices.DeleteFunc(slices.Clone(s.pods[node]),
		func(other *v1.Pod) bool { return *other.Spec.Priority >= *p.Spec.Priority })
	slices.SortStableFunc(lower, func(a, b *v1.Pod) int { return cmp.Compare(*b.Spec.Priority, *a.Spec.Priority) })
	var evictable []*fit.Bound
	for _, other := range lower {
		evictable = append(evictable, s.bound[other.Name])
	}
	positions, _ := s.Victims(requestOf(p), node, evictable)
	for _, i := range positions {
		victims = append(victims, lower[i])
		harm = fit.Harm{Priority: *victims[0].Spec.Priority, Victims: len(victims)}
	}
	return victims, harm
}

func (s *preemptions) least(p *v1.Pod) string {
	return s.ranking.Least(requestOf(p), func(node string) fit.Harm {
		s.asked++
		_, harm := s.victims(p, node)
		return harm
	})
}

// place evicts the pod's victims, if it has any.
func (s *preemptions) place(p *v1.Pod, node string) {
	victims, _ := s.victims(p, node)
	for _, victim := range victims {
		s.remove(victim.Name)
	}
	s.see(on(node, p))
	s.pods[node] = append(slices.DeleteFunc(s.pods[node], func(p *v1.Pod) bool { return slices.Contains(victims, p) }), p)
	s.ranking.Changed(node)
}

func TestRankingAgreesWithAskingEveryNode(t *testing.T) {
	nodes := strings.Fields("a1 b1 c1 a2 b2 c2")
	traits := rapid.SampledFrom([]func(*v1.Pod){
		func(*v1.Pod) {}, func(p *v1.Pod) { p.Labels = nil }, func(p *v1.Pod) { withHostPort(p) },
		func(p *v1.Pod) { p.Spec.NodeSelector = map[string]string{v1.LabelTopologyZone: "b"} },
		apartBy(v1.LabelHostname), apartBy(v1.LabelTopologyZone), spreadBy(v1.LabelHostname), spreadBy(v1.LabelTopologyZone),
	})
	kinds := rapid.Custom(func(t *rapid.T) *v1.Pod {
		p := webPod(0, traits.Draw(t, "trait"), traits.Draw(t, "trait"))
		p.Spec.Containers[0].Resources.Requests = list(fmt.Sprint("cpu=", rapid.IntRange(1, 3).Draw(t, "cpu")))
		return withPriority(rapid.Int32Range(0, 3).Draw(t, "priority"), p)
	})
	rapid.Check(t, func(t *rapid.T) {
		s, serial := newPreemptions(newZones("a")), 0
		replica := func(kind *v1.Pod) *v1.Pod {
			p := kind.DeepCopy()
			serial++
			p.Name = fmt.Sprint("p", serial)
			return p
		}
		for i := range 2 * len(nodes) {
			s.place(replica(kinds.Draw(t, "bound")), nodes[i/2])
		}
		for _, kind := range rapid.SliceOfN(kinds, 3, 3).Draw(t, "workloads") {
			withPriority(*kind.Spec.Priority+1, kind)
			for range 6 {
				p, want, least := replica(kind), "", fit.Harm{}
				for _, node := range nodes {
					_, harm := s.victims(p, node)
					less := cmp.Or(cmp.Compare(harm.Priority, least.Priority), harm.Victims-least.Victims) < 0
					if harm.Victims > 0 && (want == "" || less) {
						want, least = node, harm
					}
				}
				if got := s.least(p); got != want {
					t.Fatalf("%s: got the node %q, want %q", p.Name, got, want)
				}
				s.place(p, cmp.Or(want, rapid.SampledFrom(nodes).Draw(t, "node")))
			}
		}
	})
}

func TestRankingAsksANodeAgainOnlyOnceItChanges(t *testing.T) {
	const nodes = 200
	for name, c := range map[string]struct {
		trait       func(*v1.Pod)
		lowerLabels map[string]string
	}{
		"room alone":             {trait: func(*v1.Pod) {}},
		"one to a node":          {trait: apartBy(v1.LabelHostname)},
		"apart from its victims": {apartBy(v1.LabelHostname), map[string]string{"app": "web"}},
		"spread over zones":      {trait: spreadBy(v1.LabelTopologyZone)},
	} {
		s := newPreemptions(emptyScene())
		for i := range nodes {
			node := fmt.Sprint("n", i)
			s.SetNode(zoned(node, fmt.Sprint(2*i/nodes)))
			lower := withPriority(0, pod(node, "cpu=4"))
			lower.Labels = c.lowerLabels
			s.place(lower, node)
		}
		for i := range nodes {
			p := withPriority(1, webPod(i, c.trait))
			node := s.least(p)
			if node == "" {
				t.Fatalf("%s: no node for replica %d", name, i)
			}
			s.place(p, node)
		}
		if s.asked > 3*nodes {
			t.Errorf("%s: %d questions for %d nodes and as many replicas", name, s.asked, nodes)
		}
	}
}
