package admission

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/policy"
)

const (
	// A refusal is confirmed with the API server at this rate. Beyond it, the watch gets a moment to catch up instead.
	confirmsPerSecond, confirmBurst = 10, 20
	confirmTimeout                  = 1500 * time.Millisecond
	watchLag                        = 250 * time.Millisecond
)

// guardPriority refuses to create, grow or move a preemption-capable pod outside its namespace's grant.
func (s *server) guardPriority(ctx context.Context, req *request[reviewedPod]) response {
	pod := req.Object.pod(req.Namespace)
	attempt := policy.Attempt{ByNode: req.UserInfo.isNode(), Reserve: !req.DryRun}
	switch {
	case req.SubResource != "" && req.SubResource != "resize":
		return response{}
	case req.Operation == admissionv1.Update:
		attempt.Before = req.OldObject.pod(req.Namespace)
	}
	facts := s.State.PriorityFacts(pod.Namespace)
	mode := facts.Priority.Mode
	if !s.View.Synced() {
		// With no quotas, only what needs no grant passes.
		if facts.Quotas = nil; mode != config.Enforce || policy.Rule(pod, &facts, attempt).Allowed() {
			return response{}
		}
		return response{refusal: "Spillway is starting, and cannot check this pod's grant yet. Try again."}
	}
	ruling := policy.Rule(pod, &facts, attempt)
	if !ruling.Allowed() {
		facts = s.confirmed(ctx, pod.Namespace)
		ruling = policy.Rule(pod, &facts, attempt)
	}
	if !req.DryRun {
		s.Metrics.PriorityDecisions.WithLabelValues(string(ruling.Reason)).Inc()
	}
	if ruling.Allowed() {
		return response{}
	}
	if !req.DryRun {
		s.Metrics.Refusals.WithLabelValues(string(mode), string(ruling.Reason)).Inc()
		klog.InfoS("A pod is outside its grant", "mode", mode, "reason", ruling.Reason, "namespace", pod.Namespace,
			"workload", policy.WorkloadOf(pod), "priorityClass", pod.Spec.PriorityClassName)
	}
	if mode == config.Warn {
		return response{warnings: []string{warning("Spillway would refuse this pod: " + ruling.Detail)}}
	}
	return response{refusal: ruling.Detail + ". " + ruling.Remedy(pod)}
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
	facts.Quotas = pointers(quotas.Items)
	facts.Threshold = policy.Threshold(facts.Priority, pointers(classes.Items))
	return facts
}

func pointers[T any](items []T) []*T {
	list := make([]*T, len(items))
	for i := range items {
		list[i] = &items[i]
	}
	return list
}
