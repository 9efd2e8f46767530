package admission

import (
	"cmp"
	"context"
	"strings"
	"time"
	"unicode"

	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/jsonpatch"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
)

const (
	// staleView is the reason for leaving a pod to a rescue without looking at it.
	staleView policy.Reason = "StaleView"
	// mayReplace puts a decision off: the watch may be about to show room that the pod's workload is giving up.
	mayReplace policy.Reason = "MayReplace"
)

// watchLag is how long a review gives our watches to catch up with its caller's. It is less than the leader's third of
// the shortest timeout.
const watchLag = 250 * time.Millisecond

func waitForWatch(ctx context.Context) {
	select {
	case <-time.After(watchLag):
	case <-ctx.Done():
	}
}

// spillReview is one call of the spill webhook.
type spillReview struct {
	*server
	pod    *policy.Pod
	facts  policy.Facts
	dryRun bool
	// token names the place that the pod may get under a cap. It is the review's UID, which no tenant sees, so that
	// a replica knows it even if the leader's answer is lost.
	token string
	// passed is set if the review was passed to the leader in vain, and waited once the watch has had time to catch up.
	passed, waited bool
	response
}

// spill gives a new pod a target's tolerations if no real node can take it, and otherwise claims its room.
// It never refuses a pod.
func (s *server) spill(ctx context.Context, req *request[reviewedPod]) response {
	if req.Operation != admissionv1.Create || req.SubResource != "" {
		return response{}
	}
	r := spillReview{server: s, dryRun: req.DryRun, token: string(req.UID)}
	r.read(req)
	// Pods that fit go there too, so that one replica sees all the claims of a capped surge.
	if r.passed = r.facts.Follower && s.PassToLeader != nil && policy.BelongsWithLeader(r.pod, &r.facts); r.passed {
		r.pod = nil
		req.releaseObjects()
		passing, cancel := context.WithTimeout(ctx, req.timeout()/3)
		defer cancel()
		if answer := s.PassToLeader(passing, req.body.data); answer != nil || !req.decodeAgain(ctx) {
			return response{relayed: answer}
		}
		r.read(req)
	}

	routed := r.route()
	d := r.decide()
	if d.Reason == mayReplace {
		r.pod, r.waited = nil, true
		req.releaseObjects()
		if waitForWatch(ctx); !req.decodeAgain(ctx) {
			return response{}
		}
		r.read(req)
		routed, d = r.route(), r.decide()
	}
	if routed != "" && r.enforcing() {
		r.patch.Add("/spec/schedulerName", routed)
	}
	if d.Action == policy.Hold && r.enforcing() {
		r.warn("Spillway: no real node has room, and this pod cannot spill: " + d.Explanation())
	} else if d.Action == policy.Hold {
		r.warn("Spillway: no real node has room, and this pod would be held: " + d.Explanation())
	}
	if d.Reason == policy.Tolerates && d.Detail != "" {
		r.warn("Spillway: no real node has room, and this pod's own tolerations may take it where it would not be spilled: " + d.Detail)
	}
	if d.Note != "" {
		r.warn("Spillway: " + d.Note)
	}
	if !req.DryRun {
		s.Metrics.Decisions.WithLabelValues("admission", string(d.Action), string(d.Reason)).Inc()
	}
	return r.response
}

func (r *spillReview) read(req *request[reviewedPod]) {
	r.pod, r.facts = policy.NewPod(req.Object.pod(req.Namespace)), r.State.Facts(req.Namespace)
}

// route returns the scheduler that it has given the pod, or "". A pod keeps its scheduler for good, so that must be running.
func (r *spillReview) route() string {
	name := r.State.SchedulerFor(r.pod)
	if name == "" || r.SchedulerDown != nil && r.SchedulerDown() {
		return ""
	}
	r.pod.Object.Spec.SchedulerName = name
	r.pod = policy.NewPod(r.pod.Object)
	return name
}

func (r *spillReview) enforcing() bool  { return r.facts.Burst.Mode == config.Enforce }
func (r *spillReview) warn(text string) { r.warnings = append(r.warnings, warning(text)) }

