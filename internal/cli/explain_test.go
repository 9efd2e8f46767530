package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/spillway-k8s/spillway/internal/cli/explain"
)

const optedIn = "{kind: Namespace, metadata: {name: shop, labels: {spillway.dev/burst: enabled}}}"

// twoNodes has room for 8 CPUs.
var twoNodes = []string{nodeDoc("a", "cpu: 4", "", ""), nodeDoc("b", "cpu: 4", "", ""), virtualDoc, optedIn,
	"{kind: Namespace, metadata: {name: plain}}", classDoc("high", 1000, ""), classDoc("filler", -10, "")}

func web(namespace string, replicas int, spec string) string {
	return workloadDoc("Deployment", namespace, "web", fmt.Sprint("replicas: ", replicas), spec)
}

func spreadByHost(more string) string {
	return "topologySpreadConstraints: [{topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: " +
		"DoNotSchedule, labelSelector: {matchLabels: {app: web}}, " + more + "}]"
}

// The tests in test/ hold predictions against a real control plane. These cover what is said, and the rarer paths.
func TestExplain(t *testing.T) {
	tolerant := "tolerations: [{operator: Exists}]"
	onPort := func(cpu, more string) string {
		return "{containers: [{name: app, ports: [{hostPort: 80}], resources: {requests: {cpu: " + cpu + "}}}], " + more + "}"
	}
	for name, c := range map[string]struct {
		cluster, input, args []string
		// want has rows of the table (name, replicas, real, virtual, pending, refused), and phrases.
		want []string
	}{
		"not opted in": {input: []string{web("plain", 10, podSpec("1", ""))},
			want: []string{"web 10 8 0 2 0", "would spill to the target generic if its namespace opted in",
				"plain has not opted in"}},
		"opting in would not help": {input: []string{web("plain", 1, podSpec("5", "hostNetwork: true"))},
			want: []string{"even if its namespace opted in, it cannot spill", "spec.hostNetwork"}},
		"the input opts in": {input: []string{web("plain", 10, podSpec("1", "")),
			strings.Replace(optedIn, "shop", "plain", 1)},
			want: []string{"web 10 8 2 0 0"}},
		"a bare namespace keeps its label": {input: []string{"{kind: Namespace, metadata: {name: shop}}",
			web("shop", 10, podSpec("1", ""))},
			want: []string{"web 10 8 2 0 0"}},
		"no such namespace": {input: []string{web("absent", 1, podSpec("1", ""))},
			want: []string{"web 1 1 0 0 0", "absent does not exist"}},
		"namespace and replicas by flag": {input: []string{web(`""`, 1, podSpec("1", ""))},
			args: []string{"-n", "shop", "--replicas", "9"},
			want: []string{"shop Deployment web 9 8 1 0 0"}},
		"a spread that the virtual node distorts": {input: []string{web("shop", 4, podSpec("100m", spreadByHost("")))},
			want: []string{"web 4 3 1 0 0", "(hostname a has 1, hostname virtual 0, maxSkew 1", "nodeTaintsPolicy: Honor",
				"!uncertain"}},
		"a partner later in the input": {input: []string{web("shop", 2,
			podSpec("1", "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: "+
				"[{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}]}}")),
			workloadDoc("Deployment", "shop", "db", "replicas: 1", podSpec("3", ""))},
			want: []string{"web 2 1 0 1 0", "db 1 1 0 0 0", "ruled out by its pod affinity to app=db", "!uncertain"}},
		"a StatefulSet's volumes": {cluster: []string{
			"{kind: PersistentVolumeClaim, metadata: {namespace: shop, name: data-db-0, annotations: " +
				"{pv.kubernetes.io/bind-completed: 'yes'}}, spec: {volumeName: gone}}",
			"{kind: PersistentVolume, metadata: {name: gone}, spec: {local: {path: /d}, nodeAffinity: {required: " +
				"{nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [z]}]}]}}}}",
			"{kind: StorageClass, metadata: {name: late, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}, " +
				"provisioner: p, volumeBindingMode: WaitForFirstConsumer, " +
				"allowedTopologies: [{matchLabelExpressions: [{key: kubernetes.io/hostname, values: [a]}]}]}"},
			input: []string{workloadDoc("StatefulSet", "shop", "db",
				"replicas: 3, podManagementPolicy: Parallel, volumeClaimTemplates: [{metadata: {name: data}}]", podSpec("3", ""))},
			want: []string{"db 3 1 0 2 0", "the node affinity of the volume gone",
				`where the claim "data-db-2" can be provisioned`}},
		"no replicas": {input: []string{web("shop", 0, podSpec("1", ""))}, want: []string{"web 0 0 0 0 0"}},
		"last of two": {input: []string{web("shop", 9, podSpec("1", "")), web("shop", 2, podSpec("1", ""))},
			want: []string{"web 2 2 0 0 0", "!web 9"}},
		"warn mode": {input: []string{web("shop", 9, podSpec("1", ""))}, args: []string{"--burst-mode=warn"},
			want: []string{"web 9 8 0 1 0", "enforce would spill"}},
		"grace": {input: []string{web("shop", 9, podSpec("1", ""))}, args: []string{"--burst-grace=90s"},
			want: []string{"web 9 8 1 0 0", "waits 1m30s"}},
		"default cap": {input: []string{web("shop", 20, podSpec("1", ""))}, args: []string{"--burst-default-limit=cpu=3"},
			want: []string{"web 20 8 3 9 0", "cap cpu=3"}},
		"full target": {input: []string{web("shop", 150_000, podSpec("1", ""))},
			want: []string{"web 150000 8 110 149882 0"}},
		"bad name": {input: []string{workloadDoc("Deployment", "shop", "My_App", "", podSpec("1", ""))},
			want: []string{"My_App 1 0 0 0 1", "metadata.name"}},
		"gated": {input: []string{web("shop", 2, podSpec("1", "schedulingGates: [{name: q}]"))},
			want: []string{"web 2 0 0 2 0", "schedulingGates"}},
		"absurd":   {input: []string{web("shop", 1, podSpec("1e999999999", ""))}, want: []string{"web 1 0 0 1 0"}},
		"negative": {input: []string{web("shop", 1, podSpec("-1", ""))}, want: []string{"web 1 0 0 0 1", "negative"}},
		"no such GPU": {input: []string{web("shop", 1,
			"{containers: [{name: a, resources: {limits: {example.com/gpu: 1}}}]}")},
			want: []string{"web 1 0 0 1 0", "no real node has example.com/gpu", "uncertain"}},
		"misspelt CPU": {input: []string{web("shop", 1, "{containers: [{name: a, resources: {requests: {CPU: 9}}}]}")},
			want: []string{"web 1 0 0 0 1", `"CPU" is not a resource`}},
		"own toleration": {input: []string{web("plain", 3, podSpec("1", tolerant))},
			want: []string{"web 3 0 3 0 0", "its own tolerations", "uncertain"}},
		"own toleration under the plugin": {input: []string{web("shop", 12, podSpec("1", tolerant))},
			args: []string{"--burst-scheduler-name=spillway-scheduler", "--burst-default-limit=pods=3"},
			want: []string{"web 12 8 3 1 0", "!uncertain"}},
		"node name": {input: []string{web("shop", 5, podSpec("1", "nodeName: a"))},
			want: []string{"web 5 4 0 0 1", "the kubelet of a"}},
		"ordered, with claims": {input: []string{workloadDoc("StatefulSet", "plain", "db",
			"replicas: 5, volumeClaimTemplates: [{metadata: {name: data}}]", podSpec("3", ""))},
			want: []string{"db 5 2 0 3 0", "only once the one before it is ready", "uncertain: it depends on a volume claim"}},
		"jobs": {input: []string{workloadDoc("Job", "shop", "once", "parallelism: 9, completions: 3", podSpec("1", "")),
			"{kind: CronJob, metadata: {namespace: shop, name: nightly}, spec: {suspend: true, jobTemplate: {spec: " +
				"{parallelism: 6, template: {spec: " + podSpec("1", "") + "}}}}}"},
			want: []string{"once 3 3 0 0 0", "nightly 6 5 1 0 0", "suspended"}},
		"no such class": {input: []string{web("shop", 2, podSpec("1", "priorityClassName: absent"))},
			want: []string{"web 2 0 0 0 2", `no PriorityClass named "absent"`}},
		"runtime class not at hand": {input: []string{web("shop", 2, podSpec("1", "runtimeClassName: gvisor"))},
			want: []string{"web 2 2 0 0 0", `uncertain: the RuntimeClass "gvisor" is not at hand`}},
		"guard in warn mode": {input: []string{web("shop", 2, podSpec("1", "priorityClassName: high"))},
			args: []string{"--priority-mode=warn"},
			want: []string{"web 2 2 0 0 0", "enforce would refuse"}},
		"preempting the input's own pods": {input: []string{web("shop", 8, podSpec("1", "")),
			grantDoc("plain", "g", "high", ""),
			workloadDoc("Deployment", "plain", "urgent", "replicas: 1", podSpec("3", "priorityClassName: high"))},
			want: []string{"web 8 5 3 0 0", "urgent 1 1 0 0 0",
				"it preempts 3 pods of lower priority: a pod of Deployment shop/web"}},
		"placeholders": {input: []string{
			workloadDoc("Deployment", "shop", "spare", "replicas: 3", podSpec("4", "priorityClassName: filler")),
			web("shop", 4, podSpec("1", ""))},
			want: []string{"spare 3 1 0 2 0", "web 4 4 0 0 0", "never spills"}},
		"already running": {cluster: []string{podDoc("shop", "web-h-1",
			"labels: {pod-template-hash: h}, "+ownedBy("ReplicaSet", "web-h"), podSpec("4", "nodeName: a"))},
			input: []string{web("shop", 1, podSpec("4", ""))},
			want:  []string{"web 1 1 0 0 0", "it exists already", "the Deployment itself is not at hand"}},
		"a StatefulSet that runs already": {cluster: []string{
			podDoc("shop", "db-0", ownedBy("StatefulSet", "db"), podSpec("4", "nodeName: a"))},
			input: []string{workloadDoc("StatefulSet", "shop", "db", "replicas: 2", podSpec("4", ""))},
			want:  []string{"db 2 2 0 0 0", "places every replica anew"}},
		"as if opted in": {input: []string{web("plain", 10, podSpec("1", "")), web("absent", 2, podSpec("1", ""))},
			args:    []string{"--assume-opt-in"},
			cluster: []string{podDoc("other", "queued", "", podSpec("5", ""))},
			want: []string{"plain Deployment web 10 8 2 0 0", "absent Deployment web 2 0 2 0 0", "first spills 1 pending pod",
				"!opted in"}},
		"kubectl get all": {input: []string{web("shop", 1, podSpec("1", "")),
			podDoc("shop", "web-h-1", "labels: {pod-template-hash: h}, "+ownedBy("ReplicaSet", "web-h"), podSpec("1", ""))},
			want: []string{"web 1 1 0 0 0", "!web-h-1"}},
		"a queued pod is rescued first": {cluster: []string{podDoc("shop", "q1", "", podSpec("5", "")),
			podDoc("shop", "q2", "", podSpec("5", "")),
			podDoc("shop", "held", "", podSpec("5", "volumes: [{name: v, hostPath: {path: /v}}]"))},
			input: []string{web("shop", 11, podSpec("1", ""))}, args: []string{"--burst-default-limit=pods=3"},
			want: []string{"web 11 8 1 2 0", "first spills 2 pending pods"}},
		"preempting for a port": {cluster: []string{grantDoc("plain", "g", "high", ""),
			podDoc("plain", "holder", "", onPort("1", "nodeName: a")),
			podDoc("plain", "peer", "", onPort("1", "nodeName: b, priority: 1000")),
			podDoc("plain", "big", "", podSpec("3", "nodeName: b"))},
			input: []string{web("plain", 2, onPort("1", "priorityClassName: high"))},
			want:  []string{"web 2 1 0 1 0", "1 pod of lower priority: plain/holder"}},
		"node name, among placeholders": {cluster: []string{
			podDoc("shop", "spare", "", podSpec("4", "nodeName: a, priority: -10"))},
			input: []string{web("shop", 1, podSpec("1", "nodeName: a"))},
			want:  []string{"web 1 0 0 0 1", "lacks cpu", "!has room"}},
		"a queued pod comes first": {cluster: []string{podDoc("plain", "queued", "", podSpec("4", ""))},
			input: []string{web("shop", 8, podSpec("1", ""))}, want: []string{"web 8 4 4 0 0"}},
	} {
		t.Run(name, func(t *testing.T) {
			args := append([]string{"explain", "-f", fileOf(t, c.input...),
				"--snapshot", fileOf(t, slices.Concat(c.cluster, twoNodes)...)}, c.args...)
			inspect(t, "", args...).expect(t, 0, c.want...)
		})
	}
}

