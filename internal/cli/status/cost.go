package status

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Cost is what a namespace's pods on targets with a price cost now.
type Cost struct {
	Namespace string `json:"namespace"`
	Spending
	// Workloads has the dearest first.
	Workloads []WorkloadCost `json:"workloads"`
}

// WorkloadCost is one workload's part of a Cost.
type WorkloadCost struct {
	workload.Workload
	Spending
}

// Spending is some pods, and their cost.
type Spending struct {
	Pods    int     `json:"pods"`
	PerHour float64 `json:"costPerHour"`
	// exact is PerHour as an amount of quantity.Cost.
	exact int64
}

func (s Spending) plus(pods int, cost int64) Spending {
	exact := quantity.Add(s.exact, cost)
	return Spending{s.Pods + pods, quantity.Money(exact), exact}
}

func (s Spending) and(other Spending) Spending { return s.plus(other.Pods, other.exact) }

func (c *collector) costs() {
	byWorkload := map[workload.Workload]Spending{}
	for p, share := range c.state.Billed {
		if c.lists(p.Key.Namespace) && c.state.Fleet().BilledAs(p.Node, p.Target).Priced() {
			byWorkload[p.Workload] = byWorkload[p.Workload].plus(1, share.Cost)
		}
	}
	var costs []Cost
	for _, w := range slices.SortedFunc(maps.Keys(byWorkload), func(a, b workload.Workload) int {
		dearestFirst := cmp.Compare(byWorkload[b].exact, byWorkload[a].exact)
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), dearestFirst, a.Compare(b))
	}) {
		if len(costs) == 0 || costs[len(costs)-1].Namespace != w.Namespace {
			costs = append(costs, Cost{Namespace: w.Namespace})
		}
		last, s := &costs[len(costs)-1], byWorkload[w]
		last.Spending, last.Workloads = last.and(s), append(last.Workloads, WorkloadCost{w, s})
	}
	c.report.Costs = costs
}

func (r *Report) costRows() (rows [][]term.Cell) {
	add := func(namespace, workload string, s Spending) {
		rows = append(rows, term.Cells(namespace, workload, strconv.Itoa(s.Pods), term.Money(s.PerHour)))
	}
	for _, c := range r.Costs {
		for _, w := range c.Workloads {
			add(c.Namespace, w.String(), w.Spending)
		}
		if len(c.Workloads) > 1 {
			add(c.Namespace, "all", c.Spending)
		}
	}
	return rows
}
