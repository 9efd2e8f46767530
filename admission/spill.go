package admission

import (
	"cmp"
	"context"
	"strings"
	"unicode"

	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/jsonpatch"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// staleView is the reason for leaving a pod to a rescue without looking at it.
const staleView policy.Reason = "StaleView"

// spill gives a new pod a target's tolerations if no real node can take it, and otherwise claims its room.
// It never refuses a pod.
func (s *server) spill(_ context.Context, req *request[reviewedPod]) response {
	if req.Operation != admissionv1.Create || req.SubResource != "" {
		return response{}
	}
	pod := req.Object.pod(req.Namespace)
	facts := s.State.Facts(pod.Namespace)
	enforcing := facts.Burst.Mode == config.Enforce

	var r response
	routed := policy.SchedulerFor(pod, &facts)
	pod.Spec.SchedulerName = cmp.Or(routed, pod.Spec.SchedulerName)
	d := s.decideSpill(pod, &facts, &r, enforcing && !req.DryRun)
	if routed != "" && enforcing {
		r.patch.Add("/spec/schedulerName", routed)
	}
	if d.Action == policy.Hold {
		r.warnings = append(r.warnings, warning("Spillway: no real node has room, and this pod cannot spill: "+d.Detail))
	}
	if d.Note != "" {
		r.warnings = append(r.warnings, warning("Spillway: "+d.Note))
	}
	if !req.DryRun {
		s.Metrics.Decisions.WithLabelValues("admission", string(d.Action), string(d.Reason)).Inc()
	}
	return r
}

func (s *server) decideSpill(object *v1.Pod, facts *policy.Facts, r *response, claim bool) policy.Decision {
	if !s.View.Current() {
		return policy.Decision{Action: policy.Wait, Reason: staleView}
	}
	if reason := policy.Ineligible(object, facts); reason != "" {
		return policy.Decision{Action: policy.Stay, Reason: reason}
	}
	pod := policy.NewPod(object)
	if policy.HasSpilled(pod, facts.Fleet) { // on an earlier invocation, and it may have changed since
		if facts.Burst.Mode == config.Enforce {
			r.patch = policy.Patch(object, policy.SteerAgain(pod, facts))
		}
		return policy.Decision{Action: policy.Stay, Reason: policy.Tolerates}
	}
	var room capacity.Claim
	// A controller that keeps retrying against a full quota must not hold the room that its neighbours need.
	if priority := s.State.PriorityFacts(object.Namespace); claim && policy.WouldRefuse(pod, nil, &priority) == "" {
		room = s.State.Index.Claim(pod.Request)
	} else {
		room = s.State.Index.Try(pod.Request)[0]
	}
	if room.Token != "" {
		r.patch.SetKeys("/metadata/annotations", object.Annotations, jsonpatch.Entry{Key: names.Claim, Value: room.Token})
	}
	d := policy.Decide(pod, facts, room.Verdict, policy.Timing{})
	if d.Action != policy.Spill {
		return d
	}
	why := "no real node has room: " + s.State.Index.Explain(pod.Request).String()
	if facts.Burst.Mode == config.Warn {
		r.warnings = append(r.warnings, warning("Spillway would spill this pod to "+d.Target.Name+": "+why))
		klog.InfoS("Would spill a pod", "namespace", object.Namespace, "workload", pod.Workload, "target", d.Target.Name)
		return d
	}
	r.patch = policy.Patch(object, d.Apply(object, why))
	if log := klog.V(2); log.Enabled() {
		log.InfoS("Spilled a pod", "namespace", object.Namespace, "workload", pod.Workload, "target", d.Target.Name)
	}
	return d
}

// warning makes text fit for an HTTP header: the API server drops a warning that has a control character.
func warning(text string) string {
	const longest = 1024
	if len(text) > longest {
		text = strings.ToValidUTF8(text[:longest], "") + "..."
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
