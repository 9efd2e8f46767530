package explain

import (
	"slices"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// addQueue adds the cluster's pending pods. In the scheduler's order, they claim what room the bound ones leave.
// With rescue, it applies the controller's plan to the others, and returns how many of them spill.
func (w *world) addQueue(rescue bool) (rescued int) {
	slices.SortFunc(w.queue, policy.QueueOrder)
	r := &run{world: w}
	var batch []policy.Rescue
	for _, p := range w.queue {
		room := w.room(p)
		if rescue && w.Settings.Burst.Mode == config.Enforce && r.needsRescue(p, room.Verdict) {
			batch = append(batch, policy.Rescue{Pod: p, Room: room, Timing: policy.AfterEveryWait(p)})
			w.addPod(p.Object, nil)
		} else {
			w.addPod(source.Slim(p.Object), nil)
		}
	}
	w.queue = nil
	rescued, batch = r.applyPlan(batch)
	for len(batch) > 0 {
		_, batch = r.applyPlan(batch)
	}
	return rescued
}

// needsRescue reports whether a pending pod may spill, and the scheduler will find no real node for it.
func (r *run) needsRescue(p *policy.Pod, verdict capacity.Verdict) bool {
	facts, failed := r.state.Facts(p.Key.Namespace), capacity.Unschedulable(p.Object) != nil
	if policy.Ineligible(p.Object, &facts) != "" || p.Object.DeletionTimestamp != nil ||
		verdict == capacity.Fits || !failed && (verdict == capacity.Unknown || p.Target != "") {
		return false
	}
	node, _ := r.preempt(p)
	return node == ""
}

// applyPlan spills what the plan says. It returns how many, and those that found no node and may try another target.
func (r *run) applyPlan(batch []policy.Rescue) (spilled int, again []policy.Rescue) {
	for _, step := range policy.PlanRescues(batch, r.state.Facts) {
		if step.Action != policy.Spill {
			continue
		}
		spilled++
		p := step.Spilled(step.Pod)
		if p.Object.Spec.NodeName = r.pickVirtual(p); p.Object.Spec.NodeName == "" {
			again = append(again, policy.Rescue{Pod: p, Room: step.Room, Timing: policy.AfterEveryWait(p)})
		}
		r.addPod(p.Object, nil)
	}
	return spilled, again
}
