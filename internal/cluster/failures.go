package cluster

import (
	"cmp"
	"time"

	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

// Every replica notes failures at providers by itself, since each decides on pods.

// noteFailure completes a pod that is not published yet. old is its last version, or nil.
func (t *Tracker) noteFailure(p, old *Pod, now time.Time) {
	if _, isReal := t.real[p.Node]; p.Node == "" || !p.Steered() || isReal {
		p.started = isReal
		return
	}
	seenToFail := old != nil && !old.Failing()
	if old != nil {
		p.boundAt, p.FailingSince, p.recorded, p.started = old.boundAt, old.FailingSince, old.recorded, old.started
	} else {
		p.boundAt = policy.BoundAt(p.Object)
	}
	p.boundAt, p.started = cmp.Or(p.boundAt, now), p.started || provider.Started(p.Object)
	p.Failure = provider.FailureOf(p.Object, t.overdue(p, now))
	if !p.Failing() {
		p.FailingSince, p.recorded = time.Time{}, false
		return
	}
	p.FailingSince = cmp.Or(p.FailingSince, now)
	// Its eviction counts as a failure too, so that the backoff is in force when the replacement comes.
	leaving := p.Terminating && old != nil && !old.Terminating
	if v := t.virtual[p.Node]; (!p.recorded || leaving) && v != nil && v.Target != nil {
		at := now
		if !leaving && !seenToFail { // that may have been long ago
			at = p.Created
		}
		p.recorded = true
		t.failures.Store(new(t.Failures().With(v.Target.Name, &p.Pod, p.Failure, at, &t.Settings().Burst)))
	}
}

func (p *Pod) awaitsStart() bool {
	return p.Node != "" && p.Steered() && !p.Failing() && !p.started
}

func (t *Tracker) overdue(p *Pod, now time.Time) bool {
	v := t.virtual[p.Node]
	if v == nil || p.started {
		return false
	}
	deadline := policy.StartDeadline(p.Object, v, p.boundAt)
	return !deadline.IsZero() && !now.Before(deadline)
}

// ExpireStarts notes the pods that had not been bound, or had not started, in time. Every change before seenUntil must
// have been fed.
func (t *Tracker) ExpireStarts(seenUntil time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key := range t.starting {
		if p := t.tracked[key]; t.overdue(p, seenUntil) || p.isStalled(seenUntil) {
			t.track(key, new(*p))
		}
	}
}