func (r *spillReview) decide() policy.Decision {
	pod := r.pod
	if !r.View.Current() {
		return policy.Decision{Action: policy.Wait, Reason: staleView}
	}
	reason := policy.Ineligible(pod.Object, &r.facts)
	if reason == "" || reason == policy.Gated || reason == policy.OptedOut {
		if policy.HasSpilled(pod, r.facts.Fleet) {
			if reason = cmp.Or(reason, policy.Tolerates); r.enforcing() {
				r.reviewAgain()
			}
		} else if reason == policy.Gated && r.enforcing() {
			r.patch = policy.Patch(pod.Object, policy.PreferReal(pod, &r.facts, policy.Room{}))
		}
	}
	if reason != "" {
		return policy.Decision{Action: policy.Stay, Reason: reason}
	}

	// A controller that keeps retrying against a full quota must hold no room, and no place under a cap.
	priority := r.State.PriorityFacts(pod.Key.Namespace)
	doomed := policy.WouldRefuse(pod, nil, &priority) != ""
	var answer capacity.Claim
	if r.enforcing() && !r.dryRun && !doomed {
		answer = r.State.Index.Claim(pod.Request)
	} else {
		answer = r.State.Index.Try(pod.Request)[0]
	}
	room := r.State.Room(pod, answer)
	d := policy.Decide(pod, &r.facts, room, policy.Timing{})
	if d.Action == policy.Spill && room.MayReplace && !r.waited {
		return policy.Decision{Reason: mayReplace}
	}
	token := cmp.Or(room.Token, r.token)
	if d.BearsOnOthers(pod) && !r.dryRun {
		d = r.takePlace(room, token, doomed)
	}

	changed := pod.Object
	if d.Action == policy.Spill {
		changed = r.spilled(&d)
	} else if r.enforcing() {
		changed = policy.PreferReal(pod, &r.facts, room)
	}
	r.patch = policy.Patch(pod.Object, changed)
	if room.Token != "" || r.enforcing() && !r.dryRun && (d.BearsOnOthers(pod) || r.passed) {
		r.patch.SetKeys("/metadata/annotations", changed.Annotations, jsonpatch.Entry{Key: names.Claim, Value: token})
	}
	return d
}

// takePlace decides again on a pod that would spill, and counts it in the same step: under its caps, and on its node.
func (r *spillReview) takePlace(room policy.Room, token string, doomed bool) (d policy.Decision) {
	r.State.Grant(func() {
		facts := r.State.Facts(r.pod.Key.Namespace)
		// If the pod comes after all, a rescue takes it.
		facts.Burst, facts.Follower = r.facts.Burst, facts.Follower || doomed
		if d = policy.Decide(r.pod, &facts, room, policy.Timing{}); d.Action != policy.Spill {
			return
		}
		spilled := d.Spilled(r.pod)
		if !r.enforcing() {
			token = ""
		} else if !doomed {
			r.State.Index.ClaimVirtual(spilled.Request, token)
		}
		if d.TakesPlace() && !doomed {
			r.State.HoldPlace(spilled, token)
		}
	})
	return d
}

// spilled returns the pod as a Spill leaves it in the current mode.
func (r *spillReview) spilled(d *policy.Decision) *v1.Pod {
	why := "no real node has room: " + r.State.Index.Explain(r.pod.Request).String()
	if !r.enforcing() {
		r.warn("Spillway would spill this pod to " + d.Target.Name + ": " + why)
		klog.InfoS("Would spill a pod", "namespace", r.pod.Key.Namespace, "workload", r.pod.Workload, "target", d.Target.Name)
		return r.pod.Object
	}
	if log := klog.V(2); log.Enabled() {
		log.InfoS("Spilled a pod", "namespace", r.pod.Key.Namespace, "workload", r.pod.Workload, "target", d.Target.Name)
	}
	return d.Apply(r.pod.Object, why)
}

// reviewAgain handles a pod that spilled on an earlier invocation, and that may have changed since.
func (r *spillReview) reviewAgain() {
	keeps := policy.MayStaySpilled(r.pod, &r.facts)
	if token := r.pod.Object.Annotations[names.Claim]; keeps && token != "" && !r.dryRun {
		r.State.Grant(func() {
			facts, holder, capped := r.State.Facts(r.pod.Key.Namespace), *r.pod, false
			facts.Fleet, holder.UID = r.facts.Fleet, cluster.PlaceUID(holder.Key.Namespace, token)
			if capped, keeps = policy.KeepsPlace(&holder, &facts); capped && keeps {
				r.State.HoldPlace(r.pod, token)
			}
		})
	}
	if keeps {
		r.patch = policy.Patch(r.pod.Object, policy.SteerAgain(r.pod, &r.facts))
	} else {
		r.patch = policy.Withdrawal(r.pod, r.facts.Fleet)
	}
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
