package explain

import (
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/capacity"
)

// pool is the real nodes, or the virtual ones. Only the real pool's index has all nodes and pods, so any other must be
// asked with Request.IgnoringPods.
type pool struct {
	index *capacity.Index
	// empty holds the same nodes with no pods.
	empty      *capacity.Index
	advertised sets.Set[v1.ResourceName]
}

func newPool(index *capacity.Index) pool {
	return pool{index: index, empty: capacity.New(capacity.Options{}), advertised: sets.New[v1.ResourceName]()}
}

func (p *pool) add(node *v1.Node) {
	p.index.SetNode(node)
	p.empty.SetNode(node)
	for _, a := range capacity.NewResources(node.Status.Allocatable).Other {
		p.advertised.Insert(a.Name)
	}
}

// lacks returns a resource that the pod asks for and no node has, or "". The
// index says Unknown for such a pod, as a DeviceClass might supply the resource.
// That is the rare case, so the prediction is that none does.
func (p *pool) lacks(r *capacity.Request) v1.ResourceName {
	for _, a := range r.Resources().Other {
		if !p.advertised.Has(a.Name) {
			return a.Name
		}
	}
	return ""
}

// pick returns the node that the scheduler would most likely choose, or "".
func (p *pool) pick(r *capacity.Request) string {
	if p.lacks(r) != "" {
		return ""
	}
	return p.index.Try(r)[0].Node
}

// openVirtual returns the virtual nodes that would take a pod as it is, sorted by name.
func (w *world) openVirtual(r *capacity.Request) []string {
	if w.virtual.lacks(r) != "" {
		return nil
	}
	names, _ := w.virtual.index.Candidates(r.IgnoringPods(), math.MaxInt)
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { _, blocked := w.state.Index.Blocks(r, name); return blocked })
}
