package savings

import (
	"strings"

	"github.com/spillway-k8s/spillway/internal/cli/term"
)

// Print writes the report for a terminal.
func Print(p *term.Printer, r *Report) {
	v := r.view(limits{namespaces: 10, workloadsEach: 5, blockers: 5})
	p.Line(term.Bold, "%s", v.Headline)
	for _, detail := range v.Details {
		p.Line(term.Plain, "  %s", detail)
	}
	printTable(p, v.Tiers)
	printTable(p, v.Workloads)

	if len(v.Blockers) > 0 {
		p.Blank()
		p.Line(term.Bold, "What keeps the most where it is")
	}
	for _, b := range v.Blockers {
		p.Line(term.Plain, "  %s: %s", b.Keeps, b.Pods)
		p.Line(term.Plain, "    a pod stays because %s", b.Says)
		p.Line(term.Plain, "    to change that: %s", b.Cure)
	}
	if v.MoreBlockers != "" {
		p.Line(term.Plain, "  %s", v.MoreBlockers)
	}

	p.Blank()
	p.Line(term.Bold, "Assumptions")
	for _, assumption := range r.Assumptions {
		p.Line(term.Plain, "  %s", assumption)
	}
	if v.PriceHint != "" {
		p.Blank()
		p.Line(term.Bold, "%s", v.PriceHint)
	}
	for line := range strings.Lines(r.StarterSettings) {
		p.Line(term.Plain, "%s", strings.TrimSuffix(line, "\n"))
	}
}

func printTable(p *term.Printer, t table) {
	if len(t.Rows) == 0 {
		return
	}
	var header []string
	for _, title := range t.Header {
		header = append(header, strings.ToUpper(title))
	}
	var rows [][]term.Cell
	for _, row := range t.Rows {
		rows = append(rows, term.Cells(row...))
	}
	p.Blank()
	p.Table(header, rows)
	if t.More != "" {
		p.Line(term.Plain, "%s", t.More)
	}
}
