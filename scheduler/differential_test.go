package scheduler_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// churn is a random cluster, kept nearly full, that changes between pods.
type churn struct {
	*world
	*rand.Rand
	nodes []*v1.Node
	bound []*v1.Pod
}

func (c *churn) oneIn(n int) bool { return c.IntN(n) == 0 }

func pick[T any](c *churn, options ...T) T { return options[c.IntN(len(options))] }

func (c *churn) randomNode(name string) *v1.Node {
	node := realNode(name, pick(c, 2, 4, 4, 8))
	node.Labels[v1.LabelTopologyZone] = pick(c, "a", "b", "c")
	room := node.Status.Allocatable
	room[v1.ResourcePods] = count(pick(c, 3, 110, 110))
	room[v1.ResourceMemory] = count(pick(c, 4, 16) << 30)
	room[v1.ResourceEphemeralStorage] = count(10 << 30)
	if c.oneIn(3) {
		room[gpu] = count(pick(c, 1, 2))
	}
	if c.oneIn(4) {
		room["hugepages-2Mi"] = count(1 << 30)
	}
	if c.oneIn(5) {
		node.Spec.Taints = []v1.Taint{{Key: "team", Value: pick(c, "x", "y"),
			Effect: pick(c, v1.TaintEffectNoSchedule, v1.TaintEffectNoExecute, v1.TaintEffectPreferNoSchedule)}}
	}
	node.Spec.Unschedulable = c.oneIn(12)
	return node
}

func (c *churn) randomPod() *v1.Pod {
	pod := c.pod(pick(c, 0, 1, 1, 2, 2, 3, 5), pick[int32](c, -5, 0, 0, 0, 10, 100))
	spec, app := &pod.Spec, pick(c, "web", "db", "cache")
	pod.Labels["app"] = app
	container := &spec.Containers[0]
	for _, r := range []struct {
		name         v1.ResourceName
		odds, amount int
	}{{v1.ResourceMemory, 2, 3 << 30}, {gpu, 5, 1}, {v1.ResourceEphemeralStorage, 8,
		6 << 30}, {"hugepages-2Mi", 12, 1 << 29}} {
		if c.oneIn(r.odds) {
			container.Resources.Requests[r.name] = count(r.amount)
		}
	}
	if c.oneIn(5) {
		container.Ports = []v1.ContainerPort{
			{HostPort: 80, HostIP: pick(c, "", "127.0.0.2"), Protocol: pick(c, v1.ProtocolTCP, v1.ProtocolUDP)},
		}
	}
	if c.oneIn(6) {
		spec.InitContainers = []v1.Container{{
			Name: "init", RestartPolicy: pick(c, nil, ptr.To(v1.ContainerRestartPolicyAlways)),
			Resources: v1.ResourceRequirements{Requests: v1.ResourceList{v1.ResourceCPU: count(pick(c, 1, 3))}},
		}}
	}
	if c.oneIn(3) {
		spec.Tolerations = []v1.Toleration{
			pick(c, v1.Toleration{Key: "team",
				Value: "x"}, v1.Toleration{Key: v1.TaintNodeUnschedulable, Operator: v1.TolerationOpExists}),
		}
	}
	if c.oneIn(10) {
		spec.PreemptionPolicy = ptr.To(v1.PreemptNever)
	}
	own := &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
	requiring := func(term v1.NodeSelectorTerm) *v1.Affinity {
		return &v1.Affinity{
			NodeAffinity: &v1.NodeAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{term}},
			},
		}
	}
	switch c.IntN(14) {
	case 0, 1:
		spec.NodeSelector = map[string]string{v1.LabelTopologyZone: "a"}
	case 2:
		spec.Affinity = requiring(v1.NodeSelectorTerm{
			MatchExpressions: []v1.NodeSelectorRequirement{
				{Key: v1.LabelTopologyZone, Operator: v1.NodeSelectorOpNotIn, Values: []string{"b"}},
			},
		})
	case 3:
		spec.Affinity = requiring(v1.NodeSelectorTerm{
			MatchFields: []v1.NodeSelectorRequirement{
				{Key: metav1.ObjectNameField, Operator: v1.NodeSelectorOpIn, Values: []string{pick(c, c.nodes...).Name}},
			},
		})
	case 4:
		spec.Affinity = &v1.Affinity{
			PodAntiAffinity: &v1.PodAntiAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{
					{TopologyKey: v1.LabelHostname, LabelSelector: own},
				},
			},
		}
	case 5:
		spec.Affinity = &v1.Affinity{
			PodAffinity: &v1.PodAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{
					{TopologyKey: v1.LabelHostname, LabelSelector: own},
				},
			},
		}
	case 6:
		spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: v1.LabelTopologyZone, WhenUnsatisfiable: v1.DoNotSchedule, LabelSelector: own},
		}
	}
	return pod
}

