package manifest

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"
	kubectlyaml "sigs.k8s.io/yaml"
)

func podYAML(name string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata:\n  name: " + name +
		"\nspec:\n  containers:\n  - name: app\n    resources:\n      requests:\n        cpu: 3300m\n"
}

func podJSON(name string) string {
	return `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "` + name + `"},
"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "3300m"}}}]}}`
}

func item(indent, doc string) string {
	return indent + "- " + strings.ReplaceAll(strings.TrimSuffix(doc, "\n"), "\n", "\n"+indent+"  ") + "\n"
}

func kindless(doc string) string {
	return strings.NewReplacer("apiVersion: v1\nkind: Pod\n", "", `"apiVersion": "v1", "kind": "Pod", `, "").Replace(doc)
}

func encode(t *testing.T, e encoding.Encoding, s string) string {
	t.Helper()
	out, err := e.NewEncoder().String(s)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func zipped(t *testing.T, s string) string {
	t.Helper()
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := io.WriteString(w, s)
	err = errors.Join(err, w.Close())
	if err != nil {
		t.Fatal(err)
	}
	return b.String()
}

// read returns "name=cpu" for each pod, and the warnings.
func read(r Reader, paths ...string) (pods, warnings []string, err error) {
	r.Warn = func(w string) { warnings = append(warnings, w) }
	err = r.Read(context.Background(), paths, func(obj Object) error {
		if pod, ok := obj.(*v1.Pod); ok {
			pods = append(pods, pod.Name+"="+pod.Spec.Containers[0].Resources.Requests.Cpu().String())
		} else {
			pods = append(pods, fmt.Sprintf("%T", obj))
		}
		return nil
	})
	return pods, warnings, err
}

func readText(text string) ([]string, error) {
	pods, _, err := read(Reader{Stdin: strings.NewReader(text)}, "-")
	return pods, err
}

func TestEveryFormGivesTheSameObjects(t *testing.T) {
	a, b, ja, jb := podYAML("a"), podYAML("b"), podJSON("a"), podJSON("b")
	docs, list := a+"---\n"+b, `{"apiVersion": "v1", "items": [`+ja+","+jb+`], "kind": "List"}`
	var keys strings.Builder // Comparing every pair of them would outlast the test's timeout.
	for i := range 300_000 {
		fmt.Fprintf(&keys, " k%d: v\n", i)
	}
	crlf := strings.ReplaceAll(docs, "\n", "\r\n")
	for name, text := range map[string]string{
		"documents":        docs,
		"empty documents":  "---\n---\n# nothing\n---\n" + a + "--- # b\n\n" + b + "...\n---\nnull\n---\n{}\n---",
		"directive":        "%YAML 1.2\n---\n" + docs,
		"no final newline": strings.TrimSpace(docs),
		"other kinds": a +
			"---\nkind: ConfigMap\napiVersion: v1\n---\nkind: Node\napiVersion: longhorn.io/v1\nspec: {taints: 3}\n---\n" + b,
		"custom kind with items":   docs + "---\napiVersion: a.example/v1\nitems: [{size: 1}]\nkind: Menu\n",
		"YAML kind ending in List": docs + "---\napiVersion: a.example/v1\nkind: AllowList\nitems: [a]\n",
		"JSON kind with items":     list + `{"apiVersion": "a.example/v1", "kind": "Shelf", "items": ["a", ` + ja + `]}`,
		"JSON kind after items": `{"apiVersion": "a.example/v1", "items": ["a", ` + ja +
			`], "kind": "AllowList"}{"items": [1, ["a"]], "kind": "Shelf"}` + list,
		"YAML list":          "apiVersion: v1\nitems:\n" + item("", a) + item("", b) + "kind: List\n",
		"YAML typed list":    "kind: PodList\nitems:\n" + item("  ", kindless(a)) + item("  ", kindless(b)),
		"YAML sequence":      item("", a) + item("", b),
		"list in a list":     "kind: List\nitems:\n" + item("", "kind: List\nitems:\n"+item("", a)) + item("", b),
		"empty lists":        "kind: List\nitems: []\n---\nkind: PodList\nitems:\n---\n" + docs,
		"anchors and merges": "kind: List\nitems:\n- &pod\n  " + item("", a)[2:] + "- metadata: {name: b}\n  <<: *pod\n",
		"two merges": strings.ReplaceAll(docs, "    resources:\n      requests:\n        cpu: 3300m",
			"    <<: {resources: {requests: {cpu: 3300m}}}\n    <<: {image: x}"),
		"numbers that JSON lacks": docs +
			"---\n{apiVersion: a.example/v1, kind: Limits, most: .inf, least: .NaN, key: !!binary '?'}",
		"a mapping of many keys": docs + "---\nkind: ConfigMap\ndata:\n" + keys.String(),
		"a malformed apiVersion": docs + "---\n{apiVersion: a.example/v1/x, kind: Pod}",
		"repeated inner key":     strings.ReplaceAll(docs, "cpu: 3300m", "cpu: 1\n        cpu: 3300m"),
		"cpu as a number":        strings.ReplaceAll(docs, "3300m", "3.3"),
		"cpu with an exponent":   strings.ReplaceAll(docs, "3300m", "33e-1"),
		"YAML 1.1 booleans":      strings.ReplaceAll(docs, "spec:\n", "spec:\n  hostNetwork: yes\n"),
		"unknown fields":         strings.ReplaceAll(docs, "spec:\n", "spec:\n  fromTheFuture: {x: [1]}\n"),
		"timestamps": strings.ReplaceAll(docs, "metadata:\n",
			"metadata:\n  creationTimestamp: 2024-01-02T03:04:05Z\n  deletionTimestamp: null\n"),
		"marker in a block": strings.ReplaceAll(docs, "metadata:\n",
			"metadata:\n  annotations:\n    x: |\n      ---\n      items:\n"),
		"JSON list":                list,
		"JSON number":              strings.ReplaceAll(list, `"3300m"`, "3.3"),
		"JSON whole number as 3.0": strings.ReplaceAll(list, `"spec": {`, `"spec": {"priority": 3.0, `),
		"JSON typed list":          `{"kind": "PodList", "items": [` + kindless(ja) + "," + kindless(jb) + `]}`,
		"JSON typed, sorted keys":  `{"items": [` + kindless(ja) + "," + kindless(jb) + `], "kind": "PodList"}`,
		"JSON array":               "[" + ja + "," + jb + "]",
		"JSON stream":              ja + "\n" + jb,
		"JSON with markers":        ja + "\n---\n" + jb,
		"flow style":               strings.ReplaceAll(list, `"`, ""),
		"CRLF":                     crlf,
		"CR":                       strings.ReplaceAll(docs, "\n", "\r"),
		"BOM on each joined file":  "\uFEFF" + a + "\uFEFF---\n" + b,
		"BOM on JSON":              "\uFEFF" + list,
		"PowerShell YAML":          encode(t, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), crlf),
		"UTF-16BE JSON":            encode(t, unicode.UTF16(unicode.BigEndian, unicode.UseBOM), list),
		"Windows code page":        encode(t, charmap.Windows1252, "# café\n"+docs),
		"gzip":                     zipped(t, list),
	} {
		t.Run(name, func(t *testing.T) {
			got, err := readText(text)
			if diff := cmp.Diff([]string{"a=3300m", "b=3300m"}, got); err != nil || diff != "" {
				t.Errorf("error %v, objects (-want +got):\n%s", err, diff)
			}
		})
	}
}

