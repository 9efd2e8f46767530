package explain

import (
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/capacity"
)

// pool is the real nodes, or the virtual ones.
type pool struct {
	index *capacity.Index
	// empty holds the same nodes with no pods.
	empty      *capacity.Index
	advertised sets.Set[v1.ResourceName]
}

func newPool(index *capacity.Index) pool {
	return pool{index: index, empty: capacity.New(capacity.Options{}), advertised: sets.New[v1.ResourceName]()}
}

func (p *pool) add(node *v1.Node) {
	p.index.SetNode(node)
	p.empty.SetNode(node)
	for _, a := range capacity.NewResources(node.Status.Allocatable).Other {
		p.advertised.Insert(a.Name)
	}
}

// lacks returns a resource that the pod asks for and no node has, or "". The
// index says Unknown for such a pod, as a DeviceClass might supply the resource.
// That is the rare case, so the prediction is that none does.
func (p *pool) lacks(r *capacity.Request) v1.ResourceName {
	for _, a := range r.Resources().Other {
		if !p.advertised.Has(a.Name) {
			return a.Name
		}
	}
	return ""
}

// pick returns the allowed node that the scheduler would most likely choose, or "".
func (p *pool) pick(r *capacity.Request, allowed func(node string) bool) string {
	best := p.index.Try(r)[0].Node
	if best == "" || p.lacks(r) != "" {
		return ""
	}
	if allowed(best) {
		return best
	}
	others, _ := p.index.Candidates(r, math.MaxInt)
	slices.Sort(others)
	if i := slices.IndexFunc(others, allowed); i >= 0 {
		return others[i]
	}
	return ""
}

// selfAntiAffinity models the commonest use of required anti-affinity: replicas that
// exclude each other. It counts them by topology key, and then by that label's value.
type selfAntiAffinity map[string]map[string]int

func newSelfAntiAffinity(pod *v1.Pod) selfAntiAffinity {
	a := selfAntiAffinity{}
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return a
	}
	for _, term := range pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		ownNamespace := len(term.Namespaces) == 0 || slices.Contains(term.Namespaces, pod.Namespace)
		if err == nil && ownNamespace && len(term.MismatchLabelKeys) == 0 && selector.Matches(labels.Set(pod.Labels)) {
			a[term.TopologyKey] = map[string]int{}
		}
	}
	return a
}

func (a selfAntiAffinity) allows(node *v1.Node) bool {
	for key, counts := range a {
		if value, ok := node.Labels[key]; ok && counts[value] > 0 {
			return false
		}
	}
	return true
}

func (a selfAntiAffinity) count(node *v1.Node, n int) {
	for key, counts := range a {
		if value, ok := node.Labels[key]; ok {
			counts[value] += n
		}
	}
}
