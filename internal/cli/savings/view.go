package savings

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file puts a Report in words and tables, once for the terminal and the page.

// view is all that either shows, but for the page's picture.
type view struct {
	Headline string
	// Details say where the headline comes from.
	Details          []string
	Tiers, Workloads table
	Blockers         []blockerView
	// MoreBlockers and PriceHint may be empty.
	MoreBlockers, PriceHint string
}

type table struct {
	Header []string
	Rows   [][]string
	// More says what the rows leave out, if anything.
	More string
}

type blockerView struct{ Keeps, Pods, Says, Cure string }

var stageTitles = []string{"Now", "With today's nodes", "With new nodes"}

// limits bound the lists, whose whole is in the JSON.
type limits struct{ namespaces, workloadsEach, blockers int }

func (r *Report) view(most limits) view {
	v := view{Tiers: r.tierTable(), Workloads: r.workloadTable(most), PriceHint: r.priceHint()}
	v.Headline, v.Details = r.headline()
	for _, b := range r.Blockers[:min(len(r.Blockers), most.blockers)] {
		v.Blockers = append(v.Blockers, blockerView{b.keeps(), whose(b.Workloads), b.Says, b.Cure})
	}
	if more := len(r.Blockers) - len(v.Blockers); more > 0 {
		v.MoreBlockers = "-o json lists " + term.Count(more, "more cause") + "."
	}
	return v
}

func (r *Report) headline() (_ string, details []string) {
	today, later := r.changes()
	if today == (changes{}) && later == (changes{}) && (!r.Priced || r.Total.Saving.PerHour == 0) {
		if slices.ContainsFunc(r.Blockers, func(b Blocker) bool { return b.canOptIn }) {
			details = []string{"Some namespaces have not opted in. Add --all-namespaces to see what they would save."}
		}
		return "Nothing can be saved with these settings.", details
	}
	if !r.Priced {
		return "Prices are missing, so this report counts nodes, cores and memory.",
			[]string{"With today's nodes: " + today.String() + ".", "With new nodes: " + later.String() + "."}
	}

	details = []string{
		"With today's nodes: " + saves(r.SavingWithTodaysNodes) + " (" + today.String() + ").",
		"With new nodes: " + saves(r.SavingWithNewNodes) + " (" + later.String() + ").",
	}
	if r.SavingWithNewNodes.PerHour < 0 {
		details = append(details,
			"The new nodes cost more than they free. Set burst.scaleUp.mode to disabled to ask for none.")
	}
	saving, now := r.Total.Saving, r.Total.Now.Cost
	switch {
	case saving.PerHour > 0:
		return fmt.Sprintf("Spillway would save %s a month (%s an hour), or %.0f%% of the %s that the cluster costs now.",
			perMonth(saving), perHour(saving), 100*saving.PerHour/now.PerHour, perMonth(now)), details
	case saving.PerHour < 0:
		more := &Money{-saving.PerHour, -saving.PerMonth}
		return fmt.Sprintf("Nothing can be saved with these settings: they would cost %s a month (%s an hour) more.",
			perMonth(more), perHour(more)), details
	}
	return "Nothing can be saved with these settings.", details
}

func saves(m *Money) string {
	if m.PerHour < 0 {
		return "costs " + perMonth(&Money{PerMonth: -m.PerMonth}) + " a month more"
	}
	return "saves " + perMonth(m) + " a month"
}

// changes are those from one stage to the next.
type changes struct{ added, removed, virtualPods int }

func (r *Report) changes() (today, later changes) {
	for _, pool := range r.Pools {
		for _, n := range pool.Nodes {
			today.addNode(n.Now, n.TodaysNodes)
			later.addNode(n.TodaysNodes, n.NewNodes)
		}
	}
	for _, target := range r.Targets {
		today.virtualPods += target.TodaysNodes.Pods - target.Now.Pods
		later.virtualPods += target.NewNodes.Pods - target.TodaysNodes.Pods
	}
	return today, later
}

func (c *changes) addNode(before, after *int) {
	if before == nil && after != nil {
		c.added++
	} else if before != nil && after == nil {
		c.removed++
	}
}

func (c changes) String() string {
	var parts []string
	if c.added > 0 {
		parts = append(parts, term.Count(c.added, "node")+" added")
	}
	if c.removed > 0 {
		parts = append(parts, term.Count(c.removed, "node")+" emptied and removed")
	}
	if c.virtualPods > 0 {
		parts = append(parts, term.Count(c.virtualPods, "more pod")+" on virtual nodes")
	} else if c.virtualPods < 0 {
		parts = append(parts, term.Count(-c.virtualPods, "pod")+" off virtual nodes")
	}
	if parts == nil {
		return "no change"
	}
	return strings.Join(parts, ", ")
}

