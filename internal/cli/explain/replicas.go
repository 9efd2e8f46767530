package explain

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/template"
)

// This file says how many replicas a workload comes to.

// autoscalers holds the cluster's and the input's. The one that is added last counts.
type autoscalers map[types.NamespacedName]*template.Autoscaler

func wantAutoscalers(namespaces sets.Set[string]) source.Want {
	return source.Want{Kind: template.HorizontalPodAutoscaler, Optional: true, In: sets.List(namespaces)}
}

func (all autoscalers) add(obj manifest.Object) {
	a := template.AutoscalerOf(obj)
	if a != nil {
		all[types.NamespacedName{Namespace: a.Namespace, Name: a.Name}] = a
	}
}

// of returns those that scale a workload, sorted by name.
func (all autoscalers) of(each *template.Spec) (found []*template.Autoscaler) {
	for _, a := range all {
		if a.Scales(each) {
			found = append(found, a)
		}
	}
	slices.SortFunc(found, func(a, b *template.Autoscaler) int { return cmp.Compare(a.Name, b.Name) })
	return found
}

// noteStrayAutoscalers names those of the input that may add pods which no result shows.
func noteStrayAutoscalers(c *source.Cluster, objects []manifest.Object, workloads []*template.Spec) {
	for _, obj := range objects {
		a := template.AutoscalerOf(obj)
		if a != nil && !slices.ContainsFunc(workloads, a.Scales) {
			c.Notices.Note("the HorizontalPodAutoscaler " + a.Namespace + "/" + a.Name +
				" scales no workload of the input, and is left out")
		}
	}
}

// replicas returns the number to predict, and notes what an autoscaler has to do with it.
func (r *run) replicas() int {
	given, a := r.givenReplicas(), r.autoscaler()
	if a == nil {
		return given
	}
	bounded, scales := a.Bound(given), "scales"
	if r.Replicas != nil {
		scales = "would scale"
	}
	name := "the HorizontalPodAutoscaler " + a.Name
	switch {
	case given == 0 && a.Min > 0:
		r.note("%s does not scale a workload that has no replicas", name)
		return given
	case r.Peak:
		r.note("%s can scale it from %d to its maximum of %d", name, given, a.Max)
		return a.Max
	case bounded > given:
		r.note("%s %s it from %d to its minimum of %d", name, scales, given, bounded)
	case bounded < given:
		r.note("%s %s it from %d to its maximum of %d", name, scales, given, bounded)
	default:
		r.note("%s keeps it between %d and %d replicas", name, a.Min, a.Max)
	}
	if r.Replicas != nil { // the user has asked what that number gives
		return given
	}
	if bounded < a.Max {
		r.note("under load it can reach %d replicas, which --peak predicts", a.Max)
	}
	return bounded
}

// givenReplicas returns the number before any autoscaler acts.
func (r *run) givenReplicas() int {
	each := r.workload
	live := r.deployed[each.Workload]
	switch {
	case r.Replicas != nil:
		return *r.Replicas
	case !each.KeepsReplicas:
		return each.Replicas
	case live != nil && live.spec != nil:
		return live.spec.Replicas
	}
	// Of other kinds only the pods are read.
	return cmp.Or(r.replaced[each.Workload], each.Replicas)
}

// autoscaler returns the workload's, or nil. Of several, a peak takes the one with the highest maximum.
func (r *run) autoscaler() (chosen *template.Autoscaler) {
	all := r.autoscalers.of(r.workload)
	if r.Peak {
		slices.SortStableFunc(all, func(a, b *template.Autoscaler) int { return cmp.Compare(b.Max, a.Max) })
	}
	for _, a := range all {
		switch {
		case !a.Valid():
			r.note("the API server refuses the HorizontalPodAutoscaler %s: maxReplicas must be at least 1, "+
				"and minReplicas from 0 to maxReplicas", a.Name)
		case chosen != nil:
			r.note("uncertain: the HorizontalPodAutoscaler %s scales it too, and is left out", a.Name)
		default:
			chosen = a
		}
	}
	return chosen
}
