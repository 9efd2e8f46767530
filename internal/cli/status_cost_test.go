package cli

import (
	"fmt"
	"slices"
	"testing"

	"github.com/spillway-k8s/spillway/internal/cli/explain"
	"github.com/spillway-k8s/spillway/internal/cli/status"
)

const (
	pricedPools = "pools: [{name: owned, nodeSelector: kind=owned}, {name: spot, nodeSelector: kind=spot, " +
		"price: cpu=0.01, tolerations: [{key: spot, operator: Exists}]}, {name: rest, price: cpu=0.03}]"
	pricedTarget   = "targets: [{name: t, preset: generic, price: cpu=0.04}]"
	unpricedTarget = "targets: [{name: t, preset: generic}]"
)

var (
	spotNode = nodeDoc("spot", "cpu: 4", "kind: spot", "taints: [{key: spot, effect: NoSchedule}]")
	restNode = nodeDoc("rest", "cpu: 2", "", "")
)

func burstFile(t *testing.T, fields string) string {
	t.Helper()
	return fileOf(t, "burst: {"+fields+"}")
}

func TestStatusTotalsCostByTeam(t *testing.T) {
	namespace := func(name, labels string) string {
		return fmt.Sprintf("{kind: Namespace, metadata: {name: %s, labels: {%s}}}", name, labels)
	}
	on := func(node, namespace, name, meta string) string {
		return podDoc(namespace, name, meta, podSpec("1", "nodeName: "+node))
	}
	snapshot := fileOf(t, nodeDoc("owned", "cpu: 4", "kind: owned", ""), spotNode, restNode, virtualDoc,
		namespace("shop", "team: red, spillway.dev/burst: enabled"), namespace("cart", "team: red"),
		namespace("lab", "team: all"), namespace("idle", "team: green"), namespace("misc", `team: ""`),
		on("virtual", "shop", "a", ""), on("spot", "shop", "b", ""), on("owned", "shop", "free", ""),
		on("rest", "cart", "daemon", ownedBy("DaemonSet", "agent")), on("virtual", "lab", "a", ""),
		on("owned", "idle", "free", ""), on("spot", "misc", "a", ""), on("spot", "unseen", "a", ""),
		podDoc("shop", "pending", "", podSpec("1", "")),
		"{kind: Pod, metadata: {namespace: shop, name: done}, spec: "+podSpec("1", "nodeName: spot")+
			", status: {phase: Succeeded}}")
	const header, both = "TEAM PODS IN POOLS ON TARGETS COST/HOUR NAMESPACES ", pricedPools + ", " + pricedTarget

	for name, c := range map[string]struct {
		settings string
		args     []string
		want     string
	}{
		"pools and targets": {settings: "teamLabel: team, " + both, want: header + "red 3 0.04 0.04 0.08 cart, shop " +
			"all 1 0.00 0.04 0.04 lab (no team) 2 0.02 0.00 0.02 misc, unseen (all) 6 0.06 0.08 0.14"},
		"targets alone": {settings: "teamLabel: team, " + pricedTarget,
			want: header + "all 1 0.00 0.04 0.04 lab red 1 0.00 0.04 0.04 shop (all) 2"},
		"pools alone": {settings: "teamLabel: team, " + pricedPools,
			want: header + "red 2 0.04 0.00 0.04 cart, shop (no team)"},
		"one namespace": {settings: "teamLabel: team, " + both, args: []string{"-n", "shop"},
			want: header + "red 2 0.01 0.04 0.05 shop There"},
		"no label": {settings: both, want: "!TEAM"},
		"no price": {settings: "teamLabel: team", want: "!TEAM"},
	} {
		t.Run(name, func(t *testing.T) {
			args := append([]string{"status", "--snapshot", snapshot, "--config", burstFile(t, c.settings)}, c.args...)
			inspect(t, "", args...).expect(t, 0, c.want)
		})
	}

	settings := burstFile(t, "teamLabel: team, "+both)
	o := inspect(t, "", "status", "--snapshot", snapshot, "--config", settings, "-o", "json")
	o.expect(t, 0, `"teams": [ { "name": "red", "namespaces": [ "cart", "shop" ], "pods": 3, "costPerHour": 0.08, `+
		`"targets": { "pods": 1, "costPerHour": 0.04 }, "pools": { "pods": 2, "costPerHour": 0.04 } }`, `"name": "(none)"`)
}

// strandedPods are so many of the ReplicaSet "web", for which the scheduler has found no node.
func strandedPods(n int) (docs []string) {
	for i := range n {
		docs = append(docs, fmt.Sprintf("{kind: Pod, metadata: {namespace: shop, name: web-%d, %s}, spec: %s, status: "+
			`{conditions: [{type: PodScheduled, status: "False", reason: Unschedulable}]}}`,
			i, ownedBy("ReplicaSet", "web"), podSpec("3", "")))
	}
	return docs
}

