package controller

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// rescuer gives a target's tolerations to pods that the scheduler marked unschedulable.
type rescuer struct {
	*Options
	pods   notes[types.UID, pendingPod]
	owners *ownerReporter
}

// pendingPod is what the rescuer remembers of an unschedulable pod.
type pendingPod struct {
	// pod is its version in this sweep.
	pod *cluster.Pod
	// fitsSince is zero unless the engine finds real room for the pod.
	fitsSince time.Time
	// reported is the last decision that was counted, and said on the pod if need be.
	reported report
	// sent is the version of the pod that was patched. retry paces patches that fail.
	sent  string
	retry backoff
}

type report struct {
	action       policy.Action
	reason       policy.Reason
	detail, note string
}

func newRescuer(o *Options) *rescuer { return &rescuer{Options: o, owners: newOwnerReporter(o)} }

func (r *rescuer) plan(pods []*cluster.Pod) (writes []write) {
	enforcing, held := r.State.Settings().Burst.Mode == config.Enforce, map[policy.Reason]int{}
	for _, step := range policy.PlanRescues(r.batch(pods), r.State.Facts) {
		note := r.pods.of(step.Pod.UID)
		switch {
		case step.Action == policy.Hold:
			held[step.Reason]++
			r.owners.held(step.Pod, step.Detail, enforcing)
		case step.Action != policy.Spill:
		case len(writes) == writesPerSweep:
			continue
		case !r.assume(&step, note.pod, enforcing):
			return writes // The rest of the plan counts on this spill. The next sweep has the new facts.
		case enforcing:
			writes = append(writes, func(ctx context.Context) { r.rescue(ctx, &step.Decision, note) })
		}
		r.report(&step.Decision, note, enforcing)
	}
	for _, reason := range policy.HoldReasons {
		r.Metrics.HeldPods.WithLabelValues(string(reason)).Set(float64(held[reason]))
	}
	return writes
}

// assume counts a planned spill. It reports false if the pod has changed, or if admission has given its place away.
func (r *rescuer) assume(step *policy.Step, p *cluster.Pod, enforcing bool) (ok bool) {
	r.State.Grant(func() {
		if step.Capped {
			facts := r.State.Facts(p.Key.Namespace)
			if d := policy.Decide(step.Pod, &facts, step.Room, step.Timing); d.Action != policy.Spill || d.Target != step.Target {
				return
			}
		}
		if enforcing {
			ok = r.State.Assume(p, &step.Decision)
		} else {
			ok = r.State.AssumeInWarnMode(p, &step.Decision)
		}
	})
	return ok
}

// stranded reports whether the scheduler has found no node for a pod that may spill.
func stranded(p *cluster.Pod, facts *policy.Facts) bool {
	return p.Node == "" && !p.Terminating && capacity.Unschedulable(p.Object) != nil && policy.Ineligible(p.Object, facts) == ""
}

// batch returns the unschedulable pods that may spill, and have no patch under way.
func (r *rescuer) batch(pods []*cluster.Pod) (batch []policy.Rescue) {
	r.pods.startSweep()
	for _, p := range pods {
		if p.Node != "" {
			continue
		}
		facts := r.State.Facts(p.Key.Namespace)
		if !stranded(p, &facts) {
			continue
		}
		note := r.pods.of(p.UID)
		// A pod that would have spilled would be gone by now.
		if share, _ := r.State.Use.Share(p.UID); share.WouldSpill && note.reported.action == policy.Spill {
			continue
		}
		if note.pod = p; note.sent != p.ResourceVersion && !note.retry.waiting(facts.Now) {
			room := r.State.Room(&p.Pod, r.State.Index.Recheck(p.Key, p.Request))
			batch = append(batch, policy.Rescue{Pod: &p.Pod, Room: room, Timing: note.timing(room.Verdict, facts.Now)})
		}
	}
	return batch
}

func (s *pendingPod) timing(verdict capacity.Verdict, now time.Time) policy.Timing {
	if verdict != capacity.Fits {
		s.fitsSince = time.Time{}
	} else if s.fitsSince.IsZero() {
		s.fitsSince = now
	}
	since := func(t time.Time) time.Duration {
		if t.IsZero() {
			return 0
		}
		return max(now.Sub(t), 0)
	}
	return policy.Timing{Rescue: true, PendingFor: since(s.pod.PendingSince), FitsFor: since(s.fitsSince), SinceSpill: since(s.pod.SpilledAt)}
}

