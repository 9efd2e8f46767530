package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// choose tries the targets in order.
func choose(p *Pod, f *Facts, t Timing) Decision {
	held := Decision{Action: Hold, Reason: NoVirtualNode}
	var details []string
	tolerated := false
	for _, target := range f.Fleet.Targets {
		if len(f.Fleet.Of(target)) == 0 {
			continue
		}
		d, capped, obstacle := try(p, f, target, t.Rescue)
		switch {
		case obstacle.Reason == BadCap:
			return Decision{Action: Hold, Reason: BadCap, Detail: obstacle.Detail}
		case obstacle.Reason != "":
			details = append(details, "target "+target.Name+": "+obstacle.Detail)
			if held.Reason != CapReached { // the one that the pod's owner can most readily act on
				held.Reason = obstacle.Reason
			}
		case len(d.Tolerations) == 0:
			if tolerated = true; t.SinceSpill < NextTargetAfter {
				return Decision{Action: Stay, Reason: Tolerates}
			}
		case t.Rescue:
			d.Reason = Unschedulable
			return d
		case capped:
			return Decision{Action: Wait, Reason: LeftToLeader, Detail: "a cap applies, and one replica alone can keep its count exact"}
		default:
			d.Reason = NoRealRoom
			return d
		}
	}
	if tolerated {
		return Decision{Action: Stay, Reason: Tolerates}
	}
	held.Detail = cmp.Or(strings.Join(details, "; "), "no target has a virtual node")
	return held
}

// try returns the spill to one target and whether a cap applies to it, or else the obstacle.
func try(p *Pod, f *Facts, target *Target, rescue bool) (d Decision, capped bool, obstacle Obstacle) {
	d, obstacle = Decision{Action: Spill, Target: target}, Obstacle{NoVirtualNode, "none of its nodes is ready"}
	var first *VirtualNode
	for _, v := range f.Fleet.Of(target) {
		if !v.Ready {
			continue
		}
		if detail := v.unfitFor(p, f); detail != "" {
			obstacle = Obstacle{Unsupported, detail}
			continue
		}
		first, d.Tolerations = cmp.Or(first, v), appendLacking(d.Tolerations, p.Object, v)
	}
	if first == nil {
		return d, false, obstacle
	}
	if obstacle = cmp.Or(checkRoom(p, f, target), steer(&d, p, f, rescue), checkFailures(p, f, target)); obstacle.Reason == "" {
		capped, obstacle = checkCaps(p, f, first, Used.All)
	}
	return d, capped, obstacle
}

// checkRoom sets a target's use against all of its nodes together.
func checkRoom(p *Pod, f *Facts, target *Target) Obstacle {
	for _, name := range [...]v1.ResourceName{v1.ResourcePods, v1.ResourceCPU, v1.ResourceMemory} {
		var room int64
		for _, v := range f.Fleet.Of(target) { // Include unready nodes, because their pods still count.
			room = quantity.Add(room, v.Allocatable.Get(name))
		}
		if needs := p.requests.Get(name); needs > 0 && quantity.Add(f.Use.Of(TargetScope(target.Name), name, p.UID).All(), needs) > room {
			return Obstacle{TargetFull, fmt.Sprintf("its nodes have too little %s left", name)}
		}
	}
	return Obstacle{}
}

// appendLacking appends the node's tolerations that neither the pod nor list has, unless the pod needs none.
func appendLacking(list []v1.Toleration, pod *v1.Pod, v *VirtualNode) []v1.Toleration {
	if v.ToleratedBy(pod) {
		return list
	}
	for _, t := range v.tolerations {
		same := func(o v1.Toleration) bool { return o.MatchToleration(&t) }
		if !slices.ContainsFunc(list, same) && !slices.ContainsFunc(pod.Spec.Tolerations, same) {
			list = append(list, t)
		}
	}
	return list
}
