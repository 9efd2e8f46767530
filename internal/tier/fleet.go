package tier

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// Fleet is the tiers, and their virtual nodes at one moment. It never changes. Foreign nodes, such as Fargate's, are
// not part of it.
type Fleet struct {
	List
	Pools Pools
	// Nodes is sorted by name.
	Nodes    []*VirtualNode
	byTarget map[*Tier][]*VirtualNode
	// realNodes is a term that no virtual node meets.
	realNodes v1.NodeSelectorTerm
}

// NewFleet groups nodes that the list has classified.
func NewFleet(list List, nodes []*VirtualNode) *Fleet {
	f := &Fleet{List: list, Pools: list[First].pools, byTarget: map[*Tier][]*VirtualNode{}}
	f.Nodes = slices.DeleteFunc(slices.Clone(nodes), func(v *VirtualNode) bool { return v.Preset.Foreign })
	slices.SortFunc(f.Nodes, func(a, b *VirtualNode) int { return cmp.Compare(a.Node.Name, b.Node.Name) })
	var unmarked []*VirtualNode
	for _, v := range f.Nodes {
		f.byTarget[v.Target] = append(f.byTarget[v.Target], v)
		if v.mark.Key == "" {
			unmarked = append(unmarked, v)
		} else {
			addNotIn(&f.realNodes, v.mark)
		}
	}
	f.realNodes = both(f.realNodes, notNamed(unmarked))
	return f
}

// WithPools returns the fleet once more is known of its pools.
func (f *Fleet) WithPools(pools Pools) *Fleet {
	next := *f
	next.Pools = pools
	return &next
}

// Node returns the virtual node of that name, or nil.
func (f *Fleet) Node(name string) *VirtualNode {
	byName := func(v *VirtualNode, name string) int { return cmp.Compare(v.Node.Name, name) }
	i, ok := slices.BinarySearchFunc(f.Nodes, name, byName)
	if !ok {
		return nil
	}
	return f.Nodes[i]
}

// BilledAs returns the virtual node of that name, or nil, for a pod that spilled to a target. A node that an edit of
// the settings has left with no target still costs what it did, so it counts as the pod's target's.
func (f *Fleet) BilledAs(node, spilledTo string) *VirtualNode {
	v := f.Node(node)
	if v == nil || v.Target != nil {
		return v
	}
	target := f.Target(spilledTo)
	if target == nil {
		return v
	}
	return newVirtualNode(v.Node, target, target.presetFor(v.Preset))
}

// RevertsLabels reports whether a change to the labels of a node's pods is undone.
func (f *Fleet) RevertsLabels(node string) bool {
	v := f.Node(node)
	return v != nil && v.Limits.RevertsLabels
}

// Away reports whether a pod on the node runs in a later tier than it should.
func (f *Fleet) Away(node string) bool { return f.Node(node) != nil }

// Capped reports whether a target with a node has a cap.
func (f *Fleet) Capped() bool {
	return slices.ContainsFunc(f.Nodes, func(v *VirtualNode) bool { return v.Target != nil && v.Target.Cap != nil })
}

// Of returns a target's nodes.
func (f *Fleet) Of(t *Tier) []*VirtualNode { return f.byTarget[t] }

// Ready counts a target's nodes that take pods.
func (f *Fleet) Ready(t *Tier) (n int) {
	for _, v := range f.Of(t) {
		if v.Ready {
			n++
		}
	}
	return n
}

// Reported returns the targets that have a node, and those that the settings list, for which having none is a fault.
func (f *Fleet) Reported() []*Tier {
	return slices.DeleteFunc(slices.Clone(f.Targets()), func(t *Tier) bool { return !t.listed && len(f.Of(t)) == 0 })
}

// OwnTolerations returns a pod's tolerations without those that a spill to a target adds.
func (f *Fleet) OwnTolerations(pod *v1.Pod, target string) []v1.Toleration {
	return slices.DeleteFunc(slices.Clone(pod.Spec.Tolerations), func(t v1.Toleration) bool { return f.gives(target, t) })
}

func (f *Fleet) gives(target string, t v1.Toleration) bool {
	same := func(ours v1.Toleration) bool { return ours.MatchToleration(&t) }
	gives := func(v *VirtualNode) bool { return slices.ContainsFunc(v.Tolerations, same) }
	return target != "" && slices.ContainsFunc(f.Of(f.Target(target)), gives)
}
