// Package tier sorts a cluster's nodes into one ordered list of tiers, the cheapest first: the real nodes, pool by
// pool, and then each target of the settings. It is the one place that knows which nodes are virtual.
package tier

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

// Tier is a set of nodes with a rank, a price, and rules for what they can run. It never changes.
type Tier struct {
	Name string
	// Rank is its position in the List, and names it to the engine.
	Rank int
	// Cap is nil if the tier has none.
	Cap quantity.Cap

	// price is nil if the tier has none.
	price               quantity.Price
	labels, annotations map[string]string
	spec                config.Target
	// listed is false for a preset that is a target only because the settings list none.
	listed bool
	// pools divides the first tier.
	pools Pools
	// A target has at least one of these.
	preset   *provider.Preset
	selector labels.Selector
}

// First is the rank of the tier where pods should run.
const First = 0

// List is all tiers, by rank.
type List []*Tier

// NewList reads settings that have passed validation, which is why it can drop parse errors.
func NewList(burst *config.Burst) List {
	specs := burst.Targets
	if len(specs) == 0 {
		for _, name := range provider.Names() {
			specs = append(specs, config.Target{Name: name, Preset: name})
		}
	}
	list := List{{Name: "real", Rank: First, pools: NewPools(burst.Pools)}}
	for _, spec := range specs {
		t := &Tier{
			Name: spec.Name, Rank: len(list), spec: spec, listed: len(burst.Targets) > 0,
			preset: provider.Named(spec.Preset), labels: toMap(spec.Labels), annotations: toMap(spec.Annotations),
		}
		if t.preset != nil {
			t.labels = labels.Merge(t.preset.PodLabels, t.labels)
		}
		if spec.NodeSelector != "" {
			t.selector, _ = labels.Parse(spec.NodeSelector)
		}
		t.Cap, _ = quantity.ParseCap(spec.Limit)
		t.price, _ = quantity.ParsePrice(spec.Price)
		list = append(list, t)
	}
	return list
}

func toMap(pairs []string) map[string]string {
	m := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		m[key] = value
	}
	return m
}

// Targets returns the tiers of virtual nodes, in order.
func (l List) Targets() []*Tier { return l[First+1:] }

// Target returns the target of that name, or nil.
func (l List) Target(name string) *Tier {
	return l.firstTarget(func(t *Tier) bool { return t.Name == name })
}

func (l List) firstTarget(matches func(*Tier) bool) *Tier {
	if i := slices.IndexFunc(l.Targets(), matches); i >= 0 {
		return l.Targets()[i]
	}
	return nil
}

// targetOf returns a virtual node's target, if any, and its preset. For a real node the preset is nil.
func (l List) targetOf(node *v1.Node) (*Tier, *provider.Preset) {
	preset := provider.Recognise(node)
	if preset != nil && preset.Foreign {
		return nil, preset
	}
	target := l.firstTarget(func(t *Tier) bool {
		if t.selector != nil {
			return t.selector.Matches(labels.Set(node.Labels))
		}
		return t.preset == preset
	})
	if target == nil && preset != nil {
		// No target names the most specific preset, so the node goes to one that it resembles.
		target = l.firstTarget(func(t *Tier) bool {
			eitherIsGeneric := t.preset == provider.Generic || preset == provider.Generic
			return t.selector == nil && (eitherIsGeneric && t.preset.Resembles(node) || t.preset.SharesNodesOf == preset)
		})
	}
	if target == nil {
		return nil, preset
	}
	return target, target.presetFor(preset)
}

// presetFor returns the preset that applies to a node of the target. recognised is the node's own, or nil.
func (t *Tier) presetFor(recognised *provider.Preset) *provider.Preset {
	if t.preset != nil && t.preset != provider.Generic { // generic does not lift a known provider's limits
		return t.preset
	}
	return cmp.Or(recognised, provider.Generic)
}

// Selects says how a target picks its nodes.
func (t *Tier) Selects() string { return cmp.Or(t.spec.NodeSelector, "the preset "+t.spec.Preset) }

// Rank returns that of a node's tier. v is nil for a real node. Those of no target come after all tiers.
func (l List) Rank(v *VirtualNode) int {
	switch {
	case v == nil:
		return First
	case v.Target == nil:
		return len(l)
	}
	return v.Target.Rank
}

// Preference is Rank for a scheduler, which tries the nodes that are not ready last of all.
func (l List) Preference(v *VirtualNode) int {
	if v != nil && !v.Ready {
		return len(l) + 1
	}
	return l.Rank(v)
}

// LabelsFor returns a pod's labels once it has spilled here.
func (t *Tier) LabelsFor(pod *v1.Pod) map[string]string {
	merged := labels.Merge(t.labels, pod.Labels)
	merged[names.Spilled] = "true"
	return merged
}

// AnnotationsFor returns a pod's annotations once it has spilled here, but for the reason.
func (t *Tier) AnnotationsFor(pod *v1.Pod) map[string]string {
	merged := labels.Merge(t.annotations, pod.Annotations)
	merged[names.Target] = t.Name
	return merged
}
