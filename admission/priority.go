package admission

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/policy"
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
	facts := s.State.PriorityFacts(req.Namespace)
	mode := facts.Priority.Mode
	if !s.View.Synced() {
		// With no quotas known, only a pod that needs no grant passes.
		facts.Quotas = nil
		if _, d := s.checkGrant(req, &facts); d.Refuses(facts.Priority) {
			return response{refusal: "Spillway is starting, and cannot check this pod's grant yet. Try again."}
		}
		return response{}
	}
	current := s.View.Current()
	if !current {
		facts.Quotas = nil // any of them may be gone
	}
	pod, d := s.checkGrant(req, &facts)
	if !d.Allowed() || !current && d.Reason == policy.NotGrowing { // it may be leaving a grant
		req.releaseObjects()
		if facts = s.confirmed(ctx, req.Namespace, current); !req.decodeAgain(ctx) {
			return response{}
		}
		pod, d = s.checkGrant(req, &facts)
	}
	if !req.DryRun {
		s.Metrics.PriorityDecisions.WithLabelValues(string(d.Reason)).Inc()
	}
	if d.Allowed() {
		return response{}
	}
	if !req.DryRun {
		s.Metrics.Refusals.WithLabelValues(string(mode), string(d.Reason)).Inc()
		klog.InfoS("A pod is outside its grant", "mode", mode, "reason", d.Reason, "namespace", req.Namespace,
			"workload", pod.Workload, "priorityClass", pod.Object.Spec.PriorityClassName)
	}
	if mode != config.Warn {
		return response{refusal: d.Detail + ". " + d.Remedy(pod.Object)}
	}
	// A controller throws the warning away.
	message := "Spillway would refuse this pod: " + d.Detail
	if !req.DryRun {
		s.Events.Event(pod.Object, v1.EventTypeWarning, "WouldRefuse", message)
	}
	return response{warnings: []string{warning(message)}}
}

func (s *server) checkGrant(req *request[reviewedPod], facts *policy.PriorityFacts) (*policy.Pod, policy.GrantDecision) {
	pod, attempt := policy.NewPod(req.Object.pod(req.Namespace)), policy.Attempt{ByNode: req.UserInfo.isNode()}
	if stored := req.stored(); stored != nil {
		attempt.Before = policy.NewPod(stored.pod(req.Namespace))
	}
	if !req.DryRun {
		facts.Exceeds = s.State.Ledger.Reserve
	}
	return pod, policy.CheckGrant(pod, facts, attempt)
}

func (u *user) isNode() bool {
	return strings.HasPrefix(u.Username, "system:node:") && slices.Contains(u.Groups, "system:nodes")
}

// confirmed returns facts that include a grant or a class that was created or deleted a moment ago. If the API server does
// not answer, they are those of the view, which count only if that is current.
func (s *server) confirmed(ctx context.Context, namespace string, current bool) policy.PriorityFacts {
	if current && !s.confirms.Allow() {
		waitForWatch(ctx)
		return s.State.PriorityFacts(namespace)
	}
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	quotas, quotasErr := s.Client.CoreV1().ResourceQuotas(namespace).List(ctx, metav1.ListOptions{})
	classes, classesErr := s.Client.SchedulingV1().PriorityClasses().List(ctx, metav1.ListOptions{})
	facts := s.State.PriorityFacts(namespace)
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
