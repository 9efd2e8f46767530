package config_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/config"
)

const full = `
burst:
  mode: warn
  grace: 90s
  defaultLimit: pods=20, nvidia.com/gpu=2
  targets:
  - name: aci
    preset: azure-aci
    nodeSelector: example.com/Pool in (A,b)
    tolerations: [{key: example.com/Key, value: V, effect: NoSchedule}]
    allow: [networkPolicy]
    maxCPU: 3.5
    maxVolumes: 0
    labels: [example.com/Tier=Cheap]
priority: {threshold: 1000, exemptNamespaces: []}
`

func fullSettings() *config.Settings {
	s := config.Default()
	s.Burst.Mode, s.Burst.Grace, s.Burst.DefaultLimit = config.Warn, config.Duration(90*time.Second),
		"pods=20, nvidia.com/gpu=2"
	s.Burst.Targets = []config.Target{{Name: "aci", Preset: "azure-aci", NodeSelector: "example.com/Pool in (A,b)",
		Tolerations: []v1.Toleration{{Key: "example.com/Key", Value: "V", Effect: v1.TaintEffectNoSchedule}},
		Allow:       []string{"networkPolicy"}, MaxCPU: "3.5", MaxVolumes: new(int32(0)),
		Labels: []string{"example.com/Tier=Cheap"}}}
	s.Priority.Threshold, s.Priority.ExemptNamespaces = 1000, nil
	return s
}

func TestParse(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(full)
	if err != nil {
		t.Fatal(err)
	}
	for name, tc := range map[string]struct {
		text string
		want *config.Settings
	}{
		"empty":                         {"", config.Default()},
		"comments":                      {"# nothing\n---\n", config.Default()},
		"keys with nothing":             {"burst:\npriority:\n  mode:\n  exemptNamespaces:\nguards: {}", config.Default()},
		"nothing under the loop's keys": {"burst:\n  scaleUp:\n  moveBackSurge:", config.Default()},
		"a bare zero":                   {"burst: {grace: 0}", config.Default()},
		"full":                          {full, fullSettings()},
		"from Windows":                  {"\ufeff---" + strings.ReplaceAll(full, "\n", "\r\n"), fullSettings()},
		"UTF-16":                        {utf16, fullSettings()},
	} {
		got, err := config.Parse([]byte(tc.text))
		if diff := cmp.Diff(tc.want, got, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", name, err, diff)
		}
	}
}

