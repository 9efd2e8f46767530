package controller

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/policy"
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
	namespace     string
	shape         capacity.Shape
	action        policy.Action
	reason        policy.Reason
	detail, among string
	on            policy.Causes
}

// pollPeriod paces what follows the index or the clock, since on a busy cluster those change all the time.
const pollPeriod = time.Second

func inQueueOrder(a, b *pendingPod) int { return policy.QueueOrder(&a.pod.Pod, &b.pod.Pod) }

// wakeLines makes the first pod due of each line that a change bears on.
func (r *rescuer) wakeLines(freed sets.Set[string], now time.Time) {
	var happened policy.Causes
	if len(freed) > 0 {
		happened |= policy.AnyPodLeaves
	}
	if now.Sub(r.polledAt) >= pollPeriod {
		r.polledAt, happened = now, happened|policy.TimePasses
		if generation := r.State.Index.Generation(); generation != r.generation {
			r.generation, happened = generation, happened|policy.IndexChanges
		}
	}
	if happened == 0 {
		return
	}
	for _, l := range r.lines {
		if l.on&happened != 0 || l.on&policy.OwnPodLeaves != 0 && freed.Has(l.namespace) {
			l.awake = true
			r.makeDue(l.pods[0])
		}
	}
}

// stand puts a pod in the line of a decision that is no spill.
func (r *rescuer) stand(p *pendingPod, d *policy.Decision) {
	key := lineKey{p.pod.Key.Namespace, p.pod.Request.Shape(), d.Action, d.Reason, d.Detail, d.Retry.Among, d.Retry.On}
	switch l := p.line; {
	case l != nil && l.lineKey == key:
		l.awake = false
		return
	case l != nil && d.Reason == policy.RealRoom && l.shape == key.shape:
		return // Each pod behind it would see the same room. They are asked once that is taken.
	}
	r.leaveLine(p)
	if r.lines[key] == nil {
		r.lines[key] = &line{lineKey: key}
	}
	p.line = r.lines[key]
	p.line.pods = policy.InsertSorted(p.line.pods, p, inQueueOrder)
	r.countHeld(p.line, 1)
}

func (r *rescuer) leaveLine(p *pendingPod) {
	l := p.line
	if l == nil {
		return
	}
	r.countHeld(l, -1)
	if p.line, l.pods = nil, policy.RemoveSorted(l.pods, p, inQueueOrder); len(l.pods) == 0 {
		delete(r.lines, l.lineKey)
	} else if l.awake {
		l.pods[0].fitsSince = p.fitsSince // or each would give the scheduler its time to retry, one after another
		r.makeDue(l.pods[0])
	}
}

func (r *rescuer) countHeld(l *line, n float64) {
	if l.action == policy.Hold {
		r.Metrics.HeldPods.WithLabelValues(string(l.reason)).Add(n)
	}
}
