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

func (s *server) decideSpill(pod *v1.Pod, facts *policy.Facts, r *response, claim bool) policy.Decision {
	if !s.View.Current() {
		return policy.Decision{Action: policy.Wait, Reason: staleView}
	}
	if reason := policy.Ineligible(pod, facts); reason != "" {
		return policy.Decision{Action: policy.Stay, Reason: reason}
	}
	if policy.HasSpilled(pod, facts.Fleet) { // on an earlier invocation, and it may have changed since
		if facts.Burst.Mode == config.Enforce {
			r.patch = policy.Avoid(pod, policy.Unrunnable(pod, facts))
		}
		return policy.Decision{Action: policy.Stay, Reason: policy.Tolerates}
	}
	request := capacity.NewRequest(pod)
	var room capacity.Claim
	// A controller that keeps retrying against a full quota must not hold the room that its neighbours need.
	if priority := s.State.PriorityFacts(pod.Namespace); claim && policy.WouldRefuse(pod, nil, &priority, s.State.Classes.In("")) == "" {
		room = s.State.Index.Claim(&request)
	} else {
		room = s.State.Index.Try(&request)[0]
	}
	if room.Token != "" {
		r.patch.SetKeys("/metadata/annotations", pod.Annotations, jsonpatch.Entry{Key: names.Claim, Value: room.Token})
	}
	d := policy.Decide(pod, facts, policy.Moment{Verdict: room.Verdict})
	if d.Action != policy.Spill {
		return d
	}
	why := "no real node has room: " + s.State.Index.Explain(&request).String()
	if facts.Burst.Mode == config.Warn {
		r.warnings = append(r.warnings, warning("Spillway would spill this pod to "+d.Target.Name+": "+why))
		klog.InfoS("Would spill a pod", "namespace", pod.Namespace, "workload", policy.WorkloadOf(pod), "target", d.Target.Name)
		return d
	}
	r.patch = d.Patch(pod, why)
	d.Steer(&r.patch, pod, facts.Fleet)
	if log := klog.V(2); log.Enabled() {
		log.InfoS("Spilled a pod", "namespace", pod.Namespace, "workload", policy.WorkloadOf(pod), "target", d.Target.Name)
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
