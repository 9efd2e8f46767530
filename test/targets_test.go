package test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
)

func providerNode(name, provider string) *v1.Node {
	node := sandbox.GenericVirtualNode(name)
	node.Labels["pool"], node.Spec.Taints[0].Value = name, provider
	return node
}

func (c *cluster) waitOn(t *testing.T, namespace, app string, want map[string]int) {
	t.Helper()
	eventually(t, func() error {
		got := map[string]int{}
		for _, pod := range c.pods(t, namespace, app) {
			got[pod.Spec.NodeName]++
		}
		return equal("pods of "+app+" by node", fmt.Sprint(got), fmt.Sprint(want))
	})
}

func onlyTheProvidersOwnTaintIsTolerated(t *testing.T, c *sandboxCluster) {
	c.addVirtualNode(t, providerNode("aci", "azure"))
	c.addVirtualNode(t, providerNode("admiralty", "admiralty"))
	ns := c.scene(t, sandbox.BurstNamespace("exact-value"), 1, "cpu=1")
	pod := c.admit(t, sandbox.Pod(ns, "web", "cpu=2"))
	added := pod.Spec.Tolerations[len(pod.Spec.Tolerations)-1]
	must(t, errors.Join(equal("operator", added.Operator, v1.TolerationOpEqual), equal("value", added.Value, "azure"),
		equal("target", pod.Annotations[names.Target], "azure-aci"),
		equal("volumes, the token's among them", len(pod.Spec.Volumes), 1)))
	c.waitOn(t, ns, "web", map[string]int{"aci": 1})
}

func TestSimPresets(t *testing.T) {
	var aci *sim.VirtualNode
	s := production("").after(func(t *testing.T, c *simCluster) {
		aci = c.addProvider(t, providerNode("aci", "azure"))
		c.addVirtualNode(t, providerNode("admiralty", "admiralty"))
	})

	s.run(t, "a pod that the target cannot run gets one event", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("claims"), 1, "cpu=1")
		pod := sandbox.Pod(ns, "db", "cpu=2")
		pod.Spec.Volumes = []v1.Volume{claimVolume("data")}
		wantKept(t, c.admit(t, pod)) // its claim does not exist, and no node would help with that either
		c.waitEvent(t, ns, "db", "spec.volumes[0].persistentVolumeClaim")
		c.mergePatch(t, pod, `{"metadata":{"labels":{"touched":"true"}}}`)
		consistently(t, time.Second, func() error {
			ours := slices.DeleteFunc(c.events(t, ns, "db"), func(e v1.Event) bool { return e.Source.Component != "spillway" })
			return errors.Join(equal("events", len(ours), 1), equal("repeats", ours[0].Count, 1))
		})
		wantKept(t, c.reread(t, pod))
	})

	s.run(t, "a pod does not spill out of its NetworkPolicy", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("isolated"), 1, "cpu=1")
		policy := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "deny-db"},
			Spec: networkingv1.NetworkPolicySpec{
				PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{sandbox.App: "db"}},
			}}
		c.create(t, policy)
		eventually(t, func() error {
			pod := sandbox.Pod(ns, "db", "cpu=2")
			err := c.objects.Create(t.Context(), pod, client.DryRunAll)
			return errors.Join(err, equal("spills", toleratesVirtual(pod), false))
		})
		wantSpilled(t, c.admit(t, sandbox.Pod(ns, "web", "cpu=2")), "lacks cpu")
		c.create(t, sandbox.Pod(ns, "db", "cpu=2"))
		c.waitEvent(t, ns, "db", `the NetworkPolicy "deny-db" selects`)
		must(t, c.objects.Delete(t.Context(), policy))
		c.waitOn(t, ns, "db", map[string]int{"aci": 1})
	})

	s.run(t, "a pod that a later webhook makes unfit is kept off the target", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("meshed"), 1, "cpu=1")
		c.addWebhook(t, sandbox.Webhook{Name: "zz-mesh", Rule: sandbox.OnCreate("", "pods"), Namespace: ns,
			Review: func(*admissionv1.AdmissionRequest) (string, error) {
				return `[{"op":"add","path":"/spec/containers/0/securityContext",` +
					`"value":{"capabilities":{"add":["NET_ADMIN"]}}}]`, nil
			}})
		plain, picky := sandbox.Pod(ns, "plain", "cpu=2"), sandbox.Pod(ns, "picky", "cpu=2")
		picky.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{
				{MatchExpressions: []v1.NodeSelectorRequirement{{Key: v1.LabelOSStable, Operator: v1.NodeSelectorOpExists}}},
				{MatchExpressions: []v1.NodeSelectorRequirement{{Key: v1.LabelArchStable, Operator: v1.NodeSelectorOpExists}}},
			}},
		}}
		c.create(t, plain, picky)
		c.waitEvent(t, ns, "plain", "feature netAdmin")
		c.waitEvent(t, ns, "picky", "feature netAdmin")
		must(t, errors.Join(c.hasSplit(t, ns, "", sandbox.Split{Pending: 2})(),
			equal("pods counted on the target", c.metric(t, "spillway_virtual_pods"), 0)))
	})

	s.run(t, "a pod waits for a target that is not ready", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("not-ready"), 1, "cpu=1")
		must(t, aci.SetReady(t.Context(), false))
		eventually(t, func() error { return equal("ready nodes", c.metric(t, "spillway_target_ready_nodes"), 0) })
		wantKept(t, c.admit(t, sandbox.Pod(ns, "web", "cpu=2")))
		c.waitEvent(t, ns, "web", "none of its nodes is ready")
		must(t, aci.SetReady(t.Context(), true))
		c.waitOn(t, ns, "web", map[string]int{"aci": 1})
	})

	s.run(t, "a real node that the settings make virtual brings its pods under the cap",
		func(t *testing.T, c *simCluster) {
			node := sandbox.Node("rented", "cpu=8")
			node.Labels["pool"] = "rented"
			c.addNodes(t, node)
			ns := c.addNamespace(t, sandbox.BurstNamespace("rented"))
			c.settle(t, sandbox.Pod(ns, "tenant", "cpu=1"))
			must(t, c.WriteSettings("burst: {targets: [{name: rented, nodeSelector: pool=rented}]}"))
			eventually(t, func() error {
				return errors.Join(equal("real nodes", c.metric(t, "spillway_real_nodes"), 0),
					equal("pods on the target, by two replicas", c.metric(t, "spillway_virtual_pods", "target=rented"), 2))
			})
		})
}

