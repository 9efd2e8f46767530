package explain

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cli/template"
	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file plays the controller of a workload that has pods already.

// deployed is what the cluster has of a workload to predict.
type deployed struct {
	// spec is nil if only its pods are at hand.
	spec      *template.Spec
	revisions sets.Set[string]
	// bound are its pods that have a node. Those that have none are only counted, and are placed anew.
	bound   []*v1.Pod
	pending int
}

// add reports whether a pod of the workload stays in the world.
func (d *deployed) add(pod *v1.Pod) bool {
	if pod.DeletionTimestamp != nil || workload.ReleasedHash(pod) != "" {
		return false
	}
	_, revision := workload.WithRevision(pod)
	d.revisions.Insert(revision)
	if pod.Spec.NodeName != "" {
		d.bound = append(d.bound, pod.DeepCopy())
	} else {
		d.pending++
	}
	return pod.Spec.NodeName != ""
}

func (r *run) isVirtual(pod *v1.Pod) bool { return r.hosts[pod.Spec.NodeName].virtual != nil }

func (r *run) residentOf(pod *v1.Pod) *resident {
	residents := r.hosts[pod.Spec.NodeName].residents
	if i := slices.IndexFunc(residents, func(p *resident) bool { return p.uid == pod.UID }); i >= 0 {
		return residents[i]
	}
	return nil
}

// remove takes the first n pods out of the world, and returns the rest.
func (r *run) remove(pods []*v1.Pod, n int) []*v1.Pod {
	n = min(max(n, 0), len(pods))
	for _, pod := range pods[:n] {
		if resident := r.residentOf(pod); resident != nil {
			terminating := *pod
			terminating.DeletionTimestamp = &metav1.Time{Time: r.now}
			r.state.SetPod(&terminating)
			r.evict(pod.Spec.NodeName, resident)
		}
	}
	return pods[n:]
}

// update takes a workload from the pods that it has to so many of the input's template.
func (r *run) update(d *deployed, replicas int) {
	// An earlier workload of the input may have preempted some. Those on virtual nodes go first, by their deletion cost.
	old := slices.DeleteFunc(d.bound, func(pod *v1.Pod) bool { return r.residentOf(pod) == nil })
	slices.SortFunc(old, func(a, b *v1.Pod) int {
		return cmp.Or(cmp.Compare(r.rank(a), r.rank(b)), cmp.Compare(a.Name, b.Name))
	})
	if r.workload.Kind == template.StatefulSet {
		old = r.scaleByOrdinal(old, replicas)
	}
	old = r.remove(old, len(old)-replicas)
	if d.spec != nil && !d.spec.RollingOut && len(d.revisions) == 1 && r.workload.SameTemplate(d.spec) {
		stay := "stay where they are"
		if len(old) == 1 {
			stay = "stays where it is"
		}
		r.note("it exists already, with this template: %s %s", term.Count(len(old), "pod"), stay)
		r.keep(old)
		r.create(replicas-len(old), nil)
		return
	}
	if d.spec == nil {
		r.note("uncertain: the Deployment itself is not at hand, so its template is taken to have changed")
	} else if len(d.revisions) > 1 {
		r.note("uncertain: a rollout is under way, and is played as if all of its pods were old")
	}
	r.note("it exists already: the prediction is for the end of a rollout that replaces its %s",
		term.Count(len(old), "pod"))
	r.roll(old, min(d.pending, replicas-len(old)), replicas)
	if burst := &r.Settings.Burst; r.result.Virtual > 0 && burst.MoveBack && burst.Mode == config.Enforce {
		r.note("after the rollout, burst.moveBack brings pods home as far as real room allows")
	}
}

// scaleByOrdinal removes a StatefulSet's pods beyond so many replicas, and returns the rest. It notes those it lacks.
func (r *run) scaleByOrdinal(pods []*v1.Pod, replicas int) (kept []*v1.Pod) {
	present := sets.New[int]()
	for _, pod := range pods {
		ordinal := r.workload.OrdinalOf(pod)
		if ordinal >= replicas {
			r.remove([]*v1.Pod{pod}, 1)
			continue
		}
		present.Insert(ordinal)
		kept = append(kept, pod)
	}
	for ordinal := range replicas {
		if !present.Has(ordinal) {
			r.missingOrdinals = append(r.missingOrdinals, ordinal)
		}
	}
	return kept
}

func (r *run) keep(pods []*v1.Pod) {
	for _, pod := range pods {
		r.recordPlaced(pod, r.isVirtual(pod))
		r.landed(pod)
	}
}

// rank is lowest for the pod that a scale-in takes first.
func (r *run) rank(pod *v1.Pod) int {
	if r.isVirtual(pod) {
		return math.MinInt
	}
	cost, _ := strconv.Atoi(pod.Annotations[v1.PodDeletionCost]) // zero is the default
	return cost
}

// roll replaces the old pods within the strategy's bounds. Every pod with a node becomes available, once the controller
// has done all that it can without that. The old pods that are pending go first.
func (r *run) roll(old []*v1.Pod, oldPending, replicas int) {
	surge, unavailable := r.workload.Surge(replicas), r.workload.Unavailable(replicas)
	var waiting []*trail
	var stalled []*v1.Pod
	created, available, neverRunning := 0, 0, 0
	// settleAll reports whether any of the waiting pods gets a node.
	settleAll := func(roomComes bool) bool {
		before := len(waiting)
		waiting = slices.DeleteFunc(waiting, func(t *trail) bool { return r.settleAndRecord(t, roomComes) })
		return len(waiting) < before
	}
	for len(old) > 0 {
		before := created - len(old) - oldPending
		for ; created < min(replicas, replicas+surge-len(old)-oldPending); created++ {
			pod := r.newReplica(created)
			if r.refusal(policy.NewPod(pod)) != "" {
				break
			}
			if g := r.createUnscheduled(pod); g != nil {
				if g.outcome == pending || g.outcome == refused {
					neverRunning++
				}
				continue
			}
			t := r.admit(pod, true)
			if !r.settleAndRecord(t, true) {
				waiting = append(waiting, t)
			}
		}
		spare := available + len(old) - (replicas - unavailable)
		oldPending = min(oldPending, max(-spare, 0))
		old = r.remove(old, spare)
		progress := settleAll(true) || created-len(old)-oldPending > before
		switch running := created - len(waiting) - neverRunning; {
		case progress:
		case available < running:
			available = running
		case settleAll(false): // with no sign of progress, the waiting pods spill
		default:
			r.note("the rollout stalls, with %s of the old template still running, which the counts include",
				term.Count(len(old), "pod"))
			replicas = min(replicas, replicas+surge-len(old)-oldPending)
			r.record(pending, "old", oldPending, func() string { return "they are of the old template" })
			stalled, old = old, nil
		}
	}
	settleAll(false)
	for _, t := range waiting {
		r.recordEnd(t)
	}
	r.create(replicas-created, nil)
	r.keep(stalled)
}

// settleAndRecord records a pod if it gets a node, and reports whether it does.
func (r *run) settleAndRecord(t *trail, roomComes bool) bool {
	bound := r.settle(t, roomComes)
	if bound {
		r.recordEnd(t)
		*t = trail{} // a list of waiting pods would keep several copies of each until all had been tried
	}
	return bound
}
