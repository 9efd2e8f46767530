// Package status reports how full the real nodes are, what has spilled, and how much of each cap and grant is in use.
package status

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/cli/builtin"
	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Report is a cluster's status.
type Report struct {
	// Limited is set if the user may not read the nodes. Then those, their readiness and the costs are not known.
	Limited bool `json:"limited,omitzero"`
	// Pods counts the unfinished pods but for shadows, and Pending those of them that have no node.
	Pods    int    `json:"pods"`
	Pending int    `json:"pending"`
	Nodes   []Node `json:"nodes"`
	// Largest has the largest pod that still fits by CPU and, if that is another, by memory.
	Largest []Room `json:"largest"`
	// These two are empty unless the settings list pools.
	Pools      []Pool       `json:"pools,omitempty"`
	Placed     []Placed     `json:"placed,omitempty"`
	Targets    []Target     `json:"targets"`
	Costs      []Cost       `json:"costs"`
	ComingHome []Homecoming `json:"comingHome"`
	Leaving    []Leaving    `json:"leaving,omitempty"`
	// Teams has the dearest first. It is empty unless the settings name a label.
	Teams []Team `json:"teams,omitempty"`
	// IfEnforced is nil unless burst.mode is warn.
	IfEnforced *IfEnforced `json:"ifEnforced,omitzero"`
	// Held is filled in only for one namespace.
	Held   []Held  `json:"held,omitempty"`
	Caps   []Cap   `json:"caps"`
	Grants []Grant `json:"grants"`
}

// Amounts are in the scheduler's units: CPU in thousandths, the cost in a cap in billionths, and the rest in bytes or
// units.
type Amounts map[v1.ResourceName]int64

// Node is a real node.
type Node struct {
	Name         string `json:"name"`
	InstanceType string `json:"instanceType,omitempty"`
	// Closed is "cordoned" or "tainted" if that keeps an ordinary pod off it.
	Closed      string  `json:"closed,omitempty"`
	Allocatable Amounts `json:"allocatable"`
	Requested   Amounts `json:"requested"`
}

// Room is what is free on one real node.
type Room struct {
	Node   string `json:"node"`
	CPU    int64  `json:"cpu"`
	Memory int64  `json:"memory"`
}

// Target is a group of virtual nodes. Its name is empty for those that belong to no target.
type Target struct {
	Name       string   `json:"name"`
	Nodes      int      `json:"nodes"`
	Ready      int      `json:"ready"`
	Namespaces []Tenant `json:"namespaces"`
}

// Tenant is what one namespace has on a target, with the pods that have spilled and are not bound yet.
type Tenant struct {
	Namespace string  `json:"namespace"`
	Used      Amounts `json:"used"`
}

var wants = []source.Want{
	{Kind: "Node"},
	{Kind: "Namespace", Without: "no caps or teams of namespaces are shown"},
	{Kind: "Pod", Without: "assuming that every node is empty"},
	{Kind: "ResourceQuota", Without: "no grants are shown"},
}

// collector gathers what a State does not keep.
type collector struct {
	state *cluster.State
	// namespace, if set, is the only one whose pods, caps and grants are listed.
	namespace     string
	instanceTypes map[string]string
	// workloadCaps has the newest pod's cap, which is that of the current revision.
	workloadCaps map[workload.Workload]podCap
	events       source.Events
	report       Report
}

type podCap struct {
	text    string
	created int64
}

// Collect reads a cluster. If namespace is not empty, what belongs to other namespaces is not listed.
func Collect(ctx context.Context, from *source.Cluster, namespace string) (*Report, error) {
	c := &collector{
		state: from.NewState(from.Clock), namespace: namespace,
		instanceTypes: map[string]string{}, workloadCaps: map[workload.Workload]podCap{}, events: source.Events{},
	}
	read := c.read
	if from.Limited != nil {
		read = c.readAsTenant
	}
	if err := read(ctx, from); err != nil {
		return nil, err
	}
	c.nodes()
	c.pools()
	c.ifEnforced() // after those, since the room that it holds is not in use
	c.held()
	c.targets()
	c.costs()
	c.teams()
	c.homecomings()
	c.leaving()
	c.caps()
	c.grants()
	return &c.report, nil
}

