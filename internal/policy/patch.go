package policy

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/jsonpatch"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/tier"
)

// Patch returns what Place has changed in a pod, for the API server. It touches nothing else, since a review does not
// decode the whole pod.
func Patch(before, after *v1.Pod) (p jsonpatch.Patch) {
	if before == after {
		return nil
	}
	if before.Spec.SchedulerName != after.Spec.SchedulerName {
		p.Add("/spec/schedulerName", after.Spec.SchedulerName)
	}
	patchTolerations(&p, before.Spec.Tolerations, after.Spec.Tolerations)
	patchKeys(&p, "/metadata/labels", before.Labels, after.Labels)
	patchKeys(&p, "/metadata/annotations", before.Annotations, after.Annotations)
	for i, c := range after.Spec.TopologySpreadConstraints {
		if !ptr.Equal(c.NodeAffinityPolicy, before.Spec.TopologySpreadConstraints[i].NodeAffinityPolicy) {
			p.Add(fmt.Sprintf("/spec/topologySpreadConstraints/%d/nodeAffinityPolicy", i), c.NodeAffinityPolicy)
		}
	}
	switch was, is := before.Spec.Affinity, after.Spec.Affinity; {
	case was == is:
	case was == nil:
		p.Add("/spec/affinity", is)
	case was.NodeAffinity == nil, tier.HasAdded(names.AddedForPools, before):
		p.Add("/spec/affinity/nodeAffinity", is.NodeAffinity)
	default:
		patchNodeAffinity(&p, was.NodeAffinity, is.NodeAffinity)
	}
	return p
}

// patchTolerations takes a list that has either grown at its end, or lost some.
func patchTolerations(p *jsonpatch.Patch, before, after []v1.Toleration) {
	if len(after) >= len(before) {
		jsonpatch.Extend(p, "/spec/tolerations", before, after)
		return
	}
	for i, t := range slices.Backward(before) {
		if !slices.Contains(after, t) {
			p.Remove(fmt.Sprintf("/spec/tolerations/%d", i))
		}
	}
}

func patchNodeAffinity(p *jsonpatch.Patch, before, after *v1.NodeAffinity) {
	const required = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution"
	jsonpatch.Extend(p, "/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution",
		before.PreferredDuringSchedulingIgnoredDuringExecution, after.PreferredDuringSchedulingIgnoredDuringExecution)
	was, is := before.RequiredDuringSchedulingIgnoredDuringExecution, after.RequiredDuringSchedulingIgnoredDuringExecution
	switch was {
	case is:
	case nil:
		p.Add(required, is)
	default:
		for i, term := range was.NodeSelectorTerms {
			path := fmt.Sprintf("%s/nodeSelectorTerms/%d", required, i)
			jsonpatch.Extend(p, path+"/matchExpressions", term.MatchExpressions, is.NodeSelectorTerms[i].MatchExpressions)
			jsonpatch.Extend(p, path+"/matchFields", term.MatchFields, is.NodeSelectorTerms[i].MatchFields)
		}
		jsonpatch.Extend(p, required+"/nodeSelectorTerms", was.NodeSelectorTerms, is.NodeSelectorTerms)
	}
}

func patchKeys(p *jsonpatch.Patch, path string, before, after map[string]string) {
	for key := range before {
		if _, kept := after[key]; !kept {
			p.RemoveKeys(path, before, key)
		}
	}
	var changed []jsonpatch.Entry
	for key, value := range after {
		if old, ok := before[key]; !ok || old != value {
			changed = append(changed, jsonpatch.Entry{Key: key, Value: value})
		}
	}
	slices.SortFunc(changed, func(a, b jsonpatch.Entry) int { return cmp.Compare(a.Key, b.Key) })
	p.SetKeys(path, before, changed...)
}
