package controller

import (
	"cmp"
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/deadline"
	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/turns"
)

// rescuer places the pods that the scheduler marked unschedulable.
type rescuer struct {
	*Controller
	pods      map[types.NamespacedName]*pendingPod
	due       *turns.Queue[*pendingPod]
	deadlines deadline.Queue[*pendingPod]
	lines     map[lineKey]*line
	// generation is the index's at polledAt.
	polledAt   time.Time
	generation uint64
	owners     *ownerReporter
}

// pendingPod is what the rescuer remembers of an unschedulable pod.
type pendingPod struct {
	// pod is its latest version.
	pod *cluster.Pod
	// line is nil while it waits for no change. due is set while it is in the rescuer's queue.
	line     *line
	due      bool
	nextLook deadline.Timer[*pendingPod]
	// fitsSince is zero unless the engine finds real room for the pod.
	fitsSince time.Time
	// reported is the last decision that was counted, and said on the pod if need be.
	reported   report
	reportedAt time.Time
	// patch is the last that was planned, or nil, and patched the version that it applies to. retry paces those that fail.
	patch   *write
	patched string
	retry   timing.Backoff
	// mayApplyUntil is set while the pod is held as spilled, for a patch that timed out.
	mayApplyUntil time.Time
}

func newRescuer(c *Controller) *rescuer {
	for _, reason := range blocker.Reasons(blocker.Blocked) {
		c.Metrics.HeldPods.WithLabelValues(string(reason)).Set(0)
	}
	return &rescuer{
		Controller: c, pods: map[types.NamespacedName]*pendingPod{}, lines: map[lineKey]*line{},
		due:    policy.NewRescueQueue(func(p *pendingPod) *policy.Pod { return &p.pod.Pod }),
		owners: newOwnerReporter(c),
	}
}

// see takes a pod that has changed, or nil for one that has gone.
func (r *rescuer) see(key types.NamespacedName, p *cluster.Pod) {
	waits := p != nil && r.State.NeedsRescue(p)
	if note := r.pods[key]; note != nil && (!waits || note.pod.UID != p.UID) {
		r.leaveLine(note)
		r.deadlines.Stop(&note.nextLook)
		delete(r.pods, key)
	}
	if !waits {
		return
	}
	if r.pods[key] == nil {
		r.pods[key] = &pendingPod{}
	}
	r.pods[key].pod = p
	r.makeDue(r.pods[key])
}

func (r *rescuer) makeDue(p *pendingPod) {
	if !p.due {
		p.due = true
		r.due.Push(p.pod.Key.Namespace, p)
	}
}

// step decides on some of the pods that are due, and reports whether it stopped short. freed is as in cluster.Changes.
func (r *rescuer) step(freed sets.Set[string]) (writes []*write, more bool) {
	now := r.State.Now()
	r.wakeLines(freed, now)
	for note, due := r.deadlines.Pop(now); due; note, due = r.deadlines.Pop(now) {
		r.makeDue(note)
	}
	for n := 0; n < decisionsPerStep && len(writes) < writesPerStep; n++ {
		note, ok := r.due.PopAmong(r.writes.takes)
		if !ok {
			return writes, false
		}
		note.due = false
		if r.pods[note.pod.Key] != note || r.awaitsPatch(note, now) {
			continue
		}
		if w := r.place(note, now); w != nil {
			writes = append(writes, w)
		}
	}
	return writes, true
}

func (r *rescuer) lookAgain(note *pendingPod, now time.Time, after time.Duration) {
	r.deadlines.Set(&note.nextLook, note, now.Add(min(cmp.Or(after, timing.Recheck), timing.Recheck)))
}

