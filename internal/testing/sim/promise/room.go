package promise

import (
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// admits reports whether a node could take a pod if it were empty, and the pod had the tolerations that it is owed.
// Node affinity is left out, so that Spillway cannot excuse itself by what it has added.
func (w *world) admits(n *node, p *pod) bool {
	keepsOff := func(t *v1.Taint) bool {
		owed := isVirtualTaint(*t) || t.Key == sandbox.SpotTaint.Key && w.hasPools() && w.maySpill(p) && p.workload.movable
		return t.Effect != v1.TaintEffectPreferNoSchedule && !owed
	}
	_, tainted := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), n.Spec.Taints, p.Spec.Tolerations,
		keepsOff, false)
	return n.ready() && !n.Spec.Unschedulable && !tainted &&
		labels.ValidatedSetSelector(p.Spec.NodeSelector).Matches(labels.Set(n.Labels))
}

// slots returns how many pods like p a node has resources for, beside those of its pods that count. The room of a pod
// of negative priority is free to one that can preempt it.
func (n *node) slots(p *pod, counts func(*pod) bool) int {
	var used amount
	for _, other := range n.pods {
		if counts(other) && (other.priority() >= 0 || !p.preempts()) {
			used = used.plus(other.request)
		}
	}
	total := n.Status.Allocatable
	slots := total.Pods().Value() - used.pods
	if p.request.milliCPU > 0 {
		slots = min(slots, (total.Cpu().MilliValue()-used.milliCPU)/p.request.milliCPU)
	}
	if p.request.memory > 0 {
		slots = min(slots, (total.Memory().Value()-used.memory)/p.request.memory)
	}
	return int(max(slots, 0))
}

func anyPod(*pod) bool { return true }

// fits reports whether a pod like p could be bound to a node, beside the pods that count.
func (w *world) fits(p *pod, n *node, counts func(*pod) bool) bool {
	return n.slots(p, counts) > 0 && w.admits(n, p) && w.keepsApart(p, n, counts) && w.keepsSpread(p, n, counts)
}

// findNode returns a real node, or a virtual one, that passes a test, or nil.
func (w *world) findNode(virtual bool, passes func(*node) bool) *node {
	i := slices.IndexFunc(w.nodes, func(n *node) bool { return n.virtual == virtual && n.exists && passes(n) })
	if i < 0 {
		return nil
	}
	return w.nodes[i]
}

func antiAffinity(p *pod) []v1.PodAffinityTerm {
	if p.Spec.Affinity == nil || p.Spec.Affinity.PodAntiAffinity == nil {
		return nil
	}
	return p.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

func (p *pod) constrained() bool {
	return len(antiAffinity(p))+len(p.Spec.TopologySpreadConstraints) > 0
}

// byDomain counts the pods of p's namespace that a selector selects. Every domain has an entry.
func (w *world) byDomain(p *pod, key string, selector *metav1.LabelSelector, counts func(*pod) bool) map[string]int {
	selects, _ := metav1.LabelSelectorAsSelector(selector) // it was validated
	domains := map[string]int{}
	for _, n := range w.nodes {
		domain, has := n.Labels[key]
		if !has || !n.exists {
			continue
		}
		domains[domain] += 0
		for _, other := range n.pods {
			if other.Namespace == p.Namespace && counts(other) && selects.Matches(labels.Set(other.Labels)) {
				domains[domain]++
			}
		}
	}
	return domains
}

func (w *world) keepsApart(p *pod, n *node, counts func(*pod) bool) bool {
	return !slices.ContainsFunc(antiAffinity(p), func(term v1.PodAffinityTerm) bool {
		return w.byDomain(p, term.TopologyKey, term.LabelSelector, counts)[n.Labels[term.TopologyKey]] > 0
	})
}

// spreadOver counts as a spread does, without terminating pods, and returns the fewest that a domain has too.
func (w *world) spreadOver(p *pod, spread *v1.TopologySpreadConstraint, counts func(*pod) bool) (map[string]int, int) {
	domains := w.byDomain(p, spread.TopologyKey, spread.LabelSelector, func(o *pod) bool {
		return counts(o) && !o.terminating()
	})
	fewest := math.MaxInt
	for _, pods := range domains {
		fewest = min(fewest, pods)
	}
	return domains, fewest
}

func (w *world) keepsSpread(p *pod, n *node, counts func(*pod) bool) bool {
	return !slices.ContainsFunc(p.Spec.TopologySpreadConstraints, func(spread v1.TopologySpreadConstraint) bool {
		domains, fewest := w.spreadOver(p, &spread, counts)
		domain, has := n.Labels[spread.TopologyKey]
		return !has || domains[domain]+1-fewest > int(spread.MaxSkew)
	})
}

// excessSkew returns by how much the pods that count break p's spreads.
func (w *world) excessSkew(p *pod, counts func(*pod) bool) (excess int) {
	for _, spread := range p.Spec.TopologySpreadConstraints {
		domains, fewest := w.spreadOver(p, &spread, counts)
		for _, pods := range domains {
			excess = max(excess, pods-fewest-int(spread.MaxSkew))
		}
	}
	return excess
}
