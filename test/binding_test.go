package test

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

func podOn(node, namespace, name string) *v1.Pod {
	pod := sandbox.Pod(namespace, name, "cpu=1")
	pod.Spec.NodeName = node
	toleratingVirtual(&pod.Spec)
	return pod
}

// waitRefused waits until the API server refuses a pod that names the virtual node.
func (c *sandboxCluster) waitRefused(t *testing.T, namespace, cause string) {
	t.Helper()
	eventually(t, func() error {
		answer := fmt.Sprint(c.objects.Create(t.Context(), podOn("virtual", namespace, "probe"), client.DryRunAll))
		return equal(cause+" is in "+answer, strings.Contains(answer, cause), true)
	})
}

func TestCapsHoldAtTheBinding(t *testing.T) {
	t.Parallel()
	c := start(t, sandbox.Options{Uninstalled: true})
	c.addNodes(t, sandbox.Node("real", "cpu=3"))
	c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))
	const values = "{replicas: 1, audit: {enabled: false}}"
	c.installChart(t, "../config/chart", values)
	c.startReplica(t)
	c.startReplica(t)
	const reached, down = "the cap pods=", `failed calling webhook "namespaces.caps.spillway.dev"`
	own := c.addNamespace(t, cappedNamespace("own", "pods=5"))
	named := c.addNamespace(t, cappedNamespace("named", "pods=5"))
	closed := c.addNamespace(t, cappedNamespace("closed", "pods=0"))
	c.waitRefused(t, closed, reached) // by then the earlier namespaces are checked too

	t.Run("of 20 pods with their own toleration, 5 reach the virtual node", func(t *testing.T) {
		peak := c.peakOnVirtual(t, own)
		c.create(t, deploymentWith(own, "web", 20, "cpu=4", toleratingVirtual))
		c.waitSplit(t, own, "web", sandbox.Split{Virtual: 5, Pending: 15})
		c.waitEvent(t, own, "web", "the cap pods=5")
		must(t, equal("most pods on the virtual node", peak(), 5))
	})

	t.Run("and of 20 that name it", func(t *testing.T) {
		for i := range 20 {
			if err := c.objects.Create(t.Context(), podOn("virtual", named, fmt.Sprint("pod-", i))); i < 5 {
				must(t, err)
			} else {
				wantError(t, err, "the cap pods=5")
			}
		}
	})

	t.Run("a pod that a cap refuses takes real room, in a namespace that has not opted in too", func(t *testing.T) {
		plain := cappedNamespace("plain", "pods=0")
		delete(plain.Labels, names.Burst)
		c.waitRefused(t, c.addNamespace(t, plain), reached)
		c.create(t, deploymentWith(plain.Name, "web", 2, "cpu=500m", toleratingVirtual))
		c.waitSplit(t, plain.Name, "web", sandbox.Split{Real: 2})
	})

	t.Run("a scheduler of the tenant's own is refused", func(t *testing.T) {
		pod := podOn("", closed, "unbound")
		pod.Spec.SchedulerName = "own"
		c.create(t, pod)
		binding := &v1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: v1.ObjectReference{Name: "virtual"}}
		wantError(t, c.Client.CoreV1().Pods(closed).Bind(t.Context(), binding, metav1.CreateOptions{}), reached)
		wantError(t, c.Client.CoreV1().RESTClient().Post().Namespace(closed).Resource("bindings").Body(binding).
			Do(t.Context()).Error(), reached)
	})

	c.killAll()
	t.Run("with no replica, a cap outlasts an upgrade, and holds up no other pod", func(t *testing.T) {
		c.installChart(t, "../config/chart", values, "--set", "webhooks.timeoutSeconds=2")
		must(t, c.SyncWebhooks(t.Context()))
		c.waitRefused(t, closed, down)
		c.create(t, sandbox.Pod(closed, "ordinary", "cpu=1"), podOn("real", closed, "pinned"),
			podOn("virtual", c.addNamespace(t, sandbox.BurstNamespace("uncapped")), "free"))
		c.waitSplit(t, closed, "ordinary", sandbox.Split{Real: 1})
	})

	t.Run("the runbook's command lifts the caps", func(t *testing.T) {
		c.runFromRunbook(t, "caps.spillway.dev")
		c.create(t, podOn("virtual", closed, "urgent"))

		c.startReplica(t)
		c.waitRefused(t, closed, reached)
	})
}
