package test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// says is a check that a command succeeds, and prints each phrase but none that starts with "!". It gives no settings.
func (c *cluster) says(t *testing.T, line string, phrases ...string) func() error {
	return func() (err error) {
		out := c.bareCommand(t, strings.Fields(line)...)
		all := strings.Join(strings.Fields(out.stdout+out.stderr), " ")
		for _, phrase := range phrases {
			if absent, ok := strings.CutPrefix(phrase, "!"); ok == strings.Contains(all, absent) || out.code != 0 {
				err = fmt.Errorf("%s: want %q, got status %d and\n%s%s", line, phrase, out.code, out.stdout, out.stderr)
			}
		}
		return err
	}
}

const tenantSettings = "burst: {defaultLimit: pods=2, moveBackAfter: 1s, scaleUp: {mode: disabled}}"

func commandsTellAdministratorsAndTenants(t *testing.T, c *sandboxCluster) {
	c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))
	shop := c.scene(t, sandbox.BurstNamespace("shop"), 1, "cpu=2")
	c.uncap(t, shop)
	c.grant(t, c.addNamespace(t, sandbox.PlainNamespace("neighbour")))
	c.create(t, sandbox.Deployment(shop, "web", 6, "cpu=1"),
		&rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Namespace: shop, Name: "view"},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "tenant"}},
		})
	c.waitSplit(t, shop, "web", sandbox.Split{Real: 2, Virtual: 2, Pending: 2})
	pods := c.pods(t, shop, "web")
	on := func(node string) string {
		return pods[slices.IndexFunc(pods, func(p v1.Pod) bool { return p.Spec.NodeName == node })].Name
	}
	const capped = "the cap pods=2 of the namespace shop"
	const limited = "you may not read Spillway's settings, the nodes and other namespaces"

	for who, tc := range map[string]struct{ flags, note, status string }{
		"an administrator": {
			" -n shop", "using the installed settings, from the ConfigMap spillway-system/spillway", "generic 1/1 shop 2 2 0",
		},
		"a tenant": {" -n shop --as tenant", limited, "generic ? shop 2 2 0"},
	} {
		t.Run(who, func(t *testing.T) {
			eventually(t, c.says(t, "explain "+on("")+tc.flags, tc.note, capped, "to change that: raise the cap"))
			eventually(t, c.says(t, "explain "+on("virtual")+tc.flags, "1 0 1 0 0",
				"it stays on the virtual node: no real node has room for its replacement", "burst.scaleUp"))
			eventually(t, c.says(t, "explain deployment/web"+tc.flags, tc.note, "web 6 2 2 2 0", capped))
			eventually(t, c.says(t, "status"+tc.flags, tc.note, tc.status, "6 pods, 2 pending",
				"Deployment shop/web 2 Cannot spill: target generic: "+capped, "2 NoRealRoom", "!There are no caps"))
		})
	}

	t.Run("a tenant cannot have a prediction", func(t *testing.T) {
		for _, what := range []string{"deployment/web --replicas=9", "deployment/web --peak", "--peak"} {
			out := c.bareCommand(t, strings.Fields("explain "+what+" -n shop --as tenant")...)
			must(t, errors.Join(equal("status of "+what, out.code, 2),
				equal(out.stderr+" says what would do", strings.Contains(out.stderr, "--snapshot"), true)))
		}
	})

	t.Run("the peak", func(t *testing.T) {
		must(t, c.says(t, "explain --peak", "found no HorizontalPodAutoscaler")())
		autoscaler := &autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: metav1.ObjectMeta{Namespace: shop, Name: "web"}}
		autoscaler.Spec.MaxReplicas = 10
		autoscaler.Spec.ScaleTargetRef = autoscalingv2.CrossVersionObjectReference{
			APIVersion: "apps/v1", Kind: "Deployment", Name: "web",
		}
		c.create(t, autoscaler)
		must(t, errors.Join(c.says(t, "explain --peak", "web 10 2 2 6 0", "4 pods stay where they are", capped)(),
			c.says(t, "explain --peak --burst-default-limit=pods=50", "web 10 2 8 0 0")(),
			c.objects.Delete(t.Context(), autoscaler)))
	})

	t.Run("who preempted it", func(t *testing.T) {
		c.deploy(t, deploymentWith("neighbour", "urgent", 1, "cpu=2", ofClass("high")))
		victim := "explain " + on("shop-1") + " -n shop"
		eventually(t, c.says(t, victim, "it has gone", "preempted by the pod neighbour/urgent-"))
		eventually(t, c.says(t, victim+" --as tenant",
			`a pod of the priority class "high" in another namespace`, "!neighbour", "!urgent"))
		must(t, c.says(t, "status -n shop --as tenant -o json", `"limited": true`, "!neighbour")())
	})

	t.Run("refused pods", func(t *testing.T) {
		c.create(t, deploymentWith(shop, "greedy", 3, "", ofClass("high")))
		eventually(t, c.says(t, "explain deployment/greedy -n shop --as tenant", "greedy 3 0 0 0 3", "has no grant", `!\n`))
	})
}
