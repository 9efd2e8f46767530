package audit

import (
	"fmt"
	"strconv"
	"strings"

	json "github.com/goccy/go-json/v2"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Print writes the findings, the verdict and, last, the settings to use.
func Print(p *term.Printer, r *Report) {
	section := func(colour term.Colour, title string, rows [][]term.Cell, header ...string) {
		if len(rows) > 0 {
			p.Line(colour, "%s", title)
			p.Table(header, rows)
			p.Blank()
		}
	}
	section(term.Red, "The priority guard would refuse these pods when they are next created:",
		rowsOf(r.Refused, func(f Refusal) []string {
			cause := "no grant"
			if f.Reason == blocker.OverGrant.Reason() {
				cause = f.Detail
			}
			return []string{f.Namespace, f.Kind, f.Name, f.Class, fmt.Sprintf("%d of %d", f.Refused, f.Pods), cause}
		}), "NAMESPACE", "KIND", "NAME", "CLASS", "REFUSED", "CAUSE")
	section(term.Red, "These critical DaemonSets could not start while Spillway is down, even with a grant. "+
		"That takes priority.grantsWhenDown, and a grant with no scope but the class:",
		rowsOf(r.CriticalDaemonSets, nameCells), "NAMESPACE", "NAME")
	if c := r.DefaultClass; c != nil {
		p.Line(term.Red, "The global default class %q (%d) is above priority.threshold:", c.Name, c.Value)
		p.Line(term.Plain, "every ordinary pod would be refused while Spillway is down.")
		p.Blank()
	}
	section(term.Yellow, "Warning: these grants leave no room for a rollout:",
		rowsOf(r.TightGrants, nameCells), "NAMESPACE", "NAME")
	section(term.Yellow,
		"Warning: these webhooks can mutate ReplicaSets. One that changes a template makes Deployments loop:",
		rowsOf(r.Webhooks, func(w Webhook) []string { return []string{w.Configuration, w.Name} }), "CONFIGURATION", "WEBHOOK")
	section(term.Yellow, "Warning: these Deployments have a high collisionCount, so something changes their ReplicaSets:",
		rowsOf(r.Collisions, func(c Collision) []string { return []string{c.Namespace, c.Name, strconv.Itoa(int(c.Count))} }),
		"NAMESPACE", "NAME", "COLLISIONS")
	section(term.Yellow, "Warning: a virtual node distorts the spread of these workloads, "+
		"unless the constraint has nodeTaintsPolicy: Honor:",
		rowsOf(r.DistortedSpreads, func(d DistortedSpread) []string {
			return []string{d.Namespace, d.Kind, d.Name, d.TopologyKey, d.Node}
		}),
		"NAMESPACE", "KIND", "NAME", "TOPOLOGY KEY", "VIRTUAL NODE")
	section(term.Yellow, "Warning: a toleration with no key lets these workloads onto virtual nodes. "+
		"Name the taints that they need, or rule those nodes out by affinity:",
		rowsOf(r.BlanketTolerations, func(b BlanketToleration) []string {
			return []string{b.Namespace, b.Kind, b.Name, b.Node}
		}),
		"NAMESPACE", "KIND", "NAME", "VIRTUAL NODE")
	section(term.Yellow, "Warning: these targets match no node, so nothing can spill to them:",
		rowsOf(r.EmptyTargets, func(t EmptyTarget) []string { return []string{t.Name, t.Selects} }), "TARGET", "SELECTS")
	section(term.Yellow, "Warning: these budgets block every drain, and Spillway cannot replace the pods first:",
		rowsOf(r.BlockingBudgets, func(b BlockingBudget) []string {
			return []string{b.Namespace, b.Budget, b.Kind, b.Name, b.Detail}
		}),
		"NAMESPACE", "BUDGET", "KIND", "NAME", "CAUSE")
	section(term.Yellow, "Warning: these pools match no node. Unless they have none for now, check what they select:",
		rowsOf(r.EmptyPools, func(t EmptyTarget) []string { return []string{t.Name, t.Selects} }), "POOL", "SELECTS")
	section(term.Yellow, "Warning: these settings of a node autoscaler work against the order of the pools:",
		rowsOf(r.Conflicts, func(c Conflict) []string { return []string{c.Object, c.Setting, c.Effect} }),
		"OBJECT", "SETTING", "EFFECT")
	section(term.Yellow, "Warning: Cluster Autoscaler counts these virtual nodes against --cores-total and "+
		"--memory-total, unless they are labelled type=virtual-kubelet:",
		rowsOf(r.CountedVirtualNodes, func(node string) []string { return []string{node} }), "VIRTUAL NODE")
	section(term.Yellow,
		"Warning: by default Cluster Autoscaler adds no node for a priority below -10, and these pods do not spill either:",
		rowsOf(r.LowPlaceholders, func(l LowPlaceholder) []string {
			return []string{l.Namespace, l.Kind, l.Name, l.Class, strconv.Itoa(int(l.Priority))}
		}),
		"NAMESPACE", "KIND", "NAME", "CLASS", "PRIORITY")

	subject, scope := "The audit", "the cluster"
	if r.Namespace != "" {
		subject, scope = fmt.Sprintf("The audit of the namespace %q", r.Namespace), "it"
	}
	switch {
	case !r.hasFindings():
		p.Line(term.Green, "%s passes: the priority guard would refuse nothing that is in %s.", subject, scope)
	case r.Mode != config.Enforce:
		p.Line(term.Yellow, "%s passes, because priority.mode is %s. With enforce it would fail.", subject, r.Mode)
	default:
		p.Line(term.Red, "%s fails.", subject)
	}
	if len(r.Refused) > 0 {
		p.Line(term.Plain, `To allow today's use, review and apply what "spillway audit --grants" prints.`)
	}
	if r.Settings != nil {
		p.Line(term.Plain, "Put these settings in the settings file, or under the chart's \"config\" value.")
		if len(r.CriticalDaemonSets) > 0 {
			p.Line(term.Plain, "Any pod of an exempt namespace may preempt, so exempt only those that you trust.")
		}
		p.Blank()
		printSettings(p, "", r.Settings)
	}
}

func printSettings(p *term.Printer, prefix string, s *Settings) {
	quoted := make([]string, len(s.Priority.ExemptNamespaces))
	for i, namespace := range s.Priority.ExemptNamespaces {
		quoted[i] = strconv.Quote(namespace) // A namespace may be called "no" or "123".
	}
	p.Line(term.Plain, "%spriority:", prefix)
	p.Line(term.Plain, "%s  threshold: %d", prefix, s.Priority.Threshold)
	p.Line(term.Plain, "%s  exemptNamespaces: [%s]", prefix, strings.Join(quoted, ", "))
}

// PrintGrants writes the grants as YAML for kubectl apply.
func PrintGrants(p *term.Printer, r *Report) error {
	if r.Settings != nil {
		p.Line(term.Plain, "# Grants alone do not make the audit pass. It also needs these settings:")
		printSettings(p, "#   ", r.Settings)
	}
	if len(r.Grants) == 0 {
		p.Line(term.Plain, "# No grant is needed.")
	}
	for _, g := range r.Grants {
		text, err := json.Marshal(g)
		if err == nil {
			text, err = term.SafeYAML(text)
		}
		if err != nil {
			return err
		}
		p.Line(term.Plain, "---")
		for _, comment := range g.comments {
			p.Line(term.Plain, "# %s", comment)
		}
		for line := range strings.Lines(string(text)) {
			p.Line(term.Plain, "%s", strings.TrimSuffix(line, "\n"))
		}
	}
	return p.Err()
}

func rowsOf[T any](items []T, texts func(T) []string) [][]term.Cell {
	rows := make([][]term.Cell, len(items))
	for i, item := range items {
		rows[i] = term.Cells(texts(item)...)
	}
	return rows
}

func nameCells(k workload.Workload) []string { return []string{k.Namespace, k.Name} }
