package savings

import (
	"cmp"
	"iter"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/tier"
)

// template is a node that exists, as the model for new ones.
type template struct {
	// node offers only what is free, since a new one gets no daemons.
	node    *v1.Node
	csiNode *storagev1.CSINode
	// allocatable is what is paid for. free is what its daemons leave of that.
	allocatable, free fit.Resources
	daemons           []*policy.Pod
	// relabelled is set if the node is of another pool.
	relabelled bool
}

// templatesOf returns each pool's, those of the commonest size first. A pool with no node borrows all the others'.
func (f *forecast) templatesOf(nodes []policy.PoolNode) [][]*template {
	type size struct{ pool, milliCPU, memoryGiB int64 }
	sizeOf := func(n *policy.PoolNode) size {
		return size{int64(n.Pool.Rank), n.Allocatable.MilliCPU, n.Allocatable.Memory >> 30}
	}
	pools, counts := f.state.Fleet().Pools, map[size]int{}
	var inUse fit.Pools
	for i := range nodes {
		counts[sizeOf(&nodes[i])]++
		inUse |= fit.OnePool(nodes[i].Pool.Rank)
	}
	slices.SortFunc(nodes, func(a, b policy.PoolNode) int {
		x, y := sizeOf(&a), sizeOf(&b)
		return cmp.Or(counts[y]-counts[x], cmp.Compare(x.milliCPU, y.milliCPU), cmp.Compare(a.Name, b.Name))
	})

	templates, closed := make([][]*template, len(pools.List)), f.state.Closed()
	for i := range nodes {
		n := &nodes[i]
		if !f.state.Up(n.Name) || !closed[n.Name].IsOpen() || tier.IsControlPlane(f.nodes[n.Name]) {
			continue
		}
		t := f.newTemplate(n)
		if !f.isFixed(n.Name) {
			templates[n.Pool.Rank] = append(templates[n.Pool.Rank], t)
		}
		for rank := range (pools.All() &^ inUse).All {
			pool, borrowed := pools.List[rank], t.relabelledFor(pools, rank)
			if pool.Name != tier.OtherPool && !f.isFixedIn(pool, borrowed.node) {
				templates[rank] = append(templates[rank], borrowed)
			}
		}
	}
	return templates
}

func (f *forecast) newTemplate(n *policy.PoolNode) *template {
	node := *f.nodes[n.Name]
	t := &template{node: &node, csiNode: f.csiNodes[n.Name], allocatable: n.Allocatable, free: n.Allocatable}
	for _, pod := range n.Pods {
		if !pod.Daemon {
			continue
		}
		t.daemons = append(t.daemons, pod)
		requests := pod.Requests()
		for name, amount := range requests.All() {
			t.free.Set(name, max(t.free.Get(name)-amount, 0))
		}
	}
	node.Status.Allocatable = v1.ResourceList{}
	for name, amount := range t.free.All() {
		node.Status.Allocatable[name] = resource.MustParse(quantity.Format(name, amount))
	}
	return t
}

func (t *template) relabelledFor(pools tier.Pools, rank int) *template {
	node := *t.node
	node.Labels = labels.Merge(node.Labels, nil)
	if terms := pools.Terms(fit.OnePool(rank)); terms != nil {
		for _, r := range terms[0].MatchExpressions {
			switch value := node.Labels[r.Key]; {
			case r.Operator == v1.NodeSelectorOpIn && !slices.Contains(r.Values, value):
				node.Labels[r.Key] = r.Values[0]
			case r.Operator == v1.NodeSelectorOpExists:
				node.Labels[r.Key] = value
			case r.Operator == v1.NodeSelectorOpDoesNotExist,
				r.Operator == v1.NodeSelectorOpNotIn && slices.Contains(r.Values, value):
				delete(node.Labels, r.Key)
			}
		}
	}
	borrowed := *t
	borrowed.node, borrowed.relabelled = &node, true
	return &borrowed
}

// nodesFor yields a new node in each of the zones where it would suit a pod that had it to itself.
func (t *template) nodesFor(pod *policy.Pod, name string, zones []string) iter.Seq[*v1.Node] {
	return func(yield func(*v1.Node) bool) {
		requests := pod.Requests()
		for requested, amount := range requests.All() {
			if amount > t.free.Get(requested) {
				return
			}
		}
		if !tier.Tolerates(pod.Object, t.node.Spec.Taints) {
			return
		}
		if zoneOf(t.node) == "" {
			zones = []string{""}
		}
		required := nodeaffinity.GetRequiredNodeAffinity(pod.Object)
		for _, zone := range zones {
			node := t.labelled(name, zone)
			if selected, _ := required.Match(node); !selected { // a term that cannot be parsed matches nothing
				continue
			}
			if !yield(node) {
				return
			}
		}
	}
}

// labelled changes every label that names the node's zone, since storage drivers have their own.
func (t *template) labelled(name, zone string) *v1.Node {
	node, was := *t.node, zoneOf(t.node)
	node.Name, node.Labels = name, labels.Merge(node.Labels, nil)
	for key, value := range node.Labels {
		if value == was && was != "" {
			node.Labels[key] = zone
		}
	}
	node.Labels[v1.LabelHostname] = name
	return &node
}

func zoneOf(node *v1.Node) string { return node.Labels[v1.LabelTopologyZone] }
