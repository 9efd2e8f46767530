package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"
)

const (
	sampleCluster  = "../../config/samples/cluster.yaml"
	sampleShop     = "../../config/samples/shop.yaml"
	sampleSettings = "../../config/samples/settings.yaml"
)

// outcome is what a command line gave.
type outcome struct {
	code     int
	out, err string
}

// inspect runs a command line with no kubeconfig in reach.
func inspect(t *testing.T, stdin string, args ...string) outcome {
	t.Helper()
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "none"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	streams, in, out, errOut := genericiooptions.NewTestIOStreams()
	in.WriteString(stdin)
	code := Run(t.Context(), append([]string{"spillway"}, args...), streams)
	return outcome{code, out.String(), errOut.String()}
}

func (o outcome) expect(t *testing.T, code int, phrases ...string) outcome {
	t.Helper()
	all := strings.Join(strings.Fields(o.out+o.err), " ")
	for _, phrase := range phrases {
		if absent, ok := strings.CutPrefix(phrase, "!"); ok == strings.Contains(all, absent) {
			t.Errorf("want %q in:\n%s%s", phrase, o.out, o.err)
		}
	}
	if o.code != code {
		t.Fatalf("exit status %d, want %d:\n%s%s", o.code, code, o.out, o.err)
	}
	return o
}

func decodeOutput[T any](t *testing.T, o outcome) (result T) {
	t.Helper()
	if err := json.Unmarshal([]byte(o.out), &result); err != nil {
		t.Fatalf("%v in:\n%s%s", err, o.out, o.err)
	}
	return result
}

