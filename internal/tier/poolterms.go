package tier

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/spillway-k8s/spillway/internal/fit"
)

// This file turns sets of pools into node affinity, and reads a pod's own for what it says about pools.

// mostTerms bounds what a pod is given. To rule a pool out takes a term for each requirement of its selector.
const mostTerms = 32

type requirements = []v1.NodeSelectorRequirement

func asNodeRequirement(r labels.Requirement) v1.NodeSelectorRequirement {
	operator := v1.NodeSelectorOpIn
	switch r.Operator() {
	case selection.NotEquals, selection.NotIn:
		operator = v1.NodeSelectorOpNotIn
	case selection.Exists:
		operator = v1.NodeSelectorOpExists
	case selection.DoesNotExist:
		operator = v1.NodeSelectorOpDoesNotExist
	}
	return v1.NodeSelectorRequirement{Key: r.Key(), Operator: operator, Values: r.Values().List()}
}

// meets takes a comparison of numbers as met by any node that has the label.
func meets(labels map[string]string, r v1.NodeSelectorRequirement) bool {
	value, has := labels[r.Key]
	switch r.Operator {
	case v1.NodeSelectorOpIn:
		return has && slices.Contains(r.Values, value)
	case v1.NodeSelectorOpNotIn:
		return !has || !slices.Contains(r.Values, value)
	case v1.NodeSelectorOpDoesNotExist:
		return !has
	}
	return has
}

var opposites = map[v1.NodeSelectorOperator]v1.NodeSelectorOperator{
	v1.NodeSelectorOpIn: v1.NodeSelectorOpNotIn, v1.NodeSelectorOpNotIn: v1.NodeSelectorOpIn,
	v1.NodeSelectorOpExists: v1.NodeSelectorOpDoesNotExist, v1.NodeSelectorOpDoesNotExist: v1.NodeSelectorOpExists,
}

func opposite(r v1.NodeSelectorRequirement) v1.NodeSelectorRequirement {
	r.Operator = opposites[r.Operator]
	return r
}

// canBeMet reports whether any node could meet all of the requirements.
func canBeMet(all requirements) bool {
	for _, r := range all {
		fails := func(labels map[string]string) bool {
			return slices.ContainsFunc(all, func(o v1.NodeSelectorRequirement) bool {
				return o.Key == r.Key && !meets(labels, o)
			})
		}
		suits := func(value string) bool { return !fails(map[string]string{r.Key: value}) }
		switch r.Operator {
		case v1.NodeSelectorOpIn:
			if !slices.ContainsFunc(r.Values, suits) {
				return false
			}
		case v1.NodeSelectorOpDoesNotExist:
			if fails(nil) {
				return false
			}
		}
	}
	return true
}

// marksInUse returns those of the preset's labels.
func (all Pools) marksInUse(p *Pool) requirements {
	return slices.DeleteFunc(slices.Clone(p.marks), func(r v1.NodeSelectorRequirement) bool {
		return !all.inUse.Has(r.Key)
	})
}

// matching returns alternatives of which a node that matches a pool meets one.
func (all Pools) matching(p *Pool) (terms []requirements) {
	if p.marks == nil {
		return []requirements{p.selector}
	}
	marks := all.marksInUse(p)
	if len(marks) == 0 { // the pool's first node may have any
		marks = p.marks
	}
	for _, mark := range marks {
		terms = append(terms, append(requirements{mark}, p.selector...))
	}
	return terms
}

// notMatching is the opposite of matching.
func (all Pools) notMatching(p *Pool) (terms []requirements) {
	var noMark requirements
	for i, mark := range p.marks {
		// Karpenter may be about to add its first node. It would give that any other label that is named here.
		if i == 0 || all.inUse.Has(mark.Key) {
			noMark = append(noMark, opposite(mark))
		}
	}
	if noMark != nil {
		terms = append(terms, noMark)
	}
	for _, r := range p.selector {
		terms = append(terms, requirements{opposite(r)})
	}
	return terms
}

// alternatives returns terms of which just the nodes of some pools meet one. It reports false if that takes too many.
func (all Pools) alternatives(pools fit.Pools) (terms []requirements, ok bool) {
	for rank := range pools.All {
		own := all.matching(all.List[rank])
		for earlier := range (fit.PoolsBefore(rank) &^ pools).All {
			var product []requirements
			for _, term := range own {
				for _, other := range all.notMatching(all.List[earlier]) {
					if both := slices.Concat(term, other); canBeMet(both) {
						product = append(product, both)
					}
				}
			}
			if own = product; len(own) > mostTerms {
				return nil, false
			}
		}
		terms = append(terms, own...)
	}
	return terms, len(terms) <= mostTerms
}

// Terms returns alternatives that the nodes of some pools meet one of, and no other real node does. It returns none if
// that is every node or no node, or would take too many.
func (all Pools) Terms(pools fit.Pools) (terms []v1.NodeSelectorTerm) {
	alternatives, ok := all.alternatives(pools)
	if !ok || slices.ContainsFunc(alternatives, func(r requirements) bool { return len(r) == 0 }) {
		return nil
	}
	for _, each := range alternatives {
		terms = append(terms, v1.NodeSelectorTerm{MatchExpressions: each})
	}
	return terms
}

// goesBy reports whether a label has a part in telling the pools apart.
func (all Pools) goesBy(r v1.NodeSelectorRequirement) bool {
	same := func(o v1.NodeSelectorRequirement) bool { return o.Key == r.Key }
	return slices.ContainsFunc(all.List, func(p *Pool) bool {
		return slices.ContainsFunc(p.selector, same) || slices.ContainsFunc(p.marks, same)
	})
}

// PreferredBy reports whether a pod's own preferred affinity goes by a label of the pools.
func (all Pools) PreferredBy(pod *v1.Pod) bool {
	return slices.ContainsFunc(NodeAffinityOf(pod).PreferredDuringSchedulingIgnoredDuringExecution,
		func(t v1.PreferredSchedulingTerm) bool {
			return slices.ContainsFunc(t.Preference.MatchExpressions, all.goesBy)
		})
}

// SelectedBy returns the pools that a pod's node selector and required affinity do not rule out.
func (all Pools) SelectedBy(pod *v1.Pod) fit.Pools {
	var always requirements
	for key, value := range pod.Spec.NodeSelector {
		always = append(always, v1.NodeSelectorRequirement{Key: key, Operator: v1.NodeSelectorOpIn, Values: []string{value}})
	}
	own := []v1.NodeSelectorTerm{{}}
	if required := NodeAffinityOf(pod).RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		own = required.NodeSelectorTerms
	}
	var selected fit.Pools
	for _, term := range own {
		about := slices.DeleteFunc(slices.Concat(always, term.MatchExpressions),
			func(r v1.NodeSelectorRequirement) bool { return !all.goesBy(r) })
		if len(about) == 0 || len(own) > mostTerms || size(about) > mostTerms {
			return all.All()
		}
		selected |= all.Where(func(p *Pool) bool {
			alternatives, ok := all.alternatives(fit.OnePool(p.Rank))
			return !ok || slices.ContainsFunc(alternatives, func(r requirements) bool {
				return canBeMet(slices.Concat(r, about))
			})
		})
	}
	return selected
}

func size(all requirements) (n int) {
	for _, r := range all {
		n += max(len(r.Values), 1)
	}
	return n
}