// awaitsPatch reports whether a pod's last patch has yet to end or to show, or has failed too recently for another.
func (r *rescuer) awaitsPatch(note *pendingPod, now time.Time) bool {
	switch w := note.patch; {
	case w == nil || note.patched != note.pod.ResourceVersion:
	case !w.hasEnded():
		r.lookAgain(note, now, timing.Tick)
		return true
	case w.err == nil, apierrors.IsConflict(w.err), apierrors.IsNotFound(w.err):
		return true // the watch is about to bring what became of it
	default:
		note.patch, note.mayApplyUntil = nil, now.Add(timing.UnseenBinding)
		note.retry.Extend(now, timing.RescueRetry)
	}
	if note.retry.Waiting(now) {
		r.lookAgain(note, now, note.retry.Until.Sub(now))
	}
	return note.retry.Waiting(now)
}

// place returns the pod's rescue, or nil. Either way it sets when the pod is next looked at.
func (r *rescuer) place(note *pendingPod, now time.Time) *write {
	p := note.pod
	share, _ := r.State.Caps.Share(p.Owner())
	if share != nil && share.State == ledger.WouldSpill && note.reported.kind.Action() == blocker.Spill {
		return nil // in enforce mode it would be gone by now
	}
	if !note.mayApplyUntil.IsZero() && !now.Before(note.mayApplyUntil) {
		note.mayApplyUntil = time.Time{}
		r.State.Forget(p)
	}
	d, current := r.State.Rescue(p, note.attempt(now))
	if !current { // it is about to be seen again
		return nil
	}
	if d.Verdict != fit.Fits {
		note.fitsSince = time.Time{}
	} else if note.fitsSince.IsZero() {
		note.fitsSince = now
	}
	r.report(&d, note)
	if d.Action() != blocker.Spill && d.Pod == p.Object {
		r.joinLine(note, &d)
		r.lookAgain(note, now, cmp.Or(d.WakeAfter, max(note.mayApplyUntil.Sub(now), 0)))
		return nil
	}
	r.leaveLine(note)
	if d.Pod == p.Object {
		return nil
	}
	r.lookAgain(note, now, timing.Tick)
	note.patched = p.ResourceVersion
	note.patch = newWrite(p.Key.Namespace, func(ctx context.Context) error { return r.rescue(ctx, p, &d) })
	return note.patch
}

func (p *pendingPod) attempt(now time.Time) policy.Attempt {
	since := func(t time.Time) time.Duration {
		if t.IsZero() {
			return 0
		}
		return max(now.Sub(t), 0)
	}
	return policy.Attempt{
		Rescue: true, PendingFor: since(p.pod.PendingSince), FitsFor: since(p.fitsSince), SinceSpill: since(p.pod.SpilledAt),
	}
}

func (c *Controller) rescue(ctx context.Context, p *cluster.Pod, d *policy.Placement) error {
	patch, target := policy.Patch(p.Object, d.Pod), "its pools"
	if d.Target != nil {
		target = d.Target.Name
	}
	// The pod may have been bound or nominated since. This makes the patch fail then.
	patch.Add("/metadata/resourceVersion", p.ResourceVersion)
	body, err := patch.Encode()
	if err == nil {
		err = c.patch(ctx, p.Key, types.JSONPatchType, body)
	}
	switch {
	case err == nil && d.Target == nil:
		events.PoolsOpened.Record(c.Events, reference(&p.Pod), "Given the tolerations of more pools")
	case err == nil:
		c.Metrics.Rescues.WithLabelValues(target).Inc()
		events.Rescued.Record(c.Events, reference(&p.Pod), "Spilled to "+target+": "+d.Why.String())
		klog.V(2).InfoS("Rescued a pod", "pod", p.Key, "target", target)
	case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err):
		klog.InfoS("Cannot rescue a pod", "pod", p.Key, "cause", cause(err))
	}
	// After a timeout the patch may yet apply, so only a refusal ends the pod's holds.
	if refused(err) {
		c.State.Forget(p)
		message := "Cannot add the tolerations of " + target + ": " + err.Error()
		events.RescueFailed.Record(c.Events, reference(&p.Pod), message)
	}
	return err
}
