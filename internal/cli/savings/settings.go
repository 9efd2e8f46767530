package savings

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

// This file has the settings that a forecast supposes.

// onDemand takes the nodes of no other kind, since clouds seldom mark those.
var onDemand = config.Pool{Name: "on-demand"}

// enforcing returns the settings with every feature that moves pods turned from warn to enforce. They have a pool,
// since a state keeps the pods on real nodes only then.
func enforcing(given *config.Settings) *config.Settings {
	settings := *given
	burst := &settings.Burst
	burst.Mode = config.Enforce
	if burst.ScaleUp.On() {
		burst.ScaleUp.Mode = config.Enforce
	}
	if len(burst.Pools) == 0 {
		burst.Pools = []config.Pool{onDemand}
	}
	return &settings
}

// findPools gives the copy a pool for each kind of node that it has, and returns those as a settings file.
func (f *forecast) findPools() string {
	var nodes []*v1.Node
	for _, n := range f.state.PoolNodes() {
		nodes = append(nodes, f.nodes[n.Name])
	}
	var kinds []config.Pool
	for _, kind := range provider.PrepaidKinds {
		kinds = append(kinds, config.Pool{Name: kind.Name, NodeSelector: kind.Key + "=" + kind.Value})
	}
	kinds = append(kinds, config.Pool{Name: provider.Spot, Preset: provider.Spot})
	all := tier.NewPools(kinds)
	pools := slices.DeleteFunc(kinds, func(kind config.Pool) bool {
		return !slices.ContainsFunc(nodes, func(node *v1.Node) bool { return all.Of(node).Name == kind.Name })
	})

	settings := *f.Settings
	settings.Burst.Pools = slices.Concat(pools, []config.Pool{onDemand})
	f.Settings = &settings
	f.state.SetSettings(f.Settings)
	return f.starterSettings(nodes)
}

func (f *forecast) starterSettings(nodes []*v1.Node) string {
	var text strings.Builder
	field := func(key, value string) {
		if value != "" {
			fmt.Fprintf(&text, "    %s: %s\n", key, value)
		}
	}
	price := `""    # an hour of a core and of a GiB, as ` + examplePrice
	if slices.ContainsFunc(nodes, hasExtendedResource) {
		price += "; a GPU has its own, as nvidia.com/gpu=PRICE"
	}
	text.WriteString("burst:\n  pools:\n")
	for _, pool := range f.Settings.Burst.Pools {
		text.WriteString("  - name: " + pool.Name + "\n")
		field("preset", pool.Preset)
		field("nodeSelector", pool.NodeSelector)
		field("price", price)
	}
	if targets := f.state.Fleet().Reported(); len(f.Settings.Burst.Targets) == 0 && len(targets) > 0 {
		text.WriteString("  targets:\n")
		for _, target := range targets { // each is a preset
			text.WriteString("  - name: " + target.Name + "\n")
			field("preset", target.Name)
			field("price", price)
		}
	}
	return text.String()
}

// examplePrice shows the form, and no figure that could be taken for a real one.
const examplePrice = "cpu=PRICE,memory=PRICE"

func hasExtendedResource(node *v1.Node) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(node.Status.Allocatable)), fit.IsExtended)
}

func (f *forecast) checkOptions() error {
	pools := f.state.Fleet().Pools
	for _, name := range f.Fixed {
		if pools.Named([]string{name}) == 0 {
			return fmt.Errorf("--fixed: there is no pool %q; the pools are %s",
				name, strings.Join(pools.Names(pools.All()), ", "))
		}
	}
	if f.Namespace != "" && !f.withPods.Has(f.Namespace) {
		return fmt.Errorf("--namespace: the cluster has no pod in the namespace %q", f.Namespace)
	}
	return nil
}
