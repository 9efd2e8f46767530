package capacity

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/nodedeclaredfeatures/features"
	"k8s.io/component-helpers/nodedeclaredfeatures/types"
)

// This file mirrors the scheduler's NodeDeclaredFeatures filter: a node must declare each feature that a pod needs.

func featuresOf(pod *v1.Pod) (names []string) {
	info := &types.PodInfo{Spec: &pod.Spec}
	for _, f := range features.AllFeatures {
		if f.InferForScheduling(info) {
			names = append(names, f.Name())
		}
	}
	return names
}

func (x *Index) addFeatures(q *query, r *Request) {
	for _, name := range r.features {
		nodes, anyDeclares := make(bitset, x.words), false
		for slot := range x.present.all() {
			declared := x.slots[slot].features
			nodes.put(slot, slices.Contains(declared, name))
			anyDeclares = anyDeclares || len(declared) > 0
		}
		if !anyDeclares { // the cluster may be too old to have this filter
			nodes.or(x.real)
			q.unmodelled = "a node feature, and no node declares any"
		}
		q.rules = append(q.rules, rule{kind: declaredFeature, nodes: nodes, name: name})
	}
}