func TestWarnModeSaysWhatPendingPodsWouldCost(t *testing.T) {
	const opening = "burst.mode is warn. Enforce would place "
	// The tainted spot node has room for one of the three.
	snapshot := fileOf(t, append(strandedPods(3), spotNode, restNode, virtualDoc, optedIn,
		"{kind: Namespace, metadata: {name: plain}}")...)
	for name, c := range map[string]struct {
		settings   string
		args, want []string
	}{
		"a priced target": {pricedTarget, []string{"status"},
			[]string{"ReplicaSet shop/web target t 3 0.36 " + opening + "3 pending pods, for 0.36 an hour.", "!savings"}},
		"no price": {unpricedTarget, []string{"status"}, []string{"target t 3 - ", "3 pending pods, where no price is set"}},
		"a cap": {pricedTarget + ", defaultLimit: pods=2", []string{"status"},
			[]string{"2 pending pods, for 0.24 an hour", "Namespace shop pods 2 2"}},
		"a tainted pool comes first": {pricedPools + ", " + pricedTarget, []string{"status"}, []string{
			"pool spot 1 0.03", "target t 2 0.24", "3 pending pods, for 0.27 an hour", "run spillway savings",
			"spot 1 0 [..........] 0% of 4"}},
		"partly priced": {pricedPools + ", " + unpricedTarget, []string{"status"},
			[]string{"3 pending pods, for 0.03 an hour and 2 with no price"}},
		"another namespace": {pricedTarget, []string{"status", "-n", "plain"}, []string{opening + "no pending pod"}},
		"enforce mode":      {pricedTarget, []string{"status", "--burst-mode=enforce"}, []string{"!warn", "!ENFORCED"}},
		"a pod that would spill": {pricedTarget, []string{"explain", "web-0", "-n", "shop"},
			[]string{"enforce would spill it to the target t, for 0.12 an hour"}},
		"a pod that would get a pool": {pricedPools + ", " + pricedTarget, []string{"explain", "web-0", "-n", "shop"},
			[]string{"enforce would send it to the pool spot, for 0.03 an hour"}},
		"a pod behind that one": {pricedPools + ", " + unpricedTarget, []string{"explain", "web-1", "-n", "shop"},
			[]string{"enforce would spill it to the target t", "!an hour"}},
	} {
		t.Run(name, func(t *testing.T) {
			more := []string{"--snapshot", snapshot, "--config", burstFile(t, "mode: warn, "+c.settings)}
			inspect(t, "", slices.Concat(c.args, more)...).expect(t, 0, c.want...)
		})
	}

	settings := burstFile(t, "mode: warn, "+pricedTarget)
	o := inspect(t, "", "status", "--snapshot", snapshot, "--config", settings, "-o", "json")
	o.expect(t, 0, `"name": "web", "target": "t", "pods": 3, "costPerHour": 0.36`)
	if all := decodeOutput[status.Report](t, o).IfEnforced; all.Pods != 3 || all.PerHour != 0.36 {
		t.Errorf("got %+v", all)
	}
}

func TestWarnModePredictsWhatEnforceWouldCost(t *testing.T) {
	args := []string{
		"explain", "-f", fileOf(t, web("shop", 9, podSpec("1", ""))),
		"--snapshot", fileOf(t, spotNode, restNode, virtualDoc, optedIn),
		"--config", burstFile(t, "mode: warn, "+pricedPools+", "+pricedTarget),
	}
	inspect(t, "", args...).expect(t, 0, "web 9 2 0 7 0", "!uncertain",
		"4 pending:", "would send it to the pool spot, for 0.01 an hour",
		"3 pending:", "would spill it to the target t, for 0.04 an hour",
		"with burst.mode enforce there would be 4 in the pool spot for 0.04 an hour, 2 in the pool rest for 0.06 an hour, "+
			"3 on virtual nodes for 0.12 an hour", "would cost 0.22 an hour")

	args = append(args, "-o", "json")
	warned := decodeOutput[[]explain.Result](t, inspect(t, "", args...))[0]
	enforced := decodeOutput[[]explain.Result](t, inspect(t, "", append(args, "--burst-mode=enforce")...))[0]
	e := warned.Enforced
	if e.Virtual != enforced.Virtual || *e.CostPerHour != *enforced.CostPerHour || len(e.Pools) != len(enforced.Pools) ||
		warned.CostPerHour != nil || enforced.Enforced != nil {
		t.Errorf("warn gives %+v with %+v, and enforce %+v", warned, e, enforced)
	}
}
