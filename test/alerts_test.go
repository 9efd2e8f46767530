package test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	dto "github.com/prometheus/client_model/go"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// promtool shows what the rules make of these gauges. This shows what the leader reports, half an hour into each scene.
func TestSimWhatTheAlertsRead(t *testing.T) {
	const listed = "burst: {targets: [{name: a, preset: generic, limit: %s}]}"
	type alerting struct{ held, capFull, targetDown bool }
	for name, tc := range map[string]struct {
		settings, limit string
		// node is "ready", "down", or empty for no virtual node.
		node    string
		virtual int
		want    alerting
	}{
		"no virtual node":         {limit: "pods=9"},
		"room under the cap":      {limit: "pods=9", node: "ready", virtual: 4},
		"a closed namespace":      {limit: "pods=0", node: "ready"},
		"a namespace with no CPU": {limit: "cpu=0,pods=9", node: "ready"},
		"a closed target":         {settings: fmt.Sprintf(listed, "pods=0"), limit: "pods=9", node: "ready"},
		"warn mode":               {settings: "burst: {mode: warn}", limit: "pods=2", node: "ready"},
		"a cap that is just full": {limit: "pods=9,cpu=8", node: "ready", virtual: 4, want: alerting{capFull: true}},
		"a listed target, no node": {settings: fmt.Sprintf(listed, "pods=9"), limit: "pods=9",
			want: alerting{targetDown: true}},
		"a node that is down": {limit: "pods=9", node: "down", want: alerting{held: true, targetDown: true}},
		"a full cap that also forbids GPUs": {limit: "nvidia.com/gpu=0,pods=2", node: "ready", virtual: 2,
			want: alerting{held: true, capFull: true}},
		"a full target": {settings: fmt.Sprintf(listed, "pods=3"), limit: "pods=9", node: "ready", virtual: 3,
			want: alerting{held: true, capFull: true}},
	} {
		production(tc.settings).run(t, name, func(t *testing.T, c *simCluster) {
			if tc.node != "" {
				must(t, c.addProvider(t, sandbox.GenericVirtualNode("virtual")).SetReady(t.Context(), tc.node == "ready"))
			}
			ns := c.scene(t, cappedNamespace("shop", tc.limit), 1, "cpu=1")
			c.create(t, sandbox.Deployment(ns, "web", 4, "cpu=2"))
			time.Sleep(30 * time.Minute) // on the simulated clock
			c.waitSplit(t, ns, "web", sandbox.Split{Virtual: tc.virtual, Pending: 4 - tc.virtual})
			read := func() (got alerting) {
				scrape, err := c.leader(t).Metrics(t.Context())
				must(t, err)
				some := func(name string, alerts func(float64) bool) bool {
					return slices.ContainsFunc(scrape[name].GetMetric(), func(m *dto.Metric) bool {
						return alerts(m.GetGauge().GetValue())
					})
				}
				got.held = some("spillway_oldest_hold_age_seconds", func(age float64) bool { return age > 15*60 })
				got.capFull = some("spillway_cap_fill_ratio", func(fill float64) bool { return fill >= 0.9 })
				got.targetDown = some("spillway_target_ready_nodes", func(n float64) bool { return n == 0 })
				return got
			}
			must(t, equal("what alerts", read(), tc.want))

			// New pods that are held start from nothing.
			must(t, c.Scale(t.Context(), ns, "web", tc.virtual))
			c.waitSplit(t, ns, "web", sandbox.Split{Virtual: tc.virtual})
			must(t, c.Scale(t.Context(), ns, "web", 4))
			eventually(t, func() error { return equal("held for long", read().held, false) })
		})
	}
}
