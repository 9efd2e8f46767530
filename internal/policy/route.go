package policy

import (
	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/capacity"
)

// SchedulerFor returns the scheduler that a pod being created is routed to, or "" to leave it with its own. outranks
// reports whether a bound pod has a lower priority.
//
// A pod that could preempt stays with the default scheduler. That one does not see another's nominations, so it would
// refill the room that the pod had cleared, for ever. A gang's members must all have one scheduler.
func SchedulerFor(p *Pod, f *Facts, priority *PriorityFacts, outranks func(*capacity.Request) bool) string {
	pod := p.Object
	switch reason := Ineligible(pod, f); {
	case f.Burst.SchedulerName == "", reason != "" && reason != Gated,
		pod.Spec.SchedulerName != "" && pod.Spec.SchedulerName != v1.DefaultSchedulerName, pod.Spec.SchedulerName == f.Burst.SchedulerName,
		groupMark(pod) != "", Capable(pod, Threshold(priority.Priority, priority.Classes)), outranks(p.Request):
		return ""
	}
	return f.Burst.SchedulerName
}

// usesPlugin reports whether the pod's scheduler is known to run Spillway's plugin.
func usesPlugin(p *Pod, f *Facts) bool {
	return f.Burst.SchedulerName != "" && p.Object.Spec.SchedulerName == f.Burst.SchedulerName
}