func (r *Report) tierTable() table {
	t := table{Header: append([]string{"Pool"}, stageTitles...)}
	if r.Priced {
		t.Header = append(t.Header, "Saved/hour", "Saved/month")
	}
	add := func(name string, row *Row, count func(Usage) string) {
		cells := []string{name}
		for _, u := range row.All() {
			size := cores(u.MilliCPU) + ", " + gibibytes(u.Memory)
			if r.Priced {
				size = perHour(u.Cost) + "/h"
			}
			cells = append(cells, count(u)+size)
		}
		if r.Priced {
			cells = append(cells, perHour(row.Saving), perMonth(row.Saving))
		}
		t.Rows = append(t.Rows, cells)
	}
	for _, pool := range r.Pools {
		add(pool.Name, &pool.Row, func(u Usage) string { return term.Count(u.Nodes, "node") + ", " })
	}
	for _, target := range r.Targets {
		add(target.Name+" (virtual)", &target.Row, func(u Usage) string { return term.Count(u.Pods, "pod") + ", " })
	}
	add("all", &r.Total, func(Usage) string { return "" })
	return t
}

// workloadTable lists only those whose pods change tier.
func (r *Report) workloadTable(most limits) table {
	t := table{Header: []string{"Namespace", "Workload", "Pods now", "Pods once settled"}}
	if r.Priced {
		t.Header = append(t.Header, "Saved/hour", "Saved/month")
	}
	add := func(namespace, workload string, s *Share) {
		cells := []string{namespace, workload, r.podsIn(s.Now), r.podsIn(s.NewNodes)}
		if r.Priced {
			cells = append(cells, perHour(s.Saving), perMonth(s.Saving))
		}
		t.Rows = append(t.Rows, cells)
	}
	namespaces, hidden := 0, 0
	for _, namespace := range r.Namespaces {
		changed := slices.DeleteFunc(slices.Clone(namespace.Workloads), func(w Workload) bool { return w.difference() == 0 })
		if len(changed) == 0 || namespaces == most.namespaces {
			hidden += len(changed)
			continue
		}
		shown := changed[:min(len(changed), most.workloadsEach)]
		namespaces, hidden = namespaces+1, hidden+len(changed)-len(shown)
		for _, w := range shown {
			add(namespace.Name, w.String(), &w.Share)
		}
		if len(changed) > 1 {
			add(namespace.Name, "all", &namespace.Share)
		}
	}
	if r.UnusedRoom != nil && r.UnusedRoom.Saving.PerHour != 0 {
		add("", "room that no pod requests", r.UnusedRoom)
	}
	if hidden > 0 {
		t.More = "-o json lists " + term.Count(hidden, "more workload") + " whose pods move."
	}
	return t
}

func (r *Report) podsIn(p Placement) string {
	var parts []string
	for _, pool := range r.Pools {
		if n := p.Pools[pool.Name]; n > 0 {
			parts = append(parts, strconv.Itoa(n)+" "+pool.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Targets)) {
		parts = append(parts, strconv.Itoa(p.Targets[name])+" "+name)
	}
	return strings.Join(parts, ", ")
}

func (b *Blocker) keeps() string {
	var on []string
	if b.Nodes > 0 {
		on = append(on, term.Count(b.Nodes, "node"))
	}
	if b.Pods > 0 {
		on = append(on, term.Count(b.Pods, "virtual pod"))
	}
	amount := cores(b.MilliCPU)
	if b.Cost != nil {
		amount = perMonth(b.Cost) + " a month"
	}
	return amount + ", on " + strings.Join(on, " and ")
}

func whose(workloads []workload.Workload) string {
	if len(workloads) == 1 {
		return workloads[0].Qualified()
	}
	return workloads[0].Qualified() + " and " + term.Count(len(workloads)-1, "other workload")
}

func (r *Report) priceHint() string {
	switch {
	case r.StarterSettings != "":
		return "To see money, save these settings to a file, fill in your prices, and give the file to --config:"
	case !r.Priced:
		return "To see money, give a price in the settings to " + strings.Join(r.Unpriced, ", ") +
			". It is for an hour of a core and of a GiB, as price: " + examplePrice
	}
	return ""
}

// english separates thousands with commas.
var english = message.NewPrinter(language.English)

func perHour(m *Money) string  { return english.Sprintf("%.4f", m.PerHour) }
func perMonth(m *Money) string { return english.Sprintf("%.2f", m.PerMonth) }

func cores(milli int64) string {
	if milli == 1000 {
		return "1 core"
	}
	return toTenths(float64(milli)/1000) + " cores"
}

func gibibytes(bytes int64) string { return toTenths(float64(bytes)/(1<<30)) + " GiB" }

func toTenths(x float64) string { return strconv.FormatFloat(math.Round(x*10)/10, 'f', -1, 64) }