// addNode adds a node and fills it, at times beyond its room.
func (c *churn) addNode() {
	c.made++
	node := c.randomNode(fmt.Sprint("real-", c.made))
	c.nodes = append(c.nodes, node)
	var pods []*v1.Pod
	for free := node.Status.Allocatable.Cpu().Value() - pick[int64](c, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3); free > 0; {
		pod := c.randomPod()
		pods, free = append(pods, pod), free-pod.Spec.Containers[0].Resources.Requests.Cpu().Value()
	}
	c.place(node, pods...)
	c.bound = append(c.bound, pods...)
}

func (c *churn) change() {
	i := c.IntN(len(c.nodes))
	switch node := c.nodes[i]; c.IntN(12) {
	case 0: // the list keeps its length
		must(c.t, c.Cache.RemoveNode(quiet, node))
		c.nodes = slices.Delete(c.nodes, i, i+1)
		c.addNode()
	case 1:
		c.addNode()
	case 2:
		if len(c.nodes) > 4 {
			must(c.t, c.Cache.RemoveNode(quiet, node))
			c.nodes = slices.Delete(c.nodes, i, i+1)
		}
	case 3, 4:
		c.nodes[i] = c.randomNode(node.Name)
		if c.oneIn(6) {
			c.nodes[i].Labels["type"], c.nodes[i].Spec.Taints = "virtual-kubelet", []v1.Taint{virtualTaint}
		}
		c.Cache.UpdateNode(quiet, node, c.nodes[i])
	case 5:
		pod := c.randomPod()
		pod.Status.NominatedNodeName = node.Name
		c.submit(pod)
		c.SchedulingQueue.Add(c.ctx, pod)
	case 6, 7, 8:
		j := c.IntN(len(c.bound))
		must(c.t, c.Cache.RemovePod(quiet, c.bound[j]))
		c.bound = slices.Delete(c.bound, j, j+1)
	}
}

// bind picks the node itself, because the scheduler's choice among equals does not follow the seed.
func (c *churn) bind(pod *v1.Pod, feasible sets.Set[string]) {
	if len(feasible) > 0 {
		pod = pod.DeepCopy()
		pod.Spec.NodeName = pick(c, sets.List(feasible)...)
		must(c.t, c.Cache.AddPod(quiet, pod))
		c.bound = append(c.bound, pod)
	}
}

func newChurn(w *world, seed uint64, nodes int) *churn {
	c := &churn{world: w, Rand: rand.New(rand.NewPCG(seed, 3))}
	for range nodes {
		c.addNode()
	}
	return c
}

// noGrants puts the threshold above every priority that randomPod gives.
var noGrants = withArgs(`{"priority": {"threshold": 1000}}`)

// For a pod that cannot spill and needs no grant, the plugin changes nothing but the time that it takes.
func TestAgainstStockProfile(t *testing.T) {
	gpuClass := &resourcev1.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: "gpu"},
		Spec:       resourcev1.DeviceClassSpec{ExtendedResourceName: ptr.To(string(gpu))},
	}
	gpus := &resourcev1.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: "gpus"}, Spec: resourcev1.ResourceSliceSpec{Driver: "example.com",
			AllNodes: ptr.To(true), Pool: resourcev1.ResourcePool{Name: "shared", ResourceSliceCount: 1},
			Devices: []resourcev1.Device{{Name: "gpu-0"}}},
	}
	for _, test := range []struct {
		name       string
		nodes      int
		objects    []runtime.Object
		change     []configure
		unnarrowed bool
	}{
		{name: "few nodes", nodes: 12},
		{name: "many nodes", nodes: 130},
		{name: "an ignored resource", nodes: 20,
			change: []configure{inBoth("NodeResourcesFit", `{"ignoredResources": ["example.com/gpu"]}`)}},
		{name: "an ignored group", nodes: 20,
			change: []configure{inBoth("NodeResourcesFit", `{"ignoredResourceGroups": ["example.com"]}`)}},
		{name: "a resource behind a DeviceClass", nodes: 20, objects: []runtime.Object{gpuClass, gpus}},
		{name: "no NodeResourcesFit", nodes: 12, change: []configure{without("NodeResourcesFit")}, unnarrowed: true},
		{name: "no NodePorts", nodes: 12, change: []configure{without("NodePorts")}, unnarrowed: true},
	} {
		t.Run(test.name, func(t *testing.T) {
			var narrowed, placed, preempted, stuck int
			for seed := range uint64(4) {
				c := newChurn(newWorld(t, test.objects, append(test.change, noGrants)...), seed, test.nodes)
				if seed%2 == 0 {
					c.place(virtualNode("virtual"))
				}
				for step := range 200 {
					c.change()
					pod := c.randomPod()
					c.submit(pod)
					got, want := c.attempt(c.Spillway, pod), c.attempt(c.Stock, pod)
					mayPreempt := pod.Spec.PreemptionPolicy == nil
					if !got.feasible.Equal(want.feasible) || (got.chosen == "") != (want.chosen == "") ||
						(got.nominated == "") != (want.nominated == "") || mayPreempt && !got.tried.Equal(want.tried) {
						t.Fatalf("seed %d, step %d:\n got %+v\nwant %+v\n pod %v", seed, step, got, want, pod)
					}
					c.bind(pod, got.feasible)
					narrowed += tally(got.evaluated < want.evaluated)
					placed, preempted = placed+tally(got.chosen != ""), preempted+tally(got.nominated != "")
					stuck += tally(got.chosen == "" && got.nominated == "")
				}
			}
			t.Logf("%d narrowed, %d placed, %d preempted, %d stuck", narrowed, placed, preempted, stuck)
			if placed == 0 || preempted == 0 || stuck == 0 || (narrowed == 0) != test.unnarrowed {
				t.Error("the pods did not take the paths that this test is for")
			}
		})
	}
}

