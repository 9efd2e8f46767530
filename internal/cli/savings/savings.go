// Package savings says what a cluster costs now, and would once Spillway had settled. It asks the leader's own planner
// for moves, and carries them out on a copy of the cluster, where it also plays the node autoscaler.
package savings

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/cli/explain"
	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Options change what is supposed, and what is listed.
type Options struct {
	// AllNamespaces supposes that every namespace opts in that can.
	AllNamespaces bool
	// Fixed names pools that no autoscaler adds nodes to, or removes nodes from.
	Fixed []string
	// Namespace, if set, is the only one whose workloads are listed.
	Namespace string
}

// forecast is a copy of the cluster on its way to being settled.
type forecast struct {
	*source.Cluster
	Options
	state      *cluster.State
	knownKinds sets.Set[string]
	// nodes are the real and virtual nodes that were read, or added.
	nodes    map[string]*v1.Node
	csiNodes map[string]*storagev1.CSINode
	// withPods names the namespaces that have any.
	withPods sets.Set[string]
	// ours are the shadows and the released pods that have a node. They go as their moves end.
	ours        []*v1.Pod
	controllers source.Controllers

	owners     map[workload.OwnerKey]*workload.Owner
	memory     *policy.MoveMemory
	autoscaler *autoscaler
	// added has the template of each new node.
	added map[string]*template
	// emptied has the nodes that pods have moved off. It is true for those where some were left to an autoscaler.
	emptied  map[string]bool
	supposed supposed
}

// Collect reads a cluster, and forecasts its cost.
func Collect(ctx context.Context, given *source.Cluster, opts Options) (*Report, error) {
	if given.Limited != nil {
		return nil, fmt.Errorf("savings needs the nodes and all pods, or a --snapshot of them: %w", given.Limited)
	}
	c := *given
	c.Settings = enforcing(given.Settings)
	// By then every pod is old enough to ask for a node. Timestamps are rounded to the second.
	c.Now = given.Now.Add(time.Duration(c.Settings.Burst.ScaleUp.After) + 2*time.Second)
	f := &forecast{
		Cluster: &c, Options: opts, nodes: map[string]*v1.Node{}, csiNodes: map[string]*storagev1.CSINode{},
		withPods: sets.New[string](), controllers: source.Controllers{},
		memory: policy.NewMoveMemory(), added: map[string]*template{}, emptied: map[string]bool{},
	}
	copied, err := f.read(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Notices.Done()
	starter := ""
	if len(given.Settings.Burst.Pools) == 0 {
		starter = f.findPools()
	}
	if err := f.checkOptions(); err != nil {
		return nil, err
	}

	var stages Stages[*tally]
	stages.Now = f.tally()
	f.begin(copied)
	outlook, err := f.settle(ctx, nil)
	if err != nil {
		return nil, err
	}
	stages.TodaysNodes = f.tally()
	outlook, err = f.settle(ctx, outlook)
	if err != nil {
		return nil, err
	}
	stages.NewNodes = f.tally()

	if slices.ContainsFunc(stages.All(), func(t *tally) bool { return t.total().cost == math.MaxInt64 }) {
		return nil, errors.New("the prices are too high: the cluster would cost over 9 billion an hour")
	}
	report := f.report(stages)
	report.Time, report.StarterSettings = given.Now.UTC().Truncate(time.Second), starter
	report.Blockers = f.blockers(outlook, report)
	report.Assumptions = f.assumptions(report, stages, given.Settings)
	return report, nil
}

func (f *forecast) read(ctx context.Context) (*explain.Copy, error) {
	wants := []source.Want{{Kind: "PodDisruptionBudget", Optional: true}}
	for _, kind := range source.ControllerKinds {
		wants = append(wants, source.Want{Kind: kind, Optional: true})
	}
	copied, err := explain.NewCopy(ctx, f.Cluster, explain.Options{AssumeOptIn: f.AllNamespaces}, wants, f.see)
	if err != nil {
		return nil, err
	}
	f.state, f.knownKinds = copied.State, copied.KnownKinds
	return copied, nil
}

func (f *forecast) see(obj manifest.Object) {
	switch o := obj.(type) {
	case *v1.Node:
		f.nodes[o.Name] = cluster.SlimNode(o)
	case *storagev1.CSINode:
		f.csiNodes[o.Name] = &storagev1.CSINode{Spec: o.Spec}
	case *v1.Pod:
		f.withPods.Insert(o.Namespace)
		f.seePod(o)
	default:
		f.controllers.Add(obj)
	}
}