var bad = map[string]string{
	"burst: {scaleUp: {limit: pod=1}}":      "burst.scaleUp.limit",
	"burst: {scaleUp: {after: soon}}":       "burst.scaleUp.after",
	"brust: {}":                             `unknown key "brust"`,
	"burst: {Mode: warn}":                   `unknown key "burst.Mode"`,
	"burst: {targets: [{name: a, cap: }]}":  `unknown key "burst.targets[0].cap"`,
	"burst: {mode: on}":                     "burst.mode: want enforce, warn or disabled",
	"guards: {secrets: enabled}":            `guards.secrets: "enabled" is not enforce`,
	"burst: {grace: 30}":                    `burst.grace: "30" is not a duration`,
	"burst: {grace: -1s}":                   `burst.grace: "-1s" is not a duration`,
	"burst: {moveBack: sure}":               "burst.moveBack: want true or false",
	"burst: {defaultLimit: pod=1}":          `burst.defaultLimit: "pod" is not`,
	"burst: {schedulerName: A B}":           "burst.schedulerName",
	"priority: {threshold: 3000000000}":     "priority.threshold: want a whole number",
	"priority: {threshold: -1}":             "priority.threshold: -1 is negative",
	"priority: {exemptNamespaces: a}":       "priority.exemptNamespaces: want a list",
	"priority: {exemptNamespaces: [A]}":     "priority.exemptNamespaces[0]",
	"- burst":                               "must be a mapping",
	"burst: {}\nburst: {}":                  `"burst" already set`,
	"burst: {}\n---\nguards: {}":            "more than one YAML document",
	"burst:\n\tmode: warn":                  "line 2: found character that cannot start any token (indent with spaces",
	"burst: {targets: [{name: a}]}":         "burst.targets[0]: needs a preset or a nodeSelector",
	"burst: {targets: [{preset: generic}]}": "burst.targets[0].name",

	"burst: {targets: [{name: a, preset: aci}]}":                              "is not one of azure-vn2, azure-aci",
	"burst: {targets: [{name: a, preset: fargate}]}":                          "burst.targets[0].preset",
	"burst: {targets: [{name: a, preset: liqo}, {name: a, preset: generic}]}": "used twice",
	"burst: {targets: [{name: a, nodeSelector: a!=b}]}":                       "would take real nodes",
	"burst: {targets: [{name: a, nodeSelector: {a: b}}]}": "burst.targets[0].nodeSelector: " +
		"want a string",
	"burst: {targets: [{name: a, preset: liqo, tolerations: [{value: x}]}]}":  "tolerations[0].key",
	"burst: {targets: [{name: a, preset: liqo, allow: [pvc]}]}":               "burst.targets[0].allow[0]",
	"burst: {targets: [{name: a, preset: liqo, maxMemory: 16GB}]}":            "burst.targets[0].maxMemory",
	"burst: {targets: [{name: a, preset: liqo, labels: [a=b c]}]}":            "burst.targets[0].labels[0]",
	"burst: {targets: [{name: a, preset: liqo, labels: [spillway.dev/a=b]}]}": "Spillway's own",
	"burst: {targets: [{name: a, preset: liqo, allow: [csi], deny: [csi]}]}":  "both allowed and denied",
}

func TestErrorsNameTheKey(t *testing.T) {
	for text, want := range bad {
		if _, err := config.Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestFlagsBeatVariablesWhichBeatTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(full), 0o600); err != nil {
		t.Fatal(err)
	}
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	config.AddFlags(flags)
	if err := flags.Parse([]string{"--priority-threshold=7", "--burst-move-back", "--burst-default-limit="}); err != nil {
		t.Fatal(err)
	}
	t.Setenv("SPILLWAY_PRIORITY_THRESHOLD", "8")
	t.Setenv("SPILLWAY_BURST_MODE", "disabled")
	t.Setenv("SPILLWAY_PRIORITY_EXEMPTNAMESPACES", "a, b")
	t.Setenv("SPILLWAY_PORT", "tcp://10.0.0.1:443") // the kubelet sets this one
	want := fullSettings()
	want.Priority.Threshold, want.Priority.ExemptNamespaces = 7, []string{"a", "b"}
	want.Burst.Mode, want.Burst.MoveBack, want.Burst.DefaultLimit = config.Disabled, true, ""
	got, err := config.Load(path, flags)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
	for name, value := range map[string]string{
		"SPILLWAY_BURST_GRACE": "soon", "SPILLWAY_BURST_MOOD": "warn", "SPILLWAY_DRAIN_MOOD": "warn",
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, value)
			if _, err := config.Load(path, nil); err == nil || !strings.Contains(err.Error(), name) {
				t.Errorf("got %v", err)
			}
		})
	}
	if _, err := config.Load(path+".missing", nil); err == nil {
		t.Error("a missing file gave no error")
	}
}

// Whatever is accepted must mean the same once it is written out again.
func FuzzParse(f *testing.F) {
	f.Add(full)
	for text := range bad {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		settings, err := config.Parse([]byte(text))
		if err != nil {
			return
		}
		written, err := json.MarshalIndent(settings, "", " ")
		if err != nil {
			t.Fatal(err)
		}
		again, err := config.Parse(written)
		if diff := cmp.Diff(settings, again, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Errorf("%v (-first +second):\n%s", err, diff)
		}
	})
}
