package tier

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

// Pool is a part of the real nodes. It never changes.
type Pool struct {
	Name string
	// Rank is its position among the Pools, and names it to the engine.
	Rank          int
	Interruptible bool

	spec  config.Pool
	price quantity.Price
	// A node must meet all of selector, and one of marks if there are any. Those are the preset's.
	selector, marks []v1.NodeSelectorRequirement
	// tolerations are for every taint that its nodes may have.
	tolerations []v1.Toleration
}

// Pools divides the real nodes, the cheapest first. Its last pool takes every node that is left.
type Pools struct {
	List []*Pool
	// inUse has those of the preset's keys that some node has had. Pods get no affinity for another cloud's, which an
	// autoscaler may refuse.
	inUse sets.Set[string]
	// seenSpot is set once a spot node has shown which cloud's toleration is needed.
	seenSpot bool
}

// OtherPool is the name of the nodes that no pool of the settings matches. It is no valid name there.
const OtherPool = "(other)"

// NewPools reads settings that have passed validation.
func NewPools(specs []config.Pool) (all Pools) {
	for _, spec := range specs {
		p := &Pool{Name: spec.Name, Rank: len(all.List), spec: spec, tolerations: spec.Tolerations}
		p.Interruptible = ptr.Deref(spec.Interruptible, spec.Preset == provider.Spot)
		p.price, _ = quantity.ParsePrice(spec.Price)
		requirements, _ := labels.ParseToRequirements(spec.NodeSelector)
		for _, r := range requirements {
			p.selector = append(p.selector, asNodeRequirement(r))
		}
		if spec.Preset == provider.Spot {
			p.marks = provider.SpotLabels
		}
		if p.marks != nil && len(spec.Tolerations) == 0 {
			p.tolerations = provider.SpotTolerations
		}
		all.List = append(all.List, p)
	}
	if len(specs) == 0 || !all.List[len(specs)-1].takesTheRest() {
		all.List = append(all.List, &Pool{Name: OtherPool, Rank: len(specs)})
	}
	return all
}

func (p *Pool) takesTheRest() bool { return len(p.selector)+len(p.marks) == 0 }

// Ordered reports whether one real node can come before another.
func (all Pools) Ordered() bool { return len(all.List) > 1 }

// Listed reports whether the settings have any pool.
func (all Pools) Listed() bool { return all.List[0].Name != OtherPool }

// Of returns a real node's pool.
func (all Pools) Of(node *v1.Node) *Pool {
	meets := func(r v1.NodeSelectorRequirement) bool { return meets(node.Labels, r) }
	fails := func(r v1.NodeSelectorRequirement) bool { return !meets(r) }
	return all.List[slices.IndexFunc(all.List, func(p *Pool) bool {
		return !slices.ContainsFunc(p.selector, fails) && (p.marks == nil || slices.ContainsFunc(p.marks, meets))
	})]
}

// IsControlPlane reports whether a node has kubeadm's mark for one. No autoscaler adds or removes such a node.
func IsControlPlane(node *v1.Node) bool {
	_, has := node.Labels["node-role.kubernetes.io/control-plane"]
	return has
}

// Seeing returns the pools once a real node has been seen, and whether that has changed them.
func (all Pools) Seeing(node *v1.Node) (_ Pools, changed bool) {
	if !slices.ContainsFunc(all.List, func(p *Pool) bool { return p.marks != nil }) {
		return all, false
	}
	for _, mark := range provider.SpotLabels {
		_, labelled := node.Labels[mark.Key]
		tainted := slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == mark.Key })
		if (labelled || tainted) && !all.inUse.Has(mark.Key) {
			all.inUse, changed = all.inUse.Clone().Insert(mark.Key), true
		}
		if !all.seenSpot && meets(node.Labels, mark) {
			all.seenSpot, changed = true, true
		}
	}
	return all, changed
}

// Where returns the pools that pass a test.
func (all Pools) Where(passes func(*Pool) bool) (pools fit.Pools) {
	for _, p := range all.List {
		if passes(p) {
			pools |= fit.OnePool(p.Rank)
		}
	}
	return pools
}

// All returns every pool.
func (all Pools) All() fit.Pools { return fit.PoolsBefore(len(all.List)) }

// Stable returns the pools that are not interruptible.
func (all Pools) Stable() fit.Pools { return all.Where(func(p *Pool) bool { return !p.Interruptible }) }

// Named returns the pools of these names.
func (all Pools) Named(names []string) fit.Pools {
	return all.Where(func(p *Pool) bool { return slices.Contains(names, p.Name) })
}

// Names undoes Named.
func (all Pools) Names(pools fit.Pools) (names []string) {
	for rank := range pools.All {
		names = append(names, all.List[rank].Name)
	}
	return names
}

// Tolerations returns those that open some pools' nodes.
func (all Pools) Tolerations(pools fit.Pools) (list []v1.Toleration) {
	for rank := range pools.All {
		p := all.List[rank]
		for _, t := range p.tolerations {
			if len(p.spec.Tolerations) > 0 || !all.seenSpot || all.inUse.Has(t.Key) {
				list = append(list, t)
			}
		}
	}
	return list
}

// AskedForBy returns the pools whose taint a pod's own tolerations name.
func (all Pools) AskedForBy(pod *v1.Pod) fit.Pools {
	given := strings.Fields(pod.Annotations[names.AddedTolerations])
	named := func(t v1.Toleration) bool {
		return !slices.Contains(given, t.Key) &&
			slices.ContainsFunc(pod.Spec.Tolerations, func(own v1.Toleration) bool { return own.Key == t.Key })
	}
	return all.Where(func(p *Pool) bool { return slices.ContainsFunc(p.tolerations, named) })
}

// Selects says how a pool picks its nodes.
func (p *Pool) Selects() string {
	switch {
	case p.takesTheRest():
		return "every other real node"
	case p.marks == nil:
		return p.spec.NodeSelector
	}
	return strings.TrimSuffix("the preset "+p.spec.Preset+" and "+p.spec.NodeSelector, " and ")
}

// Priced reports whether the pool has a price.
func (p *Pool) Priced() bool { return p.price != nil }

// Prices reports whether the pool's price names a resource.
func (p *Pool) Prices(name v1.ResourceName) bool {
	_, named := p.price.Rate(name)
	return named
}

// Cost returns what an hour of some of the pool's room costs, as an amount of quantity.Cost.
func (p *Pool) Cost(room fit.Resources) int64 { return costOf(room, p.price) }

func costOf(room fit.Resources, price quantity.Price) (cost int64) {
	for name, amount := range room.All() {
		cost = quantity.Add(cost, price.Of(name, amount))
	}
	return cost
}
