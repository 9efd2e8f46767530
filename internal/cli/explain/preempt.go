package explain

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// preempt finds room for a pod on a real node, as the scheduler would with no
// disruption budgets: it picks the node whose most important victim matters
// least, and then the one with the fewest. It returns "" if that helps nowhere.
func (r *run) preempt(p *policy.Pod) (node string, victims []*resident) {
	priority := corev1helpers.PodPriority(p.Object)
	if priority <= r.lowest || fit.NeverPreempts(p.Object) || r.lacks(p.Request) != "" {
		return "", nil
	}
	node = r.ranking.Least(p.Request, func(node string) fit.Harm {
		found := r.victimsOn(node, p.Request, priority)
		if len(found) == 0 {
			return fit.Harm{}
		}
		return fit.Harm{Priority: found[0].priority, Victims: len(found)}
	})
	if node == "" {
		return "", nil
	}
	r.note("uncertain: the scheduler may choose other pods to preempt, " +
		"and their replacements are not predicted unless they are in the input")
	return node, r.victimsOn(node, p.Request, priority)
}

// victimsOn returns the pods below a priority that must go for a request to fit, the most important first, or nil.
func (w *world) victimsOn(node string, request *fit.Request, priority int32) (victims []*resident) {
	var lower []*resident
	for _, p := range w.hosts[node].residents {
		if p.priority < priority {
			lower = append(lower, p)
		}
	}
	if len(lower) == 0 {
		return nil
	}
	slices.SortFunc(lower, func(a, b *resident) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.key.Namespace, b.key.Namespace),
			cmp.Compare(a.key.Name, b.key.Name))
	})
	evictable := make([]*fit.Bound, len(lower))
	for i := range lower {
		evictable[i] = w.state.Room.Bound(lower[i].key)
	}
	positions, _ := w.state.Room.First.Victims(request, node, evictable)
	for _, i := range positions {
		victims = append(victims, lower[i])
	}
	return victims
}

func (w *world) evict(node string, victim *resident) {
	w.ranking.Changed(node)
	h := w.hosts[node]
	h.residents = slices.DeleteFunc(h.residents, func(p *resident) bool { return p == victim })
	pod := &v1.Pod{}
	pod.Namespace, pod.Name, pod.UID = victim.key.Namespace, victim.key.Name, victim.uid
	w.state.DeletePod(pod)
	w.quotaUse.Delete(pod.Namespace, pod.UID)
	if victim.run != nil {
		w.evicted = append(w.evicted, victim)
	}
}