func TestManyItemsShareAnAnchor(t *testing.T) {
	spec := "&spec {containers: [{env: [" + strings.Repeat("{name: a, value: b}, ", 100) + "]}]}"
	got, err := readText("kind: PodList\nitems:\n- spec: " + spec + "\n" + strings.Repeat("- spec: *spec\n", 1000))
	if err != nil || len(got) != 1001 {
		t.Errorf("got %d objects, and error %v", len(got), err)
	}
}

func TestOldAPIVersions(t *testing.T) {
	got, err := readText("{apiVersion: extensions/v1beta1, kind: Deployment, spec: {rollbackTo: {revision: 1}}}\n---\n" +
		"{apiVersion: batch/v1beta1, kind: CronJob}\n---\n{apiVersion: batch.volcano.sh/v1alpha1, kind: Job}")
	if diff := cmp.Diff([]string{"*v1.Deployment", "*v1.CronJob"}, got); err != nil || diff != "" {
		t.Errorf("error %v, objects (-want +got):\n%s", err, diff)
	}
}

// many returns enough pods for a list of them to be cut into pieces.
func many(format func(name string) string) (text string, want []string) {
	var b strings.Builder
	for i := 0; b.Len() < smallSize+3*batchSize; i++ {
		b.WriteString(format(fmt.Sprint("p", i)))
		want = append(want, fmt.Sprintf("p%d=3300m", i))
	}
	return b.String(), want
}

