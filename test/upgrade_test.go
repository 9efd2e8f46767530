package test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	evanphx "github.com/evanphx/json-patch/v5"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// installChart installs or upgrades the sandbox's release, and returns what Helm printed.
func (c *sandboxCluster) installChart(t *testing.T, chart, values string, args ...string) string {
	t.Helper()
	out, _, err := c.helm(t, "", values, append([]string{"upgrade", "--install", sandbox.Name, chart,
		"--namespace", sandbox.Namespace, "--create-namespace", "--wait", "--timeout=15m", "--values", "-"}, args...)...)
	must(t, err)
	return out
}

// operator follows the docs in a directory that has values.yaml and the chart.
type operator struct {
	*sandboxCluster
	dir string
	// values is values.yaml, as JSON.
	values []byte
}

func (o *operator) edit(t *testing.T, text string) {
	t.Helper()
	o.values = mergedYAML(t, o.values, text)
	must(t, os.WriteFile(filepath.Join(o.dir, "values.yaml"), o.values, 0o600))
}

// run runs a command, which must leave the release with the file's values, and any that it sets itself.
func (o *operator) run(t *testing.T, line string) {
	t.Helper()
	t.Log(line)
	args := strings.Fields(line)[1:]
	_, _, err := o.helm(t, o.dir, "", args...)
	if must(t, err); args[0] == "uninstall" {
		return
	}
	want := o.values
	if i := slices.Index(args, "--set"); i >= 0 {
		path, value, _ := strings.Cut(args[i+1], "=")
		want = mergedYAML(t, want,
			"{"+strings.ReplaceAll(path, ".", ": {")+": "+value+strings.Repeat("}", strings.Count(path, ".")+1))
	}
	got, _, err := o.helm(t, "", "", "get", "values", sandbox.Name, "--namespace", sandbox.Namespace, "--output=json")
	if must(t, err); !evanphx.Equal([]byte(got), want) {
		t.Fatalf("%s\nleft the values %s, want %s", line, got, want)
	}
}

var (
	codeBlock   = regexp.MustCompile("(?s)```(\\w+)\n(.*?)```")
	helmCommand = regexp.MustCompile(`(?m)^helm (?:install|upgrade|uninstall|rollback) [^#\n]*`)
)

// follow merges a page's blocks that begin with "# values.yaml" into that file, and runs its Helm commands.
func (o *operator) follow(t *testing.T, page string) {
	for _, block := range codeBlock.FindAllStringSubmatch(page, -1) {
		if strings.HasPrefix(block[2], "# values.yaml") {
			o.edit(t, block[2])
		}
		for _, line := range helmCommand.FindAllString(strings.ReplaceAll(block[2], "\\\n", ""), -1) {
			o.run(t, line)
		}
	}
}

// The release's pods are simulated. One real replica answers for them.
func TestTheDocsHelmCommands(t *testing.T) {
	t.Parallel()
	c := start(t, sandbox.Options{Uninstalled: true})
	c.addNodes(t, sandbox.Nodes("real", 2, "cpu=4")...)
	root, err := sandbox.Root()
	must(t, err)
	o := &operator{sandboxCluster: c, dir: t.TempDir(), values: []byte("{}")}
	must(t, os.Symlink(filepath.Join(root, "config"), filepath.Join(o.dir, "config")))
	pages, err := filepath.Glob("../docs/*.md")
	must(t, err)
	const runbook = "../docs/runbook.md"
	read := func(path string) string {
		text, err := os.ReadFile(path)
		must(t, err)
		if inline := regexp.MustCompile("`[^`\n]*--set [^`\n]*`").Find(text); inline != nil {
			t.Errorf("%s has %s outside a block, where it is not run", path, inline)
		}
		return string(text)
	}
	for _, path := range append([]string{"../README.md"}, pages...) {
		if path != runbook {
			o.follow(t, read(path))
		}
	}
	must(t, equal("the pages named an image", strings.Contains(string(o.values), "repository"), true))

	t.Run("the runbook's switch to warn works when Helm returns", func(t *testing.T) {
		o.edit(t, "config: {priority: {mode: enforce}}")
		c.installChart(t, "../config/chart", string(o.values))
		c.startReplica(t)
		tenant := c.addNamespace(t, sandbox.PlainNamespace("tenant"))
		c.create(t, sandbox.Grant(c.addNamespace(t, sandbox.PlainNamespace("granted")), nodeCritical, ""))
		c.waitTable(t, "granted:"+nodeCritical)
		wantRefusal(t, c.tryCritical(t, tenant), "no grant")
		o.follow(t, read(runbook))
		must(t, c.tryCritical(t, tenant))

		c.killAll()
		c.installChart(t, "../config/chart", string(o.values))
		must(t, errors.Join(c.SyncWebhooks(t.Context()), c.tryCritical(t, "granted")))
		failedClosed(t, c.tryCritical(t, tenant))
	})

	t.Run("the notes say what hostNetwork needs", func(t *testing.T) {
		const cause = "With fewer such nodes than replicas"
		must(t, equal("with it",
			strings.Contains(c.installChart(t, "../config/chart", "hostNetwork: true", "--dry-run=client"), cause), true))
		must(t, equal("without",
			strings.Contains(c.installChart(t, "../config/chart", "", "--dry-run=client"), cause), false))
	})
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
