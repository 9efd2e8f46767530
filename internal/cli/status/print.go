package status

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/quantity"
)

// MaxRows is the most real nodes that get a row each, unless all are asked for.
const MaxRows = 20

// Print writes the report as tables. It groups the real nodes if there are many, unless allNodes is set.
func (r *Report) Print(p *term.Printer, allNodes bool) {
	noTarget := "No pod is known to be on a virtual node."
	noCap := "No cap can be seen. Spillway's settings may have one, which a pod that it holds would name."
	if !r.Limited {
		noTarget, noCap = "There is no virtual node.", "There are no caps."
		r.printNodes(p, allNodes)
		r.printLargest(p)
	}
	p.Line(term.Plain, "%s, %d pending", term.Count(r.Pods, "pod"), r.Pending)
	r.printPools(p)
	section(p, noTarget, r.targetRows(), "TARGET", "READY", "NAMESPACE", "PODS", "CPU", "MEMORY")
	if rows := r.heldRows(); len(rows) > 0 {
		section(p, "", rows, "PENDING", "PODS", "WHY")
	}
	if rows := r.costRows(); len(rows) > 0 {
		section(p, "", rows, "NAMESPACE", "WORKLOAD", "PODS", "COST/HOUR")
	}
	if rows := r.teamRows(); len(rows) > 0 {
		section(p, "", rows, "TEAM", "PODS", "IN POOLS", "ON TARGETS", "COST/HOUR", "NAMESPACES")
	}
	r.printIfEnforced(p)
	if rows := r.homeRows(); len(rows) > 0 {
		section(p, "", rows, "COMING HOME", "SPILLED", "SHADOWS", "MOVING", "STAYING")
	}
	if rows := r.leavingRows(); len(rows) > 0 {
		section(p, "", rows, "LEAVING NODE", "WORKLOAD", "POD", "HELD FOR", "STATE")
	}
	section(p, noCap, r.capRows(), "CAP", "RESOURCE", "USED", "LIMIT", "FILL")
	section(p, "There are no grants.", r.grantRows(), "GRANT", "CLASSES", "RESOURCE", "USED", "LIMIT", "FILL")
}

func (r *Report) printLargest(p *term.Printer) {
	p.Blank()
	if len(r.Largest) == 0 {
		p.Line(term.Red, "No real node takes another ordinary pod.")
	}
	labels := [...]string{"Largest pod that still fits:", "                  by memory:"}
	for i, room := range r.Largest {
		p.Line(term.Plain, "%s %s CPU and %s, on %s", labels[i],
			short(v1.ResourceCPU, room.CPU), short(v1.ResourceMemory, room.Memory), room.Node)
	}
}

func section(p *term.Printer, none string, rows [][]term.Cell, header ...string) {
	p.Blank()
	if len(rows) == 0 {
		p.Line(term.Plain, "%s", none)
	} else {
		p.Table(header, rows)
	}
}

// nodeGroup is one row of the table of real nodes.
type nodeGroup struct {
	name                   string
	nodes                  int
	closed                 map[string]int
	allocatable, requested Amounts
}

func groupBy(nodes []Node, name func(*Node) string) []*nodeGroup {
	groups := map[string]*nodeGroup{}
	for i := range nodes {
		n, key := &nodes[i], name(&nodes[i])
		if groups[key] == nil {
			groups[key] = &nodeGroup{name: key, closed: map[string]int{}, allocatable: Amounts{}, requested: Amounts{}}
		}
		g := groups[key]
		g.nodes++
		if n.Closed != "" {
			g.closed[n.Closed]++
		}
		for resource, amount := range n.Allocatable {
			g.allocatable[resource] = quantity.Add(g.allocatable[resource], amount)
			g.requested[resource] = quantity.Add(g.requested[resource], n.Requested[resource])
		}
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b *nodeGroup) int {
		return cmp.Or(b.nodes-a.nodes, cmp.Compare(a.name, b.name))
	})
}

// kindOf is a node's instance type, or else its size.
func kindOf(n *Node) string {
	cpu := short(v1.ResourceCPU, n.Allocatable[v1.ResourceCPU])
	gibibytes := float64(n.Allocatable[v1.ResourceMemory]) / (1 << 30)
	return cmp.Or(n.InstanceType, fmt.Sprintf("%s CPU, %.0fGi", cpu, gibibytes))
}

