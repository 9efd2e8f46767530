package controller

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/turns"
)

// line is the pods of one namespace and shape that wait for the same thing. If the first must go on waiting, so must
// the others. So a change costs a decision for each line that it bears on, and one for each pod that it lets go.
type line struct {
	lineKey
	// pods is in policy.QueueOrder, and is not empty.
	pods []*pendingPod
	// awake is set from a change until a pod of the line is found to wait still.
	awake bool
}

type lineKey struct {
	namespace string
	shape     fit.Shape
	kind      blocker.Kind
	// words and among are those of all its blockers together.
	words, among string
	clearedBy    blocker.Changes
	// shutOut is as in policy.Placement.
	shutOut bool
}

func inQueueOrder(a, b *pendingPod) int { return policy.QueueOrder(&a.pod.Pod, &b.pod.Pod) }

// wakeLines makes the first pod due of each line that a change bears on.
func (r *rescuer) wakeLines(freed sets.Set[string], now time.Time) {
	var happened blocker.Changes
	if len(freed) > 0 {
		happened |= blocker.AnyPodLeaves
	}
	if now.Sub(r.polledAt) >= timing.Sweep {
		r.polledAt, happened = now, happened|blocker.TimePasses
		r.ageHolds(now)
		if generation := r.State.Generation(); generation != r.generation {
			r.generation, happened = generation, happened|blocker.IndexChanges
		}
	}
	if happened == 0 {
		return
	}
	for _, l := range r.lines {
		if l.clearedBy&happened != 0 || l.clearedBy&blocker.OwnPodLeaves != 0 && freed.Has(l.namespace) {
			l.awake = true
			r.makeDue(l.pods[0])
		}
	}
}

// joinLine puts a pod in the line of a decision that is no spill.
func (r *rescuer) joinLine(p *pendingPod, d *policy.Placement) {
	blockers := d.Blockers()
	key := lineKey{
		namespace: p.pod.Key.Namespace, shape: p.pod.Request.Shape(), kind: d.Why.Kind, words: blockers.String(),
		shutOut: d.ShutOut,
	}
	for _, b := range blockers {
		key.among, key.clearedBy = key.among+b.Among, key.clearedBy|b.Kind.ClearedBy()
	}
	switch l := p.line; {
	case l != nil && l.lineKey == key:
		l.awake = false
		return
	case l != nil && d.Why.Kind == blocker.SchedulerRetries && l.shape == key.shape:
		return // Each pod behind it would see the same room. They are asked once that is taken.
	}
	r.leaveLine(p)
	if r.lines[key] == nil {
		r.lines[key] = &line{lineKey: key}
	}
	p.line = r.lines[key]
	p.line.pods = turns.InsertSorted(p.line.pods, p, inQueueOrder)
	r.countHeld(p.line, 1)
}

func (r *rescuer) leaveLine(p *pendingPod) {
	l := p.line
	if l == nil {
		return
	}
	r.countHeld(l, -1)
	p.line, l.pods = nil, turns.RemoveSorted(l.pods, p, inQueueOrder)
	if len(l.pods) == 0 {
		delete(r.lines, l.lineKey)
	} else if l.awake {
		l.pods[0].fitsSince = p.fitsSince // or each would give the scheduler its time to retry, one after another
		r.makeDue(l.pods[0])
	}
}

func (r *rescuer) countHeld(l *line, n float64) {
	if l.kind.Action() == blocker.Blocked {
		r.Metrics.HeldPods.WithLabelValues(string(l.kind.Reason())).Add(n)
	}
}

// ageHolds sets the age that the alert on held pods reads. A count would not serve: short holds that overlap keep it
// above zero. Warn mode holds no pod.
func (r *rescuer) ageHolds(now time.Time) {
	oldest, enforcing := map[blocker.Reason]time.Duration{}, r.State.Settings().Burst.Mode == config.Enforce
	for _, l := range r.lines {
		if enforcing && l.kind.Action() == blocker.Blocked && !l.shutOut {
			reason := l.kind.Reason()
			oldest[reason] = max(oldest[reason], now.Sub(l.pods[0].pod.PendingSince))
		}
	}
	for _, reason := range blocker.Reasons(blocker.Blocked) {
		r.Metrics.OldestHold.WithLabelValues(string(reason)).Set(oldest[reason].Seconds())
	}
}
