package admission

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
)

const (
	// The API server is asked at this rate. Beyond it, a current watch gets a moment to catch up instead.
	confirmsPerSecond, confirmBurst = 10, 20
	confirmTimeout                  = 1500 * time.Millisecond
)

// guardPriority refuses to create, grow or move a preemption-capable pod outside its namespace's grant.
func (s *server) guardPriority(ctx context.Context, req *request[reviewedPod]) response {
	if req.SubResource != "" && req.SubResource != "resize" {
		return response{}
	}
	facts := s.State.GrantFacts(req.Namespace)
	mode := facts.Priority.Mode
	if !s.View.Synced() {
		// With no quotas known, only a pod that needs no grant passes.
		facts.Quotas = nil
		if _, d := s.checkGrant(req, &facts); d.Refuses {
			return response{refusal: "Spillway is starting, and cannot check this pod's grant yet. Try again."}
		}
		return response{}
	}
	current := s.View.Current()
	if !current {
		facts.Quotas = nil // any of them may be gone
	}
	pod, d := s.checkGrant(req, &facts)
	if !d.Allowed() || !current && d.Why.Kind == blocker.NotGrowing { // it may be leaving a grant
		req.releaseObjects()
		facts = s.confirmed(ctx, req.Namespace, current)
		if !req.decodeAgain(ctx) {
			return response{}
		}
		pod, d = s.checkGrant(req, &facts)
	}
	if !req.DryRun {
		s.Metrics.PriorityDecisions.WithLabelValues(string(d.Why.Kind.Reason())).Inc()
	}
	if d.Allowed() {
		return response{}
	}
	if !req.DryRun {
		s.Metrics.Refusals.WithLabelValues(string(mode), string(d.Why.Kind.Reason())).Inc()
		klog.InfoS("A pod is outside its grant", "mode", mode, "reason", d.Why.Kind.Reason(), "namespace", req.Namespace,
			"workload", pod.Workload, "priorityClass", pod.Object.Spec.PriorityClassName)
	}
	if d.Refuses {
		return response{refusal: d.Refusal(pod.Object)}
	}
	// A controller throws the warning away.
	message := "Spillway would refuse this pod: " + d.Why.String()
	if !req.DryRun {
		events.WouldRefuse.Record(s.Events, pod.Object, message)
	}
	return response{warnings: []string{warning(message)}}
}

func (s *server) checkGrant(req *request[reviewedPod], facts *policy.GrantFacts) (*policy.Pod, policy.GrantDecision) {
	pod, attempt := policy.NewPod(req.Object.pod(req.Namespace)), policy.GrantRequest{ByNode: req.UserInfo.isNode()}
	if stored := req.stored(); stored != nil {
		attempt.Before = policy.NewPod(stored.pod(req.Namespace))
	}
	return pod, s.State.CheckGrant(pod, facts, attempt, req.DryRun)
}

func (u *user) isNode() bool {
	return strings.HasPrefix(u.Username, "system:node:") && slices.Contains(u.Groups, "system:nodes")
}

// confirmed returns facts that include a grant or a class that was created or deleted a moment ago. If the API server
// does not answer, they are those of the view, which count only if that is current.
func (s *server) confirmed(ctx context.Context, namespace string, current bool) policy.GrantFacts {
	if current && !s.confirms.Allow() {
		waitForWatch(ctx)
		return s.State.GrantFacts(namespace)
	}
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	quotas, quotasErr := s.Client.CoreV1().ResourceQuotas(namespace).List(ctx, metav1.ListOptions{})
	classes, classesErr := s.Client.SchedulingV1().PriorityClasses().List(ctx, metav1.ListOptions{})
	facts := s.State.GrantFacts(namespace)
	if err := errors.Join(quotasErr, classesErr); err != nil {
		klog.ErrorS(err, "Cannot confirm a namespace's grants with the API server", "namespace", namespace)
		facts.StaleQuotas = !current
		return facts
	}
	facts.Quotas, facts.Classes, facts.StalePods = pointers(quotas.Items), pointers(classes.Items), !current
	return facts
}

func pointers[T any](items []T) []*T {
	list := make([]*T, len(items))
	for i := range items {
		list[i] = &items[i]
	}
	return list
}

func waitForWatch(ctx context.Context) {
	select {
	case <-time.After(timing.WatchLag):
	case <-ctx.Done():
	}
}
