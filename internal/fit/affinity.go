package fit

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
)

// This file mirrors the scheduler's InterPodAffinity filter:
//
//   - For each term of its affinity, a pod needs a domain with a pod that all the terms select. While there is no such
//     pod anywhere, one that matches its own terms may be the first.
//   - It keeps out of each domain with a pod that a term of its anti-affinity selects.
//   - It keeps out of each domain with a pod whose anti-affinity selects it.

func affinityOf(pod *v1.Pod) termList {
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		return encodeTerms(pod, a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	return ""
}

func antiAffinityOf(pod *v1.Pod) termList {
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		return encodeTerms(pod, a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	return ""
}

func encodeTerms(pod *v1.Pod, terms []v1.PodAffinityTerm) termList {
	texts := make([]string, 0, 4)
	for _, t := range terms {
		if !isStored(pod) { // the API server merges these in once, after the webhooks
			t.LabelSelector = withLabelKeys(t.LabelSelector, pod, t.MatchLabelKeys, metav1.LabelSelectorOpIn)
			t.LabelSelector = withLabelKeys(t.LabelSelector, pod, t.MismatchLabelKeys, metav1.LabelSelectorOpNotIn)
		}
		t.MatchLabelKeys, t.MismatchLabelKeys = nil, nil
		if len(t.Namespaces) == 0 && t.NamespaceSelector == nil {
			t.Namespaces = []string{pod.Namespace}
		}
		texts = append(texts, string(encodeTerm(&t)))
	}
	slices.Sort(texts)
	return termList(strings.Join(slices.Compact(texts), ""))
}

const unknownNamespaces = "the labels of namespaces"

func (x *Index) addAffinity(q *query, r *Request) {
	// own returns nil for terms that cannot be judged.
	own := func(terms termList, domainsBy int) *counter {
		c := x.counters.counter(counterKey{terms: terms, domainsBy: domainsBy})
		for _, t := range c.parsed {
			switch {
			case t.invalid:
				q.unmodelled = invalidSelector
				return nil
			case t.needsNamespaceLabels() && len(x.namespaces) == 0:
				q.unmodelled = unknownNamespaces
				return nil
			}
		}
		return c
	}
	position := 0
	for range r.affinity.all() {
		if c := own(r.affinity, position); c != nil {
			selectsItself := x.matchesAll(c.parsed, q.namespace, labels.Set(r.labels))
			x.addCounted(q, r, rule{kind: podAffinity, counter: c, selectsItself: selectsItself})
		}
		position++
	}
	for text := range r.antiAffinity.all() {
		if c := own(text, 0); c != nil {
			x.addCounted(q, r, rule{kind: podAntiAffinity, counter: c})
		}
	}
}

// addRepelling adds a rule for each of other pods' terms that selects the pod.
func (x *Index) addRepelling(q *query, r *Request) {
	terms, bytes := x.scratch.repelling[:0], 0
	collect := func(t *heldTerm) bool {
		terms, bytes = append(terms, t.term), bytes+max(len(t.text), leastTermBytes)
		return bytes <= mostRepellingBytes
	}
	pod := labels.Set(r.labels)
	all := x.antiAffinity.index.visit(q.namespace, pod, collect)
	if all && q.plan != nil {
		all = q.plan.antiAffinity.index.visit(q.namespace, pod, collect)
	}
	x.scratch.repelling = terms
	// Neither a verdict nor its reason may depend on the order of a map.
	if !all {
		q.unmodelled = tooManyRepelling
		return
	}
	slices.SortFunc(terms, func(a, b *term) int { return strings.Compare(string(a.text), string(b.text)) })
	for _, t := range terms {
		switch {
		case !t.pods.Matches(pod):
		case t.topologyKey == "": // see checkedAntiAffinity
			q.unmodelled = tooManyRepelling
		case x.covers(t, q.namespace):
			holders := x.counters.counter(counterKey{counted: holdingPods, terms: t.text})
			x.addCounted(q, r, rule{kind: othersAntiAffinity, counter: holders})
		default:
			if _, known := x.namespaces[q.namespace]; !known && t.needsNamespaceLabels() {
				q.unmodelled = unknownNamespaces
			}
		}
	}
}

// mayBeFirst reports whether no pod matches the query's affinity yet.
func (q *query) mayBeFirst() bool {
	return !slices.ContainsFunc(q.rules, func(r rule) bool { return r.kind == podAffinity && len(q.counts(&r).pods) > 0 })
}

// heldTerms is the anti-affinity of the pods that have a placement.
type heldTerms struct {
	byText map[termList]*heldTerm
	index  termIndex[*heldTerm]
}

type heldTerm struct {
	*term
	holders sets.Set[*cohort]
}

func newHeldTerms() heldTerms {
	return heldTerms{byText: map[termList]*heldTerm{}, index: termIndex[*heldTerm]{}}
}

func (h *heldTerms) add(pods *cohort) {
	for text := range pods.antiAffinity.all() {
		t := h.byText[text]
		if t == nil {
			t = &heldTerm{parseTerm(text), sets.New[*cohort]()}
			h.byText[text] = t
			h.index.add(t.term, t)
		}
		t.holders.Insert(pods)
	}
}

func (h *heldTerms) remove(pods *cohort) {
	for text := range pods.antiAffinity.all() {
		t := h.byText[text]
		t.holders.Delete(pods)
		if len(t.holders) == 0 {
			delete(h.byText, text)
			h.index.remove(t.term, t)
		}
	}
}
