package week

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
)

const (
	descheduler = "descheduler"
	// deschedulingInterval is that of its chart.
	deschedulingInterval = 5 * time.Minute
)

// deschedule stands in for the descheduler's RemovePodsViolatingNodeAffinity, for preferred affinity. It evicts a pod if
// a node that the pod prefers has room for it. Unlike the real one, it does not count the same room twice.
func deschedule(ctx context.Context, c *sim.Cluster) error {
	api := c.DriverFor(descheduler).Client.CoreV1()
	nodes, err := api.Nodes().List(ctx, metav1.ListOptions{})
	pods, failed := c.Pods(ctx, namespace, "")
	if err := errors.Join(err, failed); err != nil {
		return err
	}
	free, weight := map[string]int64{}, map[string]int{}
	for _, node := range nodes.Items {
		weight[node.Name] = map[string]int{sandbox.Reserved: 100, sandbox.Spot: 50}[node.Labels[sandbox.CapacityType]]
		if len(node.Spec.Taints) == 0 {
			free[node.Name] = node.Status.Allocatable.Cpu().MilliValue()
		}
	}
	for i := range pods {
		free[pods[i].Spec.NodeName] -= milliCPU(&pods[i])
	}
	for i := range pods {
		pod := &pods[i]
		better := slices.IndexFunc(nodes.Items, func(n v1.Node) bool {
			return weight[n.Name] > weight[pod.Spec.NodeName] && free[n.Name] >= milliCPU(pod)
		})
		if better < 0 || pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil {
			continue
		}
		free[nodes.Items[better].Name] -= milliCPU(pod)
		eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: pod.Name}}
		err = errors.Join(err, client.IgnoreNotFound(api.Pods(namespace).EvictV1(ctx, eviction)))
	}
	return err
}

func milliCPU(pod *v1.Pod) int64 { return pod.Spec.Containers[0].Resources.Requests.Cpu().MilliValue() }
