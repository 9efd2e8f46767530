package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Stored is kept under StoredKey in a ConfigMap, as JSON of the format StoredVersion.
const (
	StoredKey     = "state.json"
	StoredVersion = 1
)

// ReadStored returns the zero value if the ConfigMap has none.
func ReadStored(configMap *v1.ConfigMap) (stored Stored, err error) {
	if text := configMap.Data[StoredKey]; text != "" {
		err = json.Unmarshal([]byte(text), &stored)
		if err == nil && stored.Version != StoredVersion {
			err = fmt.Errorf("%s has version %d, and this release reads version %d", StoredKey, stored.Version, StoredVersion)
		}
	}
	return stored, err
}

// mostRemembered keeps what is stored within a ConfigMap, whatever the lengths of the names.
const mostRemembered = 600

// Stored is the waits that must outlast a process, and that no pod is left to carry.
type Stored struct {
	Version int `json:"version"`
	// Pauses are those of moving back.
	Pauses []SavedWait `json:"pauses,omitempty"`
	// Failures are the back-offs from targets. One with no workload is a target's rest.
	Failures []SavedWait `json:"failures,omitempty"`
}

// SavedWait is one wait, with the length that the next doubles.
type SavedWait struct {
	Workload workload.Workload `json:"workload,omitzero"`
	Target   string            `json:"target,omitempty"`
	Until    time.Time         `json:"until"`
	Seconds  int64             `json:"seconds,omitempty"`
	Cause    string            `json:"cause,omitempty"`
}

func saved(b timing.Backoff, w workload.Workload, target, cause string) SavedWait {
	return SavedWait{w, target, b.Until.UTC().Truncate(time.Second), int64(b.Length / time.Second), cause}
}

func (w *SavedWait) backoff() timing.Backoff {
	return timing.Backoff{Until: w.Until, Length: time.Duration(w.Seconds) * time.Second}
}

// latest keeps those that end last, in a fixed order.
func latest(waits []SavedWait) []SavedWait {
	slices.SortFunc(waits, func(a, b SavedWait) int {
		return cmp.Or(b.Until.Compare(a.Until), a.Workload.Compare(b.Workload), cmp.Compare(a.Target, b.Target))
	})
	return waits[:min(len(waits), mostRemembered)]
}

// Saved returns the failures that still matter.
func (f Failures) Saved(now time.Time) (waits []SavedWait) {
	for target, t := range f {
		if now.Before(t.restsUntil) {
			waits = append(waits, saved(timing.Backoff{Until: t.restsUntil}, workload.Workload{}, target, ""))
		}
		for w, b := range t.workloads {
			if now.Sub(b.Until) <= timing.TargetRetry.Longest {
				waits = append(waits, saved(b, w, target, ""))
			}
		}
	}
	return latest(waits)
}

// Restored returns the failures with the saved ones, where those last longer.
func (f Failures) Restored(waits []SavedWait) Failures {
	next := Failures{}
	for target, t := range f {
		t.workloads = maps.Clone(t.workloads)
		next[target] = t
	}
	for _, w := range waits {
		t := next[w.Target]
		if t.workloads == nil {
			t.workloads = map[workload.Workload]timing.Backoff{}
		}
		if w.Workload == (workload.Workload{}) {
			t.restsUntil = timing.Later(t.restsUntil, w.Until)
		} else if b := t.workloads[w.Workload]; w.Until.After(b.Until) || w.backoff().Length > b.Length {
			b.Until, b.Length = timing.Later(b.Until, w.Until), max(b.Length, w.backoff().Length)
			t.workloads[w.Workload] = b
		}
		next[w.Target] = t
	}
	return next
}

// Pauses returns the pauses that still matter.
func (m *MoveMemory) Pauses() (waits []SavedWait) {
	for w, p := range m.pauses {
		waits = append(waits, saved(p.Backoff, w, "", p.cause))
	}
	return latest(waits)
}

// RestorePauses takes over an earlier leader's.
func (m *MoveMemory) RestorePauses(waits []SavedWait) {
	for _, w := range waits {
		m.pauses[w.Workload] = pause{w.backoff(), w.Cause}
	}
}
