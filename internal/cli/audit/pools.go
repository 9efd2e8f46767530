package audit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/tier"
)

// Conflict is a setting of a node autoscaler that works against the order of the pools.
type Conflict struct {
	// Object is the NodePool or the Deployment that has it.
	Object  string `json:"object"`
	Setting string `json:"setting"`
	Effect  string `json:"effect"`
}

// nodePool is what bears on the order in one of Karpenter's.
type nodePool struct {
	name       string
	Weight     int
	Disruption struct{ ConsolidateAfter string }
	Template   struct {
		Metadata struct{ Labels map[string]string }
		Spec     struct{ Requirements []v1.NodeSelectorRequirement }
	}
}

func (a *auditor) addNodePool(object *manifest.NodePool) {
	pool := nodePool{name: "NodePool " + object.Name}
	if err := json.Unmarshal(object.Spec.Raw, &pool); err != nil {
		a.Notices.Note(fmt.Sprintf("the %s is left out, since its spec cannot be read: %v", pool.name, err))
		return
	}
	template := &pool.Template.Metadata
	template.Labels = labels.Merge(template.Labels, labels.Set{"karpenter.sh/nodepool": object.Name})
	a.nodePools = append(a.nodePools, pool)
}

// ranks returns the first and the last pool that its nodes could be in.
func (p *nodePool) ranks(pools tier.Pools) (first, last int) {
	const capacityType = "karpenter.sh/capacity-type"
	fixed, kinds := labels.Set(p.Template.Metadata.Labels), []string{"reserved", "spot", "on-demand"}
	for _, r := range p.Template.Spec.Requirements {
		listed := func(kind string) bool { return slices.Contains(r.Values, kind) }
		switch in := r.Operator == v1.NodeSelectorOpIn; {
		case r.Key == capacityType && in && len(r.Values) > 0:
			kinds = r.Values
		case r.Key == capacityType && r.Operator == v1.NodeSelectorOpNotIn:
			kinds = slices.DeleteFunc(slices.Clone(kinds), listed)
		case in && len(r.Values) == 1:
			fixed = labels.Merge(fixed, labels.Set{r.Key: r.Values[0]})
		}
	}
	first = len(pools.List)
	for _, kind := range kinds {
		node := metav1.ObjectMeta{Labels: labels.Merge(fixed, labels.Set{capacityType: kind})}
		rank := pools.Of(&v1.Node{ObjectMeta: node}).Rank
		first, last = min(first, rank), max(last, rank)
	}
	return first, last
}

func (a *auditor) conflict(object, setting, effect string) {
	a.report.Conflicts = append(a.report.Conflicts, Conflict{object, setting, effect})
}

// auditPools fails no audit. A pool may be sold out, or an autoscaler may be meant to keep its nodes.
func (a *auditor) auditPools() {
	pools := a.state.Fleet().Pools
	if !pools.Listed() {
		return
	}
	for _, use := range a.state.MoveFacts().PoolUse() {
		if use.Nodes == 0 {
			a.report.EmptyPools = append(a.report.EmptyPools, EmptyTarget{use.Pool.Name, use.Pool.Selects()})
		}
	}
	for _, p := range a.nodePools {
		first, last := p.ranks(pools)
		outweighs := func(o nodePool) bool {
			earliest, _ := o.ranks(pools)
			return earliest < first && o.Weight < p.Weight
		}
		if i := slices.IndexFunc(a.nodePools, outweighs); i >= 0 {
			a.conflict(p.name, fmt.Sprint("weight: ", p.Weight), "it is tried before the cheaper "+a.nodePools[i].name)
		}
		if last > 0 && p.Disruption.ConsolidateAfter == "Never" {
			a.conflict(p.name, "consolidateAfter: Never", "the nodes that Spillway empties stay")
		}
	}
	slices.SortStableFunc(a.report.Conflicts, func(x, y Conflict) int { return cmp.Compare(x.Object, y.Object) })
}

// auditClusterAutoscaler takes any Deployment.
func (a *auditor) auditClusterAutoscaler(d *appsv1.Deployment) {
	for _, c := range d.Spec.Template.Spec.Containers {
		image, _, _ := strings.Cut(path.Base(c.Image), ":")
		if image != "cluster-autoscaler" || !a.state.Fleet().Pools.Ordered() {
			continue
		}
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		flags.SetOutput(io.Discard)
		flags.ParseErrorsAllowlist.UnknownFlags = true
		expanders := flags.StringSlice("expander", []string{"(the default)"}, "")
		scalesDown := flags.Bool("scale-down-enabled", true, "")
		cutoff := flags.Int("expendable-pods-priority-cutoff", policy.ShadowPriority, "")
		if flags.Parse(slices.Concat(c.Command, c.Args)) != nil { // a value may come from a variable
			continue
		}
		object := "Deployment " + d.Namespace + "/" + d.Name
		if first := (*expanders)[:min(len(*expanders), 1)]; !slices.ContainsFunc(first, followsPrice) {
			a.conflict(object, "--expander="+strings.Join(*expanders, ","),
				"it may add a dearer node first; begin with priority")
		}
		if !*scalesDown {
			a.conflict(object, "--scale-down-enabled=false", "the nodes that Spillway empties stay")
		}
		if *cutoff > policy.ShadowPriority {
			a.conflict(object, fmt.Sprint("--expendable-pods-priority-cutoff=", *cutoff), "it adds no node for a shadow")
		}
	}
}

func followsPrice(expander string) bool {
	return slices.Contains([]string{"priority", "price", "grpc"}, expander)
}
