// Package test holds the end-to-end tests. Those named TestSim* run on the simulator, where waiting is free. The rest
// show what needs a real API server or real processes, most of them on the sandbox. This file has what they share.
package test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// patience bounds each wait. It is long because a loaded machine is not a failure.
var patience = 90 * time.Second

func TestMain(m *testing.M) {
	// The tests' own clients complain whenever a cluster stops. The processes' logs are printed on failure.
	klog.SetLogger(logr.Discard())
	klog.SetOutput(io.Discard)
	ctrllog.SetLogger(logr.Discard())
	rest.SetDefaultWarningHandler(rest.NoWarnings{})
	os.Exit(m.Run())
}

// cluster has the helpers that work on the sandbox and the simulator alike. They fail the test on an error.
type cluster struct {
	*sandbox.Driver
	backend
	// objects reads and writes any built-in kind.
	objects client.Client
}

// backend is what cannot be done through the API. sandboxCluster and simCluster each do it in their own way.
type backend interface {
	AddWebhook(context.Context, sandbox.Webhook) (remove func(context.Context) error, err error)
	SettingsFile() string
	WaitForCaps(context.Context) error

	// replicas returns those that are running, oldest first.
	replicas() []replica
	leader(t testing.TB) replica
	startReplica(t testing.TB)
	// addVirtualNode adds a virtual node until the test or subtest ends.
	addVirtualNode(t testing.TB, node *v1.Node) virtualNode
	// bareCommand runs a command of spillway against the cluster, and leaves it to find the settings.
	bareCommand(t *testing.T, args ...string) commandOutput
	// failedOpen counts the requests so far that went on without a webhook which could not be called.
	failedOpen(t *testing.T) int
	// cleanup runs when the test or subtest ends, if another may use the cluster afterwards.
	cleanup(t testing.TB, undo func())
}

type replica interface {
	Get(ctx context.Context, path string) ([]byte, error)
	Metrics(context.Context) (sandbox.Metrics, error)
	Stop(context.Context) error
	Kill()
}

type virtualNode interface {
	FailPods(func(*v1.Pod) error)
}

func asReplicas[R replica](all []R) (replicas []replica) {
	for _, r := range all {
		replicas = append(replicas, r)
	}
	return replicas
}

// decisions returns what the replicas have counted of theirs, which their logs leave out.
func (c *cluster) decisions() (text string) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second) // one may be frozen
	defer cancel()
	for i, r := range c.replicas() {
		metrics, _ := r.Get(ctx, "/metrics")
		for line := range strings.Lines(string(metrics)) {
			if strings.HasPrefix(line, "spillway_spill_decisions_total") ||
				strings.HasPrefix(line, "spillway_passed_reviews_total") {
				text += fmt.Sprintf("replica %d: %s", i, line)
			}
		}
	}
	return text
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits until check returns nil, and otherwise fails with its last error.
func eventually(t testing.TB, check func() error) {
	t.Helper()
	began := time.Now()
	for {
		err := check()
		if err == nil {
			return
		}
		waited := time.Since(began)
		if waited > patience {
			t.Fatalf("after %v: %v", patience, err)
		}
		// Checks cost more than the work that they wait for, so a long wait makes few.
		time.Sleep(min(20*time.Millisecond+waited/4, time.Second))
	}
}

// consistently fails if check returns an error at any time in the period. It is for showing that nothing happens.
func consistently(t testing.TB, period time.Duration, check func() error) {
	t.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		must(t, check())
	}
	must(t, check())
}

// equal is a check for eventually and consistently.
func equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %+v, want %+v", what, got, want)
	}
	return nil
}

// create creates objects, and updates each with the server's answer.
func (c *cluster) create(t testing.TB, objects ...client.Object) {
	t.Helper()
	for _, o := range objects {
		must(t, c.objects.Create(t.Context(), o))
	}
}

// addNodes adds real nodes until the test or subtest ends.
func (c *cluster) addNodes(t testing.TB, nodes ...*v1.Node) {
	t.Helper()
	must(t, c.AddNodes(t.Context(), nodes...))
	c.cleanup(t, func() {
		for _, node := range nodes {
			must(t, client.IgnoreNotFound(c.RemoveNodes(context.Background(), node.Name)))
		}
	})
}

