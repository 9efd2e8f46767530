package test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// The other tests trust the sandbox to behave as a cluster does.
func theSandboxBehavesAsACluster(t *testing.T, c *sandboxCluster) {
	c.addNodes(t, sandbox.Nodes("real", 2, "cpu=1")...)
	virtual := c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))

	t.Run("without Spillway the overflow stays pending", func(t *testing.T) {
		ns := c.addNamespace(t, sandbox.BurstNamespace("overflow"))
		c.create(t, sandbox.Deployment(ns, "web", 6, "cpu=400m"))
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 4, Pending: 2})
		c.waitReady(t, ns, "web", 4)
		must(t, c.Scale(t.Context(), ns, "web", 1))
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 1})
	})

	t.Run("the virtual node runs, fails and ends pods", func(t *testing.T) {
		ns := c.addNamespace(t, sandbox.PlainNamespace("provider"))
		virtual.FailPods(func(pod *v1.Pod) error { return equal("app", pod.Labels[sandbox.App], "big") })
		big, bad := sandbox.Deployment(ns, "big", 30, "cpu=2"), sandbox.Pod(ns, "bad", "cpu=2")
		bad.Spec.Tolerations = []v1.Toleration{sandbox.VirtualToleration}
		big.Spec.Template.Spec.Tolerations = bad.Spec.Tolerations
		c.create(t, big, bad)
		c.waitReady(t, ns, "big", 30)
		eventually(t, func() error { return equal("reason", c.pods(t, ns, "bad")[0].Status.Reason, "ProviderFailed") })
		must(t, c.Scale(t.Context(), ns, "big", 2))
		c.waitSplit(t, ns, "big", sandbox.Split{Virtual: 2})
	})

	t.Run("a test's webhook is in force at once, and the refusal is audited", func(t *testing.T) {
		ns, since := c.addNamespace(t, sandbox.PlainNamespace("hooked")), time.Now()
		c.addWebhook(t, sandbox.Webhook{Name: "refuse", Rule: sandbox.OnCreate("", "pods"), Namespace: ns,
			Review: func(*admissionv1.AdmissionRequest) (string, error) { return "", errors.New("not today") }})
		err := c.objects.Create(t.Context(), sandbox.Pod(ns, "pod", ""))
		if err == nil || !strings.Contains(err.Error(), "not today") {
			t.Fatalf("got %v, want the webhook's refusal", err)
		}
		eventually(t, func() error {
			writes, err := c.Writes(since)
			return errors.Join(err, equal("audited", slices.ContainsFunc(writes, func(w sandbox.Write) bool {
				return w.Resource == "pods" && w.Namespace == ns && w.Code >= 400
			}), true))
		})
	})
}
