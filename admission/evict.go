package admission

import (
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/events"
)

// reviewedEviction is the same in policy/v1 and in v1beta1, which Cluster Autoscaler sends.
type reviewedEviction struct {
	DeleteOptions metav1.DeleteOptions `json:"deleteOptions"`
}

// holdEviction answers as a disruption budget would, while a pod's replacement starts. It calls no API server.
func (s *server) holdEviction(ctx context.Context, req *request[reviewedEviction]) (r response) {
	options := req.Object.DeleteOptions
	asked := cluster.EvictionRequest{
		Pod: types.NamespacedName{Namespace: req.Namespace, Name: req.Name},
		UID: ptr.Deref(ptr.Deref(options.Preconditions, metav1.Preconditions{}).UID, ""),
		// Its chart and its manifests name its ServiceAccount after it.
		ByDescheduler: strings.Contains(req.UserInfo.Username, "descheduler"),
		DryRun:        req.DryRun || len(options.DryRun) > 0,
	}
	// The leader sees all evictions of one workload, and so knows which is the last.
	if s.PassToLeader != nil && s.State.Follows() && s.State.MayHoldEviction(asked.Pod) {
		if r, over := pass(ctx, s, req); over {
			return r
		}
	}
	d, current := cluster.Evicting{Why: blocker.StaleView.Of()}, s.View.Current()
	if current {
		d = s.State.Evict(asked)
	}

	event, action := d.Why.Kind.Event().Kind, "pass"
	says := func(verb string) string {
		return "Spillway " + verb + " the eviction of the pod " + req.Name + ": " + d.Why.String()
	}
	var message string
	switch {
	case !current || d.Why.Kind.Action() != blocker.Wait:
		if d.IsNews {
			message = says("does not hold")
		}
	case asked.DryRun || s.State.Settings().DrainMode() != config.Enforce: // kubectl would repeat a dry run for ever
		action, event, message = "would_hold", events.WouldHoldEviction, says("would hold")
		r.warnings = []string{warning(message)}
	default:
		action, message = "hold", says("holds")+". It can go once its replacement is ready"
		r.refusal, r.tryAgain = message, true
	}
	if !asked.DryRun {
		s.Metrics.EvictionDecisions.WithLabelValues(action, string(d.Why.Kind.Reason())).Inc()
	}
	if d.IsNews {
		event.Record(s.Events, d.Terms.Reference(), message)
	}
	return r
}
