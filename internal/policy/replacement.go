package policy

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Replacement returns the pod that would take a pod's place, as far as that pod tells. It has not spilled.
func Replacement(pod *v1.Pod, fleet *tier.Fleet) *Pod {
	next := &v1.Pod{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
	next.UID, next.DeletionTimestamp, next.Spec.NodeName = "", nil, ""
	for _, key := range [...]string{names.AddedForDrain, names.AddedForSpread, names.AddedForPools} {
		next.Spec.Affinity = tier.Without(key, next)
	}
	if target := SpilledTo(pod); target != "" || pod.Annotations[names.PrefersReal] != "" {
		next.Spec.Tolerations = fleet.OwnTolerations(pod, target)
		next.Spec.Affinity = fleet.OwnAffinity(next)
		next.Labels = maps.Clone(pod.Labels)
		delete(next.Labels, names.Spilled)
	}
	return withoutPools(NewPod(next))
}

// openedReplacement is Replacement with the tolerations of the pools that it may use, which it returns too.
func openedReplacement(pod *v1.Pod, fleet *tier.Fleet, namespace *v1.Namespace) (*Pod, fit.Pools) {
	next := Replacement(pod, fleet)
	usable := usablePools(next.Object, fleet.Pools)
	return withPoolTolerations(next, fleet.Pools.Tolerations(whitelisted(namespace, fleet.Pools, usable))), usable
}

// ReplacementRequest returns what to hold room for, once a pod has been released for a move.
func ReplacementRequest(pod *v1.Pod, move *workload.Move, fleet *tier.Fleet, namespace *v1.Namespace) *room.Request {
	next, usable := openedReplacement(pod, fleet, namespace)
	order := fit.Order{First: cmp.Or(fleet.Pools.Named(move.Pools), usable)}
	return inDomains(next, move.Domains, fleet).Room.InOrder(order)
}

// inDomains returns a replacement that keeps to the domains which its move was planned for. The scheduler still counts
// the old pod, so it might choose one that breaks the spread once that has gone. A single node is only preferred, or no
// autoscaler could ever remove it.
func inDomains(p *Pod, domains map[string]string, fleet *tier.Fleet) *Pod {
	var zones v1.NodeSelectorTerm
	var prefer []v1.PreferredSchedulingTerm
	for _, key := range slices.Sorted(maps.Keys(domains)) {
		in := []v1.NodeSelectorRequirement{{Key: key, Operator: v1.NodeSelectorOpIn, Values: []string{domains[key]}}}
		if key == v1.LabelHostname {
			prefer = []v1.PreferredSchedulingTerm{{Weight: 100, Preference: v1.NodeSelectorTerm{MatchExpressions: in}}}
		} else {
			zones.MatchExpressions = append(zones.MatchExpressions, in...)
		}
	}
	var require []v1.NodeSelectorTerm
	if zones.MatchExpressions != nil {
		require = append(require, zones)
	}
	if fleet.Pools.Ordered() { // it may move again
		require = tier.Added(names.AddedForSpread, require)
	}
	return p.narrowed(prefer, require)
}

// wasEdited reports whether a pod's spec has changed since its creation, as by a resize. A rescue changes it too.
func wasEdited(pod *v1.Pod) bool {
	ours := int64(timesOpened(pod))
	if pod.Annotations[names.Rescued] != "" {
		ours++
	}
	return pod.Generation > 1+ours
}

// sizedAsNew returns a pod with the resources that its template and its namespace's LimitRanges give a new one. What
// webhooks have added stays, but for their changes to those resources.
func sizedAsNew(pod *v1.Pod, template *v1.PodSpec, ranges []*v1.LimitRange) *v1.Pod {
	sized := pod.DeepCopy()
	if template.Resources != nil {
		sized.Spec.Resources = template.Resources
	}
	for c := range quantity.Containers(sized) {
		for own := range quantity.Containers(&v1.Pod{Spec: *template}) {
			if own.Name == c.Name {
				c.Resources = *own.Resources.DeepCopy()
				c.Resources.Requests = quantity.WithDefaults(c.Resources.Requests, c.Resources.Limits)
			}
		}
	}
	for _, r := range ranges {
		quantity.ApplyLimitRange(sized, r)
	}
	return sized
}
