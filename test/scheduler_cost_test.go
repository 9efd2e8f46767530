package test

import (
	"errors"
	"strconv"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
)

func cappedNamespace(name, limit string) *v1.Namespace {
	namespace := sandbox.BurstNamespace(name)
	namespace.Annotations[names.BurstLimit] = limit
	return namespace
}

func (c *cluster) setSchedulerCap(t *testing.T, namespace, limit string) {
	t.Helper()
	c.mergePatch(t, sandbox.PlainNamespace(namespace), `{"metadata":{"annotations":{%q:%q}}}`, names.BurstLimit, limit)
}

// No webhook runs here, so every pod brings its own toleration.
func TestSimSchedulerCosts(t *testing.T) {
	s := simulation{Options: sim.Options{Scheduler: true}}.after(func(t *testing.T, c *simCluster) {
		c.create(t, sandbox.PriorityClass("placeholder", -10))
	})

	s.run(t, "a cap holds, and wakes pods as room comes", func(t *testing.T, c *simCluster) {
		ns := c.schedulerScene(t, cappedNamespace("capped", "pods=10"), sandbox.Nodes("real", 6, "")...)
		c.create(t, profileDeployment(ns, "web", 100, "cpu=400m", sandbox.VirtualToleration))
		c.unscheduled(t, ns, "web", 30, "the cap pods=10 of the namespace capped has no room")
		must(t, c.hasSplit(t, ns, "web", sandbox.Split{Real: 60, Virtual: 10, Pending: 30})())

		c.setSchedulerCap(t, ns, "pods=25")
		c.unscheduled(t, ns, "web", 15, "the cap pods=25")
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 60, Virtual: 25, Pending: 15})

		c.StopScheduler()
		must(t, c.StartScheduler(t.Context()))
		for _, pod := range c.pods(t, ns, "web") {
			if pod.Spec.NodeName == "virtual" {
				must(t, c.objects.Delete(t.Context(), &pod, client.GracePeriodSeconds(0)))
				break
			}
		}
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 60, Virtual: 25, Pending: 15})
		consistently(t, time.Second, c.hasSplit(t, ns, "web", sandbox.Split{Real: 60, Virtual: 25, Pending: 15}))
	})

	s.run(t, "a workload's cap cannot raise the namespace's, and an unreadable one holds",
		func(t *testing.T, c *simCluster) {
			ns := c.schedulerScene(t, cappedNamespace("nested", "cpu=3"))
			limited := func(name, limit string) {
				d := profileDeployment(ns, name, 4, "cpu=1", sandbox.VirtualToleration)
				d.Spec.Template.Annotations[names.BurstLimit] = limit
				c.create(t, d)
			}
			limited("typo", "pods=many")
			c.unscheduled(t, ns, "typo", 4, "cannot be read")
			limited("small", "pods=1")
			c.unscheduled(t, ns, "small", 3, "the cap pods=1 of Deployment/small")
			limited("large", "cpu=100")
			c.unscheduled(t, ns, "large", 2, "the cap cpu=3 of the namespace")
			c.waitSplit(t, ns, "", sandbox.Split{Virtual: 3, Pending: 9})
		})

	s.run(t, "pending spilled pods count, but do not block each other", func(t *testing.T, c *simCluster) {
		ns := c.schedulerScene(t, cappedNamespace("spilled", "pods=2"))
		// They wait for a pod of another namespace, which is under no cap.
		other := c.addNamespace(t, sandbox.PlainNamespace("companion"))
		beside := spreadByHost("companion")
		beside.Namespaces = []string{other}
		for i := range 3 {
			pod := profilePod(ns, "spilled-"+strconv.Itoa(i), "cpu=1", sandbox.VirtualToleration)
			pod.Annotations[names.Target] = "generic"
			pod.Spec.Affinity = &v1.Affinity{
				PodAffinity: &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{beside}},
			}
			c.create(t, pod)
		}
		c.unscheduled(t, ns, "", 3, "pod affinity")
		c.create(t, profilePod(ns, "own", "cpu=1", sandbox.VirtualToleration))
		c.unscheduled(t, ns, "own", 1, "the cap pods=2")
		c.create(t, profilePod(other, "companion", "cpu=1", sandbox.VirtualToleration))
		c.unscheduled(t, ns, "", 2, "the cap pods=2")
		c.waitSplit(t, ns, "", sandbox.Split{Virtual: 2, Pending: 2})
		must(t, c.hasSplit(t, ns, "own", sandbox.Split{Pending: 1})())
	})

	s.run(t, "a raised cap wakes a pod that must preempt on a full virtual node", func(t *testing.T, c *simCluster) {
		node := sandbox.GenericVirtualNode("virtual")
		node.Status.Allocatable = sandbox.Resources("cpu=1,memory=1Gi,pods=10")
		c.addVirtualNode(t, node)
		ns := c.addNamespace(t, cappedNamespace("full-target", "pods=1"))
		victim := profilePod(ns, "victim", "cpu=1", sandbox.VirtualToleration)
		pod := rankedPod(ns, "pushy", "high", sandbox.VirtualToleration)
		c.create(t, sandbox.PriorityClass("high", 1000), sandbox.Grant(ns, "high", ""), victim)
		c.scheduled(t, victim)
		c.create(t, pod)
		c.unscheduled(t, ns, "pushy", 1, "the cap pods=1")
		c.setSchedulerCap(t, ns, "pods=2")
		must(t, equal("node", c.scheduled(t, pod), "virtual"))
	})

	// Case 10.
	s.run(t, "pods evict placeholders before they spill, and placeholders stay pending",
		func(t *testing.T, c *simCluster) {
			ns := c.schedulerScene(t, sandbox.BurstNamespace("placeholders"), sandbox.Nodes("real", 4, "cpu=1")...)
			spare := profileDeployment(ns, "spare", 4, "cpu=1", v1.Toleration{Operator: v1.TolerationOpExists})
			spare.Spec.Template.Spec.PriorityClassName = "placeholder"
			c.create(t, spare)
			c.waitSplit(t, ns, "spare", sandbox.Split{Real: 4})
			c.create(t, profileDeployment(ns, "web", 6, "cpu=1", sandbox.VirtualToleration))
			c.waitSplit(t, ns, "web", sandbox.Split{Real: 4, Virtual: 2})
			c.unscheduled(t, ns, "spare", 4, "is a placeholder")

			asks := profilePod(ns, "asks", "cpu=1", sandbox.VirtualToleration)
			asks.Spec.PriorityClassName, asks.Spec.NodeSelector = "placeholder", map[string]string{"type": "virtual-kubelet"}
			c.create(t, asks)
			must(t, equal("node of a placeholder that selects the virtual node", c.scheduled(t, asks), "virtual"))
		})

	s.run(t, "a placeholder under a disruption budget yields before an ordinary pod", func(t *testing.T, c *simCluster) {
		ns := c.schedulerScene(t, sandbox.BurstNamespace("budgeted"), sandbox.Node("real", "cpu=2"))
		spare := profileDeployment(ns, "spare", 1, "cpu=1")
		urgent := profilePod(ns, "urgent", "cpu=1", sandbox.VirtualToleration)
		spare.Spec.Template.Spec.PriorityClassName, urgent.Spec.PriorityClassName = "placeholder", nodeCritical
		budget := &policyv1.PodDisruptionBudget{ObjectMeta: spare.ObjectMeta,
			Spec: policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(1)), Selector: spare.Spec.Selector}}
		c.create(t, budget, sandbox.Grant(ns, nodeCritical, ""), spare, profilePod(ns, "ordinary", "cpu=1"))
		c.waitReady(t, ns, "", 2)
		c.create(t, urgent)
		must(t, equal("node", c.scheduled(t, urgent), "real"))
		c.waitSplit(t, ns, "ordinary", sandbox.Split{Real: 1})
	})

	s.with("burst: {mode: warn}").run(t, "warn mode reports a cap, and holds nobody", func(t *testing.T, c *simCluster) {
		ns := c.schedulerScene(t, cappedNamespace("warned", "pods=1"), sandbox.Node("real", "cpu=1"))
		c.create(t, profileDeployment(ns, "web", 3, "cpu=1", sandbox.VirtualToleration))
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 1, Virtual: 2})
		c.waitEvent(t, ns, "web", "would be kept off virtual: the cap pods=1")
	})
}