func TestLargeListsKeepEveryItemInOrder(t *testing.T) {
	for name, c := range map[string]struct {
		head, tail string
		item       func(string) string
	}{
		"kubectl YAML": {
			"apiVersion: v1\nitems:\n", "kind: List\nmetadata: {}\n", func(n string) string { return item("", podYAML(n)) },
		},
		"indented YAML": {
			"kind: PodList\nitems: # all\n", "",
			func(n string) string { return "# next\n\n" + item("  ", kindless(podYAML(n))) },
		},
		"kind last": {
			"items:\n", "kind: PodList\n---\n", func(n string) string { return item("", kindless(podYAML(n))) },
		},
		"documents": {"", "", func(n string) string { return "---\n" + podYAML(n) }},
		"JSON":      {`{"items": [`, `null], "kind": "List"}`, func(n string) string { return podJSON(n) + "," }},
	} {
		t.Run(name, func(t *testing.T) {
			text, want := many(c.item)
			got, err := readText(c.head + text + c.tail)
			if err != nil || !cmp.Equal(want, got) {
				t.Errorf("got %d of %d objects, and error %v", len(got), len(want), err)
			}
		})
	}
}

// The first object must arrive while the input is still open.
func TestListsAreStreamed(t *testing.T) {
	yamlItems, _ := many(func(n string) string { return item("", podYAML(n)) })
	jsonItems, _ := many(func(n string) string { return podJSON(n) + "," })
	for _, text := range []string{"items:\n" + yamlItems, `{"items": [` + jsonItems} {
		open, writer := io.Pipe()
		stop := errors.New("stop")
		r := Reader{Stdin: io.MultiReader(strings.NewReader(text), open)}
		err := r.Read(t.Context(), []string{"-"}, func(Object) error { return stop })
		if !errors.Is(errors.Join(err, writer.Close()), stop) {
			t.Errorf("got %v, want the visitor's error", err)
		}
	}
}

