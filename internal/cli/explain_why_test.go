package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// replicaDoc is a ready pod of the Deployment web, unless it has no node.
func replicaDoc(name, revision, cpu, node, meta string) string {
	status, spec := `{phase: Running, conditions: [{type: Ready, status: "True"}]}`, "nodeName: "+node
	switch node {
	case "":
		status, spec = `{phase: Pending, conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, `+
			`message: no room}]}`, ""
	case "virtual":
		meta = "annotations: {spillway.dev/target: generic, spillway.dev/reason: full, " + meta + "}"
	}
	return fmt.Sprintf(
		"{kind: Pod, metadata: {namespace: shop, name: %s, uid: %[1]s, labels: {app: web, pod-template-hash: %s}, "+
			"ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-%[2]s, uid: set, controller: true}], %s}, "+
			"spec: %s, status: %s}", name, revision, meta, podSpec(cpu, spec), status)
}

func TestARolloutIsPredicted(t *testing.T) {
	const noDip = ", strategy: {rollingUpdate: {maxSurge: 2, maxUnavailable: 0}}"
	next := func(fields, cpu, more string) string {
		return workloadDoc("Deployment", "shop", "web", fields, podSpec(cpu, more))
	}
	const changed = "hostname: new"
	for name, tc := range map[string]struct {
		// It has so many pods of 1 CPU, on room for 8.
		real, virtual int
		input         string
		args, want    []string
	}{
		"it waits for its own room": {real: 7, input: next("replicas: 7", "1", changed),
			want: []string{"web 7 7 0 0 0", "end of a rollout that replaces its 7 pods"}},
		"unless it may not wait": {real: 8,
			input: next("replicas: 8, strategy: {rollingUpdate: {maxSurge: 2, maxUnavailable: 1}}", "1", changed),
			args:  []string{"--burst-wait-for-room=0s"}, want: []string{"web 8 6 2 0 0"}},
		"a surge with no room spills": {real: 8, input: next("replicas: 8"+noDip, "1", changed),
			want: []string{"web 8 6 2 0 0"}},
		"or stalls": {real: 8, input: next("replicas: 8"+noDip, "1", changed),
			args: []string{"--burst-default-limit=pods=0"}, want: []string{"web 10 8 0 2 0", "stalls, with 8 pods"}},
		"pods that cannot run": {real: 8, input: next("replicas: 8", "1", "priorityClassName: high"),
			want: []string{"web 10 6 0 0 4", "stalls, with 6 pods"}},
		"pods that name a node": {real: 2, input: next("replicas: 2", "1", "nodeName: virtual"),
			want: []string{"web 2 0 2 0 0", "!stalls"}},
		"gated pods": {real: 2, input: next("replicas: 2"+noDip, "1", "schedulingGates: [{name: q}]"),
			want: []string{"web 4 2 0 2 0", "stalls, with 2 pods", "schedulingGates"}},
		"larger pods": {real: 8, input: next("replicas: 8, strategy: {type: Recreate}", "2", ""),
			want: []string{"web 8 4 4 0 0", "!stalls"}},
		"those that replace spilled ones spill": {real: 8, virtual: 4, input: next("replicas: 12", "500m", ""),
			want: []string{"web 12 8 4 0 0"}},
		"spilled pods come home": {real: 2, virtual: 3, input: next("replicas: 5", "1", changed),
			want: []string{"web 5 5 0 0 0"}},
		"the same template moves none": {real: 2, virtual: 3, input: next("replicas: 12", "1", ""),
			want: []string{"web 12 8 4 0 0", "5 pods stay where they are"}},
		"and keeps its replicas": {real: 2, virtual: 3, input: next("paused: false", "1000m", ""),
			want: []string{"web 5 2 3 0 0", "!rollout"}},
		"scaling in takes spilled ones": {real: 2, virtual: 3, input: next("replicas: 3", "1", ""),
			want: []string{"web 3 2 1 0 0"}},
		"a request that is taken out": {real: 2, virtual: 3, input: workloadDoc("Deployment", "shop", "web", "replicas: 5",
			"{containers: [{name: app}]}"), want: []string{"web 5 5 0 0 0", "rollout"}},
	} {
		t.Run(name, func(t *testing.T) {
			docs := append(slices.Clone(twoNodes),
				web("shop", tc.real+tc.virtual, podSpec("1", "dnsPolicy: ClusterFirst, terminationGracePeriodSeconds: 30")))
			for i := range tc.real + tc.virtual {
				node := "virtual"
				if i < tc.real {
					node = []string{"a", "b"}[i%2]
				}
				docs = append(docs, replicaDoc(fmt.Sprint("web-h-", i), "h", "1", node, ""))
			}
			inspect(t, "", append([]string{"explain", "-f", fileOf(t, tc.input), "--snapshot", fileOf(t, docs...)},
				tc.args...)...).expect(t, 0, tc.want...)
		})
	}
}

