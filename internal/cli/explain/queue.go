package explain

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// addQueue adds the cluster's pending pods, in the scheduler's order.
func (w *world) addQueue() {
	for name := range w.namespaces { // the input may have brought or changed them
		w.assumeOptIn(name)
	}
	slices.SortFunc(w.queued, policy.QueueOrder)
	for _, p := range w.queued {
		w.store(p.Object, nil)
	}
}

// playQueue lets the schedulers and the leader deal with those pods, and returns how many spills that takes.
func (w *world) playQueue() (spills int) {
	r, refused, unserved := &run{world: w}, sets.New[types.NamespacedName](), false
	for _, p := range w.queued {
		if fit.Unschedulable(p.Object) != nil && w.realNode(p) != "" {
			refused.Insert(p.Key)
		}
	}
	for _, p := range w.queued {
		switch pod := p.Object; {
		case fit.Unschedulable(pod) != nil, pod.DeletionTimestamp != nil, len(pod.Spec.SchedulingGates) > 0:
		case !w.isServed(p):
			unserved = true
		default:
			if t := (&trail{pod: pod}); !r.schedule(t) {
				w.turnDown(t)
			}
		}
	}
	if unserved { // what was held for them ends
		w.now = w.now.Add(timing.UnservedRoom)
		w.state.Expire(w.now)
	}
	for _, p := range source.Stranded(w.state) {
		if p.Object.Status.NominatedNodeName == "" {
			t := &trail{pod: p.Object, turnedDown: refused.Has(p.Key)}
			r.settle(t, false)
			spills += t.spills
		}
	}
	return spills
}

// isServed reports whether a scheduler is taken to run for a pod that none has tried.
func (w *world) isServed(p *policy.Pod) bool {
	name := workload.SchedulerOf(p.Object)
	return name == v1.DefaultSchedulerName || w.usesPlugin(p.Object) || w.now.Sub(p.Created) < timing.UnservedRoom
}

// assumeOptIn must come before a namespace's pods, or the state keeps too little of them to plan their moves.
func (w *world) assumeOptIn(name string) {
	if !w.AssumeOptIn || w.LeavesAlone(name) {
		return
	}
	if namespace, _ := w.state.Namespaces.Get("", name); !policy.OptedIn(namespace) {
		w.state.Namespaces.Set(optedIn(namespace, name))
	}
}
