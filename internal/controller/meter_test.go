package controller

import (
	"math"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/timing"
)

func TestMeter(t *testing.T) {
	s := newScene(t, "burst: {teamLabel: team}")
	s.add("away", "cpu=2", onVirtual)
	s.add("failed", "cpu=4", onVirtual, failing)
	s.add("home", "cpu=1", onReal)
	m := newMeter(s.Controller)
	for _, step := range []struct {
		after time.Duration
		total float64
	}{{time.Second, 2}, {3 * time.Second, 8}, {time.Hour, 8 + 2*timing.LongestBilled.Seconds()}} {
		s.clock.Step(step.after)
		m.sweep(t.Context())
		want(t, "core-seconds", testutil.ToFloat64(s.Metrics.CPUSeconds), step.total)
	}
	want(t, "series of cost with no price",
		testutil.CollectAndCount(s.Metrics.Cost)+testutil.CollectAndCount(s.Metrics.TeamCost), 0)
	s.State.Namespaces.Delete(sandbox.BurstNamespace("shop"))
	m.sweep(t.Context())
	want(t, "series of a namespace that has gone", testutil.CollectAndCount(s.Metrics.CPUSeconds), 0)
}

func TestPodsAreBilledAfterTheirTargetLosesItsNode(t *testing.T) {
	s := newScene(t, "burst: {targets: [{name: generic, nodeSelector: type=virtual-kubelte, price: cpu=3600}]}")
	s.add("away", "cpu=2", onVirtual)
	m := newMeter(s.Controller)
	s.clock.Step(time.Second)
	m.sweep(t.Context())
	want(t, "core-seconds", testutil.ToFloat64(s.Metrics.CPUSeconds.WithLabelValues("shop", "generic")), 2)
	want(t, "cost", math.Round(testutil.ToFloat64(s.Metrics.Cost.WithLabelValues("shop", "generic"))), 2)
}

func TestCostFollowsTheNamespacesTeam(t *testing.T) {
	s := newScene(t,
		"burst: {teamLabel: example.com/team, targets: [{name: aci, nodeSelector: type, preset: azure-aci, "+
			"price: 'cpu=0.04,memory=0.01'}]}")
	s.add("small", "cpu=250m,memory=512Mi", onVirtual) // billed as a whole core
	m := newMeter(s.Controller)
	anHour := func(team string) {
		namespace := sandbox.BurstNamespace("shop")
		namespace.Labels["example.com/team"] = team
		s.State.Namespaces.Set(namespace)
		for range 3600 {
			s.clock.Step(time.Second)
			m.sweep(t.Context())
		}
	}
	millionths := func(amount float64) float64 { return math.Round(amount * 1e6) }
	anHour("")
	withNoTeam := s.Metrics.TeamCost.WithLabelValues(cluster.NoTeam, "aci")
	want(t, "with no team", millionths(testutil.ToFloat64(withNoTeam)), 45_000)
	s.State.Namespaces.Delete(sandbox.PlainNamespace("plain"))
	anHour("red")
	want(t, "series once no namespace lacks a team", testutil.CollectAndCount(s.Metrics.TeamCost), 1)
	want(t, "the team's", millionths(testutil.ToFloat64(s.Metrics.TeamCost.WithLabelValues("red", "aci"))), 45_000)
	want(t, "the namespace's", millionths(testutil.ToFloat64(s.Metrics.Cost.WithLabelValues("shop", "aci"))), 90_000)
}
