package fit

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The index is locked during a check, so no pod may make one take long. What passes a limit is left out. Then more
// nodes pass, so NoFit stays right, and Fits becomes Unknown.
const (
	// mostItems bounds each list of a pod's constraints, and mostValues the values in its node affinity.
	mostItems, mostValues = 128, 10_000
	// mostTermBytes bounds a pod's spreads and affinity to pods.
	mostTermBytes = 4096
	// mostRepellingBytes bounds the terms of other pods that a check looks at. Each counts as leastTermBytes or more,
	// so that their counters all fit in the cache.
	mostRepellingBytes, leastTermBytes = cachedCounters / 2 * leastTermBytes, 256
	// A check starts no new count once it has looked at mostLooks cohorts and pods. It keeps those that it has made.
	mostLooks = 100_000

	tooMany          = "more constraints than are checked"
	tooManyRepelling = "more of other pods' anti-affinity than is checked"
)

// dropCostlyConstraints leaves out what would take long to test on every node.
func (r *Request) dropCostlyConstraints() {
	items, values := len(r.selection.labels), 0
	if required := r.selection.required; required != nil {
		for _, term := range required.NodeSelectorTerms {
			items += 1 + len(term.MatchExpressions) + len(term.MatchFields)
			for _, e := range term.MatchExpressions {
				values += len(e.Values)
			}
		}
	}
	if items > mostItems || values > mostValues {
		r.selection.labels, r.selection.required, r.unmodelled = nil, nil, tooMany
	}
	if len(r.tolerations) > mostItems {
		r.tolerations, r.unmodelled = []v1.Toleration{{Operator: v1.TolerationOpExists}}, tooMany
	}
	if len(r.use.ports) > mostItems {
		r.use.ports, r.unmodelled = r.use.ports[:mostItems], tooMany
	}
	if len(r.use.volumes) > mostItems {
		r.use.volumes, r.unmodelled = r.use.volumes[:mostItems], tooMany
	}
	termBytes := len(r.affinity) + len(r.antiAffinity)
	for i := range r.spreads {
		termBytes += len(r.spreads[i].term)
	}
	// A spread's domains depend on what may have been left out above.
	if termBytes > mostTermBytes || r.unmodelled == tooMany {
		r.spreads, r.affinity, r.antiAffinity, r.unmodelled = nil, "", "", tooMany
	}
}

// checkedAntiAffinity returns a bound pod's. If that is too long, one term with no topology key stands for it, and
// selects every pod that it might.
func checkedAntiAffinity(pod *v1.Pod) termList {
	terms := antiAffinityOf(pod)
	if len(terms) <= mostTermBytes {
		return terms
	}
	unchecked := v1.PodAffinityTerm{LabelSelector: &metav1.LabelSelector{}, Namespaces: []string{pod.Namespace}}
	isAnother := func(namespace string) bool { return namespace != pod.Namespace }
	for _, t := range pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		if t.NamespaceSelector != nil || slices.ContainsFunc(t.Namespaces, isAnother) {
			unchecked.NamespaceSelector = &metav1.LabelSelector{}
		}
	}
	return encodeTerm(&unchecked)
}

// mayRecount reports whether a query may start another count.
func (x *Index) mayRecount(q *query) bool {
	if x.cohorts.looks >= mostLooks {
		q.unmodelled = tooMany
	}
	return x.cohorts.looks < mostLooks
}
