package bench

import (
	"fmt"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/testing/upstream"
)

const gpuResource, gpuModel = "nvidia.com/gpu", "example.com/gpu-model"

type fitCase struct {
	name  string
	nodes int
	fill  fill
	// lastFits leaves the last node half empty. The others take no probe.
	lastFits bool
	// probes is the number of distinct pods that are asked about in turn.
	probes int
	// node, bound and probe, if set, change a node, the first pod on it, and a probe.
	node  func(int, *v1.Node)
	bound func(int, *v1.Pod)
	probe func(int, *v1.Pod)
}

func requireAffinity(pod *v1.Pod, requirements ...v1.NodeSelectorRequirement) {
	required := &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: requirements}}}
	affinity := &v1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}
	pod.Spec.Affinity = &v1.Affinity{NodeAffinity: affinity}
}

func requirement(key string, operator v1.NodeSelectorOperator, values ...string) v1.NodeSelectorRequirement {
	return v1.NodeSelectorRequirement{Key: key, Operator: operator, Values: values}
}

// requireZoneWithout confines a pod to a zone, and keeps it off one node.
func requireZoneWithout(pod *v1.Pod, zone, node int) {
	inZone := requirement(v1.LabelTopologyZone, v1.NodeSelectorOpIn, fmt.Sprint("zone-", zone))
	requireAffinity(pod, inZone, requirement(v1.LabelHostname, v1.NodeSelectorOpNotIn, nameOfNode(node)))
}

func setGPUs(list v1.ResourceList, n int) {
	list[gpuResource] = *resource.NewQuantity(int64(n), resource.DecimalSI)
}

var fitCases = []fitCase{
	{name: "nofit", nodes: largestCluster, fill: halfAndHalf, probes: 256},
	{name: "nofit", nodes: 10 * largestCluster, fill: halfAndHalf, probes: 256},
	{name: "last", nodes: largestCluster, fill: halfAndHalf, probes: 256, lastFits: true},
	{name: "gpu", nodes: largestCluster, fill: halfFull, probes: 256, lastFits: true,
		node: func(i int, node *v1.Node) {
			setGPUs(node.Status.Allocatable, 8)
			node.Labels[gpuModel] = fmt.Sprint("model-", i%4)
		},
		// A node has the wrong model, or too few GPUs free.
		bound: func(i int, pod *v1.Pod) {
			if i%4 >= 2 && i != largestCluster-1 {
				setGPUs(pod.Spec.Containers[0].Resources.Requests, 7+i%2)
			}
		},
		probe: func(i int, pod *v1.Pod) {
			setGPUs(pod.Spec.Containers[0].Resources.Requests, 2+i%7)
			models := []string{"model-2", "model-3"}[i%2:]
			requireAffinity(pod, requirement(gpuModel, v1.NodeSelectorOpIn, models...))
		}},
	// Four times as many selectors as are cached, so every check misses. Each allows a third of the nodes.
	{name: "selectors", nodes: largestCluster, fill: halfAndHalf, probes: 4096, lastFits: true,
		probe: func(i int, pod *v1.Pod) {
			requireZoneWithout(pod, (largestCluster-1)%3, i)
		}},
	// The bitsets' worst case: every node is within a level of the request, and must be tested exactly.
	{name: "nearmiss", nodes: largestCluster, fill: func(int) (int64, int64) { return 498, 1000 }, probes: 256,
		probe: func(i int, pod *v1.Pod) {
			cpu := resource.NewMilliQuantity(961+int64(i%64), resource.DecimalSI)
			pod.Spec.Containers[0].Resources.Requests[v1.ResourceCPU] = *cpu
		}},
}

func (c *fitCase) build(node func(*v1.Node), pod func(*v1.Pod)) {
	for i := range c.nodes {
		n := realisticNode(i)
		if c.node != nil {
			c.node(i, n)
		}
		node(n)
	}
	i := 0
	eachPod(c.nodes, func(node int) (int64, int64) {
		if c.lastFits && node == c.nodes-1 {
			return halfFull(node)
		}
		return c.fill(node)
	}, func(p *v1.Pod) {
		if c.bound != nil && i < c.nodes {
			c.bound(i, p)
		}
		i++
		pod(p)
	})
}

func (c *fitCase) newProbes() []*v1.Pod {
	probes := make([]*v1.Pod, c.probes)
	for i := range probes {
		probes[i] = realisticPod(i, "", 1000+int64(i*37%3000), 2048+int64(i*53%6000))
		if c.probe != nil {
			c.probe(i, probes[i])
		}
	}
	return probes
}

// BenchmarkCapacityFit goes from a Pod to a verdict. The peer is the scheduler's taint, node affinity and
// resource filters on one goroutine, and stops at the first node that passes.
func BenchmarkCapacityFit(b *testing.B) {
	for _, c := range fitCases {
		b.Run(fmt.Sprintf("case=%s/nodes=%d", c.name, c.nodes), func(b *testing.B) {
			probes := c.newProbes()
			index := sync.OnceValue(func() *capacity.Index {
				index := capacity.New(capacity.Options{})
				c.build(index.SetNode, func(pod *v1.Pod) { index.SetPod(capacity.NewPod(pod)) })
				return index
			})
			b.Run("impl=spillway", func(b *testing.B) {
				index := index()
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					request := capacity.NewRequest(probes[i%len(probes)])
					if fits := index.Check(&request) == capacity.Fits; fits != c.lastFits {
						b.Fatalf("probe %d: fits is %v", i, fits)
					}
				}
			})
			if c.nodes != largestCluster {
				return
			}
			infos := sync.OnceValue(func() []fwk.NodeInfo {
				var nodes []*v1.Node
				var pods []*v1.Pod
				c.build(func(n *v1.Node) { nodes = append(nodes, n) }, func(p *v1.Pod) { pods = append(pods, p) })
				return upstream.NodeInfos(nodes, pods)
			})
			b.Run("impl=upstream", func(b *testing.B) {
				infos := infos()
				filters, err := upstream.Core(b.Context())
				check(b, err)
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					passing := filters.Passing(b.Context(), probes[i%len(probes)], infos, 1)
					if fits := len(passing) > 0; fits != c.lastFits || fits && passing[0] != nameOfNode(c.nodes-1) {
						b.Fatalf("probe %d: %v pass", i, passing)
					}
				}
			})
		})
	}
}
