package manifest

import (
	"fmt"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	hiddenYAML = "apiVersion: longhorn.io/v1\nkind: Node\nmetadata:\n  ownerReferences:\n  - apiVersion: v1\n" +
		"    kind: Pod\nstatus:\n  ip: ***HIDDEN***\n"
	hiddenJSON = "{\n  \"kind\": \"SecretList\",\n  \"items\": [\n    {\"data\": {}},\n" +
		"    {\"kind\": \"Pod\", \"data\": ***HIDDEN***}\n  ]\n}\n"
)

func logsOf(text string) string {
	return "==== START logs for container app of pod shop/a ====\n" + text +
		"==== END logs for container app of pod shop/a ====\n"
}

func TestWhatIsNotOursIsPassedOver(t *testing.T) {
	a, b, ja, jb := podYAML("a"), podYAML("b"), podJSON("a")+"\n", podJSON("b")+"\n"
	between := func(docs ...string) string { return a + "---\n" + strings.Join(docs, "\n---\n") + "\n---\n" + b }
	logs := logsOf(podJSON("forged")+"\n\x00\xff---\n"+strings.Repeat("a long log\n", 2000)) +
		logsOf("") + logsOf("no newline")
	for name, tc := range map[string]struct{ text, note string }{
		"values, and text": {
			between("replicas: 3", "Thank you for installing.", "[1, 2]"),
			"line 12: skipped: not a Kubernetes object: it has no \"kind\" (and 3 more in this file)",
		},
		"text that is no YAML":     {between("Error: failed: see\n\tabove"), "skipped: invalid YAML"},
		"a chart's own file":       {between("apiVersion: v2\nname: shop"), "line 12: skipped"},
		"a broken custom resource": {between(hiddenYAML, hiddenYAML), "line 19: skipped: invalid YAML"},
		"a broken kind that is not read": {
			between("apiVersion: v1\nkind: Secret\nmetadata: {name: {{ .Name }}}"), "skipped: invalid YAML",
		},
		"or not wanted": {
			between("apiVersion: v1\nkind: Service\nspec: {ports: 80}", "kind: Service\nspec: ***"), "line 17: skipped",
		},
		"the same in a list": {
			"apiVersion: v1\nitems:\n" + item("", a) + item("", hiddenYAML) + item("", b) + "kind: List\n", "line 20: skipped",
		},
		"and in a sequence":              {item("", a) + item("", hiddenYAML) + item("", b), "line 18: skipped"},
		"a kindless item of such a list": {between("kind: SecretList\nitems:\n- metadata: {}\n  data: ***"), "skipped"},
		"broken JSON":                    {ja + hiddenJSON + jb, "line 7: skipped: invalid JSON"},
		"and an array after it":          {ja + hiddenJSON + "[\n  " + jb + "]", "line 7: skipped: invalid JSON"},
		"or JSON on its last line": {
			ja + strings.TrimSpace(hiddenJSON) + "{\n  " + jb[1:], "line 7: skipped: invalid JSON",
		},
		"text before JSON": {"Warning: v1 is old\n\n" + ja + jb, "line 1: skipped"},
		"text among JSON":  {ja + "Cluster info dumped\nto a place\n" + jb + "done", "line 3: skipped"},
		"text in a JSON list": {
			`{"items": [` + ja + `, "text", ` + jb + `], "kind": "List"}`, "skipped: not a Kubernetes object",
		},
		"logs in a JSON dump": {ja + logs + jb + logs, ""},
		"logs in a YAML dump": {a + logs + "---\n" + b + logs, ""},
	} {
		t.Run(name, func(t *testing.T) {
			stdin := iotest.HalfReader(strings.NewReader(tc.text))
			got, notes, err := read(Reader{Kinds: sets.New("Pod", "Node"), Stdin: stdin}, "-")
			diff := cmp.Diff([]string{"a=3300m", "b=3300m"}, got)
			if err != nil || diff != "" || len(notes) != min(len(tc.note), 1) || !strings.Contains(fmt.Sprint(notes), tc.note) {
				t.Errorf("error %v, notes %q, want %q; objects (-want +got):\n%s", err, notes, tc.note, diff)
			}
		})
	}
}

func TestWhatMayBeOursIsNot(t *testing.T) {
	broken := podYAML("a") + "  ip: ***HIDDEN***\n"
	logs := logsOf("one\ntwo\n")
	for name, tc := range map[string]struct{ text, want string }{
		"a pod": {hiddenYAML + "---\n" + broken, "line 20: invalid YAML"},
		"among other items": {
			"kind: List\nitems:\n" + item("", hiddenYAML) + item("", broken), "line 21: invalid YAML",
		},
		"with no kind, in a PodList":   {"kind: PodList\nitems:\n" + item("", kindless(broken)), "line 11: invalid YAML"},
		"whose kind is what is broken": {strings.Replace(podYAML("a"), "Pod", "***", 1), "line 2: invalid YAML"},
		"joined to a Secret":           {"kind: Secret\ndata: ***\n" + podYAML("a"), "line 2: invalid YAML"},
		"in flow style":                {"{kind: Deployment, spec: ***}", "line 1: invalid"},
		"a JSON list of nodes":         {strings.Replace(hiddenJSON, "Secret", "Node", 1), "line 5: invalid JSON"},
		"a JSON list of any kinds": {
			strings.Replace(strings.Replace(hiddenJSON, "Secret", "", 1), "Pod", "Secret", 1), "line 5: invalid JSON",
		},
		"logs that do not end": {
			podYAML("a") + "==== START logs for container app ====\n---\n" + podYAML("b"), "the file is cut short",
		},
		"after logs": {podJSON("a") + "\n" + logs + `{"kind": "Pod", "spec": ***}`, "line 7: invalid JSON"},
		"after broken JSON": {
			podJSON("a") + "\n" + hiddenJSON + `{"kind": "Pod", "spec": ***}`, "line 10: invalid JSON",
		},
	} {
		if _, err := readText(tc.text); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v, want %q", name, err, tc.want)
		}
	}
}
