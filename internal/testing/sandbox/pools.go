package sandbox

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// CapacityType is the label that tells the kinds of real node apart.
const CapacityType = "karpenter.sh/capacity-type"

// The kinds.
const (
	Reserved = "reserved"
	Spot     = "spot"
	OnDemand = "on-demand"
)

// Values of burst.pools for them.
const (
	spotAndOnDemand = "{name: spot, preset: spot, price: cpu=0.012}, {name: on-demand, price: cpu=0.034}"
	TwoPools        = "[" + spotAndOnDemand + "]"
	ThreePools      = "[{name: reserved, nodeSelector: " + CapacityType + "=reserved}, " + spotAndOnDemand + "]"
)

// SpotTaint is the one that AKS gives spot nodes.
var SpotTaint = v1.Taint{Key: "kubernetes.azure.com/scalesetpriority", Value: Spot, Effect: v1.TaintEffectNoSchedule}

// NodesOf builds n nodes of a kind, from KIND-1 on.
func NodesOf(kind string, n int, resources string) []*v1.Node {
	nodes := Nodes(kind, n, resources)
	for _, node := range nodes {
		node.Labels[CapacityType] = kind
	}
	return nodes
}

// PoolSplit counts pods by the kind of their node. Other has those that are pending, terminating or on any other node.
type PoolSplit struct{ Reserved, Spot, OnDemand, Other int }

// Add counts a pod, given the labels of its node.
func (s *PoolSplit) Add(pod *v1.Pod, nodeLabels map[string]string) {
	count := map[string]*int{Reserved: &s.Reserved, Spot: &s.Spot, OnDemand: &s.OnDemand}[nodeLabels[CapacityType]]
	if count == nil || pod.DeletionTimestamp != nil {
		count = &s.Other
	}
	*count++
}

// PoolSplit says where a workload's pods are. Its arguments are as for Pods.
func (d *Driver) PoolSplit(ctx context.Context, namespace, app string) (split PoolSplit, err error) {
	pods, err := d.Pods(ctx, namespace, app)
	nodes, failed := d.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err := errors.Join(err, failed); err != nil {
		return split, err
	}
	labels := map[string]map[string]string{}
	for _, node := range nodes.Items {
		labels[node.Name] = node.Labels
	}
	for i := range pods {
		split.Add(&pods[i], labels[pods[i].Spec.NodeName])
	}
	return split, nil
}

// NodesOfKind lists them.
func (d *Driver) NodesOfKind(ctx context.Context, kind string) ([]v1.Node, error) {
	list, err := d.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: CapacityType + "=" + kind})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// TakeSpot removes every spot node at once, with no notice.
func (d *Driver) TakeSpot(ctx context.Context) error {
	nodes, err := d.NodesOfKind(ctx, Spot)
	for _, node := range nodes { // first, so that no replacement goes to one of them
		failed := d.Client.CoreV1().Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{})
		err = errors.Join(err, client.IgnoreNotFound(failed))
	}
	for _, node := range nodes {
		err = errors.Join(err, d.removePodsOn(ctx, node.Name))
	}
	return err
}
