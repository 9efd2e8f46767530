package test

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// outcome is how a story ends, in terms that chance does not change.
type outcome struct {
	// Pods counts them by workload, kind of node or provider, and readiness.
	Pods map[string]int
	// Reasons are those of Spillway's events.
	Reasons []string
}

func (c *cluster) outcome(t *testing.T, namespace string) outcome {
	t.Helper()
	pods, reasons := map[string]int{}, sets.New[string]()
	for _, pod := range c.pods(t, namespace, "") {
		node := pod.Spec.NodeName
		if node != "" && !c.IsVirtual(node) {
			node = "real"
		}
		pods[fmt.Sprintf("%s on %q, ready: %t", pod.Labels[sandbox.App], node, workload.IsReady(&pod))]++
	}
	for _, event := range c.events(t, namespace, "") {
		if event.Source.Component == "spillway" {
			reasons.Insert(event.Reason)
		}
	}
	// Whether a pod overtakes another, which then needs a rescue, is a race on either cluster.
	reasons.Delete("Rescued")
	return outcome{pods, sets.List(reasons)}
}

// Each story plays in a namespace that it creates, beside the virtual nodes "first" and "next".
var alikeStories = []struct {
	namespace string
	play      func(t *testing.T, c *cluster, namespace string)
}{
	{"overflow-under-a-cap", func(t *testing.T, c *cluster, ns string) {
		c.scene(t, cappedNamespace(ns, "pods=3"), 2, "cpu=2")
		c.create(t, sandbox.Deployment(ns, "web", 9, "cpu=1"))
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 4, Virtual: 3, Pending: 2})
		c.waitHeld(t, "CapReached", 2)
	}},
	{"a-rollout-waits-for-room", func(t *testing.T, c *cluster, ns string) {
		c.scene(t, sandbox.BurstNamespace(ns), 1, "cpu=4")
		web := sandbox.Deployment(ns, "web", 4, "cpu=1")
		web.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{
			MaxSurge: new(intstr.FromInt32(2)), MaxUnavailable: new(intstr.FromInt32(2)),
		}
		c.deploy(t, web)
		spilled := c.everSeen(t, ns, toleratesVirtual)
		must(t, c.Restart(t.Context(), ns, "web"))
		c.waitRolledOut(t, web)
		atMost(t, "pods spilled", len(spilled()), 0)
	}},
	{"moving-back-under-a-budget", func(t *testing.T, c *cluster, ns string) {
		web := sandbox.Deployment(ns, "web", 3, "cpu=1")
		c.spill(t, web)
		c.create(t, &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "web"},
			Spec: policyv1.PodDisruptionBudgetSpec{MaxUnavailable: new(intstr.FromInt32(0)), Selector: web.Spec.Selector}})
		fewest := c.fewestServing(t, ns)
		c.addNodes(t, sandbox.Node("added", "cpu=2"))
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 2, Virtual: 1})
		must(t, equal("the fewest ready pods", fewest(), 3))
	}},
	{"a-provider-refuses", func(t *testing.T, c *cluster, ns string) {
		c.scene(t, sandbox.BurstNamespace(ns), 1, "cpu=1")
		c.create(t, sandbox.Deployment(ns, "bad", 1, "cpu=2"), sandbox.Deployment(ns, "good", 1, "cpu=2"))
		c.waitOn(t, ns, "bad", map[string]int{"next": 1})
		c.waitOn(t, ns, "good", map[string]int{"first": 1})
	}},
	{"only-a-grant-preempts", func(t *testing.T, c *cluster, ns string) {
		c.scene(t, sandbox.PlainNamespace(ns), 1, "cpu=2")
		c.grant(t, ns)
		c.deploy(t, sandbox.Deployment(ns, "victim", 2, "cpu=1"))
		c.create(t, deploymentWith(ns, "ungranted", 1, "cpu=1", ofClass(nodeCritical)))
		c.waitEvent(t, ns, "ungranted", "has no grant")
		c.deploy(t, deploymentWith(ns, "granted", 1, "cpu=1", ofClass("high")))
		c.waitSplit(t, ns, "victim", sandbox.Split{Real: 1, Pending: 1})
	}},
	{"a-quota-and-a-range-refuse", func(t *testing.T, c *cluster, ns string) {
		c.scene(t, sandbox.BurstNamespace(ns), 1, "cpu=2")
		name := metav1.ObjectMeta{Namespace: ns, Name: "limits"}
		limits := v1.LimitRangeItem{
			Type: v1.LimitTypeContainer, DefaultRequest: sandbox.Resources("cpu=1"), Max: sandbox.Resources("cpu=2"),
		}
		c.create(t, &v1.LimitRange{ObjectMeta: name, Spec: v1.LimitRangeSpec{Limits: []v1.LimitRangeItem{limits}}},
			&v1.ResourceQuota{ObjectMeta: name, Spec: v1.ResourceQuotaSpec{Hard: sandbox.Resources("pods=2")}})
		c.waitQuotasCounted(t, ns)
		c.create(t, sandbox.Deployment(ns, "large", 1, "cpu=3"))
		c.waitEvent(t, ns, "large", "FailedCreate")
		c.create(t, sandbox.Deployment(ns, "web", 3, ""))
		c.waitEvent(t, ns, "web", "exceeded quota")
		c.waitSplit(t, ns, "", sandbox.Split{Real: 2})
	}},
}

func (c *cluster) addFirstAndNext(t *testing.T) {
	first := c.addVirtualNode(t, providerNode("first", "first"))
	first.FailPods(func(pod *v1.Pod) error { return equal("it is bad", pod.Labels[sandbox.App] == "bad", false) })
	c.addVirtualNode(t, providerNode("next", "next"))
	eventually(t, func() error {
		return equal("ready virtual nodes, by two replicas", c.metric(t, "spillway_target_ready_nodes"), 4)
	})
}

// The other tests trust the simulator to behave as a cluster does.
func TestTheSimulatorAndTheSandboxEndAlike(t *testing.T) {
	settings := fmt.Sprintf(firstAndNext, "")
	simulated := map[string]outcome{}
	for _, story := range alikeStories {
		production(settings).play(t, func(t *testing.T, c *simCluster) {
			c.addFirstAndNext(t)
			story.play(t, c.cluster, story.namespace)
			time.Sleep(10 * time.Second) // for the last pods to start, and the last events to be sent
			simulated[story.namespace] = c.outcome(t, story.namespace)
		})
	}

	t.Parallel()
	withOwnerCheck := func(o *sandbox.Options) { o.AdmissionPlugins = []string{openShiftsOwnerCheck} }
	c := start(t, sandbox.Production(withSettings(settings), withOwnerCheck))
	c.addFirstAndNext(t)
	for _, story := range alikeStories {
		t.Run(story.namespace, func(t *testing.T) {
			story.play(t, c.cluster, story.namespace)
			eventually(t, func() error {
				diff := cmp.Diff(simulated[story.namespace], c.outcome(t, story.namespace))
				if diff != "" {
					return fmt.Errorf("the outcomes differ (-simulator +sandbox):\n%s", diff)
				}
				return nil
			})
			t.Logf("%+v", simulated[story.namespace])
		})
	}
}
