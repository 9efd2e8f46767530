package test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/spillway-k8s/spillway/internal/cli/putback"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// The replica runs on after the uninstall, as one that is slow to stop would.
func TestNoPodIsLeftReleased(t *testing.T) {
	t.Parallel()
	c := start(t, sandbox.Options{Uninstalled: true})
	c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))
	c.addNodes(t, sandbox.Node("own", "cpu=500m"))
	setMode := func(mode string) {
		t.Helper()
		c.installChart(t, "../config/chart", "{replicas: 1, audit: {enabled: false}, config: {burst: {mode: "+mode+
			", moveBackAfter: 1s}}}")
	}
	setMode("enforce")
	c.startReplica(t)
	web := sandbox.Deployment(c.addNamespace(t, sandbox.BurstNamespace("shop")), "web", 8, "cpu=1")
	web.Spec.Template.Labels[sandbox.Manual] = "true" // so a replacement hangs
	web.Spec.Template.Spec.TerminationGracePeriodSeconds = new(int64(0))
	ns := web.Namespace
	c.create(t, web)
	c.waitReady(t, ns, "web", 8)
	fewest := c.fewestServing(t, ns)
	c.addNodes(t, sandbox.Node("roomy", "cpu=2"))
	midMove := func() {
		t.Helper()
		c.waitReleased(t, ns, 2)
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 2, Virtual: 8})
	}

	midMove()
	setMode("disabled")
	c.waitReleased(t, ns, 0)
	c.waitSplit(t, ns, "web", sandbox.Split{Virtual: 8})
	config, err := c.ServiceAccount(t.Context(), sandbox.Namespace, sandbox.Name)
	must(t, err)
	eventually(t, func() error {
		_, err := kubernetes.NewForConfigOrDie(config).CoreV1().Pods(ns).Patch(t.Context(), c.pods(t, ns, "web")[0].Name,
			types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`),
			metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		return equal(fmt.Sprint("the policy refuses another patch, in ", err), apierrors.IsInvalid(err), true)
	})

	setMode("enforce")
	midMove()
	owner := c.labelled(t, ns, names.Released)[0].OwnerReferences[0]
	must(t, c.Client.AppsV1().ReplicaSets(ns).Delete(t.Context(), owner.Name,
		metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	c.waitEvent(t, ns, "web-", "its ReplicaSet has gone, and has left its pods")
	// The Deployment makes the same ReplicaSet again, and the move begins anew.
	eventually(t, func() error {
		return equal("pods released so far", c.metric(t, "spillway_move_back_steps_total", "step=released"), 6)
	})
	midMove()
	_, report, err := c.helm(t, "", "uninstall", sandbox.Name, "--namespace", sandbox.Namespace)
	must(t, errors.Join(err, equal("released pods", len(c.labelled(t, ns, names.Released)), 0),
		equal("pods in the hook's log "+report, strings.Count(report, "shop/web-"), 2)))
	c.waitSplit(t, ns, "web", sandbox.Split{Virtual: 8})
	must(t, equal("the fewest ready pods", fewest(), 8))

	t.Run("an uninstall ends though its hook cannot run", func(t *testing.T) {
		helm := func(args ...string) error {
			_, _, err := c.helm(t, "", append(args, "--namespace", sandbox.Namespace)...)
			return err
		}
		must(t, helm("install", sandbox.Name, "../config/chart", "--no-hooks", "--set", "nodeSelector.no=node"))
		failure := fmt.Sprint(helm("uninstall", sandbox.Name, "--timeout=1s"))
		webhooks, err := c.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().
			List(t.Context(), metav1.ListOptions{})
		must(t, errors.Join(err, equal("the hook is named in "+failure, strings.Contains(failure, "put-back"), true)))
		must(t, errors.Join(equal("webhook configurations", len(webhooks.Items), 0),
			equal("the release is known", helm("status", sandbox.Name) == nil, false)))
	})
}

func TestSimPutBack(t *testing.T) {
	s := production(movingBack).withVirtualNode()
	ignore := func(string, types.NamespacedName) {}
	// midMove leaves one pod released in each namespace, and no replica running.
	midMove := func(t *testing.T, c *simCluster, namespaces ...string) {
		for _, ns := range namespaces {
			web := sandbox.Deployment(ns, "web", 2, "cpu=1")
			web.Spec.Template.Labels[sandbox.Manual] = "true"
			c.spill(t, web)
		}
		c.addNodes(t, sandbox.Node("roomy", "cpu=8"))
		for _, ns := range namespaces {
			c.waitReleased(t, ns, 1)
		}
		c.killAll()
	}

	s.run(t, "one namespace's webhook holds up no other", func(t *testing.T, c *simCluster) {
		midMove(t, c, "blog", "shop")
		_, err := c.FailPodUpdates(t.Context(), "blog", 25*time.Second)
		must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		failure := fmt.Sprint(putback.Run(ctx, c.Client, ignore))
		must(t, errors.Join(equal("blog's pod is named in "+failure, strings.Contains(failure, "blog/web-"), true),
			equal("released pods of shop", len(c.labelled(t, "shop", names.Released)), 0)))
	})

	s.run(t, "the last leader's release arrives late", func(t *testing.T, c *simCluster) {
		midMove(t, c, "shop")
		late := c.labelled(t, "shop", names.Released)[0]
		done := make(chan error, 1)
		go func() { done <- putback.Run(t.Context(), c.Client, ignore) }()
		c.waitReleased(t, "shop", 0)
		time.Sleep(5 * time.Second)
		c.mergePatch(t, &late, `{"metadata":{"labels":{"pod-template-hash":null,%q:%q}}}`,
			names.Released, late.Labels[names.Released])
		must(t, <-done)
		must(t, equal("released pods", len(c.labelled(t, "shop", names.Released)), 0))
	})
}
