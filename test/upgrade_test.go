package test

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// installChart installs or upgrades the sandbox's release, and returns what Helm printed.
func (c *sandboxCluster) installChart(t *testing.T, chart, values string, args ...string) string {
	t.Helper()
	out, _, err := c.helm(t, values, append([]string{"upgrade", "--install", sandbox.Name, chart,
		"--namespace", sandbox.Namespace, "--create-namespace", "--wait", "--timeout=15m", "--values", "-"}, args...)...)
	must(t, err)
	return out
}

// fillUp adds a Deployment whose pods leave no real node room for one of Spillway's, and one more that waits for any.
func (c *sandboxCluster) fillUp(t *testing.T, namespace string, fit int, requests string, change func(*v1.PodSpec)) {
	t.Helper()
	c.create(t, deploymentWith(namespace, "filler", fit+1, requests, change))
	c.waitSplit(t, namespace, "filler", sandbox.Split{Real: fit, Pending: 1})
}

func (c *sandboxCluster) ownClasses(t *testing.T) string {
	var classes []string
	for _, pod := range c.labelled(t, sandbox.Namespace, "app.kubernetes.io/component=webhook") {
		if pod.DeletionTimestamp == nil {
			classes = append(classes, pod.Spec.PriorityClassName)
		}
	}
	return fmt.Sprint(slices.Compact(slices.Sorted(slices.Values(classes))))
}

func TestUpgradesOnFullNodes(t *testing.T) {
	_, source := released(t)
	t.Parallel()
	c := start(t,
		sandbox.Production(func(o *sandbox.Options) { o.Uninstalled, o.Replicas, o.Program = true, 0, releasedProgram }))
	c.addNodes(t, sandbox.Nodes("real", 2, "cpu=1100m")...)
	const values = "audit: {enabled: false}"
	c.installChart(t, filepath.Join(source, "config", "chart"), values)
	c.startReplica(t)
	tenant := c.addNamespace(t, sandbox.PlainNamespace("tenant"))
	c.fillUp(t, tenant, 20, "cpu=100m", func(*v1.PodSpec) {})
	own := sandbox.Deployment(sandbox.Namespace, sandbox.Name, 2, "")
	evictsNobody := func(name string, change func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			evicted := c.everSeen(t, tenant, isTerminating)
			fewest := c.fewestServing(t, sandbox.Namespace)
			change(t)
			c.waitRolledOut(t, own)
			c.waitSplit(t, sandbox.Namespace, "", sandbox.Split{Real: 2})
			must(t, errors.Join(equal("pods evicted", len(evicted()), 0), equal("the fewest replicas", fewest(), 1),
				equal("classes", c.ownClasses(t), "[spillway-non-preempting]")))
		})
	}
	evictsNobody("from the release", func(t *testing.T) {
		c.installChart(t, "../config/chart", values, "--set", "image.tag=next")
	})
	c.killAll()
	c.SetProgram("spillway")
	c.startReplica(t)
	evictsNobody("a restart", func(t *testing.T) { must(t, c.Restart(t.Context(), sandbox.Namespace, sandbox.Name)) })

	// The replica that answers stands for one that is shutting down.
	t.Run("with no replica left, one makes room for itself", func(t *testing.T) {
		must(t, c.Scale(t.Context(), sandbox.Namespace, sandbox.Name, 0))
		must(t, c.Scale(t.Context(), tenant, "filler", 22))
		c.waitSplit(t, tenant, "filler", sandbox.Split{Real: 22})
		must(t, c.Scale(t.Context(), sandbox.Namespace, sandbox.Name, 1))
		c.waitRolledOut(t, own)
	})
}

// The replicas' file is left as it is, as a kubelet leaves it for a minute.
func TestSimNoPodIsRoutedToNoScheduler(t *testing.T) {
	production("").withPlugin().withVirtualNode().play(t, func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("shop"), 1, "cpu=4")
		waitRoutedTo := func(want string) {
			t.Helper()
			eventually(t, func() error {
				pod := sandbox.Pod(ns, "probe", "")
				return errors.Join(c.objects.Create(t.Context(), pod, client.DryRunAll),
					equal("the scheduler", pod.Spec.SchedulerName, want))
			})
		}
		settings := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: sandbox.Name}}
		waitRoutedTo(sandbox.SchedulerName)
		c.mergePatch(t, settings, `{"data":{"config.yaml":""}}`)
		waitRoutedTo(v1.DefaultSchedulerName)
		c.mergePatch(t, settings, `{"data":{"config.yaml":"burst: {schedulerName: %s}"}}`, sandbox.SchedulerName)
		waitRoutedTo(sandbox.SchedulerName)
		c.StopScheduler()
		waitRoutedTo(v1.DefaultSchedulerName)
		must(t, c.StartScheduler(t.Context()))
		waitRoutedTo(sandbox.SchedulerName)
	})
}