func (c *collector) read(ctx context.Context, from *source.Cluster) error {
	all := slices.Clone(wants)
	if c.state.Fleet().Pools.Listed() || c.warns() {
		all = slices.Concat(all, poolWants, source.StorageWants)
	}
	if c.warns() {
		all = append(all, warnWants...)
	}
	if c.namespace != "" {
		all = append(all, source.Want{Kind: "Event", Optional: true, In: []string{c.namespace}})
	}
	known, err := from.Read(ctx, all, func(obj manifest.Object) error { c.add(obj); return nil })
	source.NoteStorageRead(c.state.Room.Fit, known)
	return err
}

func (c *collector) lists(namespace string) bool {
	return c.namespace == "" || c.namespace == namespace
}

func (c *collector) add(obj manifest.Object) {
	source.Feed(c.state, obj)
	switch o := obj.(type) {
	case *v1.Event:
		c.events.Add(o)
	case *v1.Node:
		c.instanceTypes[o.Name] = o.Labels[v1.LabelInstanceTypeStable]
	case *v1.Pod:
		if fit.Finished(o) || !c.lists(o.Namespace) || c.state.Shadow(workload.PodKey(o)) != nil {
			break
		}
		c.report.Pods++
		if o.Spec.NodeName == "" {
			c.report.Pending++
		}
		if text, ok := o.Annotations[names.BurstLimit]; ok {
			key, created := workload.Of(o), o.CreationTimestamp.Unix()
			if old, ok := c.workloadCaps[key]; !ok || created > old.created {
				c.workloadCaps[key] = podCap{text, created}
			}
		}
	}
}

func (c *collector) nodes() {
	// An ordinary pod has the default tolerations alone.
	ordinary := &v1.Pod{}
	builtin.AddDefaultTolerations(&ordinary.Spec)
	request := fit.NewRequest(ordinary)
	open, _ := c.state.Room.First.Candidates(&request, math.MaxInt)
	slices.Sort(open)

	var rooms []Room
	for _, n := range c.state.Room.First.Nodes() {
		node := Node{Name: n.Name, InstanceType: c.instanceTypes[n.Name], Allocatable: Amounts{}, Requested: Amounts{}}
		for name, amount := range n.Allocatable.All() {
			node.Allocatable[name], node.Requested[name] = amount, amount-n.Free.Get(name)
		}
		switch _, isOpen := slices.BinarySearch(open, n.Name); {
		case isOpen:
			rooms = append(rooms, Room{n.Name, n.Free.MilliCPU, n.Free.Memory})
		case n.Cordoned:
			node.Closed = "cordoned"
		case n.Free.Pods > 0:
			node.Closed = "tainted"
		}
		c.report.Nodes = append(c.report.Nodes, node)
	}
	if len(rooms) > 0 {
		byCPU := func(a, b Room) int { return cmp.Or(cmp.Compare(a.CPU, b.CPU), cmp.Compare(a.Memory, b.Memory)) }
		byMemory := func(a, b Room) int { return cmp.Or(cmp.Compare(a.Memory, b.Memory), cmp.Compare(a.CPU, b.CPU)) }
		c.report.Largest = slices.Compact([]Room{slices.MaxFunc(rooms, byCPU), slices.MaxFunc(rooms, byMemory)})
	}
}

func (c *collector) targets() {
	fleet := c.state.Fleet()
	used := map[string]map[string]Amounts{}
	for _, pod := range c.state.Pods() {
		share, _ := c.state.Caps.Share(pod.Owner())
		if share == nil || share.State == ledger.WouldSpill || !c.lists(pod.Key.Namespace) {
			continue
		}
		if used[share.Target] == nil {
			used[share.Target] = map[string]Amounts{}
		}
		if used[share.Target][pod.Key.Namespace] == nil {
			used[share.Target][pod.Key.Namespace] = Amounts{}
		}
		amounts := used[share.Target][pod.Key.Namespace]
		for name, amount := range share.Resources.All() {
			amounts[name] = quantity.Add(amounts[name], amount)
		}
	}
	for _, target := range append(fleet.Reported(), nil) {
		t := Target{Nodes: len(fleet.Of(target)), Ready: fleet.Ready(target)}
		if target != nil {
			t.Name = target.Name
		} else if t.Nodes == 0 {
			continue
		}
		for _, namespace := range slices.Sorted(maps.Keys(used[t.Name])) {
			t.Namespaces = append(t.Namespaces, Tenant{namespace, used[t.Name][namespace]})
		}
		c.report.Targets = append(c.report.Targets, t)
	}
}
