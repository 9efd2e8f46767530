package status

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Limit is one resource's part of a cap or a grant, in the units of Amounts.
type Limit struct {
	Resource v1.ResourceName `json:"resource"`
	Used     int64           `json:"used"`
	Max      int64           `json:"max"`
}

// Cap is a cap on a namespace, a workload or a target.
type Cap struct {
	Kind      string  `json:"kind"`
	Namespace string  `json:"namespace,omitempty"`
	Name      string  `json:"name"`
	Limits    []Limit `json:"limits"`
	// Error says why the cap cannot be read, in which case nothing spills under it.
	Error string `json:"error,omitempty"`
}

// Grant is a ResourceQuota that names priority classes. With no limits it is unlimited.
type Grant struct {
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	Classes   []string `json:"classes"`
	Pods      int64    `json:"pods"`
	Limits    []Limit  `json:"limits"`
}

func (c *collector) caps() {
	add := func(entry Cap, scope ledger.Subject, limit quantity.Cap, err error) {
		if err != nil {
			entry.Error = err.Error()
		}
		for _, b := range limit {
			entry.Limits = append(entry.Limits, Limit{b.Name, c.state.Caps.Used(scope, b.Name).All(), b.Max})
		}
		c.report.Caps = append(c.report.Caps, entry)
	}
	for _, set := range c.state.AdminCaps() {
		if set.Subject.IsTarget() || c.lists(set.Name) {
			add(Cap{Kind: set.Kind, Name: set.Name}, set.Subject, set.Limit, set.Err)
		}
	}
	for _, w := range slices.SortedFunc(maps.Keys(c.workloadCaps), workload.Workload.Compare) {
		limit, err := quantity.ParseCap(c.workloadCaps[w].text)
		add(Cap{Kind: w.Kind, Namespace: w.Namespace, Name: w.Name}, ledger.OfWorkload(w), limit, err)
	}
}

func (c *collector) grants() {
	for _, quota := range c.state.Quotas.All() {
		g := Grant{Namespace: quota.Namespace, Name: quota.Name, Classes: policy.GrantedClasses(quota)}
		if len(g.Classes) == 0 || !c.lists(quota.Namespace) {
			continue
		}
		used := c.state.Grants.UsedAt(c.state.Now())
		g.Pods = used(quota, v1.ResourcePods)
		for _, l := range quantity.QuotaLimits(quota, used) {
			g.Limits = append(g.Limits, Limit{l.Name, l.Used, l.Hard})
		}
		c.report.Grants = append(c.report.Grants, g)
	}
}
