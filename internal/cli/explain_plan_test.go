package cli

import (
	"fmt"
	"strings"
	"testing"
)

// In each of these, explain must reach the controller's answer, by the same plan.
func TestExplainFollowsThePlanner(t *testing.T) {
	// Each virtual node has room for one such pod beside a DaemonSet's, which only the scheduler finds out.
	const oneEach = "initContainers: [{name: i, resources: {requests: {ephemeral-storage: 1Gi}}}]"
	pool := func(name, provider, cpu string) string {
		return nodeDoc("virtual-"+name, "ephemeral-storage: 2Gi, cpu: "+cpu, "type: virtual-kubelet, pool: "+name,
			"taints: [{key: virtual-kubelet.io/provider, value: "+provider+", effect: NoSchedule}]") +
			"\n---\n" + podDoc("kube-system", "agent-"+name, ownedBy("DaemonSet", "agent"),
			podSpec("0", oneEach+", nodeName: virtual-"+name))
	}
	targets := func(a, b string) string {
		return fmt.Sprintf("burst: {targets: [{name: a, nodeSelector: pool=a, %s}, {name: b, nodeSelector: pool=b, %s}]}",
			a, b)
	}
	const apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: " +
		"kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}"
	const capped = "annotations: {spillway.dev/burst-limit: pods=2}"
	for name, c := range map[string]struct {
		settings, input string
		// cluster also gets a real node of 1 CPU.
		cluster, want []string
	}{
		"a backlog is rescued by priority, then by age": {settings: "burst: {defaultLimit: cpu=6}",
			cluster: []string{virtualDoc,
				podDoc("shop", "old", "creationTimestamp: 2026-01-01T00:00:00Z", podSpec("6", "")),
				podDoc("shop", "urgent", "creationTimestamp: 2026-01-01T00:01:00Z",
					podSpec("2", "priority: 9, preemptionPolicy: Never"))},
			input: web("shop", 3, podSpec("2", "")), want: []string{"web 3 0 2 1 0"}},
		"a full target passes a pod to the next": {settings: targets("", ""),
			cluster: []string{pool("a", "a", "100"), pool("b", "b", "100")},
			input:   web("shop", 3, podSpec("2", oneEach)),
			want:    []string{"web 3 0 2 1 0", "spills to the target b", "too little ephemeral-storage left"}},
		"anti-affinity passes a pod to the next target at once": {settings: targets("", ""),
			cluster: []string{pool("a", "a", "100"), pool("b", "b", "100")},
			input:   web("shop", 3, podSpec("2", apart)),
			want:    []string{"web 3 0 2 1 0", "target b: its nodes are ruled out by its pod anti-affinity", "!uncertain"}},
		"a target's label brings a pod under a NetworkPolicy": {
			settings: targets("labels: [tier=burst], allow: [networkPolicy]", "labels: [tier=burst]"),
			cluster: []string{pool("a", "a", "100"), pool("b", "b", "100"),
				"{kind: NetworkPolicy, metadata: {namespace: shop, name: p}, spec: {podSelector: {matchLabels: {tier: burst}}}}"},
			input: web("shop", 2, podSpec("2", oneEach)), want: []string{"web 2 0 1 1 0"}},
		"affinity keeps a pod off a capped target that shares the taint": {settings: targets("", "limit: pods=0"),
			cluster: []string{pool("a", "a", "100"), pool("b", "a", "100")},
			input:   web("shop", 2, podSpec("2", oneEach)), want: []string{"web 2 0 1 1 0"}},
		"a shared taint opens a target that has no cap": {settings: strings.Replace(targets("", ""), "{", "{grace: 5s, ", 1),
			cluster: []string{pool("a", "a", "100"), pool("b", "a", "200")},
			input:   web("shop", 2, podSpec("2", "")),
			want:    []string{"web 2 0 2 0 0", "its tolerations take it to the node virtual-b"}},
		"the pods of a CronJob's runs are the CronJob's": {cluster: []string{virtualDoc,
			podDoc("shop", "nightly-29969280-x", capped+", "+ownedBy("Job", "nightly-29969280"),
				podSpec("2", "nodeName: virtual"))},
			input: "{kind: CronJob, metadata: {namespace: shop, name: nightly}, spec: {jobTemplate: {spec: {parallelism: 3, " +
				"template: {metadata: {" + capped + "}, spec: " + podSpec("2", "") + "}}}}}",
			want: []string{"nightly 3 0 2 1 0", "the cap pods=2 of CronJob/nightly", "leaves out its 1 pod"}},
	} {
		t.Run(name, func(t *testing.T) {
			snapshot := fileOf(t, append(c.cluster, nodeDoc("real", "cpu: 1", "", ""), optedIn)...)
			inspect(t, "", "explain", "-f", fileOf(t, c.input), "--snapshot", snapshot, "--config", fileOf(t, c.settings)).
				expect(t, 0, c.want...)
		})
	}
}