func (r *Report) printNodes(p *term.Printer, allNodes bool) {
	if len(r.Nodes) == 0 {
		p.Line(term.Red, "There is no real node.")
		return
	}
	header, groups := []string{"REAL NODE"}, groupBy(r.Nodes, func(n *Node) string { return n.Name })
	grouped := len(groups) > MaxRows && !allNodes
	if grouped {
		header[0], groups = "REAL NODES", groupBy(r.Nodes, kindOf)
	}
	if grouped && len(groups) > MaxRows {
		common := groups[:MaxRows-1]
		groups = groupBy(r.Nodes, func(n *Node) string {
			if kind := kindOf(n); slices.ContainsFunc(common, func(g *nodeGroup) bool { return g.name == kind }) {
				return kind
			}
			return "other kinds"
		})
	}
	total := groupBy(r.Nodes, func(*Node) string { return "all" })[0]
	resources := []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory, v1.ResourcePods}
	for _, name := range slices.Sorted(maps.Keys(total.allocatable)) {
		if strings.Contains(string(name), "/") && total.requested[name] > 0 || strings.HasSuffix(string(name), "/gpu") {
			resources = append(resources, name)
		}
	}
	for _, name := range resources {
		header = append(header, strings.ToUpper(string(name)))
	}
	if len(groups) > 1 {
		groups = append(groups, total)
	}
	rows := make([][]term.Cell, len(groups))
	for i, g := range groups {
		rows[i] = g.row(resources, grouped || g == total)
	}
	p.Table(append(header, ""), rows)
}

func (g *nodeGroup) row(resources []v1.ResourceName, counted bool) []term.Cell {
	row := term.Cells(g.name)
	if counted {
		row[0].Text += fmt.Sprintf(" (%d)", g.nodes)
	}
	for _, name := range resources {
		used, all := g.requested[name], g.allocatable[name]
		cell := term.Bar(used, all)
		cell.Text += " of " + short(name, all)
		switch {
		case all == 0:
			cell = term.Cell{Text: "-"}
		case name == v1.ResourcePods:
			cell.Text = fmt.Sprintf("%d/%d", used, all)
		}
		row = append(row, cell)
	}
	var closed []string
	for _, why := range slices.Sorted(maps.Keys(g.closed)) {
		if counted {
			why = strconv.Itoa(g.closed[why]) + " " + why
		}
		closed = append(closed, why)
	}
	return append(row, term.Cell{Text: strings.Join(closed, ", ")})
}

func (r *Report) targetRows() (rows [][]term.Cell) {
	for _, t := range r.Targets {
		head := []term.Cell{{Text: cmp.Or(t.Name, "(no target)")}, {Text: fmt.Sprintf("%d/%d", t.Ready, t.Nodes)}}
		if r.Limited {
			head[1].Text = "?"
		} else if t.Ready == 0 {
			head[1].Colour = term.Red
		}
		tenants := t.Namespaces
		if len(tenants) == 0 {
			tenants = []Tenant{{Namespace: "-"}}
		}
		for _, n := range tenants {
			rows = append(rows, slices.Concat(head, term.Cells(n.Namespace, short(v1.ResourcePods, n.Used[v1.ResourcePods]),
				short(v1.ResourceCPU, n.Used[v1.ResourceCPU]), short(v1.ResourceMemory, n.Used[v1.ResourceMemory]))))
		}
	}
	return rows
}

func (r *Report) capRows() (rows [][]term.Cell) {
	for _, c := range r.Caps {
		name := c.Kind + " " + path.Join(c.Namespace, c.Name)
		if c.Error != "" {
			problem := term.Cell{Text: "nothing spills: " + c.Error, Colour: term.Red}
			rows = append(rows, append(term.Cells(name, "-", "-", "-"), problem))
		}
		for _, l := range c.Limits {
			rows = append(rows, append(term.Cells(name), l.cells()...))
		}
	}
	return rows
}

func (r *Report) grantRows() (rows [][]term.Cell) {
	for _, g := range r.Grants {
		head := term.Cells(g.Namespace+"/"+g.Name, strings.Join(g.Classes, ","))
		if len(g.Limits) == 0 {
			unlimited := term.Cells(string(v1.ResourcePods), short(v1.ResourcePods, g.Pods), "unlimited")
			rows = append(rows, slices.Concat(head, unlimited))
		}
		for _, l := range g.Limits {
			rows = append(rows, slices.Concat(head, l.cells()))
		}
	}
	return rows
}

func (l Limit) cells() []term.Cell {
	unit := quantity.ResourceOf(l.Resource)
	return append(term.Cells(string(l.Resource), short(unit, l.Used), short(unit, l.Max)), term.Bar(l.Used, l.Max))
}

// short writes bytes to one decimal place. It rounds down, so that a pod of the size shown does fit.
func short(name v1.ResourceName, amount int64) string {
	if !quantity.InBytes(name) || amount < 1<<20 {
		return quantity.Format(name, amount)
	}
	size, units := float64(amount)/(1<<20), "MGTPE"
	for ; size >= 1024; size /= 1024 {
		units = units[1:]
	}
	return strconv.FormatFloat(math.Floor(size*10)/10, 'f', -1, 64) + units[:1] + "i"
}
