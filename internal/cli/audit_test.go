package cli

import (
	"strings"
	"testing"
)

func TestAudit(t *testing.T) {
	const high, critical = "priorityClassName: high", "priorityClassName: system-node-critical"
	running := func(name, meta string) string { return podDoc("x", name, meta, podSpec("1", high+", priority: 1000")) }
	webhook := func(name, rule string) string {
		return "{kind: MutatingWebhookConfiguration, metadata: {name: c-" + name + "}, webhooks: [{name: " + name +
			", rules: [{apiVersions: ['*'], " + rule + "}]}]}"
	}
	calm := func(name string) string {
		return podDoc("x", name, "", podSpec("1", "priorityClassName: calm, priority: 1000, preemptionPolicy: Never"))
	}
	for name, c := range map[string]struct {
		docs, args []string
		code       int
		// want is in the report, and grants in what --grants prints.
		want, grants []string
	}{
		"nothing to refuse": {docs: []string{
			web("x", 3, podSpec("1", "")), web("kube-system", 1, podSpec("1", critical)),
			web("spillway-system", 1, podSpec("1", critical)),
			classDoc("polite", 5000, "preemptionPolicy: Never"), web("z", 1, podSpec("1", "priorityClassName: polite")),
			running("static", "annotations: {kubernetes.io/config.mirror: m}"),
			"{kind: Job, metadata: {name: done}, status: {conditions: [{type: Complete, status: 'True'}]}, spec: {template: " +
				"{spec: {" + high + "}}}}",
		}, want: []string{"The audit passes"}, grants: []string{"No grant is needed"}},
		"a workload and its pods count once": {docs: []string{web("x", 8, podSpec("1", high)),
			running("web-h-1", "labels: {pod-template-hash: h}, "+ownedBy("ReplicaSet", "web-h")), running("bare", "")},
			code: 1, want: []string{"x Deployment web high 8 of 8 no grant", "x Pod bare high 1 of 1", "!web-h"},
			grants: []string{`pods: "12"`, "web: 8 pods, and room for 2 more", "!REVIEW", "!cpu"}},
		"a distorted spread": {docs: []string{virtualDoc, web("x", 3, podSpec("1", spreadByHost(""))),
			podDoc("x", "bare", "", podSpec("1", spreadByHost(""))),
			web("cured", 3, podSpec("1", spreadByHost("nodeTaintsPolicy: Honor"))),
			web("meant", 3, podSpec("1",
				spreadByHost("")+", tolerations: [{key: virtual-kubelet.io/provider, operator: Exists}]"))},
			want: []string{"nodeTaintsPolicy: Honor", "x Deployment web kubernetes.io/hostname virtual", "x Pod bare", "!cured",
				"!meant", "The audit passes"}},
		"what Cluster Autoscaler would trip over": {docs: []string{virtualDoc,
			nodeDoc("remote", "cpu: 1000", "liqo.io/type: virtual-node", ""),
			classDoc("low", -11, ""), classDoc("spare", -10, ""), web("x", 1, podSpec("1", "priorityClassName: low")),
			web("fine", 1, podSpec("1", "priorityClassName: spare"))},
			want: []string{"type=virtual-kubelet: VIRTUAL NODE remote Warning", "x Deployment web low -11", "!fine",
				"The audit passes"}},
		"scaled to zero": {docs: []string{web("x", 0, podSpec("1", high))}, code: 1, want: []string{"web high 1 of 1"}},
		"a CronJob's Job": {docs: []string{running("p", ownedBy("Job", "n-1")),
			"{kind: Job, metadata: {namespace: x, name: n-1, " + ownedBy("CronJob", "nightly") + "}}"},
			code: 1, want: []string{"CronJob nightly", "!n-1"}},
		"above the threshold only": {docs: []string{running("p", "")}, args: []string{"--priority-threshold=1000"}},
		"another namespace": {docs: []string{running("p", ""), web("other", 1, podSpec("1", ""))},
			args: []string{"-n", "other"},
			want: []string{`The audit of the namespace "other" passes`, "!in the cluster"}},
		"a grant shared with pods that cannot preempt": {docs: []string{calm("a"), calm("b"), calm("c"),
			web("x", 4, podSpec("1", high)), grantDoc("x", "mine", "high, calm", "pods: 5")},
			code: 1, want: []string{"web high 2 of 4"}, grants: []string{`pods: "11"`, "Pod a: 1 pod"}},
		"a grant of such pods alone": {docs: []string{calm("a"), calm("b"), grantDoc("x", "mine", "calm", "pods: 1")},
			grants: []string{"No grant is needed"}},
		"a Deployment known by its pods": {docs: []string{
			running("web-h-1", "labels: {pod-template-hash: h}, "+ownedBy("ReplicaSet", "web-h")),
			grantDoc("x", "mine", "high", "pods: 1")},
			want: []string{"no room for a rollout"}, grants: []string{`pods: "2"`}},
		"warn mode": {docs: []string{running("p", "")}, args: []string{"--priority-mode=warn"},
			want: []string{"x Pod p", "With enforce it would fail"}},
		"a grant too small": {docs: []string{web("x", 4, podSpec("1", high)),
			grantDoc("x", "mine", "high", "pods: 3, cpu: 2")},
			code: 1, want: []string{"2 of 4", `the quota "mine" limits cpu`},
			grants: []string{"name: mine", `cpu: "5" pods: "5"`}},
		"no room for a rollout": {docs: []string{web("x", 4, podSpec("1", high)), grantDoc("x", "mine", "high", "pods: 4")},
			want: []string{"no room for a rollout"}, grants: []string{`pods: "5"`}},
		"the grant's name is taken": {docs: []string{running("p", ""), grantDoc("x", "grant-high", "other", "")}, code: 1,
			grants: []string{"name: grant2-high"}},
		"a granted critical DaemonSet": {docs: []string{workloadDoc("DaemonSet", "'no'", "cni", "", podSpec("1", critical)),
			grantDoc("'no'", "g", "system-node-critical", "")},
			want: []string{"The audit passes"}},
		"the same, without grants while down": {docs: []string{
			workloadDoc("DaemonSet", "'no'", "cni", "", podSpec("1", critical)),
			grantDoc("'no'", "g", "system-node-critical", "")},
			args: []string{"--priority-grants-when-down=false"}, code: 1,
			want: []string{"even with a grant", `exemptNamespaces: ["kube-system", "no"]`}},
		"the same, with a grant of another scope": {docs: []string{
			workloadDoc("DaemonSet", "x", "cni", "", podSpec("1", critical)),
			strings.Replace(grantDoc("x", "g", "system-node-critical", ""), "scopeSelector",
				"scopes: [NotTerminating], scopeSelector", 1)},
			code: 1, want: []string{"even with a grant", `exemptNamespaces: ["kube-system", "x"]`}},
		"an ungranted critical DaemonSet": {docs: []string{workloadDoc("DaemonSet", "x", "cni", "", podSpec("1", critical))},
			code: 1, want: []string{"x DaemonSet cni", "!exemptNamespaces"}, grants: []string{"It has no limit", "!hard"}},
		"a critical Deployment": {docs: []string{web("x", 1, podSpec("1", critical))}, code: 1,
			want: []string{"!exemptNamespaces"}, grants: []string{"# REVIEW", "spillway.dev/review"}},
		"the default class": {docs: []string{classDoc("usual", 50, "globalDefault: true")}, code: 1,
			want: []string{`"usual" (50)`, "threshold: 50"}},
		"write fights": {docs: []string{
			webhook("all", "operations: ['*'], apiGroups: ['*'], resources: ['*']"),
			webhook("sets", "operations: [CREATE], apiGroups: [apps], resources: [replicasets]"),
			webhook("pods", "operations: [CREATE], apiGroups: [''], resources: ['*']"),
			webhook("scale", "operations: [UPDATE], apiGroups: [apps], resources: [replicasets/scale]"),
			"{kind: Deployment, metadata: {name: loops}, status: {collisionCount: 40}}",
			"{kind: Deployment, metadata: {name: once}, status: {collisionCount: 1}}",
		}, want: []string{"c-all all", "c-sets sets", "!c-pods", "!c-scale", "default loops 40", "!once"}},
	} {
		t.Run(name, func(t *testing.T) {
			snapshot := fileOf(t, append(c.docs, nodeDoc("a", "cpu: 4", "", ""), classDoc("high", 1000, ""))...)
			args := append([]string{"audit", "--snapshot", snapshot}, c.args...)
			report := inspect(t, "", args...).expect(t, c.code, c.want...)
			grants := inspect(t, "", append(args, "--grants")...).expect(t, 0, c.grants...)

			// With what it printed, the audit is clean. Of two objects with one name, the first counts.
			settings := "{}"
			if _, printed, ok := strings.Cut(report.out, "\npriority:"); ok {
				settings = "priority:" + printed
			}
			inspect(t, grants.out, append([]string{"audit", "--config", fileOf(t, settings), "--snapshot", "-", snapshot},
				c.args...)...).
				expect(t, 0, "would refuse nothing", "!no room for a rollout")
		})
	}
}
