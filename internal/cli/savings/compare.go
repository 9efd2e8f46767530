package savings

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file puts the tallies of the stages side by side, in a Report.

func (f *forecast) report(stages Stages[*tally]) *Report {
	r := &Report{Unpriced: []string{}, Targets: []Tier{}, Namespaces: []Namespace{}}
	var keys []tierKey
	fleet := f.state.Fleet()
	for _, pool := range fleet.Pools.List {
		keys = append(keys, tierKey{name: pool.Name})
	}
	for _, target := range fleet.Targets() {
		keys = append(keys, tierKey{target.Name, true})
	}
	keys = append(keys, tierKey{noTarget, true})
	of := func(key tierKey) Stages[paid] { return mapStages(stages, func(t *tally) paid { return t.tiers[key] }) }
	listed := len(f.Settings.Burst.Pools) // these are shown even with no node
	unused := func(key tierKey) bool { return of(key) == Stages[paid]{} }
	keys = append(keys[:listed], slices.DeleteFunc(keys[listed:], unused)...)

	r.notePrices(keys, of)
	if devices := f.unpricedDevices(); len(devices) > 0 { // they would seem to be free too
		r.Priced, r.Unpriced = false, append(r.Unpriced, devices...)
	}
	total := mapStages(stages, (*tally).total)
	for _, key := range keys {
		if each := (Tier{key.name, r.row(of(key))}); key.virtual {
			r.Targets = append(r.Targets, each)
		} else {
			r.Pools = append(r.Pools, Pool{Tier: each, Nodes: []Node{}})
		}
	}
	r.Total = r.row(total)
	r.SavingWithTodaysNodes = r.money(total.Now.cost - total.TodaysNodes.cost)
	r.SavingWithNewNodes = r.money(total.TodaysNodes.cost - total.NewNodes.cost)
	r.AtRisk = r.money(quantity.Add(f.supposed.repackedCost, f.supposed.uncreatedCost))
	r.addNodes(stages)
	r.addNamespaces(stages, f.Namespace)
	return r
}

// notePrices gives up on money if a tier with no price changes, since pods that went there would seem to be free.
func (r *Report) notePrices(keys []tierKey, of func(tierKey) Stages[paid]) {
	anyPriced, unpricedChanges := false, false
	for _, key := range keys {
		switch own := of(key); {
		case slices.ContainsFunc(own.All(), func(p paid) bool { return p.priced }):
			anyPriced = true
		case own != Stages[paid]{}:
			r.Unpriced = append(r.Unpriced, key.name)
			differs := func(p paid) bool {
				return p.Nodes != own.Now.Nodes || p.MilliCPU != own.Now.MilliCPU || key.virtual && p.Pods != own.Now.Pods
			}
			unpricedChanges = unpricedChanges || slices.ContainsFunc(own.All(), differs)
		}
	}
	r.Priced = anyPriced && !unpricedChanges
}

func (r *Report) row(stages Stages[paid]) Row {
	usage := func(p paid) Usage {
		p.Cost = r.money(p.cost)
		return p.Usage
	}
	return Row{mapStages(stages, usage), r.money(stages.Now.cost - stages.NewNodes.cost)}
}

// addNodes also sets the margin: the dearest node that comes or goes, in each pool.
func (r *Report) addNodes(stages Stages[*tally]) {
	all := maps.Clone(stages.Now.nodes)
	maps.Copy(all, stages.NewNodes.nodes)
	margins := map[string]int64{}
	names := slices.SortedFunc(maps.Keys(all), func(a, b string) int {
		_, aExists := stages.Now.nodes[a]
		_, bExists := stages.Now.nodes[b]
		if !aExists && !bExists { // they are numbered
			return cmp.Or(len(a)-len(b), cmp.Compare(a, b))
		}
		return cmp.Or(stages.Now.nodes[b].Nodes-stages.Now.nodes[a].Nodes, cmp.Compare(a, b))
	})
	for _, name := range names {
		n := all[name]
		full := mapStages(stages, func(t *tally) *int {
			if then, exists := t.nodes[name]; exists {
				return &then.percentFull
			}
			return nil
		})
		pool := &r.Pools[slices.IndexFunc(r.Pools, func(p Pool) bool { return p.Name == n.pool })]
		pool.Nodes = append(pool.Nodes, Node{name, n.MilliCPU, full})
		if full.Now == nil || full.NewNodes == nil {
			margins[n.pool] = max(margins[n.pool], n.cost)
		}
	}
	var margin int64
	for _, cost := range margins {
		margin = quantity.Add(margin, cost)
	}
	r.Margin = r.money(margin)
}

func (r *Report) addNamespaces(stages Stages[*tally], only string) {
	byNamespace := map[string][]workload.Workload{}
	for w := range sets.KeySet(stages.Now.workloads).Union(sets.KeySet(stages.NewNodes.workloads)) {
		if w.Namespace == cmp.Or(only, w.Namespace) {
			byNamespace[w.Namespace] = append(byNamespace[w.Namespace], w)
		}
	}
	for name, workloads := range byNamespace {
		namespace := Namespace{Name: name, Share: r.share(stages, workloads...)}
		for _, w := range workloads {
			namespace.Workloads = append(namespace.Workloads, Workload{w, r.share(stages, w)})
		}
		slices.SortFunc(namespace.Workloads, func(a, b Workload) int {
			return cmp.Or(a.compare(&b.Share), a.Compare(b.Workload))
		})
		r.Namespaces = append(r.Namespaces, namespace)
	}
	slices.SortFunc(r.Namespaces, func(a, b Namespace) int {
		return cmp.Or(a.compare(&b.Share), cmp.Compare(a.Name, b.Name))
	})
	if r.Priced && only == "" {
		unused := mapStages(stages, func(t *tally) Placement { return Placement{Cost: r.money(t.unused)} })
		r.UnusedRoom = &Share{unused, r.money(stages.Now.unused - stages.NewNodes.unused)}
	}
}

func (r *Report) share(stages Stages[*tally], workloads ...workload.Workload) Share {
	sums := mapStages(stages, func(t *tally) (sum placed) {
		for _, w := range workloads {
			sum = sum.plus(t.workloads[w].cost, t.workloads[w].in...)
		}
		return sum
	})
	return Share{mapStages(sums, r.placement), r.money(sums.Now.cost - sums.NewNodes.cost)}
}

func (r *Report) placement(sum placed) Placement {
	p := Placement{Cost: r.money(sum.cost)}
	for _, in := range sum.in {
		counts := &p.Pools
		if in.virtual {
			counts = &p.Targets
		}
		if *counts == nil {
			*counts = map[string]int{}
		}
		(*counts)[in.name] = in.pods
	}
	return p
}

// compare puts first what saves more, and then what has more pods in other tiers than now.
func (s *Share) compare(o *Share) int {
	if s.Saving != nil && s.Saving.PerHour != o.Saving.PerHour {
		return cmp.Compare(o.Saving.PerHour, s.Saving.PerHour)
	}
	return o.difference() - s.difference()
}

// difference sums how far each tier's count of pods is from today's.
func (s *Share) difference() (pods int) {
	for _, pair := range [...][2]map[string]int{{s.Now.Pools, s.NewNodes.Pools}, {s.Now.Targets, s.NewNodes.Targets}} {
		for name, now := range pair[0] {
			pods += max(now-pair[1][name], 0)
		}
		for name, then := range pair[1] {
			pods += max(then-pair[0][name], 0)
		}
	}
	return pods
}
