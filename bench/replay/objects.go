package main

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

const (
	namespace  = "replay"
	modelLabel = "nvidia.com/gpu.product"
)

// literal leaves out what is zero, as a manifest would.
func (r room) literal() (text string) {
	for _, part := range []struct {
		format string
		amount int64
	}{{"cpu=%dm,", r.milliCPU}, {"memory=%dMi,", r.memoryMiB}, {"nvidia.com/gpu=%d,", r.gpus}} {
		if part.amount > 0 {
			text += fmt.Sprintf(part.format, part.amount)
		}
	}
	return text
}

// nodeObjects returns the real nodes, and a virtual node that could hold every pod: one for each GPU model, if pods ask
// for models.
func (t *trace) nodeObjects() []*v1.Node {
	var nodes []*v1.Node
	add := func(node *v1.Node, r room, model string) {
		node.Status.Capacity = sandbox.Resources(r.literal() + fmt.Sprintf("pods=%d", r.pods))
		node.Status.Allocatable = node.Status.Capacity
		if model != "" {
			node.Labels[modelLabel] = model
		}
		nodes = append(nodes, node)
	}
	for _, n := range t.nodes {
		add(sandbox.Node(n.name, ""), n.room, n.model)
	}
	var models []string
	for _, p := range t.pods {
		models = append(models, p.models...)
	}
	if len(models) == 0 {
		models = []string{""}
	}
	slices.Sort(models)
	n := int64(len(t.pods))
	boundless := room{milliCPU: n * 256_000, memoryMiB: n << 21, gpus: n * 16, pods: n}
	for i, model := range slices.Compact(models) {
		add(sandbox.GenericVirtualNode(fmt.Sprintf("virtual-%d", i)), boundless, model)
	}
	return nodes
}

func (p *tracePod) object() *v1.Pod {
	pod := sandbox.Pod(namespace, p.name, p.need.literal())
	if len(p.models) > 0 {
		models := v1.NodeSelectorRequirement{Key: modelLabel, Operator: v1.NodeSelectorOpIn, Values: p.models}
		terms := []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{models}}}
		nodeAffinity(pod).RequiredDuringSchedulingIgnoredDuringExecution = &v1.NodeSelector{NodeSelectorTerms: terms}
	}
	return pod
}

func nodeAffinity(pod *v1.Pod) *v1.NodeAffinity {
	if pod.Spec.Affinity == nil {
		pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{}}
	}
	return pod.Spec.Affinity.NodeAffinity
}