func TestSimTargetsInOrder(t *testing.T) {
	var cheap virtualNode
	s := production(`
burst:
  failureTimeout: 1s
  targets:
  - name: cheap
    nodeSelector: pool=cheap
    maxCPU: 3
    limit: pods=6
    labels: [example.com/Tier=Cheap, app=overwritten]
    annotations: ['example.com/note=a "b" = c']
  - name: dear
    nodeSelector: pool=dear
    tolerations: [{key: virtual-kubelet.io/provider, value: dear}]
`).after(func(t *testing.T, c *simCluster) {
		cheap = c.addVirtualNode(t, providerNode("cheap", "cheap"))
		c.addVirtualNode(t, providerNode("dear", "dear"))
		c.addNodes(t, sandbox.Node("real", "cpu=1"))
		c.waitIndexed(t)
	})

	s.run(t, "the first takes pods up to its cap and its limits", func(t *testing.T, c *simCluster) {
		ns := c.addNamespace(t, sandbox.BurstNamespace("order"))
		c.create(t, sandbox.Deployment(ns, "web", 8, "cpu=2"), sandbox.Pod(ns, "large", "cpu=4"))
		c.waitOn(t, ns, "web", map[string]int{"cheap": 6, "dear": 2})
		c.waitOn(t, ns, "large", map[string]int{"dear": 1})
		for _, pod := range c.pods(t, ns, "web") {
			marked := pod.Labels["example.com/Tier"] == "Cheap" && pod.Annotations["example.com/note"] == `a "b" = c`
			must(t, equal("marks of a pod on "+pod.Spec.NodeName, marked, pod.Spec.NodeName == "cheap"))
		}
	})

	s.run(t, "a workload that fails moves on, and only several namespaces rest the target",
		func(t *testing.T, c *simCluster) {
			cheap.FailPods(func(pod *v1.Pod) error { return equal("a good spec", strings.HasPrefix(pod.Name, "good"), true) })
			first := c.addNamespace(t, sandbox.BurstNamespace("fail-1"))
			c.create(t, sandbox.Deployment(first, "bad", 2, "cpu=2"),
				sandbox.Deployment(first, "worse", 1, "cpu=2"), sandbox.Pod(first, "bare", "cpu=2"))
			c.waitOn(t, first, "bad", map[string]int{"dear": 2})
			c.waitOn(t, first, "worse", map[string]int{"dear": 1})
			c.waitOn(t, first, "bare", map[string]int{"cheap": 1}) // nothing would replace it
			c.waitEvent(t, first, "bad", "ProviderFailedEviction")
			c.create(t, sandbox.Deployment(first, "good", 1, "cpu=2"))
			c.waitOn(t, first, "good", map[string]int{"cheap": 1})

			for _, name := range []string{"fail-2", "fail-3"} {
				must(t, equal("resting", c.metric(t, "spillway_target_resting"), 0))
				c.create(t, sandbox.Deployment(c.addNamespace(t, sandbox.BurstNamespace(name)), "bad", 1, "cpu=2"))
				c.waitOn(t, name, "bad", map[string]int{"dear": 1})
			}
			c.create(t, sandbox.Deployment(first, "good-later", 1, "cpu=2"))
			c.waitOn(t, first, "good-later", map[string]int{"dear": 1})
		})
}
