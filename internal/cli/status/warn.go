package status

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// IfEnforced is what burst.mode enforce would do with the pods that are pending in warn mode.
type IfEnforced struct {
	// Spending counts all the pods that it would place, and Unpriced those of them whose cost is not known.
	Spending
	Unpriced  int          `json:"unpriced"`
	Workloads []WouldPlace `json:"workloads"`
}

// WouldPlace is a workload's pending pods that would go to one target, or to one tainted pool.
type WouldPlace struct {
	destination
	Pods int `json:"pods"`
	// CostPerHour is nil if there is no price.
	CostPerHour *float64 `json:"costPerHour,omitzero"`
}

type destination struct {
	workload.Workload
	Target string `json:"target,omitempty"`
	Pool   string `json:"pool,omitempty"`
}

// warnWants are what the decision on a pending pod reads besides.
var warnWants = []source.Want{
	{Kind: "Job", Optional: true}, {Kind: "NetworkPolicy", Optional: true}, {Kind: "Service", Optional: true},
}

func (c *collector) warns() bool { return c.state.Settings().Burst.Mode == config.Warn }

// ifEnforced decides on the pending pods as the leader has. From then on those that would spill count against the caps.
func (c *collector) ifEnforced() {
	if !c.warns() {
		return
	}
	var all IfEnforced
	spending, priced := map[destination]Spending{}, map[destination]bool{}
	for _, p := range source.Stranded(c.state) {
		d, _ := c.state.Rescue(p, source.AttemptNow(&p.Pod, c.state.Now()))
		to := destination{Workload: p.Workload}
		switch {
		case !c.lists(p.Key.Namespace):
			continue
		case d.Target != nil:
			to.Target = d.Target.Name
		case d.Pool != nil:
			to.Pool = d.Pool.Name
		default:
			continue
		}
		cost, hasPrice := d.Cost(&p.Pod)
		spending[to], priced[to], all.Spending = spending[to].plus(1, cost), hasPrice, all.plus(1, cost)
	}
	for _, to := range slices.SortedFunc(maps.Keys(spending), func(a, b destination) int {
		return cmp.Or(a.Compare(b.Workload), cmp.Compare(a.Target, b.Target), cmp.Compare(a.Pool, b.Pool))
	}) {
		row := WouldPlace{destination: to, Pods: spending[to].Pods}
		if priced[to] {
			row.CostPerHour = new(spending[to].PerHour)
		} else {
			all.Unpriced += row.Pods
		}
		all.Workloads = append(all.Workloads, row)
	}
	if !c.report.Limited { // a tenant's virtual nodes are made up
		c.report.IfEnforced = &all
	}
}

func (r *Report) printIfEnforced(p *term.Printer) {
	all := r.IfEnforced
	if all == nil {
		return
	}
	var rows [][]term.Cell
	for _, w := range all.Workloads {
		to, cost := "target "+w.Target, "-"
		if w.Pool != "" {
			to = "pool " + w.Pool
		}
		if w.CostPerHour != nil {
			cost = term.Money(*w.CostPerHour)
		}
		rows = append(rows, term.Cells(w.Qualified(), to, strconv.Itoa(w.Pods), cost))
	}
	const opening = "burst.mode is warn. Enforce would place "
	section(p, opening+"no pending pod.", rows, "IF ENFORCED", "GOES TO", "PODS", "COST/HOUR")
	switch pods, cost := term.Count(all.Pods, "pending pod"), term.Money(all.PerHour); {
	case all.Pods == 0:
	case all.Unpriced == 0:
		p.Line(term.Plain, opening+"%s, for %s an hour.", pods, cost)
	case all.Unpriced == all.Pods:
		p.Line(term.Plain, opening+"%s, where no price is set.", pods)
	default:
		p.Line(term.Plain, opening+"%s, for %s an hour and %d with no price.", pods, cost, all.Unpriced)
	}
	if len(r.Pools) > 1 {
		p.Line(term.Plain, "To see what moving the running pods between pools would save, run spillway savings.")
	}
}
