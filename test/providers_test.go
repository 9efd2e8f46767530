package test

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

const firstAndNext = `
burst:
  failureTimeout: 1s
  moveBack: true
  moveBackAfter: 1s
  targets: [{name: first, nodeSelector: pool=first, %s}, {name: next, nodeSelector: pool=next}]`

// tolerateLikeLiqo adds the toleration for the node "first" to a namespace's pods, before or after Spillway's first
// look.
func (c *cluster) tolerateLikeLiqo(t *testing.T, webhook, namespace string) {
	t.Helper()
	c.addWebhook(t, sandbox.Webhook{Name: webhook, Rule: sandbox.OnCreate("", "pods"), Namespace: namespace,
		Review: func(*admissionv1.AdmissionRequest) (string, error) {
			return `[{"op":"add","path":"/spec/tolerations/-","value":{"key":"` +
				sandbox.VirtualTaint.Key + `","value":"first"}}]`, nil
		}})
}

func TestSimPodsThatHangMoveOn(t *testing.T) {
	production(fmt.Sprintf(firstAndNext, "startTimeout: 8s")).play(t, func(t *testing.T, c *simCluster) {
		first := c.addProvider(t, providerNode("first", "first"))
		c.addVirtualNode(t, providerNode("next", "next"))
		c.addNodes(t, sandbox.Node("real", "cpu=1"))
		c.waitIndexed(t)
		first.StallPods(func(pod *v1.Pod) bool {
			app := pod.Labels[sandbox.App]
			switch app {
			case "liqo":
				pod.Status.Reason = "OffloadingBackOff"
			case "aci":
				pod.Status.Phase = v1.PodFailed
			case "typo":
				pod.Status.ContainerStatuses = []v1.ContainerStatus{
					{Name: "app", State: v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}},
				}
			case "crash":
				pod.Status.ContainerStatuses = []v1.ContainerStatus{{
					Name: "app", RestartCount: 4,
					State: v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
				}}
			}
			return app != "good"
		})
		runOn := func(namespace, app, node string, n int) {
			t.Helper()
			c.waitReady(t, namespace, app, n)
			for _, pod := range c.pods(t, namespace, app) {
				if pod.Status.Phase == v1.PodRunning {
					must(t, equal("the node of "+pod.Name, pod.Spec.NodeName, node))
				}
			}
		}

		// Two namespaces fail at the provider, and all three by their own doing.
		spills := c.addNamespace(t, sandbox.BurstNamespace("spills"))
		tolerates := c.addNamespace(t, sandbox.BurstNamespace("tolerates"))
		third := c.addNamespace(t, sandbox.BurstNamespace("third"))
		c.tolerateLikeLiqo(t, "liqo", tolerates)
		for _, ns := range []string{spills, tolerates} {
			c.create(t, sandbox.Deployment(ns, "liqo", 2, "cpu=2"),
				sandbox.Deployment(ns, "silent", 2, "cpu=2"), sandbox.Deployment(ns, "aci", 1, "cpu=2"))
		}
		for _, ns := range []string{spills, tolerates, third} {
			c.create(t, sandbox.Deployment(ns, "typo", 1, "cpu=2"), sandbox.Deployment(ns, "crash", 1, "cpu=2"))
		}
		for _, ns := range []string{spills, tolerates} {
			runOn(ns, "liqo", "next", 2)
			runOn(ns, "silent", "next", 2)
			runOn(ns, "aci", "next", 1)
		}
		for _, ns := range []string{spills, tolerates, third} {
			runOn(ns, "typo", "next", 1) // only the first provider may be unable to pull it
			c.waitOn(t, ns, "crash", map[string]int{"first": 1})
			c.create(t, sandbox.Deployment(ns, "good", 1, "cpu=2"))
			runOn(ns, "good", "first", 1)
		}
		must(t, equal("resting", c.metric(t, "spillway_target_resting"), 0))
	})
}

// It needs Options.ResolveVariables.
func whatTheLibraryCannotResolve(t *testing.T, c *sandboxCluster) {
	c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))
	ns := c.scene(t, sandbox.BurstNamespace("variables"), 1, "cpu=1")
	withField := func(name, path string) *v1.Pod {
		pod := sandbox.Pod(ns, name, "cpu=2")
		pod.Spec.Containers[0].Env = []v1.EnvVar{
			{Name: "A", ValueFrom: &v1.EnvVarSource{FieldRef: &v1.ObjectFieldSelector{FieldPath: path}}},
		}
		return pod
	}
	pinned := withField("pinned", "status.podIP")
	pinned.Spec.NodeName = "virtual"
	c.create(t, pinned, withField("named", "metadata.name"))
	c.waitReady(t, ns, "named", 1)
	consistently(t, 2*time.Second, func() error {
		status := c.reread(t, pinned).Status
		return equal("what virtual-kubelet makes of status.podIP", string(status.Phase)+status.Reason, "Pending")
	})
	wantKept(t, c.admit(t, withField("held", "status.podIP")))
	c.waitEvent(t, ns, "held", "spec.containers[0].env[0].valueFrom.fieldRef (feature statusFieldRefs: ")
}

func TestSimAServicesPodsStayOffInterLink(t *testing.T) {
	s := production("burst: {targets: [{name: batch, nodeSelector: type, preset: interlink}]}")
	s.withVirtualNode().play(t, func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("served"), 1, "cpu=1")
		spills := func(app string, want bool) {
			eventually(t, func() error {
				pod := sandbox.Pod(ns, app, "cpu=2")
				err := c.objects.Create(t.Context(), pod, client.DryRunAll)
				return errors.Join(err, equal(app+" spills", toleratesVirtual(pod), want))
			})
		}
		service := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "front"},
			Spec: v1.ServiceSpec{Selector: map[string]string{sandbox.App: "web"}, Ports: []v1.ServicePort{{Port: 80}}}}
		c.create(t, service)
		spills("job", true)
		spills("web", false)
		c.create(t, sandbox.Pod(ns, "web", "cpu=2"))
		c.waitEvent(t, ns, "web", `the Service "front" selects`)
		must(t, c.objects.Delete(t.Context(), service))
		c.waitOn(t, ns, "web", map[string]int{"virtual": 1})
	})
}

