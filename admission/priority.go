package admission

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/policy"
)

const (
	// A refusal is confirmed with the API server at this rate. Beyond it, the watch gets a moment to catch up instead.
	confirmsPerSecond, confirmBurst = 10, 20
	confirmTimeout                  = 1500 * time.Millisecond
)

// guardPriority refuses to create, grow or move a preemption-capable pod outside its namespace's grant.
func (s *server) guardPriority(ctx context.Context, req *request[reviewedPod]) response {
	if req.SubResource != "" && req.SubResource != "resize" {
		return response{}
	}
	pod, attempt := policy.NewPod(req.Object.pod(req.Namespace)), policy.Attempt{ByNode: req.UserInfo.isNode()}
	if stored := req.stored(); stored != nil {
		attempt.Before = policy.NewPod(stored.pod(req.Namespace))
	}
	check := func(facts *policy.PriorityFacts) policy.GrantDecision {
		if !req.DryRun {
			facts.Exceeds = s.State.Ledger.Reserve
		}
		return policy.CheckGrant(pod, facts, attempt)
	}
	facts := s.State.PriorityFacts(req.Namespace)
	mode := facts.Priority.Mode
	if !s.View.Synced() {
		// With no quotas known, only a pod that needs no grant passes.
		if facts.Quotas = nil; check(&facts).Refuses(facts.Priority) {
			return response{refusal: "Spillway is starting, and cannot check this pod's grant yet. Try again."}
		}
		return response{}
	}
	d := check(&facts)
	if !d.Allowed() {
		d = check(new(s.confirmed(ctx, req.Namespace)))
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
	if mode == config.Warn {
		return response{warnings: []string{warning("Spillway would refuse this pod: " + d.Detail)}}
	}
	return response{refusal: d.Detail + ". " + d.Remedy(pod.Object)}
}

func (u *user) isNode() bool {
	return strings.HasPrefix(u.Username, "system:node:") && slices.Contains(u.Groups, "system:nodes")
}

// confirmed returns facts that include a grant or a class created a moment ago.
func (s *server) confirmed(ctx context.Context, namespace string) policy.PriorityFacts {
	if !s.confirms.Allow() {
		select {
		case <-time.After(watchLag):
		case <-ctx.Done():
		}
		return s.State.PriorityFacts(namespace)
	}
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	quotas, quotasErr := s.Client.CoreV1().ResourceQuotas(namespace).List(ctx, metav1.ListOptions{})
	classes, classesErr := s.Client.SchedulingV1().PriorityClasses().List(ctx, metav1.ListOptions{})
	facts := s.State.PriorityFacts(namespace)
	if err := errors.Join(quotasErr, classesErr); err != nil {
		klog.ErrorS(err, "Cannot confirm a refusal with the API server", "namespace", namespace)
		return facts
	}
	facts.Quotas, facts.Classes = pointers(quotas.Items), pointers(classes.Items)
	return facts
}

func pointers[T any](items []T) []*T {
	list := make([]*T, len(items))
	for i := range items {
		list[i] = &items[i]
	}
	return list
}
