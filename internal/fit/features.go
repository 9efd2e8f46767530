package fit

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
		if anyDeclares {
			q.rules = append(q.rules, rule{kind: declaredFeature, nodes: nodes, name: name})
		} else { // the cluster may be too old to have this filter
			q.unmodelled = "a node feature, and no node declares any"
		}
	}
}

// UndeclaredFeature returns a feature that the pod needs and a node does not declare, whatever other nodes do.
func (r *Request) UndeclaredFeature(node *v1.Node) (Block, bool) {
	for _, name := range r.features {
		if !slices.Contains(node.Status.DeclaredFeatures, name) {
			return Block{Constraint: needsFeature + name, Nodes: 1}, true
		}
	}
	return Block{}, false
}

const needsFeature = "its need for the node feature "
