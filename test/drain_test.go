package test

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/workload"
)

func atLeast(d *appsv1.Deployment, pods int) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: d.Namespace, Name: d.Name},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: d.Spec.Selector, MinAvailable: new(intstr.FromInt(pods))},
	}
}

func noneUnavailable(d *appsv1.Deployment) *policyv1.PodDisruptionBudget {
	budget := atLeast(d, 0)
	budget.Spec.MinAvailable, budget.Spec.MaxUnavailable = nil, new(intstr.FromInt(0))
	return budget
}

// fewestReady follows a namespace. The function that it returns ends that, and gives each workload's low point.
func (c *cluster) fewestReady(t *testing.T, namespace string) func() map[string]int {
	t.Helper()
	fewest := map[string]int{}
	for _, pod := range c.pods(t, namespace, "") {
		fewest[pod.Labels[sandbox.App]]++
	}
	stop := c.follow(t, namespace, func(pods map[types.UID]*v1.Pod) {
		for app := range fewest {
			fewest[app] = min(fewest[app], countPods(pods, func(p *v1.Pod) bool {
				return p.Labels[sandbox.App] == app && p.DeletionTimestamp == nil && workload.IsReady(p)
			}))
		}
	})
	return func() map[string]int { stop(); return fewest }
}

// waitBudgetsCounted waits until each budget of a namespace has the status that its pods give it at rest.
func (c *cluster) waitBudgetsCounted(t *testing.T, namespace string) {
	t.Helper()
	eventually(t, func() error {
		list, err := c.Client.PolicyV1().PodDisruptionBudgets(namespace).List(t.Context(), metav1.ListOptions{})
		for _, b := range list.Items {
			pods := len(c.pods(t, namespace, b.Name))
			err = errors.Join(err, equal("healthy under "+b.Name, int(b.Status.CurrentHealthy), pods))
		}
		return err
	})
}

func (c *sandboxCluster) kubectl(t *testing.T, line string) (output string, err error) {
	binary, err := sandbox.Tool(t.Context(), "kubectl")
	if err != nil {
		return "", err
	}
	args := append(strings.Fields(line), "--kubeconfig", c.Kubeconfig, "--cache-dir", t.TempDir())
	text, err := exec.CommandContext(t.Context(), binary, args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", line, err, text)
	}
	return string(text), err
}

// onOneNode puts four Deployments on the node NAMESPACE-1, and then adds an empty one.
func (c *cluster) onOneNode(t *testing.T, namespace *v1.Namespace) (ns string) {
	t.Helper()
	ns = c.scene(t, namespace, 1, "cpu=8")
	guarded, three := sandbox.Deployment(ns, "guarded", 1, "cpu=1"), sandbox.Deployment(ns, "three", 3, "cpu=1")
	c.create(t, sandbox.Deployment(ns, "single", 1, "cpu=1"), sandbox.Deployment(ns, "pair", 2, "cpu=1"),
		guarded, atLeast(guarded, 1), three, noneUnavailable(three))
	c.waitReady(t, ns, "", 7)
	c.addNodes(t, sandbox.Node(ns+"-2", "cpu=8"))
	c.waitBudgetsCounted(t, ns)
	c.waitIndexed(t)
	return ns
}

func TestKubectlDrain(t *testing.T) {
	t.Parallel()
	slow := func(o *sandbox.Options) { o.StartTime, o.StopTime = 6*time.Second, time.Second }
	c := start(t, sandbox.Production(slow, withSettings("burst: {moveBackAfter: 1s}")))

	c.run(t, "without Spillway one pod goes down, and budgets hang", func(t *testing.T, c *sandboxCluster) {
		ns := c.onOneNode(t, sandbox.PlainNamespace("plain"))
		fewest := c.fewestReady(t, ns)
		output, err := c.kubectl(t, "drain plain-1 --timeout 12s")
		must(t, equal("the drain hangs", err != nil && strings.Contains(output, "global timeout reached"), true))
		must(t, equal("the fewest ready", fmt.Sprint(fewest()), "map[guarded:1 pair:0 single:0 three:3]"))
		must(t, c.says(t, "audit", "block every drain", "plain guarded Deployment guarded", "has not opted in")())
	})

	c.run(t, "with it nothing goes down, and the drain ends", func(t *testing.T, c *sandboxCluster) {
		ns := c.onOneNode(t, sandbox.BurstNamespace("drained"))
		fewest, began := c.fewestReady(t, ns), time.Now()
		output, err := c.kubectl(t, "drain drained-1 --dry-run=server --pod-selector app=single")
		must(t, errors.Join(err, equal("a dry run says "+output, strings.Contains(output, "would hold"), true)))

		// The first is given up, as by Ctrl-C. The second meets released pods, and needs no --force.
		_, err = c.kubectl(t, "drain drained-1 --timeout 2s")
		must(t, equal("an eviction was held", err != nil && strings.Contains(err.Error(), "has no other ready pod"), true))
		var second sync.WaitGroup
		second.Go(func() { _, err = c.kubectl(t, "drain drained-1 --timeout 90s") })
		eventually(t, c.says(t, "status", "LEAVING NODE", "drained-1 Deployment drained/three", "replacing"))
		second.Wait()
		must(t, err)
		t.Logf("the drain took %v", time.Since(began).Round(time.Second))
		must(t, equal("the fewest ready", fmt.Sprint(fewest()), "map[guarded:1 pair:1 single:1 three:3]"))
		c.waitSplit(t, ns, "", sandbox.Split{Real: 7})
		must(t, equal("released pods", len(c.labelled(t, ns, names.Released)), 0))
		event := c.waitEvent(t, ns, "single", "EvictionHeld")
		must(t, equal("the event is on", event.InvolvedObject.Kind, "Deployment"))
	})

	c.run(t, "with no real room it spills, and comes home after the uncordon", func(t *testing.T, c *sandboxCluster) {
		c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))
		ns := c.scene(t, sandbox.BurstNamespace("only"), 1, "cpu=2")
		c.deploy(t, sandbox.Deployment(ns, "web", 1, "cpu=1"))
		fewest := c.fewestServing(t, ns)
		_, err := c.kubectl(t, "drain only-1 --timeout 60s")
		must(t, errors.Join(err, c.hasSplit(t, ns, "web", sandbox.Split{Virtual: 1})()))
		_, err = c.kubectl(t, "uncordon only-1")
		must(t, err)
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 1})
		must(t, equal("the fewest ready", fewest(), 1))
	})
}
