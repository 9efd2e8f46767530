package status

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/cluster"
)

// Team is what the pods of a team's namespaces cost now, wherever there is a price.
type Team struct {
	// Name is cluster.NoTeam for the namespaces that lack the label.
	Name       string   `json:"name"`
	Namespaces []string `json:"namespaces"`
	// Spending is the sum of Targets and Pools.
	Spending
	Targets Spending `json:"targets"`
	// Pools is by the pods' requests, so it leaves out the room that no pod asks for.
	Pools Spending `json:"pools"`
}

// teams counts every pod, also a DaemonSet's and those of namespaces that have not opted in, since all are paid for.
func (c *collector) teams() {
	if c.state.Settings().Burst.TeamLabel == "" || c.report.Limited {
		return
	}
	onTargets, inPools := map[string]Spending{}, map[string]Spending{}
	for _, cost := range c.report.Costs {
		onTargets[cost.Namespace] = cost.Spending
	}
	for _, n := range c.state.PoolNodes() {
		for _, pod := range n.Pods {
			if ns := pod.Key.Namespace; n.Pool.Priced() && c.lists(ns) && c.state.Shadow(pod.Key) == nil {
				inPools[ns] = inPools[ns].plus(1, n.Pool.Cost(pod.Requests()))
			}
		}
	}
	namespaces := slices.AppendSeq(slices.Collect(maps.Keys(onTargets)), maps.Keys(inPools))
	slices.Sort(namespaces)
	teams := map[string]Team{}
	for _, ns := range slices.Compact(namespaces) {
		name := c.state.TeamOf(ns)
		t := teams[name]
		t.Name, t.Namespaces = name, append(t.Namespaces, ns)
		t.add(onTargets[ns], inPools[ns])
		teams[name] = t
	}
	c.report.Teams = slices.SortedFunc(maps.Values(teams), func(a, b Team) int {
		return cmp.Or(cmp.Compare(b.exact, a.exact), cmp.Compare(a.Name, b.Name))
	})
}

func (t *Team) add(targets, pools Spending) {
	t.Targets, t.Pools = t.Targets.and(targets), t.Pools.and(pools)
	t.Spending = t.Targets.and(t.Pools)
}

func (r *Report) teamRows() (rows [][]term.Cell) {
	add := func(t *Team, namespaces string) {
		rows = append(rows, term.Cells(t.Name, strconv.Itoa(t.Pods),
			term.Money(t.Pools.PerHour), term.Money(t.Targets.PerHour), term.Money(t.PerHour), namespaces))
	}
	all := Team{Name: "(all)"} // "all" could be a team's name
	for _, t := range r.Teams {
		if t.Name == cluster.NoTeam {
			t.Name = "(no team)"
		}
		add(&t, term.Some(t.Namespaces))
		all.add(t.Targets, t.Pools)
	}
	if len(r.Teams) > 1 {
		add(&all, "")
	}
	return rows
}
