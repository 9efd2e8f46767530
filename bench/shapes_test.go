package bench

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// shape is a size of node or pod, and its share of them all in percent.
type shape struct{ milliCPU, memoryGi, gpus, percent int64 }

type shapes []shape

// These are rounded figures for the commonest shapes in Alibaba's 2023 GPU cluster trace (Weng et al., "Beware of
// Fragmentation", USENIX ATC 2023).
var (
	traceNodes = shapes{
		{96000, 384, 8, 36}, {104000, 512, 2, 25}, {32000, 256, 0, 8}, {16000, 120, 2, 7},
		{96000, 512, 0, 4}, {128000, 768, 8, 3}, {96000, 384, 0, 2}, {32000, 128, 4, 2},
		{32000, 128, 0, 2}, {64000, 256, 2, 1}, {64000, 512, 0, 1}, {96000, 768, 8, 1},
	}
	tracePods = shapes{
		{3200, 5, 1, 20}, {11300, 48, 1, 11}, {11900, 46, 1, 10}, {11400, 47, 1, 7}, {8000, 30, 1, 6}, {12500, 56, 0, 4},
		{32000, 48, 0, 3}, {18700, 63, 1, 3}, {9800, 41, 1, 2}, {4000, 22, 1, 2}, {4000, 15, 1, 2}, {8000, 30, 0, 2},
		{12000, 24, 1, 2}, {15700, 57, 1, 2}, {4200, 10, 1, 2}, {4000, 30, 1, 2}, {15400, 50, 0, 1}, {16000, 32, 1, 1},
		{8000, 16, 1, 1}, {4000, 24, 1, 1}, {12000, 16, 1, 1}, {16500, 50, 0, 1}, {14200, 57, 1, 1}, {24200, 91, 1, 1},
	}
)

// at returns the i-th of a sequence that has each shape in its proportion, well mixed.
func (s shapes) at(i int) shape {
	var total int64
	for _, each := range s {
		total += each.percent
	}
	n := int64(i) * 7919 % total
	for ; n >= s[0].percent; s = s[1:] {
		n -= s[0].percent
	}
	return s[0]
}

func (s shape) set(list v1.ResourceList) {
	list[v1.ResourceCPU] = *resource.NewMilliQuantity(s.milliCPU, resource.DecimalSI)
	list[v1.ResourceMemory] = *resource.NewQuantity(s.memoryGi<<30, resource.BinarySI)
	if s.gpus > 0 {
		setGPUs(list, int(s.gpus))
	}
}

// pod leaves a realisticPod one container, of this shape.
func (s shape) pod(pod *v1.Pod) *v1.Pod {
	pod.Spec.Containers, pod.Spec.InitContainers, pod.Status.InitContainerStatuses = pod.Spec.Containers[:1], nil, nil
	s.set(pod.Spec.Containers[0].Resources.Requests)
	return pod
}

// packTrace deals pods out to the nodes in turn, until no shape fits anywhere. That takes about six to a node, so pods
// that ask for nothing make up the number.
func packTrace(nodes int, node func(*v1.Node), bound, _ func(*v1.Pod)) {
	free := make([]shape, nodes)
	for i := range free {
		n := realisticNode(i)
		free[i] = traceNodes.at(i)
		free[i].set(n.Status.Allocatable)
		node(n)
	}
	pods, next, fitsNowhere := 0, 0, map[shape]bool{}
	place := func(s shape, on int) {
		bound(s.pod(realisticPod(pods, nameOfNode(on), 1000, 1000)))
		pods++
	}
	for i := 0; len(fitsNowhere) < len(tracePods); i++ {
		s := tracePods.at(i)
		for tried := 1; !fitsNowhere[s]; tried++ {
			next = (next + 1) % nodes
			if f := &free[next]; f.milliCPU >= s.milliCPU && f.memoryGi >= s.memoryGi && f.gpus >= s.gpus {
				f.milliCPU, f.memoryGi, f.gpus = f.milliCPU-s.milliCPU, f.memoryGi-s.memoryGi, f.gpus-s.gpus
				place(s, next)
				break
			}
			if tried == nodes {
				fitsNowhere[s] = true
			}
		}
	}
	for pods < nodes*podsOnEachNode {
		place(shape{}, pods%nodes)
	}
}
