package test

import (
	"errors"
	"testing"

	"github.com/spillway-k8s/spillway/internal/cli/status"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

func TestSimWarnModeQuotesWhatEnforceThenCosts(t *testing.T) {
	const settings = "teamLabel: team, stableReplicas: 0, pools: " + sandbox.TwoPools +
		", targets: [{name: t, preset: generic, price: cpu=0.05}]}"
	production("burst: {mode: warn, "+settings).withVirtualNode().play(t, func(t *testing.T, c *simCluster) {
		spot := sandbox.NodesOf(sandbox.Spot, 1, "cpu=4")[0]
		spot.Spec.Taints = append(spot.Spec.Taints, sandbox.SpotTaint)
		c.addNodes(t, spot)
		c.addPool(t, sandbox.OnDemand, 1, "cpu=1")
		namespace := sandbox.BurstNamespace("shop")
		namespace.Labels["team"] = "red"
		ns := c.addNamespace(t, namespace)
		web := sandbox.Deployment(ns, "web", 5, "cpu=2")
		predicted := c.predict(t, web)[0].Enforced
		c.create(t, web)
		c.waitSplit(t, ns, "web", sandbox.Split{Pending: 5})

		eventually(t, func() error {
			said := map[string]int{}
			for _, e := range c.events(t, ns, "web-") {
				said[e.Message]++
			}
			const toPool = "With burst.mode enforce the pod would go to the pool spot, for 0.0240 an hour"
			const toTarget = "Would spill to the target t, for 0.10 an hour, but burst.mode is warn"
			return errors.Join(equal(toPool, said[toPool], 2), equal(toTarget, said[toTarget], 3))
		})
		quoted := commandJSON[status.Report](t, c.cluster, 0, "status")
		must(t, errors.Join(equal("pods that enforce would place", quoted.IfEnforced.Pods, 5),
			equal("teams with a cost", len(quoted.Teams), 0)))
		eventually(t, c.says(t, "status -n shop --as "+c.addTenant(t, ns), "spot, for 0.0240 an hour", "!Enforce would"))

		must(t, c.WriteSettings("burst: {mode: enforce, "+settings))
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 2, Virtual: 3})
		red := commandJSON[status.Report](t, c.cluster, 0, "status").Teams[0]
		must(t, errors.Join(equal("the team", red.Name, "red"), equal("its cost", red.PerHour, 0.348),
			equal("the cost that status quoted", quoted.IfEnforced.PerHour, red.PerHour),
			equal("the cost on the target that explain quoted", *predicted.CostPerHour, red.Targets.PerHour),
			equal("the cost in the pool that explain quoted", *predicted.Pools[0].CostPerHour, red.Pools.PerHour)))
		eventually(t, func() error {
			return equal("the metric has that team", c.metric(t, "spillway_virtual_team_cost_total", "team=red") > 0, true)
		})
	})
}
