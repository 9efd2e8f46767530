package policy

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

// ClosedNodes are those that are cordoned or going, by name. It never changes.
type ClosedNodes map[string]ClosedNode

// ClosedNode is zero for a node that is open.
type ClosedNode struct {
	Departure provider.Departure
	Taints    []v1.Taint
}

// NewClosedNode takes what the node's previous version showed.
func NewClosedNode(node *v1.Node, last ClosedNode) ClosedNode {
	n := ClosedNode{Departure: provider.DepartureOf(node, last.Departure)}
	if !n.IsOpen() {
		n.Taints = node.Spec.Taints
	}
	if node.Spec.Unschedulable { // its taint comes a moment later
		cordon := v1.Taint{Key: v1.TaintNodeUnschedulable, Effect: v1.TaintEffectNoSchedule}
		n.Taints = append(slices.Clip(n.Taints), cordon)
	}
	return n
}

// IsOpen reports whether the node is neither cordoned nor going.
func (n ClosedNode) IsOpen() bool { return n.Departure == provider.Stays }

// stillTakes reports whether a pod's tolerations let it onto a node that is closed.
func (n ClosedNode) stillTakes(p *Pod) bool {
	return !n.IsOpen() && tier.Tolerates(p.Object, n.Taints)
}

// keptOffClosedNodes returns a new pod that cannot land on one, whatever it tolerates. It must have somewhere else to
// go, since Karpenter adds no node for a pod that rules some out by name.
func keptOffClosedNodes(p *Pod, f *Facts) *Pod {
	nodes := slices.DeleteFunc(slices.Sorted(maps.Keys(f.Closed)), func(name string) bool {
		return !f.Closed[name].stillTakes(p)
	})
	if len(nodes) == 0 || tier.Requires(names.AddedForDrain, p.Object) {
		return p
	}
	kept := p.narrowed(nil, tier.Added(names.AddedForDrain, []v1.NodeSelectorTerm{tier.NoneOf(nodes)}))
	if f.Room.Choose(kept.Room) == "" && toleratedNodes(kept, f.Fleet) == nil {
		return p
	}
	return kept
}
