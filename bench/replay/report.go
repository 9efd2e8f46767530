package main

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"
)

// fate is what happened to one pod.
type fate struct {
	submitted, bound time.Time
	node             string // empty while it is pending
	failedFirst      bool
}

// result is one set-up's row of the report.
type result struct {
	setup                                          string
	pods, stranded, spilled, needless, failedFirst int
	writes                                         writes
	p50, p99                                       time.Duration
	// rate is the pods a second that were in fact submitted.
	rate float64
}

// summarise judges the fates, by the trace's pod index. It does its own arithmetic, so that Spillway does not mark its
// own work.
func summarise(t *trace, fates []fate) (result, error) {
	free, realNodes := make([]room, len(t.nodes)), map[string]int{}
	for i, n := range t.nodes {
		free[i], realNodes[n.name] = n.room, i
	}
	r := result{pods: len(fates)}
	var spilled []*tracePod
	var waits []time.Duration
	for i, f := range fates {
		pod := &t.pods[i]
		if f.failedFirst {
			r.failedFirst++
		}
		if f.node == "" {
			r.stranded++
			continue
		}
		waits = append(waits, f.bound.Sub(f.submitted))
		n, isReal := realNodes[f.node]
		switch {
		case !isReal:
			spilled = append(spilled, pod)
		case !free[n].holds(pod.need) || !pod.allows(&t.nodes[n]):
			return r, fmt.Errorf("pod %s was bound to %s, which cannot hold it", pod.name, f.node)
		default:
			free[n] = free[n].minus(pod.need)
		}
	}
	r.spilled, r.needless = len(spilled), repack(spilled, t.nodes, free)
	slices.Sort(waits)
	r.p50, r.p99 = percentile(waits, 0.5), percentile(waits, 0.99)
	if took := fates[len(fates)-1].submitted.Sub(fates[0].submitted); took > 0 {
		r.rate = float64(len(fates)-1) / took.Seconds()
	}
	return r, nil
}

// repack counts the pods that fit into free together, placing the smallest first on the first node with room.
// A perfect packing may place more, but this finds none only if none fits.
func repack(pods []*tracePod, nodes []traceNode, free []room) (placed int) {
	slices.SortStableFunc(pods, func(a, b *tracePod) int {
		return cmp.Or(cmp.Compare(a.need.gpus, b.need.gpus), cmp.Compare(a.need.milliCPU, b.need.milliCPU),
			cmp.Compare(a.need.memoryMiB, b.need.memoryMiB))
	})
	for _, pod := range pods {
		for n := range nodes {
			if free[n].holds(pod.need) && pod.allows(&nodes[n]) {
				free[n] = free[n].minus(pod.need)
				placed++
				break
			}
		}
	}
	return placed
}

// percentile is by nearest rank.
func percentile(sorted []time.Duration, p float64) time.Duration {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[int(math.Ceil(p*float64(len(sorted))))-1]
}

// printTable writes Markdown that also reads well in a terminal.
func printTable(w io.Writer, results []result) error {
	if len(results) == 0 {
		return nil
	}
	rows := [][]string{{
		"Set-up", "Stranded", "Spilled", "Needless spills", "Failed first",
		"Writes/pod", "Of which events", "Bound, p50", "Bound, p99", "Pods/s",
	}}
	for _, r := range results {
		per := func(n float64) float64 { return n / float64(r.pods) }
		needless := fmt.Sprintf("%d (%.2f%%)", r.needless, 100*per(float64(r.needless)))
		rows = append(rows, []string{
			r.setup, fmt.Sprint(r.stranded), fmt.Sprint(r.spilled), needless, fmt.Sprint(r.failedFirst),
			fmt.Sprintf("%.2f", per(r.writes.pods+r.writes.events)), fmt.Sprintf("%.2f", per(r.writes.events)),
			r.p50.Round(time.Millisecond).String(), r.p99.Round(time.Millisecond).String(), fmt.Sprintf("%.0f", r.rate),
		})
	}
	_, err := io.WriteString(w, markdown(rows))
	return err
}

func markdown(rows [][]string) string {
	widths, rule := make([]int, len(rows[0])), make([]string, len(rows[0]))
	for column := range widths {
		for _, row := range rows {
			widths[column] = max(widths[column], len(row[column]))
		}
		rule[column] = strings.Repeat("-", widths[column])
	}
	var table strings.Builder
	for _, row := range slices.Insert(rows, 1, rule) {
		for column, cell := range row {
			fmt.Fprintf(&table, "| %-*s ", widths[column], cell)
		}
		table.WriteString("|\n")
	}
	return table.String()
}
