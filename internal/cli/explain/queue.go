package explain

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// addQueue adds the cluster's pending pods, oldest first. They claim what room the bound ones leave, as they do
// in the webhook. With rescue, those that Spillway would spill do so, and it returns how many.
func (w *world) addQueue(rescue bool) (rescued int) {
	slices.SortFunc(w.queue, func(a, b *v1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	r := &run{world: w}
	for _, pod := range w.queue {
		if rescue && r.rescue(pod) {
			rescued++
		}
		w.addPod(source.Slim(pod), nil)
	}
	w.queue = nil
	return rescued
}

// rescue spills a pending pod of the cluster, if Spillway would once every wait is over.
func (r *run) rescue(pod *v1.Pod) bool {
	facts := r.state.Facts(pod.Namespace)
	if facts.Burst.Mode != config.Enforce || policy.Ineligible(pod, &facts) != "" {
		return false
	}
	request := capacity.NewRequest(pod)
	verdict := r.state.Index.Try(&request)[0].Verdict
	if verdict == capacity.Fits || verdict == capacity.Unknown && capacity.Unschedulable(pod) == nil {
		return false
	}
	d := policy.Decide(pod, &facts, settled(verdict))
	if d.Action != policy.Spill {
		return false
	}
	defaultPriority(pod)
	if node, _ := r.preempt(pod, &request); node != "" {
		return false
	}
	r.spill(pod, &request, &d, "")
	return true
}