// localVolumeDocs is a claim, and the volume on one node that it is bound to.
func localVolumeDocs(namespace, claim, volume, node string) string {
	return fmt.Sprintf("{kind: PersistentVolumeClaim, metadata: {namespace: %s, name: %s, annotations: "+
		"{pv.kubernetes.io/bind-completed: 'yes'}}, spec: {volumeName: %s}}\n---\n"+
		"{kind: PersistentVolume, metadata: {name: %[3]s}, spec: {local: {path: /d}, nodeAffinity: {required: "+
		"{nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}]}}}}",
		namespace, claim, volume, node)
}

func TestAStatefulSetIsScaledByOrdinal(t *testing.T) {
	snapshot := fileOf(t, append(slices.Clone(twoNodes),
		workloadDoc("StatefulSet", "shop", "db", "replicas: 3, volumeClaimTemplates: [{metadata: {name: data}}]",
			podSpec("1", "")),
		podDoc("shop", "db-0", ownedBy("StatefulSet", "db"), podSpec("1", "nodeName: virtual")),
		podDoc("shop", "db-2", ownedBy("StatefulSet", "db"), podSpec("1", "nodeName: b")),
		localVolumeDocs("shop", "data-db-1", "gone", "z"))...)
	args := []string{"explain", "statefulset/db", "-n", "shop", "--snapshot", snapshot}
	inspect(t, "", args...).expect(t, 0, "db 3 1 1 1 0", "the node affinity of the volume gone")
	inspect(t, "", append(args, "--replicas=1")...).expect(t, 0, "db 1 0 1 0 0")
}

func TestAPreemptedReplicaKeepsItsVolume(t *testing.T) {
	snapshot := fileOf(t, append(slices.Clone(twoNodes),
		localVolumeDocs("plain", "data-db-0", "first", "a"), localVolumeDocs("plain", "data-db-1", "second", "b"),
		grantDoc("plain", "grant", "high", "pods: 1"))...)
	input := fileOf(t,
		workloadDoc("StatefulSet", "plain", "db", "replicas: 2, volumeClaimTemplates: [{metadata: {name: data}}]",
			podSpec("2", "")),
		web("plain", 1, podSpec("4", "priorityClassName: high, nodeSelector: {kubernetes.io/hostname: a}")))
	inspect(t, "", "explain", "-f", input, "--snapshot", snapshot).expect(t, 0, "db 2 1 0 1 0", "web 1 1 0 0 0")
}

