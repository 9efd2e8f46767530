package explain

import (
	"cmp"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/quantity"
)

// preempt makes room for a pod on a real node, as the scheduler would with no
// disruption budgets: it picks the node whose most important victim matters
// least, and then the one with the fewest. It returns "" if that helps nowhere.
func (r *run) preempt(pod *v1.Pod, request *capacity.Request) (node string, victims []resident) {
	priority := *pod.Spec.Priority
	if priority <= r.lowest || *pod.Spec.PreemptionPolicy == v1.PreemptNever || r.real.lacks(request) != "" {
		return "", nil
	}
	needs := request.Resources()
	names, _ := r.real.empty.Candidates(request, math.MaxInt)
	slices.Sort(names)
	for _, name := range names {
		if !r.allows(name) {
			continue
		}
		found := r.hosts[name].victims(&needs, priority)
		if len(found) > 0 && (node == "" || cmp.Or(cmp.Compare(found[0].priority, victims[0].priority), len(found)-len(victims)) < 0) {
			node, victims = name, found
		}
		if len(victims) == 1 && victims[0].priority == r.lowest {
			break // No node can do better.
		}
	}
	for _, v := range victims {
		r.evict(r.hosts[node], v)
	}
	return node, victims
}

// victims returns the pods that must go for needs to fit, the most important first, or nil.
func (h *host) victims(needs *capacity.Resources, priority int32) []resident {
	var lower, victims []resident
	used := *needs
	for i := range h.residents {
		if p := &h.residents[i]; p.priority < priority {
			lower = append(lower, *p)
		} else {
			add(&used, &p.requests)
		}
	}
	fits := func(used *capacity.Resources) bool {
		for name := range needs.All() {
			if used.Get(name) > h.allocatable.Get(name) {
				return false
			}
		}
		return true
	}
	if !fits(&used) {
		return nil
	}
	slices.SortStableFunc(lower, func(a, b resident) int { return cmp.Compare(b.priority, a.priority) })
	for _, p := range lower {
		with := used
		if add(&with, &p.requests); fits(&with) {
			used = with
		} else {
			victims = append(victims, p)
		}
	}
	return victims
}

func (w *world) evict(h *host, victim resident) {
	h.residents = slices.DeleteFunc(h.residents, func(p resident) bool { return p.uid == victim.uid })
	pod := &v1.Pod{}
	pod.Namespace, pod.Name, pod.UID = victim.key.Namespace, victim.key.Name, victim.uid
	w.state.DeletePod(pod)
	w.quotaUse.Delete(pod.Namespace, pod.UID)
	if victim.run != nil {
		victim.run.apart.count(h.node, -1)
		w.evicted = append(w.evicted, victim)
	}
}

func add(to, more *capacity.Resources) {
	for name, amount := range more.All() {
		to.Set(name, quantity.Add(to.Get(name), amount))
	}
}

func sum(residents []resident) (total capacity.Resources) {
	for i := range residents {
		add(&total, &residents[i].requests)
	}
	return total
}
