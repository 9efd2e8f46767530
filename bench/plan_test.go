package bench

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// planCase has ten pools, and some pods that could move. No other pod has opted in.
type planCase struct {
	name string
	// spilled puts those pods on a virtual node. Otherwise they have the last pool to themselves.
	spilled  bool
	milliCPU int64
	// spreads, if set, gives the number of workloads, which then have a required spread over zones.
	spreads func(pods int) int
	// tight is set if each node has room for one. Otherwise all fit.
	tight bool
}

var planCases = []planCase{
	{name: "pools", milliCPU: 250},
	{name: "spilled", spilled: true, milliCPU: 250},
	{name: "tight", spilled: true, milliCPU: 4500, tight: true},
	{name: "spreads", milliCPU: 250, spreads: func(pods int) int { return pods / 10 }},
	{name: "one-spread", milliCPU: 250, spreads: func(int) int { return 1 }},
}

func (c *planCase) mover(i, nodes, pods int) *v1.Pod {
	app := i / 10
	if c.spreads != nil {
		app = i % c.spreads(pods)
	}
	pod := realisticPod(nodes*podsOnEachNode+app*10, nameOfNode(i%(nodes/10)*10+9), c.milliCPU, 1000).DeepCopy()
	pod.Namespace, pod.Name, pod.UID = "shop", fmt.Sprintf("mover-%06d", i), types.UID(fmt.Sprintf("mover-%06d", i))
	pod.OwnerReferences[0].UID = types.UID(pod.OwnerReferences[0].Name)
	if c.spreads != nil {
		pod.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{TopologyKey: v1.LabelTopologyZone, MaxSkew: 5,
			WhenUnsatisfiable: v1.DoNotSchedule, LabelSelector: selecting(appLabel, pod.Labels[appLabel])}}
	}
	if c.spilled {
		pod.Spec.NodeName, pod.Spec.Tolerations = "virtual", append(pod.Spec.Tolerations, sandbox.VirtualToleration)
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, names.Target, "generic")
	}
	return pod
}

func (c *planCase) state(nodes, pods int) *cluster.State {
	state := cluster.New(cluster.Options{Settings: settingsWithPools(10)})
	state.Namespaces.Set(sandbox.BurstNamespace("shop"))
	for i := range 250 {
		state.Namespaces.Set(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespaceOfApp(i)}})
	}
	state.SetNode(sandbox.GenericVirtualNode("virtual"))
	for i := range nodes {
		node := realisticNode(i)
		node.Labels[poolLabel] = fmt.Sprint(i % 10)
		state.SetNode(node)
	}
	for i := range nodes * podsOnEachNode {
		if node := i % nodes; c.spilled || node%10 != 9 {
			state.SetPod(realisticPod(i, nameOfNode(node), 250, 1000))
		}
	}
	for i := range pods {
		state.SetPod(c.mover(i, nodes, pods))
	}
	return state
}

// verify finds that every pod has room that should.
func (c *planCase) verify(b *testing.B, state *cluster.State, memory *policy.MoveMemory, nodes, pods int) {
	facts := state.MoveFacts()
	reasons := policy.WhyInPools(facts, memory)
	for _, i := range []int{0, pods/2 - 1, pods / 2, pods - 1} {
		pod := state.Pod(types.NamespacedName{Namespace: "shop", Name: fmt.Sprintf("mover-%06d", i)})
		why := reasons[pod.UID]
		if c.spilled {
			why = policy.WhyAway(facts, memory, &pod.Pod)
		}
		if fits := why.Kind == blocker.AwaitsLastingRoom; fits != (!c.tight || i < nodes) {
			b.Fatalf("%s: %s", pod.Key, why)
		}
	}
}

// BenchmarkPlan is one plan that finds room for 1,000 pods or for 10,000. The leader would take fewer pods of real
// nodes at a time.
func BenchmarkPlan(b *testing.B) {
	for _, c := range planCases {
		for _, size := range [][2]int{{largestCluster / 10, 1000}, {largestCluster, 1000}, {largestCluster, 10_000}} {
			nodes, pods := size[0], size[1]
			b.Run(fmt.Sprintf("case=%s/nodes=%d/pods=%d/impl=spillway", c.name, nodes, pods), func(b *testing.B) {
				state := c.state(nodes, pods)
				c.verify(b, state, measurePlans(b, state, true), nodes, pods)
			})
		}
	}
}

// measurePlans is the loop of a benchmark of plans. Meanwhile a pod is admitted each millisecond.
func measurePlans(b *testing.B, state *cluster.State, exhaustive bool) *policy.MoveMemory {
	plan := func(last *policy.MoveMemory) *policy.MoveMemory {
		facts := state.MoveFacts()
		facts.Exhaustive = exhaustive
		return policy.Move(facts, last).Memory
	}
	memory, probe := plan(policy.NewMoveMemory()), replicaOf(1, 1)
	probe.Namespace = "reviewed"
	state.Namespaces.Set(sandbox.BurstNamespace(probe.Namespace))
	runtime.GC()

	var reviews []time.Duration
	var reviewer sync.WaitGroup
	ctx, stop := context.WithCancel(b.Context())
	reviewer.Go(func() {
		for tick := time.Tick(time.Millisecond); ctx.Err() == nil; <-tick {
			start := time.Now()
			state.Admit(policy.NewPod(probe), policy.Attempt{})
			reviews = append(reviews, time.Since(start))
		}
	})
	for b.Loop() {
		memory = plan(memory)
	}
	stop()
	reviewer.Wait()
	slices.Sort(reviews)
	b.ReportMetric(reviews[len(reviews)*99/100].Seconds()*1e3, "review-p99-ms")
	b.ReportMetric(slices.Max(reviews).Seconds()*1e3, "review-max-ms")
	return memory
}
