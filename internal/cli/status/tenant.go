package status

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Held is some pending pods of a workload, and what Spillway last said of them.
type Held struct {
	workload.Workload
	Pods  int    `json:"pods"`
	Cause string `json:"cause"`
}

func (c *collector) held() {
	counts := map[Held]int{}
	for _, p := range c.state.Pods() {
		if p.Node == "" && !p.Terminating && c.lists(p.Key.Namespace) {
			if e := c.events.Blocker(p.Object); e != nil {
				counts[Held{Workload: p.Workload, Cause: e.Message}]++
			}
		}
	}
	byWorkloadAndCause := func(a, b Held) int { return cmp.Or(a.Compare(b.Workload), cmp.Compare(a.Cause, b.Cause)) }
	for _, h := range slices.SortedFunc(maps.Keys(counts), byWorkloadAndCause) {
		h.Pods = counts[h]
		c.report.Held = append(c.report.Held, h)
	}
}

func (r *Report) heldRows() (rows [][]term.Cell) {
	for _, h := range r.Held {
		rows = append(rows, term.Cells(h.Qualified(), strconv.Itoa(h.Pods), h.Cause))
	}
	return rows
}

// readAsTenant reads what a user may who cannot list nodes. The virtual nodes that the pods show are made up, each in
// the target that its pods name, so that the rest of the report needs no other way of counting.
func (c *collector) readAsTenant(ctx context.Context, from *source.Cluster) error {
	var in []string
	if c.namespace != "" {
		in = []string{c.namespace}
	}
	var objects []manifest.Object
	var pods []*v1.Pod
	wants := []source.Want{
		{Kind: "Pod", In: in},
		{Kind: "Namespace", In: in, Optional: true},
		{Kind: "ResourceQuota", In: in, Optional: true},
		{Kind: "Event", In: in, Optional: true},
	}
	_, err := from.Read(ctx, wants, func(obj manifest.Object) error {
		if pod, ok := obj.(*v1.Pod); ok && !fit.Finished(pod) {
			pods = append(pods, source.Slim(pod))
		}
		objects = append(objects, obj)
		return nil
	})
	if err != nil {
		return err
	}
	from.NoteLimited()
	virtual, targetOf := source.VirtualNodes(pods), map[string]string{}
	for _, pod := range pods {
		if node := pod.Spec.NodeName; virtual.Has(node) {
			targetOf[node] = max(targetOf[node], policy.SpilledTo(pod))
		}
	}
	settings := *from.Settings
	settings.Burst.Targets = nil
	for _, name := range slices.Compact(slices.Sorted(maps.Values(targetOf))) {
		selector := names.Target + "=" + strconv.Itoa(len(settings.Burst.Targets))
		settings.Burst.Targets = append(settings.Burst.Targets,
			config.Target{Name: cmp.Or(name, "(unknown)"), Preset: "generic", NodeSelector: selector})
		for node, target := range targetOf {
			if target == name {
				made := &v1.Node{}
				made.Name, made.Labels = node, map[string]string{names.Target: strconv.Itoa(len(settings.Burst.Targets) - 1)}
				objects = slices.Insert(objects, 0, manifest.Object(made))
			}
		}
	}
	c.state.SetSettings(&settings)
	for _, obj := range objects {
		c.add(obj)
	}
	c.report.Limited = true
	return nil
}
