package test

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"sigs.k8s.io/yaml"

	"github.com/spillway-k8s/spillway/internal/metrics"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// These tests hold this commit to the released one, which the Makefile names.

const releasedProgram = "released/spillway"

// released returns the released binary, and the directory of its source.
func released(t *testing.T) (binary, source string) {
	t.Helper()
	if out, err := exec.Command("make", "--silent", "-C", "..", "released-commit").CombinedOutput(); err != nil {
		t.Skipf("NOT RUN: %s", out)
	}
	binary, err := sandbox.Binary(t.Context(), releasedProgram)
	must(t, err)
	return binary, filepath.Join(filepath.Dir(binary), "src")
}

// matches returns the first group of each match in the files of a pattern.
func matches(t *testing.T, expression, pattern string) (found []string) {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	must(t, err)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		must(t, err)
		found = append(found, groups(expression, string(text))...)
	}
	return found
}

func groups(expression, text string) (found []string) {
	for _, match := range regexp.MustCompile(expression).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// wantNoneLost fails on each released name that is gone. known is a released name, to show that they were found.
func wantNoneLost(t *testing.T, was []string, known string, exists func(string) bool) {
	t.Helper()
	if !slices.Contains(was, known) {
		t.Fatalf("%q is not among the released names %q", known, was)
	}
	for _, name := range was {
		if !exists(name) {
			t.Errorf("%q was released, and is gone", name)
		}
	}
}

func TestReleasedFlagsAreKept(t *testing.T) {
	old, source := released(t)
	t.Parallel()
	current, err := sandbox.Binary(t.Context(), "spillway")
	must(t, err)
	// With --help a command parses its flags and does nothing else.
	help := func(binary, line string) string {
		out, _ := exec.CommandContext(t.Context(), binary,
			append([]string{"--help=true"}, strings.Fields(line)...)...).CombinedOutput()
		return string(out)
	}
	accepts := func(binary, line string) bool {
		out := help(binary, line)
		return strings.Contains(out, "spillway "+strings.Fields(line)[0]) && !strings.Contains(out, "error: unknown") ||
			strings.Contains(out, "invalid argument")
	}
	// The help leaves out kubectl's flags and those of the settings, so each candidate is tried.
	hidden := matches(t, `"([a-z]+(?:-[a-z]+)+)"`, filepath.Join(source, "config", "load.go"))
	kubectl := pflag.NewFlagSet("", pflag.ContinueOnError)
	genericclioptions.NewConfigFlags(false).AddFlags(kubectl)
	kubectl.VisitAll(func(f *pflag.Flag) { hidden = append(hidden, f.Name) })

	var lines []string
	for _, command := range groups(`(?m)^  ([a-z]+) +[A-Z]`, help(old, "")) {
		text := help(old, command)
		flags := sets.New(groups(`(?m)^ +(-\w), `, text)...)
		for _, name := range slices.Concat(groups(`(?m)^ +(?:-\w, )?--([\w-]+)`, text), hidden) {
			flags.Insert("--" + name)
		}
		for _, flag := range sets.List(flags) {
			if line := command + " " + flag + "=1"; accepts(old, line) {
				lines = append(lines, line)
			}
		}
	}
	t.Logf("%d flags", len(lines))
	wantNoneLost(t, lines, "audit --priority-threshold=1", func(line string) bool { return accepts(current, line) })
}

// valueKeys returns each key of a YAML file as a path, such as "image.tag".
func valueKeys(t *testing.T, path string) (keys []string) {
	t.Helper()
	var values json.RawMessage
	text, err := os.ReadFile(path)
	must(t, errors.Join(err, yaml.Unmarshal(text, &values)))
	var walk func(prefix string, value json.RawMessage)
	walk = func(prefix string, value json.RawMessage) {
		var members map[string]json.RawMessage
		_ = json.Unmarshal(value, &members) // Only a mapping has keys.
		for key, member := range members {
			keys = append(keys, prefix+key)
			walk(prefix+key+".", member)
		}
	}
	walk("", values)
	return keys
}

func TestReleasedChartValuesAreKept(t *testing.T) {
	_, source := released(t)
	values := filepath.Join(source, "config", "chart", "values.yaml")
	wantNoneLost(t, valueKeys(t, values), "certificates.clientCA.key",
		sets.New(valueKeys(t, "../config/chart/values.yaml")...).Has)
	renderChart(t, "", "--values", values) // The schema still takes them.
}

func TestReleasedMetricsAreKept(t *testing.T) {
	_, source := released(t)
	var was []string
	for _, cell := range matches(t, "(?m)^\\| (`.*?) \\|", filepath.Join(source, "docs", "metrics.md")) {
		was = append(was, groups("`(\\w+)`", cell)...)
	}
	wantNoneLost(t, was, "indexed_pods", func(name string) bool {
		return slices.Contains(metrics.Names(), "spillway_"+name)
	})
}

// The replicas are replaced one by one, under a cap that is used up and in the middle of a move.
func TestUpgradeFromTheRelease(t *testing.T) {
	released(t)
	t.Parallel()
	const settings = "burst: {defaultLimit: pods=3, moveBack: true, moveBackAfter: 1s}"
	c := start(t, sandbox.Options{Replicas: 2, Program: releasedProgram, Settings: settings})
	c.addNodes(t, sandbox.Node("real", "cpu=2"))
	c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))
	shop := c.addNamespace(t, sandbox.BurstNamespace("shop"))
	c.create(t, sandbox.Deployment(shop, "web", 4, "cpu=1"))
	c.waitSplit(t, shop, "web", sandbox.Split{Real: 2, Virtual: 2})
	unbound := c.addUnboundSpill(t, shop)

	// The small node has room for this pod alone.
	moving := c.addNamespace(t, sandbox.BurstNamespace("moving"))
	c.create(t, hangsOnRealNodes(sandbox.Deployment(moving, "web", 1, "cpu=100m")))
	c.waitReady(t, moving, "web", 1)
	fewest := c.fewestServing(t, moving)
	c.addNodes(t, sandbox.Node("small", "cpu=100m"))
	c.waitSplit(t, moving, "web", sandbox.Split{Real: 1, Virtual: 1})

	certificate := func() string {
		secret, err := c.Client.CoreV1().Secrets(sandbox.Namespace).Get(t.Context(), sandbox.Name+"-tls", metav1.GetOptions{})
		must(t, err)
		return secret.ResourceVersion
	}
	stored, labels := certificate(), labelNames(t, c)
	c.SetProgram("spillway")
	restartInTurn(t, c.cluster)

	must(t, c.Scale(t.Context(), shop, "web", 6))
	eventually(t, func() error {
		return equal("held at the cap", c.metric(t, "spillway_held_pods", "reason=CapReached"), 2)
	})
	must(t, c.hasSplit(t, shop, "web", sandbox.Split{Real: 2, Virtual: 2, Pending: 2})())
	must(t, c.objects.Delete(t.Context(), unbound))
	c.waitSplit(t, shop, "web", sandbox.Split{Real: 2, Virtual: 3, Pending: 1})

	c.finishMove(t, moving)
	must(t, equal("the fewest ready pods", fewest(), 1))
	must(t, equal("version of the certificate's Secret", certificate(), stored))
	for name, now := range labelNames(t, c) {
		if !now.IsSuperset(labels[name]) {
			t.Errorf("%s has lost the labels %v", name, sets.List(labels[name].Difference(now)))
		}
	}
}