func TestErrorsNameThePlaceAndTheCause(t *testing.T) {
	a := podYAML("a")
	badCPU := strings.NewReplacer("3300m", "3 cores").Replace
	yamlItems, _ := many(func(n string) string { return item("", podYAML(n)) })
	jsonItems, _ := many(func(n string) string { return podJSON(n) + ",\n" })
	line := func(before string, n int) string { return fmt.Sprintf("line %d: ", strings.Count(before, "\n")+n) }
	bomb := "kind: Service\na0: &a0 [xxxxxxxxxxxxxxxx]\n"
	for i := range 30 {
		bomb += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i+1, i+1, i, i)
	}
	smallBomb := strings.Join(strings.SplitAfter(bomb, "\n")[:18], "") + "---\n"
	cutShort := func(text string) string { return text[:len(text)-20] }
	for name, c := range map[string]struct{ text, want string }{
		"quantity": {
			a + "---\n" + badCPU(a), `line 12: Pod a: spec.containers[0].resources.requests.cpu: "3 cores" is not a quantity`,
		},
		"quantity in a list": {
			"kind: List\nitems:\n" + item("", a) + item("", badCPU(a)), "line 13: Pod a: spec.containers[0].resources",
		},
		"quantity in JSON":      {"\n\n" + badCPU(podJSON("a")), "line 3: Pod a: spec.containers[0].resources"},
		"deep in a YAML dump":   {"items:\n" + yamlItems + item("", badCPU(a)), line(yamlItems, 2) + "Pod a"},
		"deep in a JSON dump":   {"[\n" + jsonItems + badCPU(podJSON("a")) + "]", line(jsonItems, 2) + "Pod a"},
		"syntax in a JSON dump": {"[\n" + jsonItems + "{\n\"a\" 1}]", line(jsonItems, 3) + "invalid JSON"},
		"syntax in a YAML dump": {"items:\n" + yamlItems + "- a: 1\n  b: c: d\n", line(yamlItems, 3) + "invalid YAML"},
		"YAML dump cut short":   {"apiVersion: v1\nitems:\n" + yamlItems, "may be cut short"},
		"JSON cut short":        {podJSON("a")[:90], "line 2: the JSON ends before it is complete"},
		"bad indent":            {a + "   name: b\n", "line 11: invalid YAML"},
		"tab": {
			strings.Replace(a, "  name: a", "\tname: a", 1),
			"line 4: invalid YAML: found character that cannot start any token (indent with spaces",
		},
		"missing marker": {a + a, `is a "---" missing`},
		"template": {
			strings.Replace(a, "name: a", "name: {{ .Release.Name }}", 1),
			"line 4: invalid YAML: a key is not text (if this is a template",
		},
		"number for text": {
			strings.Replace(a, "name: app", "name: 80", 1),
			"line 1: Pod a: spec.containers[0].name: expected text, found a number: put it in quotes",
		},
		"text for a number": {
			"kind: Deployment\nspec:\n  replicas: three", "line 1: Deployment: spec.replicas: expected a whole number",
		},
		"mapping for a list": {
			"kind: Pod\nspec:\n  containers: {name: a}", "line 1: Pod: spec.containers: expected a list, found a mapping",
		},
		"misspelt kind":        {strings.Replace(a, "Pod", "pod", 1), `line 1: there is no kind "pod": write Pod`},
		"misspelt list":        {"{apiVersion: apps/v1, kind: list, items: []}", `there is no kind "list": write List`},
		"number for a version": {"{apiVersion: 1, kind: Pod}", "line 1: apiVersion: expected text"},
		"merge of text":        {"kind: Pod\nspec: {<<: a}", `line 2: invalid YAML: "<<" takes a mapping`},
		"no-break space":       {strings.Replace(a, "kind: ", "kind:\u00a0", 1), "no-break space"},
		"no kind": {
			a + "---\napiVersion: v1\nmetadata: {name: b}\n", `line 12: not a Kubernetes object: it has no "kind"`,
		},
		"item without a kind":   {"kind: List\nitems:\n" + item("", kindless(a)), `line 3: not a Kubernetes object`},
		"UTF-16 without a BOM":  {encode(t, unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), a), "save it as UTF-8"},
		"UTF-32LE":              {encode(t, utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), a), "save it as UTF-8"},
		"UTF-32BE":              {encode(t, utf32.UTF32(utf32.BigEndian, utf32.UseBOM), a), "save it as UTF-8"},
		"binary":                {"PK\x03\x04\x00\x00", "not a text file"},
		"aliases that multiply": {bomb, "line 1: aliases add more than the limit of 16 MiB"},
		"aliases that add up":   {strings.Repeat(smallBomb, 30), "aliases add more than the limit of 16 MiB"},
		"deep JSON":             {`{"kind": "Pod", "a": ` + strings.Repeat("[", 20_000), "line 1: nested more than"},
		"a deep error in JSON":  {`{"kind": "Pod", "a": ` + strings.Repeat("[", 900) + "?", "invalid character '?'"},
		"gzip cut short":        {cutShort(zipped(t, a)), "the gzip data ends before it is complete"},
		"gzip with no header":   {"\x1f\x8b\x08", "the gzip data ends before it is complete"},
		"gzip dump cut short":   {cutShort(zipped(t, "["+jsonItems)), "the gzip data ends before it is complete"},
		"a fence around anchors": {"```yaml\nkind: List\nitems:\n- {kind: Pod, metadata: &m {name: a}}\n" +
			"- {kind: Pod, metadata: *m}\n```\n", "Markdown fence"},
		"anchor inside itself": {"kind: Pod\nspec: &s {a: *s}", "an anchor contains itself"},
		"merge inside itself":  {"kind: Pod\nspec: &s {<<: *s}", "an anchor contains itself"},
		"deep YAML":            {"kind: Pod\na:\n" + strings.Repeat("- ", 2000), "line 3: nested more than"},
		"YAML object over limit": {
			"kind: Pod\nx: " + strings.Repeat("y", MaxObjectSize), "line 1: one object is larger than the limit of 16 MiB",
		},
		"JSON object over limit": {
			`{"x": "` + strings.Repeat("y", MaxObjectSize+smallSize) + `"}`,
			"line 1: one object is larger than the limit of 16 MiB",
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := readText(c.text)
			if err == nil || !strings.HasPrefix(err.Error(), "standard input: ") || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %.300v, want %q", err, c.want)
			} else if len(err.Error()) > 300 {
				t.Errorf("the error has %d bytes", len(err.Error()))
			}
		})
	}
}

