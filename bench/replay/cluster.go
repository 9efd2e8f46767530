package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// startCluster returns a new cluster with the trace's nodes, once its scheduler and Spillway know them all.
func startCluster(ctx context.Context, s *setup, t *trace) (*sandbox.Cluster, error) {
	options := s.cluster
	options.InertNodes = true // nothing after the binding is measured
	// These would write to every node, or watch every pod, and decide nothing here.
	options.DisableControllers = []string{
		"ttl-controller", "garbage-collector-controller", "taint-eviction-controller", "daemonset-controller",
	}
	c, err := sandbox.Start(ctx, options)
	if err != nil {
		return nil, err
	}
	if err := populate(ctx, c, s, t); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func populate(ctx context.Context, c *sandbox.Cluster, s *setup, t *trace) error {
	if err := c.AddNamespace(ctx, sandbox.BurstNamespace(namespace)); err != nil {
		return err
	}
	nodes := t.nodeObjects()
	last := nodes[len(nodes)-1]
	if err := errors.Join(c.AddNodes(ctx, nodes[:len(nodes)-1]...), c.AddNodes(ctx, last)); err != nil {
		return err
	}

	// Watches deliver in order, so a scheduler that can bind to the last node knows the others.
	probe := sandbox.Pod(metav1.NamespaceDefault, "probe", "")
	probe.Spec.NodeSelector = map[string]string{v1.LabelHostname: last.Name}
	probe.Spec.Tolerations = []v1.Toleration{sandbox.VirtualToleration}
	if s.cluster.Scheduler {
		probe.Spec.SchedulerName = sandbox.SchedulerName
	}
	pods := c.Client.CoreV1().Pods(probe.Namespace)
	if _, err := pods.Create(ctx, probe, metav1.CreateOptions{}); err != nil {
		return err
	}
	nodesKnown := func(ctx context.Context) (bool, error) {
		for _, r := range c.Replicas() {
			m, err := r.Metrics(ctx)
			if err != nil || int(m.Sum("spillway_real_nodes")) != len(t.nodes) ||
				int(m.Sum("spillway_target_ready_nodes")) != len(nodes)-len(t.nodes) {
				return false, err
			}
		}
		pod, err := pods.Get(ctx, probe.Name, metav1.GetOptions{})
		return err == nil && pod.Spec.NodeName != "", err
	}
	err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, 2*time.Minute, true, nodesKnown)
	if err != nil {
		return fmt.Errorf("waiting for the nodes to be known: %w", err)
	}
	return pods.Delete(ctx, probe.Name, *metav1.NewDeleteOptions(0))
}
