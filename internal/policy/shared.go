package policy

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// Tolerations name taints, not targets. Where targets share a taint, spilling to one opens the others, and the
// stock scheduler may pick any of them. This file keeps a pod off those where it must not land.

// closeOthers looks at the other nodes that a spill's tolerations would open. At admission, it lists those to
// rule out by affinity. A pod's affinity cannot change later, so for a rescue such a node is an obstacle.
func (c *candidate) closeOthers(d *Decision, rescue bool) Obstacle {
	plugin := c.facts.Burst.SchedulerName != "" && c.pod.Spec.SchedulerName == c.facts.Burst.SchedulerName
	for _, v := range c.facts.Fleet.Nodes {
		if v.Opens(c.pod) || !c.reaches(v, d.Tolerations) {
			continue
		}
		if plugin { // it applies Bars to each node, but a scheduler does not see pods that have failed for good
			if !rescue && v.Target != nil && c.failing(v.Target).Reason != "" {
				d.avoid = append(d.avoid, v.Node.Name)
			}
			continue
		}
		field := v.Limits.Obstacle(c.subjectOn(d.Target))
		if field == "" && v.Target == d.Target {
			continue
		}
		d.shared = true
		if !rescue {
			if field != "" || v.Target == nil || v.Target.Cap != nil || c.failing(v.Target).Reason != "" {
				d.avoid = append(d.avoid, v.Node.Name)
			}
			continue
		}
		const remedy = " (give each target a taint of its own)"
		if field != "" {
			return Obstacle{Unsupported, fmt.Sprintf("its tolerations also open the node %s, which cannot run %s", v.Node.Name, field) + remedy}
		}
		if _, o := c.capped(v); o.Reason == CapReached && v.Target != nil && v.Target.Cap != nil {
			return Obstacle{CapReached, fmt.Sprintf("its tolerations also open the node %s, and %s", v.Node.Name, o.Detail) + remedy}
		}
	}
	return Obstacle{}
}

// reaches reports whether the scheduler could put the pod on a node once it had these further tolerations.
func (c *candidate) reaches(v *VirtualNode, added []v1.Toleration) bool {
	_, closed := untolerated(v, c.pod.Spec.Tolerations, added)
	return !closed && c.selects(v)
}

// Unrunnable returns the virtual nodes that a spilled pod can reach and that cannot run it. There are some only
// if the pod changed after it spilled, as when a later webhook adds a container that needs NET_ADMIN.
func Unrunnable(pod *v1.Pod, f *Facts) []string {
	c := newCandidate(pod, f)
	var nodes []string
	for _, v := range f.Fleet.Nodes {
		if c.reaches(v, nil) && v.Limits.Obstacle(&c.subject) != "" {
			nodes = append(nodes, v.Node.Name)
		}
	}
	return nodes
}

// PendingShare returns what a spilled pod counts against caps until it is bound, with the tolerations in added
// as if it had them. It counts on every target where it could land. One that can land on none, such as a pod
// with a copied annotation, counts for nothing.
func PendingShare(pod *v1.Pod, demand *Demand, fleet *Fleet, added []v1.Toleration) (share Share, ok bool) {
	if len(pod.Spec.SchedulingGates) > 0 {
		return share, false
	}
	c := &candidate{pod: pod, affinity: nodeaffinity.GetRequiredNodeAffinity(pod)}
	for _, v := range fleet.Nodes {
		switch {
		case !c.reaches(v, added) || demand.exceeds(v) != "":
		case !ok:
			share, ok = demand.On(v), true
		case v.TargetName() != share.Target && !slices.Contains(share.also, v.TargetName()):
			share.also = append(share.also, v.TargetName())
		}
	}
	return share, ok
}
