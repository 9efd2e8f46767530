package policy

import (
	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/workload"
)

// route returns a pod that is being created, with the scheduler that it is routed to. It keeps that for good, so the
// scheduler must be running.
//
// A pod that could preempt stays with the default scheduler. That one does not see another's nominations, so it would
// refill the room that the pod had cleared, for ever. A gang's members must all have one scheduler. While a shadow
// is bound, every ordinary pod could preempt, and so none is routed.
func route(p *Pod, f *Facts, a Attempt) *Pod {
	pod, name := p.Object, f.Burst.SchedulerName
	switch {
	case name == "", a.SchedulerDown, !f.mayEverSpill(p):
		return p
	case pod.Spec.SchedulerName == name, workload.SchedulerOf(pod) != v1.DefaultSchedulerName:
		return p
	case workload.GroupMark(pod) != "", Capable(pod, f.Grants.threshold()), f.Room.Fit.Outranks(p.Request):
		return p
	}
	routed := *pod
	routed.Spec.SchedulerName = name
	return NewPod(&routed)
}

// usesPlugin reports whether the pod's scheduler is known to run Spillway's plugin.
func usesPlugin(p *Pod, f *Facts) bool {
	return f.Burst.SchedulerName != "" && p.Object.Spec.SchedulerName == f.Burst.SchedulerName
}