func TestDirectories(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"a.yaml": podYAML("a"), "b.JSON": podJSON("b"), "caf\xe9/c.yml": podYAML("c"), ".hidden.yaml": "[", "README.md": "[",
		"values.yaml": "replicas: 3", "Chart.yaml": "apiVersion: v2\nname: shop",
		"sub/Chart.yaml": "apiVersion: v1\nname: old",
	} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	pods, warnings, err := read(Reader{}, dir)
	all := strings.Join(warnings, "\n")
	if err != nil || len(pods) != 2 || !strings.Contains(all, "--recursive") || !strings.Contains(all, "values.yaml") {
		t.Errorf("got %v, warnings %q and error %v", pods, warnings, err)
	}
	pods, _, err = read(Reader{Recursive: true}, dir)
	if err != nil || len(pods) != 3 {
		t.Errorf("recursive: got %v and error %v", pods, err)
	}
	for _, path := range []string{filepath.Join(dir, "absent.yaml"), t.TempDir()} {
		if _, _, err := read(Reader{}, path); err == nil || !strings.HasPrefix(err.Error(), path+": ") {
			t.Errorf("%s: got %v, want an error that names it", path, err)
		}
	}
}

func TestLintWarnsOfWhatIsIgnored(t *testing.T) {
	text := podYAML("a") + "    resource: {}\n---\n" +
		"apiVersion: argoproj.io/v1alpha1\nkind: Rollout\nspec: {template: {spec: {containers: []}}}\n"
	_, got, err := read(Reader{Lint: true, Stdin: strings.NewReader(text)}, "-")
	want := []string{
		"standard input: line 1: Pod a: unknown field spec.containers[0].resource is ignored",
		"standard input: line 13: skipped: Rollout of argoproj.io/v1alpha1 has containers, but is not a known workload",
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v, warnings (-want +got):\n%s", err, diff)
	}
}

// Whatever kubectl's YAML library writes must come back unchanged.
func TestReadsWhatKubectlWrites(t *testing.T) {
	tricky := rapid.OneOf(rapid.StringMatching(`[ -~é\n\t]{0,30}`), rapid.SampledFrom([]string{
		"yes", "n", "~", "1e3", "0x1F", "010", "1_000", "---", "a\n---\nb", "...", "items:", "2024-01-02", "1:20",
		"- x\n- y\n",
	}))
	rapid.Check(t, func(t *rapid.T) {
		want := &appsv1.Deployment{}
		want.APIVersion, want.Kind = "apps/v1", "Deployment"
		want.Annotations = rapid.MapOfN(rapid.StringMatching(`[a-z0-9./]{1,6}`), tricky, 1, 5).Draw(t, "annotations")
		want.Spec.Replicas = new(rapid.Int32().Draw(t, "replicas"))
		text, err := kubectlyaml.Marshal(want)
		if err != nil {
			t.Fatal(err)
		}
		var got Object
		r := Reader{Stdin: bytes.NewReader(text)}
		err = r.Read(t.Context(), []string{"-"}, func(obj Object) error { got = obj; return nil })
		if diff := cmp.Diff(Object(want), got); err != nil || diff != "" {
			t.Fatalf("error %v reading\n%s\n(-want +got):\n%s", err, text, diff)
		}
	})
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		podYAML("a"), podJSON("a"), "kind: List\nitems:\n- &a {<<: [*a]}\n", "[[{}]]", "\xff\xfe{\x00",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r := Reader{Stdin: strings.NewReader(text), Lint: true}
		err := r.Read(t.Context(), []string{"-"}, func(Object) error { return nil })
		if err != nil && !strings.HasPrefix(err.Error(), "standard input: ") {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}

func TestTheLimitOnAliasesIsOnAllFiles(t *testing.T) {
	dir := t.TempDir()
	text := "apiVersion: v1\nkind: Secret\nmetadata: {name: NAME}\n" +
		"x: [&a " + strings.Repeat("x", 10_000) + strings.Repeat(", *a", maxAliased/15_000) + "]\n"
	for name, text := range map[string]string{
		"a.yaml": strings.Replace(text, "NAME", "a", 1), "b.yaml": strings.Replace(text, "NAME", "b", 1),
		"kustomization.yaml": "resources: [a.yaml, b.yaml]",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, r := range []Reader{{}, {Kustomize: true}} {
		if _, _, err := read(r, dir); !errors.Is(err, errAliases) || !strings.Contains(err.Error(), "b.yaml") {
			t.Errorf("with Kustomize %t: got %v", r.Kustomize, err)
		}
	}
}
