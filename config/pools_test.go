package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spillway-k8s/spillway/config"
)

func TestABadPoolIsNamed(t *testing.T) {
	for pools, want := range map[string]string{
		"[{name: Spot}]":                                       `burst.pools[0].name: "Spot"`,
		"[{name: a, preset: preemptible}]":                     `"preemptible" is not spot (the pool "a")`,
		"[{name: a, preset: spot}, {name: a}]":                 `burst.pools[1].name: "a" is used twice`,
		"[{name: rest}, {name: b, preset: spot}]":              `it must be the last (the pool "rest")`,
		"[{name: a, nodeSelector: 'x in y'}]":                  `burst.pools[0].nodeSelector: "x in y" is not a label`,
		"[{name: a, nodeSelector: 'cores>4'}]":                 `compares numbers`,
		"[{name: a, price: cpu=5m}]":                           `burst.pools[0].price`,
		"[{name: a, tolerations: [{operator: Exists}]}]":       `would tolerate every taint`,
		"[{name: a, interruptable: true}]":                     `unknown key "burst.pools[0].interruptable"`,
		"[" + strings.Repeat("{name: a}, ", 16) + "{name: a}]": "there are 17, and at most 16",
	} {
		if _, err := config.Parse([]byte("burst: {pools: " + pools + "}")); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", pools, err, want)
		}
	}
}

func TestStableReplicas(t *testing.T) {
	const refused = -1
	for text, want := range map[string]int{
		"": 1, "0": 0, "3": 3, `"3"`: 3, "30": 10, "25%": 3, "0%": 0, "100%": 10,
		"-1": refused, "1.5": refused, "101%": refused, "two": refused, "99999999999": refused, "[1]": refused,
	} {
		got := refused
		settings, err := config.Parse([]byte("burst:\n  stableReplicas: " + text))
		if err == nil {
			got, _ = settings.Burst.StableReplicas.Of(10)
		} else if !strings.Contains(err.Error(), "burst.stableReplicas") {
			t.Errorf("%s: %v does not name the key", text, err)
		}
		if got != want {
			t.Errorf("%s of 10 pods: got %d (%v), want %d", text, got, err, want)
		}
	}
}
