package controller

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// replacer evicts pending pods whose affinity does not suit the caps or the pools, so that they are made anew.
type replacer struct {
	*Controller
	// pace is that at which a ReplicaSet's controller creates pods by default.
	pace *rate.Limiter
	pods notes[types.UID, steeredPod]
	// rounds keeps a workload from being evicted in a loop, if its replacements are refused as well.
	rounds map[workload.Workload]round
}

type steeredPod struct {
	retry timing.Backoff
	// fitsSince is zero unless the engine finds room for it in the pools that it is kept to.
	fitsSince time.Time
}

// round is the evictions of all of a workload's pods that were refused, and that existed when it began.
type round struct {
	began time.Time
	next  timing.Backoff
}

func newReplacer(c *Controller) *replacer {
	return &replacer{Controller: c, pace: rate.NewLimiter(20, 20), rounds: map[workload.Workload]round{}}
}

func (e *replacer) sweep(ctx context.Context) {
	for _, p := range e.due() {
		event, why := events.CapReachedEviction, "Evicted before it ran, for a replacement that goes where caps have room"
		if policy.IsKeptToPools(p.Object) && !policy.BindingFailed(&p.Pod) {
			event = events.WrongPoolEviction
			why = "Evicted before it ran, because the pools that it was kept to have no node for it"
		}
		evict := func(ctx context.Context) error { return e.evict(ctx, &p.Pod, event, why) }
		e.writes.add(ctx, newWrite(p.Key.Namespace, evict))
	}
}

// due returns the pods to evict now, and counts that as an attempt on each.
func (e *replacer) due() (pods []*cluster.Pod) {
	e.pods.startSweep()
	now := e.State.Now()
	maps.DeleteFunc(e.rounds, func(_ workload.Workload, r round) bool {
		return now.Sub(r.next.Until) > timing.SchedulerRetry // in a loop, the next would have begun
	})
	pending := slices.DeleteFunc(e.State.Pending(),
		func(p *cluster.Pod) bool { return !policy.MayBeSteeredWrongly(&p.Pod) })
	slices.SortFunc(pending, func(a, b *cluster.Pod) int { return policy.QueueOrder(&a.Pod, &b.Pod) })
	for _, p := range pending {
		note := e.pods.of(p.UID)
		if note.retry.Waiting(now) || e.pace.TokensAt(now) < 1 || !e.writes.takes(p.Key.Namespace) {
			continue
		}
		if e.inWrongPools(p, note, now) || e.unsuitedToCaps(p, now) {
			e.pace.AllowN(now, 1)
			note.retry.Extend(now, timing.FailedPodRetry)
			pods = append(pods, p)
		}
	}
	return pods
}

func (e *replacer) inWrongPools(p *cluster.Pod, note *steeredPod, now time.Time) bool {
	since := cmp.Or(note.fitsSince, now)
	wrong, verdict := policy.InWrongPools(&p.Pod, new(e.State.Facts(p.Key.Namespace)), now.Sub(since))
	note.fitsSince = time.Time{}
	if verdict == fit.Fits {
		note.fitsSince = since
	}
	if wrong {
		e.State.NoteMiss(&p.Pod, verdict, now)
	}
	return wrong
}

func (e *replacer) unsuitedToCaps(p *cluster.Pod, now time.Time) bool {
	switch wrongly, open := policy.SteeredWrongly(&p.Pod, new(e.State.Facts(p.Key.Namespace))); {
	case !wrongly:
		return false
	case open == nil:
		return e.joinsRound(p, now)
	default: // until it has gone, the pod has the place that its replacement is to take
		return !e.State.Bind(&p.Pod, open, true, false).Blocks()
	}
}

func (e *replacer) joinsRound(p *cluster.Pod, now time.Time) bool {
	r := e.rounds[p.Workload]
	if p.Created.Before(r.began) {
		return true
	}
	if r.next.Waiting(now) {
		return false
	}
	r.began = now.Truncate(time.Second) // as a pod's timestamp is
	r.next.Extend(now, timing.FailedPodRetry)
	e.rounds[p.Workload] = r
	return true
}