func TestSimPodsThatTolerateATarget(t *testing.T) {
	s := production(fmt.Sprintf(firstAndNext, ""))
	// Webhooks are called in the order of their names.
	for _, webhook := range []string{"liqo", "zz-liqo"} {
		s.run(t, "by the webhook "+webhook, func(t *testing.T, c *simCluster) {
			c.addVirtualNode(t, providerNode("first", "first"))
			ns := c.scene(t, sandbox.BurstNamespace(webhook), 2, "cpu=4")
			c.tolerateLikeLiqo(t, webhook, ns)
			remote := sandbox.Deployment(ns, "remote", 2, "cpu=100m")
			remote.Spec.Template.Spec.NodeSelector = map[string]string{"pool": "first"}
			c.deploy(t, sandbox.Deployment(ns, "web", 4, "cpu=1"))
			must(t, c.Scale(t.Context(), ns, "web", 12))
			c.waitSplit(t, ns, "web", sandbox.Split{Real: 8, Virtual: 4})
			c.create(t, remote)
			c.waitReady(t, ns, "", 14)

			fewest := c.fewestServing(t, ns)
			c.addNodes(t, sandbox.Node(webhook+"-added", "cpu=8"))
			c.waitSplit(t, ns, "web", sandbox.Split{Real: 12})
			must(t, errors.Join(equal("the fewest ready pods", fewest(), 14),
				c.hasSplit(t, ns, "remote", sandbox.Split{Virtual: 2})()))
			for _, pod := range c.pods(t, ns, "remote") {
				must(t, equal("a pod that asks for the virtual node is marked", pod.Annotations[names.PrefersReal], ""))
			}
		})
	}
}

func TestSimTargetsFillResourceByResource(t *testing.T) {
	s := production(fmt.Sprintf(firstAndNext, "")).withoutCap().after(func(t *testing.T, c *simCluster) {
		for _, name := range []string{"first", "next"} {
			node := providerNode(name, name)
			node.Status.Allocatable["nvidia.com/gpu"] = sandbox.Resources("nvidia.com/gpu=4")["nvidia.com/gpu"]
			c.addVirtualNode(t, node)
		}
	})
	for _, kind := range []string{"deployment", "bare"} {
		s.run(t, kind, func(t *testing.T, c *simCluster) {
			ns := c.scene(t, sandbox.BurstNamespace(kind), 1, "cpu=1")
			eventually(t, func() error {
				return errors.Join(equal("ready targets", c.metric(t, "spillway_target_ready_nodes"), 4),
					equal("pods on them", c.metric(t, "spillway_virtual_pods"), 0))
			})
			failed := c.everSeen(t, ns, failedScheduling)
			if kind == "deployment" {
				c.create(t, sandbox.Deployment(ns, "train", 8, "cpu=2,nvidia.com/gpu=1"))
			} else {
				for i := range 8 {
					c.create(t, sandbox.Pod(ns, fmt.Sprint("train-", i), "cpu=2,nvidia.com/gpu=1"))
				}
			}
			c.waitOn(t, ns, "", map[string]int{"first": 4, "next": 4})
			must(t, equal("pods that failed scheduling", failed().Len(), 0))
		})
	}
}

func TestSimACapOnCost(t *testing.T) {
	const priced = "burst: {teamLabel: team, targets: [{name: priced, preset: generic, price: 'cpu=0.04,memory=0.01'}]}"
	production("").withVirtualNode().play(t, func(t *testing.T, c *simCluster) {
		namespace := cappedNamespace("shop", "cost=1")
		namespace.Labels["team"] = "red"
		ns := c.scene(t, namespace, 1, "cpu=1")
		c.create(t, sandbox.Deployment(ns, "web", 12, "cpu=2,memory=4Gi"))
		c.waitEvent(t, ns, "web", "a target with no price")
		c.waitSplit(t, ns, "web", sandbox.Split{Pending: 12})

		spilled := c.everSeen(t, ns, toleratesVirtual)
		must(t, c.WriteSettings(priced))
		c.waitSplit(t, ns, "web", sandbox.Split{Virtual: 8, Pending: 4})
		c.waitEvent(t, ns, "web", "the cap cost=1 of the namespace shop has no room for 0.12 more")
		c.waitReady(t, ns, "web", 8)

		// The counter moves once a second, so each reading is of the moment when it has just moved.
		cost := func() float64 { return c.metric(t, "spillway_virtual_cost_total", "namespace=shop", "target=priced") }
		reading := func() (float64, time.Time) {
			last := cost()
			for deadline := time.Now().Add(patience); cost() == last && time.Now().Before(deadline); {
				time.Sleep(50 * time.Millisecond)
			}
			return cost(), time.Now()
		}
		before, began := reading()
		time.Sleep(15 * time.Second)
		after, now := reading()
		want := 8 * (2*0.04 + 4*0.01) * now.Sub(began).Hours()
		if math.Abs(after-before-want) > 0.02*want {
			t.Errorf("after %s the counter has grown by %g, want %g", now.Sub(began), after-before, want)
		}
		eventually(t, func() error {
			return equal("the team's cost", c.metric(t, "spillway_virtual_team_cost_total", "team=red"), cost())
		})
		must(t, equal("pods that ever spilled", spilled().Len(), 8))
	})
}