// addUnboundSpill adds a pod that no scheduler takes, so it counts against a cap by what Spillway wrote on it alone.
func (c *cluster) addUnboundSpill(t *testing.T, namespace string) *v1.Pod {
	t.Helper()
	pod := sandbox.Pod(namespace, "unbound", "cpu=9")
	pod.Spec.SchedulerName = "nobody"
	c.create(t, pod)
	pod.Status.Conditions = []v1.PodCondition{
		{Type: v1.PodScheduled, Status: v1.ConditionFalse, Reason: v1.PodReasonUnschedulable},
	}
	must(t, c.objects.Status().Update(t.Context(), pod))
	eventually(t, func() error { return equal("rescued", toleratesVirtual(c.reread(t, pod)), true) })
	return pod
}

// hangsOnRealNodes keeps a Deployment's move under way until finishMove.
func hangsOnRealNodes(d *appsv1.Deployment) *appsv1.Deployment {
	d.Spec.Template.Labels[sandbox.Manual] = "true"
	return d
}

// finishMove lets the replacement of a namespace's one pod start. The running replicas must then evict the old pod.
func (c *cluster) finishMove(t *testing.T, namespace string) {
	t.Helper()
	must(t, c.hasSplit(t, namespace, "", sandbox.Split{Real: 1, Virtual: 1})())
	for _, pod := range c.pods(t, namespace, "") {
		if !c.IsVirtual(pod.Spec.NodeName) {
			c.mergePatch(t, &pod, `{"metadata":{"labels":{%q:null}}}`, sandbox.Manual)
		}
	}
	c.waitSplit(t, namespace, "", sandbox.Split{Real: 1})
	c.waitEvent(t, namespace, "", "MoveBackEviction")
	must(t, equal("steps of new moves, or of undoing", c.metric(t, "spillway_move_back_steps_total"), 0))
}

// labelNames returns the labels of each metric that the replicas have a sample of.
func labelNames(t *testing.T, c *sandboxCluster) map[string]sets.Set[string] {
	t.Helper()
	found := map[string]sets.Set[string]{}
	for _, r := range c.Replicas() {
		scrape, err := r.Metrics(t.Context())
		must(t, err)
		for name, family := range scrape {
			found[name] = sets.New[string]()
			for _, label := range family.GetMetric()[0].GetLabel() {
				found[name].Insert(label.GetName())
			}
		}
	}
	return found
}