// report counts a decision and tells the pod's owner, once for each change of cause.
func (r *rescuer) report(d *policy.Decision, note *pendingPod, enforcing bool) {
	p, was, is := note.pod, note.reported, report{d.Action, d.Reason, d.Detail, d.Note}
	// Real room that appears and is then taken by another pod is not worth an event.
	if is == was || d.Reason == policy.RealRoom {
		return
	}
	note.reported = is
	r.Metrics.Decisions.WithLabelValues("rescue", string(d.Action), string(d.Reason)).Inc()
	if d.Note != "" && d.Note != was.note {
		r.Events.Event(reference(p), v1.EventTypeWarning, "BadAnnotation", d.Note)
	}
	switch {
	case d.Action == policy.Hold:
		r.Events.Event(reference(p), v1.EventTypeWarning, heldReason, holdMessage(d.Detail, enforcing))
	case d.Reason == policy.Grace, d.Reason == policy.RoomOnItsWay, d.Reason == policy.LeftToLeader:
		r.Events.Event(reference(p), v1.EventTypeNormal, "SpillDelayed", "Not spilled yet: "+d.Detail)
	case d.Action == policy.Spill && !enforcing:
		r.Events.Event(reference(p), v1.EventTypeNormal, "WouldSpill", "Would spill to "+d.Target.Name+", but burst.mode is warn")
	}
}

const heldReason = "SpillHeld"

func holdMessage(detail string, enforcing bool) string {
	if enforcing {
		return "Cannot spill: " + detail
	}
	return "With burst.mode enforce the pod would be held: " + detail
}

func (r *rescuer) why(request *capacity.Request) string {
	switch e := r.State.Index.Explain(request); {
	case e.Fitting == 0:
		return "the scheduler found no node: " + e.String()
	case e.Unmodelled != "":
		return "the scheduler found no node: real nodes have room, but the pod also depends on " + e.Unmodelled
	}
	return "the scheduler found no node, although real nodes have room"
}

func (r *rescuer) rescue(ctx context.Context, d *policy.Decision, note *pendingPod) {
	p, why := note.pod, r.why(note.pod.Request)
	patch := policy.Patch(p.Object, d.Apply(p.Object, why))
	// The pod may have been bound or nominated since. This makes the patch fail then.
	patch.Add("/metadata/resourceVersion", p.ResourceVersion)
	body, err := patch.Encode()
	if err == nil {
		_, err = r.Client.CoreV1().Pods(p.Key.Namespace).Patch(ctx, p.Key.Name, types.JSONPatchType, body, metav1.PatchOptions{FieldManager: fieldManager})
	}
	switch {
	case err == nil:
		note.sent = p.ResourceVersion
		r.Metrics.Rescues.WithLabelValues(d.Target.Name).Inc()
		r.Events.Event(reference(p), v1.EventTypeNormal, "Rescued", "Spilled to "+d.Target.Name+": "+why)
		klog.V(2).InfoS("Rescued a pod", "pod", p.Key, "target", d.Target.Name)
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		note.sent = p.ResourceVersion // the watch is about to bring what became of it
	default:
		// After a timeout the patch may yet apply, so only a refusal gives up the pod's place under the cap.
		if refused(err) {
			r.State.Forget(p)
			r.Events.Event(reference(p), v1.EventTypeWarning, "RescueFailed", "Cannot add the tolerations of "+d.Target.Name+": "+err.Error())
		}
		note.retry.extend(r.State.Now(), 250*time.Millisecond, time.Minute)
		klog.InfoS("Cannot rescue a pod", "pod", p.Key, "cause", cause(err))
	}
}

func refused(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)
}

// cause leaves out the message of a refusal, which may quote the pod.
func cause(err error) string {
	if reason := apierrors.ReasonForError(err); reason != metav1.StatusReasonUnknown {
		return string(reason)
	}
	return err.Error()
}