func TestSimSchedulerFillsTargetsInOrder(t *testing.T) {
	const settings = `burst: {targets: [
		{name: small, nodeSelector: "tier=small"},
		{name: capped, nodeSelector: "tier=capped", limit: "pods=3"},
		{name: vast, nodeSelector: "tier=vast"}]}`
	s := simulation{Options: sim.Options{Scheduler: true, Settings: settings}}
	addNodes := func(t *testing.T, c *simCluster) map[string]virtualNode {
		c.addNodes(t, sandbox.Node("real", "cpu=1"))
		nodes := map[string]virtualNode{}
		for _, name := range []string{"small", "capped", "vast"} {
			node := sandbox.GenericVirtualNode(name)
			node.Labels["tier"] = name
			if name == "small" {
				node.Status.Allocatable = sandbox.Resources("cpu=2,memory=8Gi,pods=10")
			}
			nodes[name] = c.addVirtualNode(t, node)
		}
		c.schedulerSees(t, "default", "vast")
		return nodes
	}
	placed := func(t *testing.T, c *simCluster, namespace string, want map[string]int) func() error {
		return func() (err error) {
			got := map[string]int{}
			for _, pod := range c.pods(t, namespace, "") {
				got[pod.Spec.NodeName]++
			}
			for node, n := range want {
				err = errors.Join(err, equal("pods on "+node, got[node], n))
			}
			return err
		}
	}

	s.run(t, "by room and by cap", func(t *testing.T, c *simCluster) {
		addNodes(t, c)
		ns := c.addNamespace(t, sandbox.BurstNamespace("ordered"))
		c.create(t, profileDeployment(ns, "web", 10, "cpu=1", sandbox.VirtualToleration))
		eventually(t, placed(t, c, ns, map[string]int{"real": 1, "small": 2, "capped": 3, "vast": 4}))
	})

	// Case 11.
	s.run(t, "past one that fails the workload", func(t *testing.T, c *simCluster) {
		nodes := addNodes(t, c)
		ns := c.addNamespace(t, sandbox.BurstNamespace("failing"))
		nodes["capped"].FailPods(func(*v1.Pod) error { return errors.New("no such image") })
		web := profileDeployment(ns, "web", 1, "cpu=3", sandbox.VirtualToleration)
		web.Spec.Template.Annotations[names.Target] = "capped"
		c.create(t, web)
		eventually(t, func() error {
			pods := c.pods(t, ns, "web")
			return equal("failed at the provider", len(pods) == 1 && pods[0].Status.Reason == "ProviderFailed", true)
		})
		must(t, c.Scale(t.Context(), ns, "web", 3))
		eventually(t, placed(t, c, ns, map[string]int{"capped": 1, "vast": 2}))
	})
}
