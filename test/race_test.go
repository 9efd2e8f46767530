package test

import (
	"debug/buildinfo"
	"errors"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// The unit tests reach one part of a replica at a time. This has the webhooks, watches, controllers, scrapes and
// reloads all at work together.
func TestServeHasNoDataRaceInASurge(t *testing.T) {
	if cgo, _ := exec.Command("go", "env", "CGO_ENABLED").Output(); string(cgo) != "1\n" {
		t.Skip("NOT RUN: the race detector needs a C compiler")
	}
	t.Parallel()
	const program = "race/spillway"
	const settings = "burst: {moveBack: true, moveBackAfter: 1s, scaleUp: {mode: enforce, after: 1s}, failureTimeout: 1s}"
	binary, err := sandbox.Binary(t.Context(), program)
	must(t, err)
	build, err := buildinfo.ReadFile(binary)
	must(t, err)
	must(t, equal("built with -race",
		slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}), true))

	c := start(t, sandbox.Options{Replicas: 2, Program: program, Settings: settings})
	c.addNodes(t, sandbox.Nodes("real", 4, "cpu=5")...)
	c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual")).FailPods(func(pod *v1.Pod) error {
		if pod.Labels[sandbox.App] == "broken" {
			return errors.New("no such image")
		}
		return nil
	})
	capped := sandbox.BurstNamespace("capped")
	capped.Annotations[names.BurstLimit] = "pods=30"
	c.addNamespace(t, capped)
	c.addNamespace(t, sandbox.BurstNamespace("open"))
	c.create(t, sandbox.PriorityClass("high", 1000), sandbox.Grant("open", "high", ""),
		sandbox.Deployment("open", "first", 20, "cpu=1"))
	c.waitSplit(t, "open", "first", sandbox.Split{Real: 20})

	c.create(t, sandbox.Deployment("open", "web", 60, "cpu=1"), sandbox.Deployment("capped", "web", 40, "cpu=6"),
		sandbox.Deployment("open", "broken", 1, "cpu=6"), deploymentWith("open", "urgent", 20, "cpu=6", ofClass("high")))
	must(t, c.WriteSettings(
		strings.TrimSuffix(settings, "}")+", targets: [{name: generic, preset: generic, limit: pods=500}]}"))
	eventually(t, func() error {
		return errors.Join(c.hasSplit(t, "open", "web", sandbox.Split{Virtual: 60})(),
			c.hasSplit(t, "open", "urgent", sandbox.Split{Virtual: 20})(),
			c.hasSplit(t, "capped", "web", sandbox.Split{Virtual: 30, Pending: 10})(),
			equal("reloads", c.metric(t, "spillway_settings_reloads_total", "result=success"), 2))
	})
	must(t, c.Scale(t.Context(), "open", "first", 0))
	for _, reason := range []string{"MoveBack", "ProviderFailed"} {
		eventually(t, func() error {
			return equal("evictions for "+reason, c.metric(t, "spillway_evictions_total", "reason="+reason) > 0, true)
		})
	}

	for _, r := range c.Replicas() {
		stopped := r.Stop(t.Context())
		log, err := r.Log()
		if _, report, raced := strings.Cut(log, "WARNING: DATA RACE"); raced || stopped != nil || err != nil {
			t.Errorf("%s: %v\n%s", r.Name, errors.Join(stopped, err), report)
		}
	}
}