func tally(b bool) int {
	if b {
		return 1
	}
	return 0
}

// For a pod that tolerates the virtual nodes, the plugin keeps the best rank of what the stock profile finds.
func TestRealFirstAgainstStockProfile(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(8) {
		c := newChurn(newWorld(t, nil, withArgs(`{"priority": {"threshold": 1000}, "burst": {"targets": [
			{"name": "first", "nodeSelector": "tier=first"}, {"name": "second", "nodeSelector": "tier=second"}]}}`)), seed, 10)
		for _, name := range []string{"second-1", "first-1", "first-2"} {
			node := virtualNode(name)
			node.Labels["tier"], _, _ = strings.Cut(name, "-")
			node.Labels[v1.LabelTopologyZone] = pick(c, "a", "b")
			if node.Labels["tier"] == "first" {
				node.Status.Allocatable[v1.ResourceCPU] = count(20)
			}
			c.place(node)
		}
		for step := range 200 {
			c.change()
			pod := c.randomPod()
			pod.Spec.Priority = ptr.To(max(*pod.Spec.Priority, 0))
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, virtualToleration)
			c.submit(pod)
			got, stock := c.attempt(c.Spillway, pod), c.attempt(c.Stock, pod)
			rank, want := c.bestOf(stock.feasible)
			ok := got.feasible.Equal(want) &&
				(want.Has(got.chosen) || len(want) == 0 && (got.nominated == "") == (stock.nominated == ""))
			if rank != "real" && rank != "none" && c.placeholdersSuffice(pod, "") {
				rank = "placeholders"
				ok = len(got.feasible) == 0 && got.nominated != "" && c.placeholdersSuffice(pod, got.nominated)
			}
			if !ok {
				t.Fatalf("seed %d, step %d, want %s:\n  got %+v\nstock %+v\n  pod %v", seed, step, rank, got, stock, pod)
			}
			seen[rank]++
			c.bind(pod, got.feasible)
		}
	}
	t.Log(seen)
	if len(seen) != 6 {
		t.Error("the pods did not take the paths that this test is for")
	}
}

func (c *churn) rankOf(name string) string {
	info, err := c.Snapshot.Get(name)
	must(c.t, err)
	switch labels := info.Node().Labels; {
	case labels["tier"] != "":
		return labels["tier"]
	case labels["type"] != "":
		return "no target"
	}
	return "real"
}

func (c *churn) bestOf(feasible sets.Set[string]) (string, sets.Set[string]) {
	for _, rank := range []string{"real", "first", "second", "no target"} {
		names := slices.DeleteFunc(feasible.UnsortedList(), func(name string) bool { return c.rankOf(name) != rank })
		if len(names) > 0 {
			return rank, sets.New(names...)
		}
	}
	return "none", feasible
}

// placeholdersSuffice takes a real node's placeholders out of the cache, and asks the stock profile again. With
// no node named, it tries each.
func (c *churn) placeholdersSuffice(pod *v1.Pod, only string) bool {
	return pod.Spec.PreemptionPolicy == nil && slices.ContainsFunc(c.nodes, func(node *v1.Node) bool {
		placeholders := slices.DeleteFunc(slices.Clone(c.bound), func(p *v1.Pod) bool {
			return p.Spec.NodeName != node.Name || *p.Spec.Priority >= 0
		})
		if len(placeholders) == 0 || only != "" && node.Name != only || c.rankOf(node.Name) != "real" {
			return false
		}
		for _, p := range placeholders {
			must(c.t, c.Cache.RemovePod(quiet, p))
		}
		must(c.t, c.Refresh(c.ctx))
		feasible, _ := c.feasible(c.Stock, pod)
		for _, p := range placeholders {
			must(c.t, c.Cache.AddPod(quiet, p))
		}
		must(c.t, c.Refresh(c.ctx))
		return feasible.Has(node.Name)
	})
}
