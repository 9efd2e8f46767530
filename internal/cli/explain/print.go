package explain

import (
	"strconv"
	"strings"

	"github.com/spillway-k8s/spillway/internal/cli/term"
)

// Print writes a table of the results, and then their reasons.
func Print(p *term.Printer, results []Result) {
	if len(results) == 0 { // a note has said why
		return
	}
	count := func(n int, colour term.Colour) term.Cell {
		if n == 0 {
			colour = term.Plain
		}
		return term.Cell{Text: strconv.Itoa(n), Colour: colour}
	}
	header := []string{"NAMESPACE", "KIND", "NAME", "REPLICAS", "REAL", "VIRTUAL", "PENDING", "REFUSED"}
	var rows [][]term.Cell
	priced, total := 0, 0.0
	for _, r := range results {
		row := append(term.Cells(r.Namespace, r.Kind, r.Name, strconv.Itoa(r.Replicas)),
			count(r.Real, term.Green), count(r.Virtual, term.Yellow), count(r.Pending, term.Red), count(r.Refused, term.Red))
		if r.CostPerHour != nil {
			priced, total, row = priced+1, total+*r.CostPerHour, append(row, term.Cell{Text: term.Money(*r.CostPerHour)})
		}
		rows = append(rows, row)
	}
	if priced > 0 {
		header = append(header, "COST/HOUR")
	}
	p.Table(header, rows)
	if priced > 1 {
		p.Line(term.Plain, "The overflow costs %s an hour in all.", term.Money(total))
	}

	printPools(p, results)
	printEnforcedCost(p, results)

	// Workloads with the same reasons, such as their namespace's state, share a section.
	titles := map[string][]string{}
	for _, r := range results {
		key := strings.Join(r.Reasons, "\n")
		titles[key] = append(titles[key], r.Qualified())
	}
	for _, r := range results {
		key := strings.Join(r.Reasons, "\n")
		if len(r.Reasons) == 0 || titles[key] == nil {
			continue
		}
		p.Blank()
		for _, title := range titles[key] {
			p.Line(term.Bold, "%s", title)
		}
		for _, reason := range r.Reasons {
			p.Wrap("  ", reason)
		}
		delete(titles, key)
	}
}
