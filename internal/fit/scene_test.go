package fit_test

import (
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/testing/fittest"
)

var (
	list, node, zoned, tainted   = fittest.List, fittest.Node, fittest.Zoned, fittest.Tainted
	pod, webPod, on              = fittest.Pod, fittest.WebPod, fittest.On
	withPriority, withHostPort   = fittest.WithPriority, fittest.WithHostPort
	repelling, apartBy, spreadBy = fittest.Repelling, fittest.ApartBy, fittest.SpreadBy
)

// scene is the first tier of an index, and the pods that are bound in any tier.
type scene struct {
	*fit.Tier
	index *fit.Index
	bound map[string]*fit.Bound
}

func emptyScene() *scene {
	index := fit.New()
	return &scene{index.Tier(0), index, map[string]*fit.Bound{}}
}

// newScene has the node "a", of 1 CPU.
func newScene() *scene {
	s := emptyScene()
	s.SetNode(node("a", "cpu=1"))
	return s
}

// newZones has the nodes a1, b1, c1, a2, b2 and c2, in three zones, and a tainted node in the second tier.
func newZones(virtualZone string) *scene {
	s := emptyScene()
	for _, name := range strings.Fields("a1 b1 c1 a2 b2 c2") {
		s.SetNode(zoned(name, name[:1]))
	}
	s.index.Tier(1).SetNode(tainted(zoned("virtual", virtualZone), "virtual"))
	return s
}

// see binds a pod, in place of any other of its name.
func (s *scene) see(p *v1.Pod) *fit.Bound {
	if s.bound[p.Name] == nil {
		s.bound[p.Name] = &fit.Bound{}
	}
	s.index.Bind(s.bound[p.Name], new(fit.NewPod(p, nil)), p.Spec.NodeName, nil)
	return s.bound[p.Name]
}

func (s *scene) remove(name string) { s.index.Unbind(s.bound[name]) }

// free returns the most CPU that a pod would find in the first tier, in thousandths.
func (s *scene) free() int64 { return mostFree(s.Tier, "shop") }

func mostFree(tier *fit.Tier, namespace string) int64 {
	probe := pod("probe", "cpu=999")
	probe.Namespace = namespace
	return tier.Explain(requestOf(probe)).Lacking[0].MostFree
}

func requestOf(p *v1.Pod) *fit.Request { return new(fit.NewRequest(p)) }
