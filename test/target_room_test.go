package test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

func withCPUs(node *v1.Node, cpus string) *v1.Node {
	room := sandbox.Node(node.Name, "memory=64Gi,cpu="+cpus)
	node.Status.Capacity, node.Status.Allocatable = room.Status.Capacity, room.Status.Allocatable
	return node
}

func TestSimATargetsRoomIsWhatTheSchedulerCounts(t *testing.T) {
	alone := production("").withoutCap()
	alone.Replicas = 1

	for name, s := range map[string]simulation{
		"one replica":             alone,
		"two replicas and a cap":  production(""),
		"two replicas and no cap": production("").withoutCap(),
	} {
		s.run(t, "a DaemonSet's pod takes room, with "+name, func(t *testing.T, c *simCluster) {
			c.addVirtualNode(t, withCPUs(sandbox.GenericVirtualNode("virtual"), "4"))
			system := c.addNamespace(t, sandbox.PlainNamespace("agents"))
			c.create(t, daemonSetOf(deploymentWith(system, "agent", 0, "cpu=2", toleratingVirtual)))
			c.waitSplit(t, system, "agent", sandbox.Split{Virtual: 1})
			ns := c.scene(t, sandbox.BurstNamespace("shop"), 1, "cpu=100m")

			spilled := c.everSeen(t, ns, toleratesVirtual)
			web := sandbox.Deployment(ns, "web", 10, "cpu=400m")
			predicted := c.predict(t, web)[0]
			c.create(t, web)
			c.endsAs(t, predicted, sandbox.Split{Virtual: 5, Pending: 5})
			must(t, equal("pods that spilled", len(spilled()), 5))
			c.waitHeld(t, "TargetFull", 5)
		})
	}

	production("").run(t, "a provider's default requests take none", func(t *testing.T, c *simCluster) {
		// This provider gives a whole CPU to a container that asks for none, which the scheduler does not know.
		c.addVirtualNode(t, withCPUs(providerNode("aci", "azure"), "4"))
		ns := c.scene(t, sandbox.BurstNamespace("shop"), 1, "cpu=100m,memory=100Mi")
		c.create(t, sandbox.Deployment(ns, "cache", 4, "memory=1Gi"))
		c.waitSplit(t, ns, "cache", sandbox.Split{Virtual: 4})
		time.Sleep(time.Second) // for the replicas' watches

		web := sandbox.Deployment(ns, "web", 10, "cpu=400m")
		predicted := c.predict(t, web)[0]
		c.create(t, web)
		c.endsAs(t, predicted, sandbox.Split{Virtual: 10})
	})
}
