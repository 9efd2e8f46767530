package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/apitesting/fuzzer"
	metafuzzer "k8s.io/apimachinery/pkg/apis/meta/fuzzer"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/randfill"
	kubectlyaml "sigs.k8s.io/yaml"
)

func TestYAMLBecomesTheJSONThatItMeans(t *testing.T) {
	for text, want := range map[string]string{
		"[1, -0, 010, 0x1F, 1_000, +2, 1.50, 1e3, .inf, 18446744073709551615]": `[1,0,8,31,1000,2,1.5,1000,".inf",` +
			`18446744073709551615]`,
		`[true, True, on, "on", N, ~, null, "null", !!int "5", !!null x, 2024-01-02]`: `[true,true,true,"on",false,` +
			`null,null,"null",5,"x","2024-01-02"]`,
		`{"a\"": "\e\n", 1: {}, b: []}`:                        `{"1":{},"a\"":"\u001b\n","b":[]}`,
		"[{a: {b: 1}, c: 2, a: {d: 3}}]":                       `[{"a":{"d":3},"c":2}]`,
		"{a: 1, <<: [{a: 2, b: 2}, {b: 3, c: 3}], <<: {c: 4}}": `{"a":1,"b":2,"c":4}`,
		"[&a {b: 1, <<: {b: 2, c: 2}}, {<<: *a, c: 3}]":        `[{"b":1,"c":2},{"b":1,"c":3}]`,
	} {
		roots, err := parseYAML([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		var c converter
		if got := c.value(nil, roots[0], 0); string(got) != want || c.err != nil {
			t.Errorf("%s became %s, with error %v; want %s", text, got, c.err, want)
		}
	}
}

// Every field of every kind is read as the standard library reads it.
func TestListsOfRandomObjects(t *testing.T) {
	fill := fuzzer.FuzzerFor(metafuzzer.Funcs, rand.NewSource(1), serializer.NewCodecFactory(scheme)).
		NilChance(0.2).NumElements(1, 1).Funcs(
		func(n *intstr.IntOrString, c randfill.Continue) { *n = intstr.FromInt32(c.Int31()) },
		func(at *metav1.MicroTime, _ randfill.Continue) { *at = metav1.NewMicroTime(metav1.Unix(1e9, 0).Time) },
		func(*NodePool, randfill.Continue) {},
	)
	kinds := sets.KeySet(scheme.KnownTypes(asV1(""))).Delete("ConfigMap", "List")
	var items []string
	var want []Object
	for _, kind := range append(sets.List(kinds), "Pod", "Pod", "Pod") {
		typeMeta := metav1.TypeMeta{APIVersion: "v1", Kind: kind}
		obj, again := newObject(typeMeta), newObject(typeMeta)
		fill.Fill(obj)
		obj.GetObjectKind().SetGroupVersionKind(typeMeta.GroupVersionKind())
		text, err := json.Marshal(obj)
		if err != nil || json.Unmarshal(text, again) != nil {
			t.Fatalf("%s: error %v with %s", kind, err, text)
		}
		items, want = append(items, string(text)), append(want, again)
	}
	asJSON := []byte(`{"apiVersion": "v1", "items": [` + strings.Join(items, ",") + `], "kind": "List"}`)
	asYAML, err := kubectlyaml.JSONToYAML(asJSON)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range [][]byte{asJSON, asYAML} {
		var got []Object
		r := Reader{Stdin: bytes.NewReader(text), Kinds: kinds}
		err := r.Read(t.Context(), []string{"-"}, func(obj Object) error { got = append(got, obj); return nil })
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("error %v, objects (-want +got):\n%s", err, diff)
		}
	}
}

func TestARepeatedListOfResourcesChangesNoOtherPod(t *testing.T) {
	repeated := strings.Replace(podJSON("b"), `"3300m"}`, `"3300m"}, "requests": {"cpu": "1"}`, 1)
	got, err := readText(fmt.Sprintf("[%s, %s, %s]", podJSON("a"), repeated, podJSON("c")))
	if diff := cmp.Diff([]string{"a=3300m", "b=1", "c=3300m"}, got); err != nil || diff != "" {
		t.Errorf("error %v, objects (-want +got):\n%s", err, diff)
	}
}

func TestAliasesInProportionHaveNoLimit(t *testing.T) {
	doc := "kind: Secret\ndata: [&a " + strings.Repeat("x", 10_000) + strings.Repeat(", *a", 9) + "]\n---\n"
	got, err := readText(strings.Repeat(doc, maxAliased/90_000+10) + podYAML("a"))
	if err != nil || len(got) != 1 {
		t.Errorf("got %v, and error %v", got, err)
	}
}
