package policy

import (
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/config"
)

const (
	// firstBackoff doubles each time that a workload fails again after one, up to longestBackoff.
	firstBackoff   = 5 * time.Minute
	longestBackoff = time.Hour
	// restingNamespaces is how many must fail on a target within firstBackoff before it rests for everyone.
	restingNamespaces = 3
)

// FailedAtProvider reports whether virtual-kubelet could not create the pod.
func FailedAtProvider(pod *v1.Pod) bool { return pod.Status.Reason == "ProviderFailed" }

// Failures remembers which workloads have failed on which targets. It is safe for concurrent use, and its zero
// value is empty.
type Failures struct {
	mu       sync.RWMutex
	byTarget map[string]*targetFailures
}

type targetFailures struct {
	workloads map[Workload]backoff
	// namespaces holds the time of each one's last failure.
	namespaces map[string]time.Time
	restsUntil time.Time
}

type backoff struct {
	length time.Duration
	until  time.Time
}

// Record notes that one of a workload's pods failed on a target at the given time.
func (f *Failures) Record(target string, w Workload, at time.Time, burst *config.Burst) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.byTarget == nil {
		f.byTarget = map[string]*targetFailures{}
	}
	t := f.byTarget[target]
	if t == nil {
		t = &targetFailures{workloads: map[Workload]backoff{}, namespaces: map[string]time.Time{}}
		f.byTarget[target] = t
	}
	t.forget(at)
	b := t.workloads[w]
	if !at.Before(b.until) {
		// It must outlast the wait for eviction, or the replacement would come straight back.
		b.length = max(min(2*b.length, longestBackoff), firstBackoff, 2*time.Duration(burst.FailureTimeout))
	}
	b.until = later(b.until, at.Add(b.length))
	t.workloads[w] = b

	t.namespaces[w.Namespace] = later(t.namespaces[w.Namespace], at)
	together := 0
	for _, last := range t.namespaces {
		if last.Sub(at) <= firstBackoff { // failures may be recorded out of order
			together++
		}
	}
	if together >= restingNamespaces {
		t.restsUntil = later(t.restsUntil, at.Add(firstBackoff))
	}
}

func (t *targetFailures) forget(now time.Time) {
	for w, b := range t.workloads {
		if now.Sub(b.until) > longestBackoff {
			delete(t.workloads, w)
		}
	}
	for namespace, at := range t.namespaces {
		if now.Sub(at) > firstBackoff {
			delete(t.namespaces, namespace)
		}
	}
}

// Resting reports whether a target takes no pods at all. A nil Failures has seen none.
func (f *Failures) Resting(target string, now time.Time) bool {
	resting, _ := f.lookup(target, Workload{}, now)
	return resting
}

func (f *Failures) lookup(target string, w Workload, now time.Time) (resting, backingOff bool) {
	if f == nil {
		return false, false
	}
	f.mu.RLock()
	defer f.mu.RUnlock()
	t := f.byTarget[target]
	return t != nil && now.Before(t.restsUntil), t != nil && now.Before(t.workloads[w].until)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
