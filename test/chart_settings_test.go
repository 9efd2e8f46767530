package test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

// The chart repeats the rules of config.Settings.Validate. These tests hold it to them.

// verdicts returns Spillway's error for settings in JSON or YAML, and the chart's.
func verdicts(t *testing.T, settings string) (own, chart string) {
	t.Helper()
	_, err1 := config.Parse([]byte(settings))
	_, err2 := sandbox.Render(t.Context(), "scheduler: {external: true}\nconfig: "+settings)
	text := func(err error) string { return strings.TrimPrefix(fmt.Sprint(err), "<nil>") }
	return text(err1), text(err2)
}

func TestChartRefusesTheSettingsThatSpillwayDoes(t *testing.T) {
	t.Parallel()
	target := func(fields string) string { return "{burst: {targets: [{name: a, preset: generic, " + fields + "}]}}" }
	cases := map[string]string{
		"{burst: {defaultLimit: pod=5}}": "defaultLimit",
		"{burst: {grace: 9999999h}}":     "grace",
		"{priority: {threshold: -1}}":    "threshold",
		"{burst: {targets: [{name: a, preset: liqo}, {name: a, preset: generic}]}}": "used twice",
		"{burst: {pools: [{name: a, preset: spot}, {name: a}]}}":                    "used twice",
		"{burst: {pools: [{name: a}, {name: b}]}}":                                  "must be the last",
		"{burst: {pools: [{name: a, nodeSelector: a>1}]}}":                          "compares numbers",
		"{burst: {stableReplicas: 101%}}":                                           "stableReplicas",
		target("maxCPU: -1"):                                                        "maxCPU",
		target("maxVolumes: 3000000000"):                                            "maxVolumes",
		target("startTimeout: 9999999999m"):                                         "startTimeout",
		target("annotations: [a=" + strings.Repeat("x", 1<<20) + "]"):               "1 MiB",
	}
	// A setting that is added later gets a case by itself.
	for settings, key := range withEachText(reflect.TypeFor[config.Settings](), "") {
		cases[settings] = key
	}
	for settings, cause := range cases {
		own, chart := verdicts(t, settings)
		if own == "" || !strings.Contains(chart, cause) {
			t.Errorf("%.200s: Spillway says %q, and the chart %.300q", settings, own, chart)
		}
	}
}

// withEachText returns, for each text within a type, a value in which that text is nonsense, and its key.
func withEachText(of reflect.Type, key string) map[string]string {
	found := map[string]string{}
	switch of.Kind() {
	case reflect.String:
		found[`"? ?"`] = key
	case reflect.Slice:
		for value, key := range withEachText(of.Elem(), key) {
			found["["+value+"]"] = key
		}
	case reflect.Struct:
		for field := range of.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			for value, key := range withEachText(field.Type, name) {
				found["{"+name+": "+value+"}"] = key
			}
		}
	}
	return found
}

// refusedTargets returns the indexes of those that Spillway refuses, and of those that the chart does.
func refusedTargets(t *testing.T, targets []config.Target) (own, chart sets.Set[string]) {
	t.Helper()
	for i := range targets {
		targets[i].Name = fmt.Sprint("target-", i)
	}
	text, err := json.Marshal(targets)
	must(t, err)
	ownText, chartText := verdicts(t, `{"burst": {"targets": `+string(text)+`}}`)
	const index = `burst\.targets\[(\d+)\]`
	return sets.New(groups(index, ownText)...), sets.New(groups(index, chartText)...)
}

// targetsWith returns targets that each have the text in one field.
func targetsWith(text string) []config.Target {
	list := []string{text}
	targets := []config.Target{
		{NodeSelector: text}, {Limit: text}, {Price: text}, {Rounding: text}, {MaxMemory: config.Quantity(text)},
		{Labels: list}, {Annotations: list},
		{Tolerations: []v1.Toleration{{Key: text}}}, {Tolerations: []v1.Toleration{{Key: "a", Value: text}}},
	}
	for i := range targets {
		targets[i].Preset = "generic"
	}
	return targets
}

func TestChartAndSpillwayAgreeOnTargets(t *testing.T) {
	t.Parallel()
	targets := []config.Target{
		{}, {Preset: "fargate"}, {NodeSelector: "a"}, {Preset: "liqo", Allow: []string{"csi"}, Deny: []string{"csi"}},
		{Preset: "liqo", Tolerations: []v1.Toleration{{Key: "a", Operator: v1.TolerationOpExists, Value: "b"}}},
		{Preset: "liqo", Allow: provider.Features()}, {Preset: "liqo", Deny: provider.Features()},
	}
	for _, name := range provider.Names() {
		targets = append(targets, config.Target{Preset: name})
	}
	for _, text := range []string{
		"", " ", ",", "pod=5", "pods=20, CPU = 40 ,memory=100 gi,", "requests.cpu=500m,count/pods=3", "cpu=1,requests.cpu=2",
		"cpu=1 0", "cpu=-1", "cpu=", "cpu", "cpu=.5", "memory=1e9", "memory=5GB", "cost=0.5", "cost=5m", "limits.cpu=1",
		"nvidia.com/gpu=2", "count/jobs=1", "limits.a/b=1", "hugepages-2Mi=1Gi,ephemeral-storage=1T", "8", "1.5Gi", "1gi",
		"type=virtual-kubelet,region in (west, north)", "a==b,!c", "a!=b", "!a", "a notin (b),c!=d", "a>1", "a>b", "a in b",
		"a=b,", "a=", "a=b=c", "example.com/a=b", "Example.com/a=b", "a/b/c=d", "spillway.dev/a=b", "a=x: {y}",
		"a=" + strings.Repeat("b", 63), "a=" + strings.Repeat("b", 64), strings.Repeat("a", 64) + "=b",
		strings.Repeat("a", 253) + "/b=1", strings.Repeat("a", 254) + "/b=1", "cpu=" + strings.Repeat("1", 129),
		"cpu=1" + strings.Repeat(",", 2048),
	} {
		targets = append(targets, targetsWith(text)...)
	}
	own, chart := refusedTargets(t, targets)
	for i, target := range targets {
		if index := fmt.Sprint(i); own.Has(index) != chart.Has(index) {
			t.Errorf("%+v: Spillway refuses it: %t; the chart: %t", target, own.Has(index), chart.Has(index))
		}
	}
}

// The chart also refuses a few oddities that Spillway reads, such as "-0", or "Gi" for zero.
func TestChartPassesNoRandomTargetThatSpillwayRefuses(t *testing.T) {
	t.Parallel()
	starts := []string{"", "a", "cpu=", "memory=1", "cost=", "a.b/c=", "a in (", "a=b,"}
	pieces := strings.Split("a|B|0|1|9|.|,|=|!|(|)|>|-|+|_|/| |\n|e|E|i|k|K|m|M|n|N|Gi|in|notin|cpu|\u212a|é", "|")
	random := rand.New(rand.NewPCG(1, 1))
	var targets []config.Target
	for range 150 {
		text := starts[random.IntN(len(starts))]
		for range 1 + random.IntN(3) {
			text += pieces[random.IntN(len(pieces))]
		}
		targets = slices.Concat(targets, targetsWith(text))
	}
	own, chart := refusedTargets(t, targets)
	for i, target := range targets {
		if index := fmt.Sprint(i); own.Has(index) && !chart.Has(index) {
			t.Errorf("the chart passes %+v", target)
		}
	}
	must(t, equal("the chart passes some", chart.Len() < len(targets), true))
}
