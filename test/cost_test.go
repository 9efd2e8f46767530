package test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

func annotatedNamespace(name, key, value string) *v1.Namespace {
	namespace := sandbox.BurstNamespace(name)
	namespace.Annotations[key] = value
	return namespace
}

// peakOnVirtual follows a namespace. The function that it returns gives the most pods that were on virtual nodes at
// once.
func (c *cluster) peakOnVirtual(t *testing.T, namespace string) func() int {
	t.Helper()
	peak := 0
	stop := c.follow(t, namespace, func(pods map[types.UID]*v1.Pod) {
		peak = max(peak, countPods(pods, func(p *v1.Pod) bool { return c.IsVirtual(p.Spec.NodeName) }))
	})
	return func() int { stop(); return peak }
}

func (c *cluster) waitHeld(t *testing.T, reason string, n int) {
	t.Helper()
	eventually(t, func() error {
		return equal("pods held by "+reason, int(c.metric(t, "spillway_held_pods", "reason="+reason)), n)
	})
}

func TestSimCostControl(t *testing.T) {
	s := production("").withoutCap().withVirtualNode()

	s.run(t, "scaling in empties the virtual node first", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("scale-in"), 6, "cpu=4")
		c.create(t, sandbox.Deployment(ns, "web", 64, "cpu=400m,memory=100Mi"))
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 60, Virtual: 4})
		c.waitReady(t, ns, "web", 64)
		eventually(t, func() (err error) {
			for _, pod := range c.pods(t, ns, "web") {
				err = errors.Join(err, equal("a deletion cost on "+pod.Spec.NodeName,
					pod.Annotations[v1.PodDeletionCost] != "", c.IsVirtual(pod.Spec.NodeName)))
			}
			cpu := c.metric(t, "spillway_virtual_cpu_seconds_total", "namespace="+ns, "target=generic")
			memory := c.metric(t, "spillway_virtual_memory_byte_seconds_total", "namespace="+ns, "target=generic")
			return errors.Join(err, equal("metered", cpu > 0, true),
				equal("mebibytes for each core", fmt.Sprintf("%.0f", memory/cpu/(1<<20)), "250"))
		})
		must(t, c.Scale(t.Context(), ns, "web", 60))
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 60})
	})

	s.run(t, "an owner's deletion cost stands", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("own-cost"), 1, "cpu=1")
		own, plain := sandbox.Pod(ns, "own", "cpu=2"), sandbox.Pod(ns, "plain", "cpu=2")
		own.Annotations[v1.PodDeletionCost] = "7"
		c.create(t, own)
		c.waitReady(t, ns, "own", 1)
		c.create(t, plain)
		eventually(t, func() error {
			return equal("the later pod's cost", c.reread(t, plain).Annotations[v1.PodDeletionCost], "-1000")
		})
		must(t, equal("the owner's cost", c.reread(t, own).Annotations[v1.PodDeletionCost], "7"))
	})

	s.run(t, "a cap holds with two replicas, and releases exactly what it is raised by",
		func(t *testing.T, c *simCluster) {
			namespace := annotatedNamespace("capped", names.BurstLimit, "pods=10")
			ns := c.scene(t, namespace, 6, "cpu=4")
			peak := c.peakOnVirtual(t, ns)
			web := sandbox.Deployment(ns, "web", 68, "cpu=400m")
			web.Spec.Template.Annotations[names.BurstLimit] = "pods=1000" // a tenant cannot raise the namespace's
			c.create(t, web)
			must(t, c.Scale(t.Context(), ns, "web", 84))
			must(t, c.Scale(t.Context(), ns, "web", 100))
			c.waitSplit(t, ns, "web", sandbox.Split{Real: 60, Virtual: 10, Pending: 30})
			c.waitHeld(t, "CapReached", 30)
			c.waitEvent(t, ns, "web", "the cap pods=10 of the namespace capped has no room")

			leader, err := c.Leader(t.Context())
			must(t, err)
			must(t, leader.Stop(t.Context()))
			_, err = c.StartReplica(t.Context())
			must(t, err)
			c.waitHeld(t, "CapReached", 30)
			must(t, equal("most pods on the virtual node", peak(), 10))

			peak = c.peakOnVirtual(t, ns)
			c.mergePatch(t, namespace, `{"metadata":{"annotations":{%q:" Pods = 25 , MEMORY=1gi"}}}`, names.BurstLimit)
			c.waitSplit(t, ns, "web", sandbox.Split{Real: 60, Virtual: 25, Pending: 15})
			c.waitHeld(t, "CapReached", 15)
			must(t, equal("most pods on the virtual node", peak(), 25))
		})

	s.run(t, "a cap that cannot be read stops the spill", func(t *testing.T, c *simCluster) {
		namespace := annotatedNamespace("misspelt", names.BurstLimit, "pod=10")
		ns := c.scene(t, namespace, 1, "cpu=1")
		wantKept(t, c.admit(t, sandbox.Pod(ns, "web", "cpu=2")))
		c.waitEvent(t, ns, "web", `"pod" is not pods, cpu`)
		c.waitSplit(t, ns, "web", sandbox.Split{Pending: 1})
		c.mergePatch(t, namespace, `{"metadata":{"annotations":{%q:"cpu=2"}}}`, names.BurstLimit)
		c.waitSplit(t, ns, "web", sandbox.Split{Virtual: 1})
	})

	s.run(t, "a workload's cap holds across a rolling update", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("rolling"), 1, "cpu=4")
		peak := c.peakOnVirtual(t, ns)
		web := sandbox.Deployment(ns, "web", 7, "cpu=1")
		web.Spec.Template.Annotations[names.BurstLimit] = "pods=3"
		web.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{
			MaxSurge: new(intstr.FromInt32(2)), MaxUnavailable: new(intstr.FromInt32(0)),
		}
		c.create(t, web)
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 4, Virtual: 3})
		c.waitReady(t, ns, "web", 7)

		// Real room plus the cap does not exceed the replicas that must stay available.
		c.mergePatch(t, web, `{"spec":{"template":{"metadata":{"labels":{"revision":"two"}}}}}`)
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 4, Virtual: 3, Pending: 2})
		c.waitEvent(t, ns, "web", "the cap pods=3 of Deployment/web has no room")

		c.mergePatch(t, web, `{"spec":{"strategy":{"rollingUpdate":{"maxUnavailable":1}}}}`)
		eventually(t, func() (err error) {
			for _, pod := range c.pods(t, ns, "web") {
				err = errors.Join(err, equal("revision of "+pod.Name, pod.Labels["revision"], "two"))
			}
			return err
		})
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 4, Virtual: 3})
		must(t, equal("most pods on the virtual node", peak(), 3))
	})

	s.run(t, "a node that comes within the grace takes the pod", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, annotatedNamespace("grace-node", names.Grace, "5s"), 1, "cpu=1")
		pod := c.admit(t, sandbox.Pod(ns, "web", "cpu=2"))
		c.waitEvent(t, ns, "web", "SpillDelayed")
		consistently(t, 2*time.Second, c.hasSplit(t, ns, "web", sandbox.Split{Pending: 1}))
		c.addNodes(t, sandbox.Node("autoscaled", "cpu=2"))
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 1})
		wantKept(t, c.reread(t, pod))
	})

	s.run(t, "with no new node the pod spills when its grace ends", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, annotatedNamespace("grace-end", names.Grace, "1h"), 1, "cpu=1")
		pod := sandbox.Pod(ns, "web", "cpu=2")
		pod.Annotations[names.Grace] = "5s"
		var spilled time.Time
		stop := c.follow(t, ns, func(pods map[types.UID]*v1.Pod) {
			if spilled.IsZero() && countPods(pods, toleratesVirtual) > 0 {
				spilled = time.Now()
			}
		})
		before := time.Now()
		c.create(t, pod)
		after := time.Now()
		c.waitSplit(t, ns, "web", sandbox.Split{Virtual: 1})
		stop()
		if spilled.Sub(before) < 5*time.Second || spilled.Sub(after) > 7*time.Second {
			t.Errorf("the pod spilled after %v, want between 5 and 7 s", spilled.Sub(after))
		}
	})

	s.run(t, "a grace that has run out is not served again after a restart", func(t *testing.T, c *simCluster) {
		namespace := annotatedNamespace("grace-restart", names.Grace, "1h")
		ns := c.scene(t, namespace, 1, "cpu=1")
		pod := c.admit(t, sandbox.Pod(ns, "web", "cpu=2"))
		consistently(t, 4*time.Second, c.hasSplit(t, ns, "web", sandbox.Split{Pending: 1}))
		for _, r := range c.Replicas() {
			must(t, r.Stop(t.Context()))
		}
		c.mergePatch(t, namespace, `{"metadata":{"annotations":{%q:"3s"}}}`, names.Grace)
		c.startReplica(t)
		eventually(t, func() error { return equal("spilled", toleratesVirtual(c.reread(t, pod)), true) })
		must(t, equal("waits that the new replica began", c.metric(t, "spillway_spill_decisions_total", "reason=Grace"), 0))
	})

	s.with("burst: {defaultLimit: cpu=4}").
		run(t, "the default cap yields to a namespace's own", func(t *testing.T, c *simCluster) {
			ns := c.scene(t, sandbox.BurstNamespace("by-default"), 1, "cpu=1")
			own := c.addNamespace(t, annotatedNamespace("own-cap", names.BurstLimit, "pods=3"))
			c.create(t, sandbox.Deployment(ns, "web", 4, "cpu=2"), sandbox.Deployment(own, "web", 4, "cpu=2"))
			c.waitHeld(t, "CapReached", 3)
			c.waitSplit(t, ns, "web", sandbox.Split{Virtual: 2, Pending: 2})
			c.waitSplit(t, own, "web", sandbox.Split{Virtual: 3, Pending: 1})
		})
}
