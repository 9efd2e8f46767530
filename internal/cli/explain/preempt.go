package explain

import (
	"cmp"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/quantity"
)

// preempt finds room for a pod on a real node, as the scheduler would with no
// disruption budgets: it picks the node whose most important victim matters
// least, and then the one with the fewest. It returns "" if that helps nowhere.
func (r *run) preempt(pod *v1.Pod, request *capacity.Request) (node string, victims []resident) {
	priority := *pod.Spec.Priority
	if priority <= r.lowest || *pod.Spec.PreemptionPolicy == v1.PreemptNever || r.real.lacks(request) != "" {
		return "", nil
	}
	needs, ports := request.Resources(), hostPortsOf(pod)
	names, _ := r.real.empty.Candidates(request, math.MaxInt)
	slices.Sort(names)
	for _, name := range names {
		if !r.allows(name) {
			continue
		}
		found := r.hosts[name].victims(&needs, ports, priority)
		if len(found) > 0 && (node == "" || cmp.Or(cmp.Compare(found[0].priority, victims[0].priority), len(found)-len(victims)) < 0) {
			node, victims = name, found
		}
		if len(victims) == 1 && victims[0].priority == r.lowest {
			break // No node can do better.
		}
	}
	return node, victims
}

// victims returns the pods that must go for needs and ports to fit, the most important first, or nil.
func (h *host) victims(needs *capacity.Resources, ports hostPorts, priority int32) []resident {
	var lower, victims []resident
	used := *needs
	for i := range h.residents {
		switch p := &h.residents[i]; {
		case p.priority < priority:
			lower = append(lower, *p)
		case ports.heldBy(*p):
			return nil
		default:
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
	slices.SortFunc(lower, func(a, b resident) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.key.Namespace, b.key.Namespace), cmp.Compare(a.key.Name, b.key.Name))
	})
	for _, p := range lower {
		with := used
		if add(&with, &p.requests); fits(&with) && !ports.heldBy(p) {
			used = with
		} else {
			victims = append(victims, p)
		}
	}
	return victims
}

// bindByPreempting reports whether the pod got a node by evicting others.
func (r *run) bindByPreempting(pod *v1.Pod, request *capacity.Request) bool {
	node, victims := r.preempt(pod, request)
	if node == "" {
		return false
	}
	r.note("uncertain: the scheduler may choose other pods to preempt, and their replacements are not predicted unless they are in the input")
	r.bind(pod, node, victims)
	return true
}

// bindDisplacing binds a pod to a node that the index chose, which may have counted on the room of placeholders.
func (r *run) bindDisplacing(pod *v1.Pod, request *capacity.Request, node string) {
	var victims []resident
	if needs := request.Resources(); r.lowest < 0 {
		victims = r.hosts[node].victims(&needs, hostPortsOf(pod), 0)
	}
	r.bind(pod, node, victims)
}

func (r *run) bind(pod *v1.Pod, node string, victims []resident) {
	pod.Spec.NodeName = node
	for _, v := range victims {
		name := v.key.String()
		if v.run != nil {
			name = "a pod of " + v.run.workload.String()
		}
		r.victims = append(r.victims, name)
		r.evict(r.hosts[node], v)
	}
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
