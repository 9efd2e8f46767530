package policy

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
	"github.com/spillway-k8s/spillway/internal/workload"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func TestFailuresOutlastTheProcess(t *testing.T) {
	var failures Failures
	burst := &config.Default().Burst
	web := func(namespace string) workload.Workload {
		return workload.Workload{Kind: "Deployment", Namespace: namespace, Name: "web"}
	}
	for _, namespace := range []string{"a", "b", "c"} {
		failures = failures.With("aci", &Pod{Workload: web(namespace)}, provider.ProviderFailure, noon, burst)
	}
	// This is format 1, which later releases must read.
	const stored = `{"version":1,"failures":[{"target":"aci","until":"2026-01-01T12:05:00Z"},` +
		`{"workload":{"kind":"Deployment","namespace":"a","name":"web"},"target":"aci","until":"2026-01-01T12:05:00Z",` +
		`"seconds":300}]}`
	text, err := json.Marshal(Stored{Version: StoredVersion, Failures: failures.Saved(noon)[:2]})
	var memory Stored
	if err != nil || string(text) != stored || json.Unmarshal(text, &memory) != nil {
		t.Fatalf("%v: %s", err, text)
	}
	restored, later := Failures{}.Restored(memory.Failures), noon.Add(6*time.Minute)
	if !restored.Resting("aci", noon) || !restored.backingOff("aci", web("a"), noon) ||
		restored.backingOff("aci", web("a"), later) {
		t.Errorf("restored %+v", restored)
	}
	again := restored.With("aci", &Pod{Workload: web("a")}, provider.ProviderFailure, later, burst)
	if !again.backingOff("aci", web("a"), later.Add(9*time.Minute)) {
		t.Error("the next back-off is not doubled")
	}
	if saved := failures.Saved(noon.Add(2 * time.Hour)); len(saved) > 0 {
		t.Errorf("hours later it keeps %v", saved)
	}
}

func TestBackoffDoublesAndEnds(t *testing.T) {
	var f Failures
	p, burst, now := newPod(t), &config.Default().Burst, time.Unix(0, 0)
	for _, minutes := range []time.Duration{5, 10, 20, 40, 60, 60} {
		length := minutes * time.Minute
		f = f.With("a", p, provider.ProviderFailure, now, burst)
		f = f.With("a", p, provider.ProviderFailure, now, burst) // another pod of the same episode
		now = now.Add(length)
		before := f.backingOff("a", p.Workload, now.Add(-time.Second))
		if after := f.backingOff("a", p.Workload, now); !before || after {
			t.Fatalf("the backoff did not end after %v", length)
		}
	}
}
