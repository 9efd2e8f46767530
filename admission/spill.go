package admission

import (
	"context"
	"strings"
	"unicode"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// place takes the reviews that say where a pod goes. The webhook for caps shares the route of spills, so that a replica
// of an earlier release, as after a rollback, lets its reviews pass.
func (s *server) place(ctx context.Context, req *request[reviewedPod]) response {
	switch {
	case req.Operation != admissionv1.Create:
	case req.Kind.Kind == "Binding":
		return s.bind(ctx, req, req.Object.Target.Name)
	case req.Object.Spec.NodeName != "" && req.Object.Metadata.UID != "": // a pod gets its UID after all mutations
		return s.bind(ctx, req, req.Object.Spec.NodeName)
	case req.SubResource == "":
		return s.spill(ctx, req)
	}
	return response{}
}

// pass reports whether a review is over: the leader has answered it, or its caller has left.
func pass[T any](ctx context.Context, s *server, req *request[T]) (r response, over bool) {
	req.releaseObjects()
	passing, cancel := context.WithTimeout(ctx, req.timeout()/3)
	defer cancel()
	r.relayed = s.PassToLeader(passing, req.url.Path, req.body.data)
	return r, r.relayed != nil || !req.decodeAgain(ctx)
}

// spill places a new pod, and never refuses one.
func (s *server) spill(ctx context.Context, req *request[reviewedPod]) response {
	var attempt policy.Attempt
	if !req.DryRun {
		// No tenant sees a review's UID, and a replica knows it even if the leader's answer is lost.
		attempt.Token = string(req.UID)
	}
	pod := policy.NewPod(req.Object.pod(req.Namespace))

	// Pods that fit go there too, so that one replica sees all the holds of a capped surge.
	attempt.Passed = s.PassToLeader != nil && s.State.BelongsWithLeader(pod)
	if attempt.Passed {
		if r, over := pass(ctx, s, req); over {
			return r
		}
		pod = policy.NewPod(req.Object.pod(req.Namespace))
	}

	// A cap often comes in the same instant as its first pods, and the leader is then about to add its webhook.
	if !req.DryRun && s.State.EscapesCaps(pod) {
		await(ctx, func() bool { return !s.State.EscapesCaps(pod) })
	}

	d := s.admit(pod, attempt)
	if !req.DryRun {
		s.Metrics.Decisions.WithLabelValues("admission", string(d.Action()), string(d.Why.Kind.Reason())).Inc()
	}
	return response{patch: policy.Patch(pod.Object, d.Pod), warnings: s.report(pod, &d)}
}

func (s *server) admit(pod *policy.Pod, attempt policy.Attempt) policy.Placement {
	attempt.Stale, attempt.SchedulerDown = !s.View.Current(), s.SchedulerDown != nil && s.SchedulerDown()
	return s.State.Admit(pod, attempt)
}

// report logs a spill, and returns the warnings for whoever creates the pod.
func (s *server) report(pod *policy.Pod, d *policy.Placement) (warnings []string) {
	warn := func(text string) { warnings = append(warnings, warning(text)) }
	const noRoom = "Spillway: no real node has room, and this pod"
	switch action, enforcing := d.Action(), s.State.Settings().Burst.Mode == config.Enforce; {
	case action == blocker.Spill && !enforcing:
		warn("Spillway would spill this pod to " + d.Quote(pod) + ": " + d.Why.String())
		klog.InfoS("Would spill a pod", "namespace", pod.Key.Namespace, "workload", pod.Workload, "target", d.Target.Name)
	case !enforcing && d.Pool != nil && s.State.Fleet().Pools.Ordered():
		warn("Spillway would send this pod to " + d.Quote(pod))
	case action == blocker.Spill && klog.V(2).Enabled():
		klog.InfoS("Spilled a pod", "namespace", pod.Key.Namespace, "workload", pod.Workload, "target", d.Target.Name)
	case action == blocker.Blocked && enforcing:
		warn(noRoom + " cannot spill: " + d.Blockers().WithFigures())
	case action == blocker.Blocked:
		warn(noRoom + " would be held: " + d.Blockers().WithFigures())
	case action == blocker.Stay && len(d.Targets) > 0:
		warn(noRoom + "'s own tolerations may take it where it would not be spilled: " + d.Targets.String())
	}
	if d.Note != "" {
		warn("Spillway: " + d.Note)
	}
	return warnings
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