func TestExplainExistingObjects(t *testing.T) {
	snapshot := fileOf(t, append(slices.Clone(twoNodes), web("shop", 1, podSpec("2", "")),
		podDoc("shop", "home", "", podSpec("4", "nodeName: a")),
		podDoc("shop", "away", "annotations: {spillway.dev/target: generic, spillway.dev/reason: because}",
			podSpec("5", "nodeName: virtual")),
		podDoc("shop", "waits", "", podSpec("5", "")), podDoc("shop", "held", "", podSpec("5", "hostPID: true")))...)
	for args, want := range map[string][]string{
		"home": {"home 1 1 0 0 0", "real node a"},
		"pod/away": {"away 1 0 1 0 0", "spilled to the target generic: because",
			"needs 5, most free 4"},
		"po waits":                         {"waits 1 0 0 1 0", "spills it to the target generic"},
		"held":                             {"held 1 0 0 1 0", "spec.hostPID"},
		"deployment.apps/web --replicas=5": {"web 5 2 3 0 0"},
	} {
		inspect(t, "", append([]string{"explain", "-n", "shop", "--snapshot", snapshot}, strings.Fields(args)...)...).
			expect(t, 0, want...)
	}
}

// Every replica has one fate, and the order of a snapshot's objects changes none.
func TestExplainIgnoresTheSnapshotsOrder(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		cluster := append(slices.Clone(twoNodes), grantDoc("shop", "g", "high", "pods: 4"),
			grantDoc("plain", "g", "high", ""))
		for i := range rapid.IntRange(0, 4).Draw(r, "pods") {
			node := rapid.SampledFrom([]string{"a", "b", "virtual", "gone"}).Draw(r, "node")
			cluster = append(cluster,
				podDoc("shop", fmt.Sprint("p", i), "", podSpec(fmt.Sprint(500+300*i, "m"), "nodeName: "+node)))
		}
		var input []string
		replicas := rapid.SliceOfN(rapid.IntRange(0, 9), 1, 4).Draw(r, "replicas")
		for i, n := range replicas {
			more := rapid.SampledFrom([]string{"", "priorityClassName: high", "priorityClassName: filler", "hostPID: true",
				"nodeName: b", "tolerations: [{operator: Exists}]"}).Draw(r, "spec")
			input = append(input, workloadDoc(rapid.SampledFrom([]string{"Deployment", "StatefulSet"}).Draw(r, "kind"),
				rapid.SampledFrom([]string{"shop", "plain"}).Draw(r, "namespace"), fmt.Sprint("w", i), fmt.Sprint("replicas: ", n),
				podSpec(fmt.Sprint(1+i%3), more)))
		}
		run := func(docs []string) outcome {
			return inspect(t, strings.Join(docs, "\n---\n"), "explain", "-f", fileOf(t, input...),
				"--snapshot", "-", "-o", "json", "--burst-default-limit=pods=6")
		}
		first, second := run(cluster), run(rapid.Permutation(cluster).Draw(r, "order"))
		if first.code != 0 || first.out != second.out {
			r.Fatalf("two orders gave\n%s%s\nand\n%s", first.out, first.err, second.out)
		}
		for i, got := range decodeOutput[[]explain.Result](t, first) {
			if got.Replicas != replicas[i] || got.Real+got.Virtual+got.Pending+got.Refused != replicas[i] ||
				min(got.Real, got.Virtual, got.Pending, got.Refused) < 0 {
				r.Fatalf("%d replicas gave %+v", replicas[i], got)
			}
		}
	})
}

// The reader gives pods with the same requests one list of them.
func TestOnePodsDefaultsChangeNoOther(t *testing.T) {
	pod := func(name, node, limits string) string {
		return podDoc("shop", name, "", "{nodeName: "+node+", containers: [{name: app, "+
			"resources: {requests: {memory: 3Mi}, limits: {"+limits+"}}}]}")
	}
	pods := "[" + pod("limited", "a", "cpu: 4") + ", " + pod("unlimited", "b", "") + "]"
	pods = strings.ReplaceAll(pods, "{kind: Pod", "{apiVersion: v1, kind: Pod")
	inspect(t, "", "explain", "-f", fileOf(t, web("plain", 5, podSpec("1", ""))),
		"--snapshot", fileOf(t, append(slices.Clone(twoNodes), pods)...)).expect(t, 0, "web 5 4 0 1 0")
}