func TestEveryWhy(t *testing.T) {
	now := "creationTimestamp: " + time.Now().UTC().Format(time.RFC3339)
	controllers := func(replicas int, strategy string) []string {
		return []string{
			fmt.Sprintf("{kind: Deployment, metadata: {namespace: shop, name: web, uid: web}, spec: {replicas: %d, "+
				"strategy: %s}}", replicas, strategy),
			fmt.Sprintf("{kind: ReplicaSet, metadata: {namespace: shop, name: web-h, uid: set, ownerReferences: [{kind: "+
				"Deployment, name: web, uid: web, controller: true}]}, "+
				"spec: {replicas: %d, selector: {matchLabels: {app: web, pod-template-hash: h}}}}", replicas)}
	}
	event := func(kind, name, reason, message string) string {
		return fmt.Sprintf("{kind: Event, metadata: {namespace: shop, name: %s}, involvedObject: {kind: %s, name: %s, uid: "+
			"%[3]s}, reason: %[1]s, message: %[4]q}", reason, kind, name, message)
	}
	annotated := func(annotations, event string) string {
		return strings.Replace(event, "metadata: {", "metadata: {annotations: {"+annotations+"}, ", 1)
	}
	const pod, surges = "web-h-1", "{rollingUpdate: {maxSurge: 1}}"
	spilled := replicaDoc(pod, "h", "1", "virtual", "")
	full := []string{podDoc("plain", "x", "", podSpec("4", "nodeName: a")),
		replicaDoc("web-h-0", "h", "4", "b", "creationTimestamp: 2020-01-01T00:00:00Z")}
	home, moveBack := replicaDoc("web-h-0", "h", "1", "a", ""), []string{"--burst-move-back"}
	preempted := []string{event("Pod", pod, "Preempted", "Preempted by pod u1 on node a"),
		annotated("spillway.dev/pod: "+pod,
			event("Deployment", "web", "PodPreempted", "Pod "+pod+" was evicted for a class"))}
	for name, tc := range map[string]struct{ docs, args, want []string }{
		"held at a cap": {docs: append(full, replicaDoc(pod, "h", "1", "", "")),
			args: []string{"--burst-default-limit=pods=0"},
			want: []string{"the cap pods=0 of the namespace shop", "to change that: raise the cap",
				"the scheduler says: no room"}},
		"in its grace": {docs: append(full, replicaDoc(pod, "h", "1", "", now)), args: []string{"--burst-grace=1h"},
			want: []string{"it waits 1h0m0s", "spills it to the target generic", "lower burst.grace"}},
		"waiting for room": {docs: append(full,
			strings.ReplaceAll(replicaDoc(pod, "next", "4", "", now), "uid: set", "uid: next")),
			want: []string{"it waits for room that other pods of Deployment/web are giving up", "burst.waitForRoom"}},
		"which a pod ahead of it was promised": {docs: append(full, replicaDoc("web-h-", "next", "4", "", now),
			replicaDoc(pod, "next", "4", "", now)), want: []string{"!it waits", "spills it"}},

		"moving back is off": {docs: []string{spilled}, args: []string{"--burst-move-back=false"},
			want: []string{"it stays on the virtual node: burst.moveBack is off", "to change that: set burst.moveBack"}},
		"no real room": {docs: slices.Concat(full, []string{spilled}, controllers(2, surges)), args: moveBack,
			want: []string{"no real node has room for its replacement", "burst.scaleUp"}},
		"about to move": {docs: append(controllers(2, surges), home, spilled), args: moveBack,
			want: []string{"it moves once that has lasted for 30s", "!it stays"}},
		"the only replica": {docs: append(controllers(1, "{type: Recreate}"), spilled), args: moveBack,
			want: []string{"its workload's only replica", "add a replica"}},
		"a budget": {docs: append(controllers(2, "{type: Recreate}"), home, spilled,
			"{kind: PodDisruptionBudget, metadata: {namespace: shop, name: strict}, spec: {selector: {}}}"),
			args: moveBack, want: []string{"the PodDisruptionBudget strict allows no eviction"}},
		"an annotation": {docs: []string{replicaDoc(pod, "h", "1", "virtual", "karpenter.sh/do-not-disrupt: 'true'")},
			args: moveBack, want: []string{"it has the annotation karpenter.sh/do-not-disrupt"}},
		"a pause": {docs: append(controllers(2, surges), home, spilled, settingsDoc("spillway-system", "config.yaml",
			"burst: {moveBack: true}"), settingsDoc("spillway-system", "state.json",
			`{"version": 1, "pauses": [{"workload": {"kind": "Deployment", "namespace": "shop", "name": "web"}, "until": `+
				`"2999-01-01T00:00:00Z", "cause": "a replacement spilled again"}]}`)),
			want: []string{"left alone until 2999-01-01T00:00:00Z, because a replacement spilled again"}},
		"what only the leader knows": {docs: append(controllers(2, surges), home,
			replicaDoc(pod, "h", "1", "virtual", "spillway.dev/stays: MoveRefused"),
			annotated("spillway.dev/reason: MoveRefused, spillway.dev/detail: Forbidden",
				event("Pod", pod, "MoveBackBlocked", "Stays on its virtual node: Forbidden"))), args: moveBack,
			want: []string{"it stays on the virtual node: Forbidden"}},

		"preempted": {docs: append(preempted, podDoc("plain", "urgent", "uid: u1", podSpec("1", "priorityClassName: high"))),
			want: []string{"it has gone", `it was preempted by the pod plain/urgent, of the priority class "high"`,
				"a class of higher priority"}},
		"by a pod that has gone too": {docs: preempted,
			want: []string{"it was preempted: Pod web-h-1 was evicted for a class"}},
		"moved back": {docs: []string{event("Pod", pod, "MoveBackEviction", "Evicted, because")},
			want: []string{"it was evicted by Spillway: Evicted, because", "!priority"}},
		"wrong pool": {docs: []string{event("Pod", pod, "WrongPoolEviction", "Evicted, because")},
			want: []string{"it was evicted by Spillway: Evicted, because", "!priority"}},
		"and created again": {docs: []string{event("Pod", pod, "Evicted", "low on memory"),
			podDoc("shop", pod, "uid: again", podSpec("1", "nodeName: a"))},
			want: []string{"on the real node a", "an earlier pod of its name was evicted by its kubelet: low on memory"}},
	} {
		t.Run(name, func(t *testing.T) {
			snapshot := fileOf(t, slices.Concat(twoNodes, tc.docs,
				[]string{podDoc("plain", "idle", "", podSpec("0", "nodeName: a"))})...)
			inspect(t, "", append([]string{"explain", pod, "-n", "shop", "--snapshot", snapshot}, tc.args...)...).
				expect(t, 0, tc.want...)
		})
	}
}
