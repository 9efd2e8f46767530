package admission

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/cluster"
)

// reviewedEviction is the same in policy/v1 and in v1beta1, which Cluster Autoscaler sends.
type reviewedEviction struct {
	DeleteOptions metav1.DeleteOptions `json:"deleteOptions"`
}

// holdEviction answers as a disruption budget would, while a pod's replacement starts. It calls no API server.
func (s *server) holdEviction(ctx context.Context, req *request[reviewedEviction]) response {
	key, options := types.NamespacedName{Namespace: req.Namespace, Name: req.Name}, req.Object.DeleteOptions
	// The leader sees all evictions of one workload, and so knows which is the last.
	if s.PassToLeader != nil && s.State.Follows() && s.State.MayHoldEviction(key) {
		if r, over := pass(ctx, s, req); over {
			return r
		}
	}
	dryRun, d := req.DryRun || len(options.DryRun) > 0, cluster.Evicting{Why: blocker.StaleView.Of()}
	current := s.View.Current()
	if current {
		d = s.State.Evict(key, ptr.Deref(ptr.Deref(options.Preconditions, metav1.Preconditions{}).UID, ""), dryRun)
	}

	event, action := d.Why.Kind.Event(), "pass"
	message := "The eviction of the pod " + key.Name + " " + event.Opening + d.Why.String()
	var r response
	switch {
	case !current || d.Why.Kind.Action() != blocker.Wait:
	case dryRun || s.State.Settings().DrainMode() != config.Enforce: // kubectl would repeat a dry run for ever
		action, event.Reason = "would_hold", "WouldHoldEviction"
		message = "Spillway would hold the eviction of the pod " + key.Name + " until its replacement is ready: " +
			d.Why.String()
		r.warnings = []string{warning(message)}
	default:
		action, r.refusal, r.tryAgain = "hold", message, true
	}
	if !dryRun {
		s.Metrics.EvictionDecisions.WithLabelValues(action, string(d.Why.Kind.Reason())).Inc()
	}
	if d.IsNews {
		s.Events.Event(d.Terms.Reference(), event.Type, event.Reason, message)
	}
	return r
}