// fileOf writes YAML documents to a file.
func fileOf(t *testing.T, docs ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.yaml")
	if err := os.WriteFile(path, []byte(strings.Join(docs, "\n---\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func nodeDoc(name, allocatable, labels, spec string) string {
	return fmt.Sprintf(`{kind: Node, metadata: {name: %s, labels: {kubernetes.io/hostname: %[1]s, %s}}, spec: {%s},
  status: {allocatable: {pods: 110, memory: 16Gi, %s}, conditions: [{type: Ready, status: "True"}]}}`,
		name, labels, spec, allocatable)
}

var virtualDoc = nodeDoc("virtual", "cpu: 1000", "type: virtual-kubelet",
	"taints: [{key: virtual-kubelet.io/provider, value: test, effect: NoSchedule}]")

func podSpec(cpu, more string) string {
	return fmt.Sprintf("{containers: [{name: app, resources: {requests: {cpu: %s}}}], %s}", cpu, more)
}

func podDoc(namespace, name, meta, spec string) string {
	return fmt.Sprintf("{kind: Pod, metadata: {namespace: %s, name: %s, %s}, spec: %s}", namespace, name, meta, spec)
}

func workloadDoc(kind, namespace, name, fields, spec string) string {
	return fmt.Sprintf("{kind: %s, metadata: {namespace: %s, name: %s}, spec: {template: {metadata: {labels: {app: "+
		"%[3]s}}, spec: %s}, %s}}",
		kind, namespace, name, spec, fields)
}

func classDoc(name string, value int, more string) string {
	return fmt.Sprintf("{kind: PriorityClass, metadata: {name: %s}, value: %d, %s}", name, value, more)
}

func grantDoc(namespace, name, class, hard string) string {
	return fmt.Sprintf(`{kind: ResourceQuota, metadata: {namespace: %s, name: %s}, spec: {hard: {%s},
  scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [%s]}]}}}`,
		namespace, name, hard, class)
}

func ownedBy(kind, name string) string {
	return fmt.Sprintf("ownerReferences: [{kind: %s, name: %s, controller: true}]", kind, name)
}

func TestSamples(t *testing.T) {
	inspect(t, "", "explain", "-f", sampleShop, "--snapshot", sampleCluster).expect(t, 0,
		"web 30 21 9 0 0", "reindex 1 0 0 1 0", "urgent 1 0 0 0 1",
		"3 nodes lack cpu: needs 400m, most free 350m; 1 has an untolerated taint", "!\x1b")
	inspect(t, "", "audit", "--snapshot", sampleCluster).expect(t, 1, "network DaemonSet cni")
	inspect(t, "", "audit", "--snapshot", sampleCluster, "--config", sampleSettings).expect(t, 0)
}

func TestMistakesOnTheCommandLine(t *testing.T) {
	snapshot := "--snapshot=" + sampleCluster
	for want, args := range map[string][]string{
		"no cluster is configured":            {"status"},
		"kubeconfig: ":                        {"audit", "--kubeconfig", "absent"},
		"give either manifests":               {"explain", snapshot},
		"looks like a file":                   {"explain", sampleShop, snapshot},
		"unexpected argument":                 {"status", sampleCluster},
		"use json or yaml":                    {"status", snapshot, "-o", "xml"},
		"can be read only once":               {"explain", "-f", "-", "--snapshot", "-"},
		"absent.yaml: no such file":           {"explain", "-f", "absent.yaml", snapshot},
		"must be from 0 to":                   {"explain", "-f", sampleShop, snapshot, "--replicas", "-1"},
		`but --namespace is "other"`:          {"explain", "-f", sampleShop, snapshot, "-n", "other"},
		`no Pod named "x" in the namespace`:   {"explain", "x", snapshot},
		"not the name of one pod":             {"explain", "service/x", snapshot},
		"--replicas needs a workload":         {"explain", "x", snapshot, "--replicas", "2"},
		"the snapshot has no nodes":           {"explain", "-f", sampleShop, "--snapshot", sampleShop},
		"has status.allocatable":              {"status", "--snapshot", fileOf(t, "{kind: Node, metadata: {name: a}}")},
		"line 1: a Node has no metadata":      {"status", "--snapshot", fileOf(t, "{kind: Node}")},
		"there is no Pod, Deployment":         {"explain", "-f", fileOf(t, "{kind: ConfigMap}"), snapshot},
		`namespace "no-such-team" has no pod`: {"audit", snapshot, "-n", "no-such-team"},
		"the snapshot holds no Deployment": {"explain", "deployment/search",
			"--snapshot", fileOf(t, nodeDoc("a", "cpu: 1", "", ""))},
		`a\u202e.yaml: no such file`: {"explain", "-f", "a\u202e.yaml", snapshot},
		"priority.mode":              {"audit", snapshot, "--priority-mode", "strict"},
	} {
		t.Run(want, func(t *testing.T) {
			if o := inspect(t, "", args...).expect(t, 2, want); o.out != "" {
				t.Errorf("it printed a result too:\n%s", o.out)
			}
		})
	}
}

func TestFilesFollowTheirFlag(t *testing.T) {
	a, b := fileOf(t, nodeDoc("a", "cpu: 1", "", "")), fileOf(t, nodeDoc("b", "cpu: 1", "", ""))
	one, two := fileOf(t, podDoc("x", "one", "", podSpec("1", ""))), fileOf(t, podDoc("x", "two", "", podSpec("1", "")))
	for _, args := range [][]string{
		{"--snapshot", a, b, "-f", one, two},
		{"-f", one, two, "--snapshot", a, b},
		{"-f", one + "," + two, "--snapshot", a, "--snapshot", b, a},
		{"-f", one, two, "--snapshot", a, "-"},
	} {
		inspect(t, nodeDoc("b", "cpu: 1", "", ""), append([]string{"explain"}, args...)...).
			expect(t, 0, "one 1 1 0 0 0", "two 1 1 0 0 0")
	}
	inspect(t, "", "explain", "--snapshot", a, one, "one", "-n", "x").expect(t, 0, "one 1 0 0 1 0")
}

func TestSnapshotSaysWhatItLacks(t *testing.T) {
	node := nodeDoc("a", "cpu: 4", "", "")
	o := inspect(t, node+"\n---\n"+node, "explain", "-f", sampleShop, "--snapshot", "-", "-o", "json").expect(t, 0,
		"no Pod: assuming that every node is empty", "no Namespace: assuming", "no PriorityClass: assuming",
		"no ResourceQuota: assuming", "repeats 1 object")
	if got := decodeOutput[[]json.RawMessage](t, o); len(got) != 3 {
		t.Errorf("got %d results, want 3", len(got))
	}
	inspect(t, "", "status",
		"--snapshot", fileOf(t, node, "{kind: Namespace, metadata: {name: x}}", "{kind: Namespace, metadata: {name: z}}",
			podDoc("x", "p", "", "{nodeName: gone}"))).expect(t, 0, "without -A", "nodes that it lacks: gone")
}

func TestTextFromTheClusterCannotDriveTheTerminal(t *testing.T) {
	const evil = `"x\e[2J\u009b\nforged: line"`
	snapshot := fileOf(t, nodeDoc(evil, "cpu: 4", "", ""), virtualDoc,
		podDoc("x", "p", "annotations: {spillway.dev/target: generic, spillway.dev/burst-limit: "+evil+
			", spillway.dev/reason: "+evil+"}", podSpec("1", "nodeName: virtual")),
		podDoc("x", evil, "", podSpec("1", "priority: 9, priorityClassName: "+evil)))
	for _, command := range [][]string{{"status"}, {"audit"}, {"audit", "--grants"}, {"explain", "p", "-n", "x"}} {
		for _, format := range [][]string{nil, {"-o", "json"}, {"-o", "yaml"}} {
			o := inspect(t, "", append(append(command, format...), "--snapshot", snapshot)...)
			if all := o.out + o.err; o.code > 1 || strings.ContainsAny(all, "\x1b\u009b") || strings.Contains(all, "\nforged") ||
				!strings.Contains(all, "forged") {
				t.Errorf("%v %v: exit status %d:\n%q", command, format, o.code, all)
			}
		}
	}
}

func TestOutputForProgramsEscapesInvisibleCharacters(t *testing.T) {
	for _, mark := range []string{"\u202e", "\U000e0041", "\u202e\U000e0041"} {
		name := "p" + mark + "q"
		snapshot := fileOf(t, nodeDoc("a", "cpu: 4", "", ""),
			podDoc("x", fmt.Sprintf("%+q", name), "", podSpec("1", "priority: 9, priorityClassName: high")))
		for format, unmarshal := range map[string]func([]byte, any) error{
			"json": json.Unmarshal, "yaml": func(text []byte, to any) error { return yaml.Unmarshal(text, to) },
		} {
			o := inspect(t, "", "audit", "-o", format, "--snapshot", snapshot).expect(t, 1, "!\u202e", "!\U000e0041")
			var report struct{ Refused []struct{ Name string } }
			err := unmarshal([]byte(o.out), &report)
			if err != nil || len(report.Refused) != 1 || report.Refused[0].Name != name {
				t.Errorf("got %+v and error %v from:\n%s", report, err, o.out)
			}
		}
	}
}

func TestStatus(t *testing.T) {
	docs := []string{
		podDoc("shop", "a", "", podSpec("3", "nodeName: big, priority: 9, priorityClassName: high")), // before its node
		podDoc("shop", "b", "annotations: {spillway.dev/burst-limit: cpu=4}", podSpec("2", "nodeName: virtual")),
		podDoc("shop", "c", "", podSpec("64", "")),
		"{kind: Pod, metadata: {namespace: shop, name: done}, status: {phase: Succeeded}, spec: " +
			podSpec("1", "nodeName: big") + "}",
		nodeDoc("big", "cpu: 4, memory: 64Gi, example.com/gpu: 2", "", ""), nodeDoc("small", "cpu: 2", "", ""),
		nodeDoc("drained", "cpu: 32", "", "unschedulable: true"), virtualDoc,
		`{kind: Namespace, metadata: {name: shop, annotations: {spillway.dev/burst-limit: "pods=1"}}}`,
		`{kind: Namespace, metadata: {name: typo, annotations: {spillway.dev/burst-limit: "pod=1"}}}`,
		grantDoc("shop", "some", "high", "requests.cpu: 12"), grantDoc("shop", "any", "high", ""),
	}
	inspect(t, "", "status", "--snapshot", fileOf(t, docs...)).expect(t, 0,
		"big [#######...] 75% of 4", "EXAMPLE.COM/GPU", "0/110 - cordoned", "fits: 2 CPU and 16Gi, on small",
		"by memory: 1 CPU and 64Gi, on big",
		"3 pods, 1 pending", "generic 1/1 shop 1 2 0", "Namespace shop pods 1 1 [##########] 100%",
		"Namespace typo - - - nothing spills",
		"Pod shop/b cpu 2 4", "shop/some high requests.cpu 3 12", "shop/any high pods 1 unlimited")
	inspect(t, "", "status", "-n", "typo", "--snapshot", fileOf(t, docs...)).expect(t, 0, "75% of 4",
		"Namespace typo", "!shop/", "!1/1 shop")

	for i := range 30 {
		docs = append(docs, nodeDoc(fmt.Sprint("n", i), "cpu: 8", "node.kubernetes.io/instance-type: m8", ""))
	}
	inspect(t, "", "status", "--snapshot", fileOf(t, docs...)).expect(t, 0, "m8 (30) [..........] 0% of 240",
		"4 CPU, 64Gi (1)", "all (33)", "!n17")
	inspect(t, "", "status", "--all-nodes", "--snapshot", fileOf(t, docs...)).expect(t, 0, "n17 [")
}

func TestStatusShowsPodsComingHome(t *testing.T) {
	spilled := func(name, labels, annotations string) string {
		return podDoc("shop", name, "uid: "+name+", generateName: web-h-, labels: {"+labels+
			"}, annotations: {spillway.dev/target: generic, "+annotations+"}, "+
			ownedBy("ReplicaSet", "web-h"), podSpec("1", "nodeName: virtual"))
	}
	shadow := func(namespace, of, spec string) string {
		return podDoc(namespace, "shadow-"+of, "creationTimestamp: '2020-01-01T00:00:00Z', labels: {spillway.dev/shadow: x}",
			podSpec("1", spec))
	}
	snapshot := fileOf(t, nodeDoc("real", "cpu: 1", "", ""), virtualDoc,
		spilled("a", "pod-template-hash: h", "spillway.dev/stays: ShadowUnserved"),
		spilled("b", "pod-template-hash: h", "spillway.dev/stays: made-up"),
		spilled("c", "spillway.dev/released: h", "spillway.dev/stays: AwaitsNode"),
		shadow("spillway-system", "a", ""), shadow("spillway-system", "b", "nodeName: real"), shadow("shop", "c", ""))
	inspect(t, "", "status", "--snapshot", snapshot).
		expect(t, 0, "4 pods, 1 pending", "Deployment shop/web 3 1 bound, 1 pending 1 1 ShadowUnserved", "!made-up")
	inspect(t, "", "status", "-n", "other", "--snapshot", snapshot).expect(t, 0, "!COMING HOME")
}

// However a sample is damaged, the result is an answer, or an error that says where.
func TestDamagedFilesNeverCrash(t *testing.T) {
	value := regexp.MustCompile(`[\w./"-]+|\{[^{}]*\}|\[[^\[\]]*\]|\n`)
	damage := rapid.SampledFrom([]string{"", "null", "{}", "[]", "[null]", "-1", "0", "1e99", "9223372036854775807", "x",
		"*a", "&a", "\n", "\n---\n",
		"DaemonSet", "StatefulSet", "Pod", "nodeName", "virtual-1", "high"})
	rapid.Check(t, func(r *rapid.T) {
		var texts [2]string
		for i, path := range []string{sampleShop, sampleCluster} {
			data, err := os.ReadFile(path)
			if err != nil {
				r.Fatal(err)
			}
			texts[i] = string(data)
		}
		for range rapid.IntRange(1, 3).Draw(r, "changes") {
			text := &texts[rapid.IntRange(0, 1).Draw(r, "file")]
			at := rapid.SampledFrom(value.FindAllStringIndex(*text, -1)).Draw(r, "at")
			*text = (*text)[:at[0]] + damage.Draw(r, "damage") + (*text)[at[1]:]
		}
		for _, args := range [][]string{{"explain", "-f", fileOf(t, texts[0])}, {"status"}, {"audit", "--grants"}} {
			o := inspect(t, texts[1], append(args, "--snapshot", "-")...)
			if o.code != 0 && !strings.Contains(o.err, ": line ") && !strings.Contains(o.err, "no nodes") {
				r.Fatalf("%s: exit status %d: %s", args[0], o.code, o.err)
			}
		}
	})
}

func TestCompletion(t *testing.T) {
	kubeconfig := fileOf(t, "{contexts: [{name: staging, context: {cluster: c}}]}")
	inspect(t, "", "__complete", "status", "--kubeconfig", kubeconfig, "--context", "").expect(t, 0, "staging")
	inspect(t, "", "__complete", "audit", "-o", "").expect(t, 0, "json yaml")
}
