package explain

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/tier"
)

// This file plays kube-scheduler, with and without the plugin.

// pluginProfile is the profile of config/scheduler.yaml.
const pluginProfile = "spillway-scheduler"

func (w *world) usesPlugin(pod *v1.Pod) bool {
	name := pod.Spec.SchedulerName
	return name != v1.DefaultSchedulerName && (name == pluginProfile || name == w.Settings.Burst.SchedulerName)
}

// chooseNode returns the node that a pod gets with no preemption but that of placeholders, or "".
func (w *world) chooseNode(p *policy.Pod, realNode string) string {
	nodes := w.openVirtual(p)
	if len(nodes) == 0 {
		return realNode
	}
	if w.usesPlugin(p.Object) {
		return cmp.Or(realNode, w.pluginsChoice(p, nodes))
	}
	nodes = slices.DeleteFunc(nodes, func(name string) bool { return w.capRefuses(p, name).Blocks() })
	if len(nodes) == 0 {
		return realNode
	}
	// Preferences outweigh free room. Between equals a virtual node wins, for its size.
	if realNode != "" {
		nodes = append(nodes, realNode)
	}
	preferred := tier.NodeAffinityOf(p.Object).PreferredDuringSchedulingIgnoredDuringExecution
	terms, err := nodeaffinity.NewPreferredSchedulingTerms(preferred)
	if err != nil {
		return nodes[0]
	}
	return slices.MaxFunc(nodes, func(a, b string) int {
		return cmp.Compare(terms.Score(w.hosts[a].node), terms.Score(w.hosts[b].node))
	})
}

// capRefuses returns the cap that refuses a pod's binding to a virtual node, if one does.
func (w *world) capRefuses(p *policy.Pod, node string) blocker.Blocker {
	v := w.hosts[node].virtual
	if v.Preset.Foreign || w.Settings.Priority.Exempts(p.Key.Namespace) { // the webhooks see neither
		return blocker.Blocker{}
	}
	return w.state.Bind(p, v, true, true)
}

func (w *world) pluginsChoice(p *policy.Pod, nodes []string) string {
	facts := w.state.Facts(p.Key.Namespace)
	if facts.Burst.Mode == config.Enforce {
		nodes = slices.DeleteFunc(nodes, func(name string) bool {
			return cmp.Or(policy.CheckPlaceholder(p, w.realNodes), policy.CheckNode(p, &facts, w.hosts[name].virtual)).Blocks()
		})
	}
	if len(nodes) == 0 {
		return ""
	}
	return slices.MinFunc(nodes, func(a, b string) int {
		return cmp.Compare(facts.Fleet.Preference(w.hosts[a].virtual), facts.Fleet.Preference(w.hosts[b].virtual))
	})
}

// realNode returns the one that the scheduler would most likely choose, or "".
func (w *world) realNode(p *policy.Pod) string {
	if w.lacks(p.Request) != "" {
		return ""
	}
	if !w.state.Fleet().Pools.Ordered() {
		return w.state.Room.Choose(p.Room)
	}
	// A preference for pools is taken to win, as the plugin's order does.
	return w.state.Room.Choose(p.Room.InOrder(policy.SchedulersOrder(p, new(w.state.Facts(p.Key.Namespace)))))
}

// lacks returns a resource that the pod asks for and no real node has, or "". The engine says Unknown for such a pod,
// as a DeviceClass might supply the resource. That is the rare case, so the prediction is that none does.
func (w *world) lacks(r *fit.Request) v1.ResourceName {
	for _, a := range r.Resources().Other {
		if !w.advertised.Has(a.Name) {
			return a.Name
		}
	}
	return ""
}

// openVirtual returns the virtual nodes that would take a pod as it is, those with the most room first.
func (w *world) openVirtual(p *policy.Pod) (nodes []string) {
	places := map[string]int64{}
	for _, v := range w.virtual {
		lacks := func(a fit.Amount) bool { return v.Allocatable.Get(a.Name) == 0 }
		if !v.ToleratedBy(p.Object) || slices.ContainsFunc(p.Request.Resources().Other, lacks) {
			continue
		}
		w.state.Room.Examine(p.Room, p.Request, w.state.Fleet().Rank(v), func(t *fit.Trial) {
			h := t.Host(v.Node.Name)
			places[h.Name()], _ = t.Places(h)
			if _, blocked := t.Blocks(h); places[h.Name()] > 0 && t.Allows(h) && !blocked {
				nodes = append(nodes, h.Name())
			}
		})
	}
	slices.SortStableFunc(nodes, func(a, b string) int { return cmp.Compare(places[b], places[a]) })
	return nodes
}

// schedule gives a pod a node if it can, by preempting if it must. It reports whether it did.
func (r *run) schedule(t *trail) bool {
	p := policy.NewPod(t.pod)
	if !t.turnedDown {
		t.realNode = r.realNode(p)
	}
	node := r.chooseNode(p, t.realNode)
	var victims []*resident
	switch {
	case node == "" && !t.turnedDown:
		node, victims = r.preempt(p)
	case node != "" && node == t.realNode: // the engine may have counted on the room of placeholders
		victims = r.victimsOn(node, p.Request, 0)
	}
	if node == "" {
		return false
	}
	r.bind(t, node, victims)
	return true
}

func (r *run) bind(t *trail, node string, victims []*resident) {
	for _, v := range victims {
		name := v.key.String()
		if v.run != nil {
			name = "a pod of " + v.run.workload.Qualified()
		}
		r.victims = append(r.victims, name)
		r.evict(node, v)
	}
	t.pod = r.change(t.pod, t.run, func(pod *v1.Pod) {
		pod.Spec.NodeName, pod.Status.Conditions, pod.Status.Phase = node, nil, v1.PodRunning
	})
}

var unschedulable = []v1.PodCondition{
	{Type: v1.PodScheduled, Status: v1.ConditionFalse, Reason: v1.PodReasonUnschedulable},
}

// turnDown marks a pod that has found no node.
func (w *world) turnDown(t *trail) {
	if fit.Unschedulable(t.pod) == nil {
		t.pod = w.change(t.pod, t.run, func(pod *v1.Pod) { pod.Status.Conditions = unschedulable })
	}
}