// addNamespace creates a namespace and returns its name. When the test or subtest ends, its pods are gone before the
// next one starts. The name cannot be used again.
func (c *cluster) addNamespace(t testing.TB, namespace *v1.Namespace) string {
	t.Helper()
	must(t, c.AddNamespace(t.Context(), namespace))
	c.cleanup(t, func() {
		// A terminating namespace admits no replacements, and its controller would wait 5 s before deleting anything.
		ctx, pods := context.Background(), c.Client.CoreV1().Pods(namespace.Name)
		must(t, client.IgnoreNotFound(c.Client.CoreV1().Namespaces().Delete(ctx, namespace.Name, metav1.DeleteOptions{})))
		eventually(t, func() error {
			deleted := pods.DeleteCollection(ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{})
			left, err := c.Pods(ctx, namespace.Name, "")
			left = slices.DeleteFunc(left, func(p v1.Pod) bool { return len(p.Finalizers) > 0 })
			return errors.Join(deleted, err, equal("pods left in "+namespace.Name, len(left), 0))
		})
	})
	return namespace.Name
}

// addWebhook registers a webhook of the test's own until the test or subtest ends.
func (c *cluster) addWebhook(t testing.TB, w sandbox.Webhook) {
	t.Helper()
	remove, err := c.AddWebhook(t.Context(), w)
	must(t, err)
	c.cleanup(t, func() { must(t, client.IgnoreNotFound(remove(context.Background()))) })
}

// pods lists a workload's pods, or with an empty app all of the namespace's.
func (c *cluster) pods(t testing.TB, namespace, app string) []v1.Pod {
	t.Helper()
	pods, err := c.Pods(t.Context(), namespace, app)
	must(t, err)
	return pods
}

// hasSplit is a check that those pods are where want says.
func (c *cluster) hasSplit(t testing.TB, namespace, app string, want sandbox.Split) func() error {
	return func() error {
		got, err := c.Split(t.Context(), namespace, app)
		return errors.Join(err, equal("split of "+namespace+"/"+app, got, want))
	}
}

func (c *cluster) waitSplit(t testing.TB, namespace, app string, want sandbox.Split) {
	t.Helper()
	eventually(t, c.hasSplit(t, namespace, app, want))
}

// waitReady waits until exactly n of those pods are ready.
func (c *cluster) waitReady(t testing.TB, namespace, app string, n int) {
	t.Helper()
	eventually(t, func() error {
		pods, err := c.Pods(t.Context(), namespace, app)
		pods = slices.DeleteFunc(pods, func(p v1.Pod) bool {
			return p.DeletionTimestamp != nil || !slices.ContainsFunc(p.Status.Conditions, func(c v1.PodCondition) bool {
				return c.Type == v1.PodReady && c.Status == v1.ConditionTrue
			})
		})
		return errors.Join(err, equal("ready pods of "+namespace+"/"+app, len(pods), n))
	})
}

// events lists a namespace's events about objects whose name has the prefix.
func (c *cluster) events(t testing.TB, namespace, prefix string) []v1.Event {
	t.Helper()
	list, err := c.Client.CoreV1().Events(namespace).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	return slices.DeleteFunc(list.Items, func(e v1.Event) bool {
		return !strings.HasPrefix(e.InvolvedObject.Name, prefix)
	})
}

// waitEvent waits for such an event whose reason or message contains text.
func (c *cluster) waitEvent(t testing.TB, namespace, prefix, text string) (found v1.Event) {
	t.Helper()
	eventually(t, func() error {
		var seen []string
		for _, found = range c.events(t, namespace, prefix) {
			if strings.Contains(found.Reason, text) || strings.Contains(found.Message, text) {
				return nil
			}
			seen = append(seen, found.Reason+": "+found.Message)
		}
		return fmt.Errorf("no event about %s says %q among %q", prefix, text, seen)
	})
	return found
}

// metric sums a metric over the running replicas. Each label is "name=value".
func (c *cluster) metric(t testing.TB, name string, labels ...string) (sum float64) {
	t.Helper()
	for _, r := range c.replicas() {
		m, err := r.Metrics(t.Context())
		must(t, err)
		sum += m.Sum(name, labels...)
	}
	return sum
}

// waitIndexed waits until every replica's index has as many real nodes and bound, unfinished pods as the cluster.
// Call it between setting a scene and creating the pod whose admission depends on that scene.
func (c *cluster) waitIndexed(t testing.TB) {
	t.Helper()
	eventually(t, func() error {
		nodes, err1 := c.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
		pods, err2 := c.Client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{
			FieldSelector: "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"})
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		realNodes := slices.DeleteFunc(nodes.Items, func(n v1.Node) bool { return c.IsVirtual(n.Name) })
		for _, r := range c.replicas() {
			m, err := r.Metrics(t.Context())
			if err := errors.Join(err,
				equal("a replica's real nodes", int(m.Sum("spillway_real_nodes")), len(realNodes)),
				equal("a replica's indexed pods", int(m.Sum("spillway_indexed_pods")), len(pods.Items))); err != nil {
				return err
			}
		}
		return nil
	})
}
