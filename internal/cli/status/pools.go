package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Pool is a group of real nodes.
type Pool struct {
	Name          string  `json:"name"`
	Interruptible bool    `json:"interruptible"`
	Nodes         int     `json:"nodes"`
	Allocatable   Amounts `json:"allocatable"`
	Requested     Amounts `json:"requested"`
	// CostPerHour is that of its nodes, used or not. It is nil if the pool has no price.
	CostPerHour *float64 `json:"costPerHour,omitzero"`
}

// Placed is where the pods of a workload that has opted in run, on real nodes.
type Placed struct {
	workload.Workload
	// Pods is by pool. CostPerHour is that of their requests, in the pools that have a price.
	Pods        map[string]int `json:"pods"`
	CostPerHour float64        `json:"costPerHour"`
	// BelowFloor counts the pods that it lacks on pools that are not interruptible.
	BelowFloor int `json:"belowFloor"`
	// Staying counts the pods that are not in the first pool they could use, by the reason.
	Staying map[blocker.Reason]int `json:"staying"`
}

// poolWants are what a plan of moves reads besides.
var poolWants = []source.Want{
	{Kind: "PriorityClass", Optional: true}, {Kind: "PodDisruptionBudget", Optional: true},
}

func amountsOf(r fit.Resources) Amounts {
	amounts := Amounts{}
	maps.Insert(amounts, r.All())
	return amounts
}

func (c *collector) pools() {
	facts := c.state.MoveFacts()
	if len(facts.Nodes) == 0 {
		return
	}
	for _, use := range facts.PoolUse() {
		pool := Pool{
			Name: use.Pool.Name, Interruptible: use.Pool.Interruptible, Nodes: use.Nodes,
			Allocatable: amountsOf(use.Allocatable), Requested: amountsOf(use.Requested),
		}
		if use.Pool.Priced() {
			pool.CostPerHour = new(quantity.Money(use.Pool.Cost(use.Allocatable)))
		}
		c.report.Pools = append(c.report.Pools, pool)
	}

	reasons, below := policy.WhyInPools(facts, policy.NewMoveMemory()), policy.BelowFloor(facts)
	all, costs := map[workload.Workload]*Placed{}, map[workload.Workload]int64{}
	for _, n := range facts.Nodes {
		for _, pod := range n.Pods {
			if pod.Daemon || !c.lists(pod.Key.Namespace) || !policy.OptedIn(facts.Namespace(pod.Key.Namespace)) {
				continue
			}
			w := pod.Workload
			if all[w] == nil {
				all[w] = &Placed{Workload: w, Pods: map[string]int{}, BelowFloor: below[w], Staying: map[blocker.Reason]int{}}
			}
			all[w].Pods[n.Pool.Name]++
			costs[w] = quantity.Add(costs[w], n.Pool.Cost(pod.Requests()))
			if why := reasons[pod.UID]; why.Blocks() {
				all[w].Staying[cmp.Or(why.Kind.Reason(), "Moving")]++
			}
		}
	}
	for _, w := range slices.SortedFunc(maps.Keys(all), workload.Workload.Compare) {
		all[w].CostPerHour = quantity.Money(costs[w])
		c.report.Placed = append(c.report.Placed, *all[w])
	}
}

func (r *Report) printPools(p *term.Printer) {
	if len(r.Pools) == 0 {
		return
	}
	var rows [][]term.Cell
	header := []string{"WORKLOAD"}
	for _, pool := range r.Pools {
		row := term.Cells(pool.Name, strconv.Itoa(pool.Nodes), short(v1.ResourcePods, pool.Requested[v1.ResourcePods]))
		for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
			cell := term.Bar(pool.Requested[name], pool.Allocatable[name])
			cell.Text += " of " + short(name, pool.Allocatable[name])
			if pool.Nodes == 0 {
				cell = term.Cell{Text: "-"}
			}
			row = append(row, cell)
		}
		cost := term.Cell{Text: "-"}
		if pool.CostPerHour != nil {
			cost.Text = term.Money(*pool.CostPerHour)
		}
		rows, header = append(rows, append(row, cost)), append(header, strings.ToUpper(pool.Name))
	}
	section(p, "", rows, "POOL", "NODES", "PODS", "CPU", "MEMORY", "COST/HOUR")

	rows = nil
	for _, w := range r.Placed {
		row := term.Cells(w.Qualified())
		for _, pool := range r.Pools {
			row = append(row, term.Cell{Text: strconv.Itoa(w.Pods[pool.Name])})
		}
		row = append(row, term.Cells(term.Money(w.CostPerHour), counts(w.Staying))...)
		if w.BelowFloor > 0 {
			row = append(row, term.Cell{Text: fmt.Sprintf("%d below its floor", w.BelowFloor), Colour: term.Red})
		}
		rows = append(rows, row)
	}
	header = append(header, "COST/HOUR", "STAYING", "")
	section(p, "No pod of a namespace that has opted in runs in a pool.", rows, header...)
}
