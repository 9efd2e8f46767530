package test

import (
	"strconv"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
)

func rankedPod(namespace, name, class string, tolerations ...v1.Toleration) *v1.Pod {
	pod := profilePod(namespace, name, "cpu=1", tolerations...)
	pod.Spec.PriorityClassName = class
	return pod
}

// fullOfVictims adds n nodes, each filled by a bare pod, and returns the namespace of those pods.
func (c *cluster) fullOfVictims(t *testing.T, namespace string, n int, labels ...string) string {
	t.Helper()
	nodes := sandbox.Nodes("real", n, "cpu=1")
	c.addNodes(t, nodes...)
	ns := c.addNamespace(t, sandbox.PlainNamespace(namespace))
	for _, node := range nodes {
		victim := profilePod(ns, "on-"+node.Name, "cpu=1")
		for _, label := range labels {
			victim.Labels[label] = "true"
		}
		c.create(t, victim)
	}
	c.waitSplit(t, ns, "", sandbox.Split{Real: n})
	return ns
}

// No webhook runs here, so the plugin is all that stands between a pod and its victims.
func TestSimSchedulerGuard(t *testing.T) {
	const critical = "system-cluster-critical"
	s := simulation{Options: sim.Options{Scheduler: true}}.after(func(t *testing.T, c *simCluster) {
		c.create(t, sandbox.PriorityClass("high", 1000), sandbox.PriorityClass("spare", -1))
	})

	// Above 100 nodes, those that were left out reach preemption only by the pods that they hold.
	for _, nodes := range []int{2, 120} {
		s.run(t, "a critical pod evicts nobody until it is granted, on "+strconv.Itoa(nodes)+" nodes",
			func(t *testing.T, c *simCluster) {
				victims := c.fullOfVictims(t, "victims-"+strconv.Itoa(nodes), nodes)
				ns := c.addNamespace(t, sandbox.PlainNamespace("tenant-"+strconv.Itoa(nodes)))
				pod := rankedPod(ns, "pushy", critical)
				pod.Spec.NodeSelector = map[string]string{v1.LabelHostname: "real-2"}
				c.create(t, pod)
				c.unscheduled(t, ns, "pushy", 1, `the namespace "`+ns+`" has no grant`)
				consistently(t, time.Second, c.hasSplit(t, victims, "", sandbox.Split{Real: nodes}))

				c.create(t, sandbox.Grant(ns, critical, ""))
				must(t, equal("node", c.scheduled(t, pod), "real-2"))
				c.waitSplit(t, victims, "", sandbox.Split{Real: nodes - 1})
			})
	}

	s.run(t, "a pod with no grant takes free room, real or virtual", func(t *testing.T, c *simCluster) {
		ns := c.schedulerScene(t, sandbox.PlainNamespace("free-room"), sandbox.Nodes("real", 2, "cpu=1")...)
		placeholder := rankedPod(ns, "spare", "spare")
		first := rankedPod(ns, "first", "high")
		second := rankedPod(ns, "second", "high", sandbox.VirtualToleration)
		for _, pod := range []*v1.Pod{placeholder, first, second} {
			c.create(t, pod)
			c.scheduled(t, pod)
		}
		must(t, c.hasSplit(t, ns, "", sandbox.Split{Real: 2, Virtual: 1})())
	})

	// The victims never finish terminating, so the grant is taken up by nominations alone.
	s.run(t, "12 pods under a grant of 10 evict 10", func(t *testing.T, c *simCluster) {
		victims := c.fullOfVictims(t, "victims-12", 12, sandbox.Manual)
		ns := c.addNamespace(t, sandbox.PlainNamespace("twelve"))
		for i := range 12 {
			c.create(t, rankedPod(ns, "pushy-"+strconv.Itoa(i), "high"))
		}
		c.unscheduled(t, ns, "", 12, "has no grant")
		grant := sandbox.Grant(ns, "high", "pods=10")
		c.create(t, grant)
		c.unscheduled(t, ns, "", 2, "has used up its grant")
		c.waitSplit(t, victims, "", sandbox.Split{Real: 2, Terminating: 10})
		consistently(t, time.Second, c.hasSplit(t, victims, "", sandbox.Split{Real: 2, Terminating: 10}))

		finish := func() {
			for _, pod := range c.pods(t, victims, "") {
				if pod.DeletionTimestamp != nil {
					must(t, c.objects.Delete(t.Context(), &pod, client.GracePeriodSeconds(0)))
				}
			}
		}
		finish()
		c.waitSplit(t, ns, "", sandbox.Split{Real: 10, Pending: 2})
		must(t, c.hasSplit(t, victims, "", sandbox.Split{Real: 2})())

		c.mergePatch(t, grant, `{"spec":{"hard":{"pods":"11"}}}`)
		c.waitSplit(t, victims, "", sandbox.Split{Real: 1, Terminating: 1})
		finish()
		c.waitSplit(t, ns, "", sandbox.Split{Real: 11, Pending: 1})
		consistently(t, time.Second, c.hasSplit(t, victims, "", sandbox.Split{Real: 1}))
	})

	s.run(t, "a pod that fits nowhere preempts, although it tolerates the virtual node",
		func(t *testing.T, c *simCluster) {
			victims := c.fullOfVictims(t, "victims-capped", 2)
			c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))
			c.schedulerSees(t, victims, "virtual")
			ns := c.addNamespace(t, cappedNamespace("nowhere", "pods=0"))
			c.create(t, sandbox.Grant(ns, "high", ""), rankedPod(ns, "pushy", "high", sandbox.VirtualToleration))
			c.waitSplit(t, ns, "", sandbox.Split{Real: 1})
			c.waitSplit(t, victims, "", sandbox.Split{Real: 1})
		})

	s.run(t, "exempt namespaces and the default class need no grant", func(t *testing.T, c *simCluster) {
		victims := c.fullOfVictims(t, "victims-exempt", 3)
		for _, ns := range []string{metav1.NamespaceSystem, sandbox.Namespace} {
			pod := rankedPod(ns, "exempt", critical)
			c.create(t, pod)
			c.scheduled(t, pod)
		}
		ns := c.addNamespace(t, sandbox.PlainNamespace("ordinary"))
		pod, usual := rankedPod(ns, "ordinary", "high"), sandbox.PriorityClass("usual", 1000)
		c.create(t, pod)
		c.unscheduled(t, ns, "", 1, "has no grant")
		usual.GlobalDefault = true
		c.create(t, usual)
		c.scheduled(t, pod)
		c.waitSplit(t, victims, "", sandbox.Split{})
	})

	for _, mode := range []string{"warn", "disabled"} {
		s.with("priority: {mode: "+mode+"}").run(t, "mode "+mode+" lets the pod preempt", func(t *testing.T, c *simCluster) {
			c.fullOfVictims(t, "victims-"+mode, 1)
			ns := c.addNamespace(t, sandbox.PlainNamespace(mode))
			pod := rankedPod(ns, "pushy", critical)
			c.create(t, pod)
			c.scheduled(t, pod)
			if mode == "warn" {
				c.waitEvent(t, ns, "pushy", "would evict nobody")
			}
		})
	}
}
