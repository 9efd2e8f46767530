package fit

import (
	"encoding/binary"
	"iter"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	operators "k8s.io/apimachinery/pkg/selection"
)

// termList is v1.PodAffinityTerms in protobuf, each after its length. Equal terms have equal text, so the text
// serves as a key, and is parsed only when it is new.
type termList string

func encodeTerm(t *v1.PodAffinityTerm) termList {
	size := t.Size()
	text := binary.BigEndian.AppendUint32(make([]byte, 0, 256), uint32(size))
	text = widen(text, 4+size)
	_, _ = t.MarshalToSizedBuffer(text[4:]) // these types have no value that it refuses
	return termList(text)
}

// all yields each term as a list of one.
func (l termList) all() iter.Seq[termList] {
	return func(yield func(termList) bool) {
		for rest := l; rest != ""; {
			end := 4 + int(binary.BigEndian.Uint32([]byte(rest[:4])))
			if !yield(rest[:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}

// withLabelKeys adds to a selector what the pod's own values of some labels stand for. A nil one selects no pod anyway.
func withLabelKeys(
	s *metav1.LabelSelector, pod *v1.Pod, keys []string, op metav1.LabelSelectorOperator,
) *metav1.LabelSelector {
	for _, key := range keys {
		if value, ok := pod.Labels[key]; ok && s != nil {
			added := metav1.LabelSelectorRequirement{Key: key, Operator: op, Values: []string{value}}
			expressions := append(slices.Clip(s.MatchExpressions), added)
			s = &metav1.LabelSelector{MatchLabels: s.MatchLabels, MatchExpressions: expressions}
		}
	}
	return s
}

// term is a parsed term.
type term struct {
	text        termList
	topologyKey string
	// pods is labels.Nothing if invalid is set.
	pods    labels.Selector
	invalid bool
	// namespaces is sorted. namespaceSelector adds to them, unless it is nil.
	namespaces        []string
	namespaceSelector labels.Selector
}

func parseTerm(text termList) *term {
	var decoded v1.PodAffinityTerm
	_ = decoded.Unmarshal([]byte(text[4:])) // encodeTerm wrote it
	namespaces := slices.Compact(slices.Sorted(slices.Values(decoded.Namespaces)))
	t := &term{text: text, topologyKey: decoded.TopologyKey, namespaces: namespaces}
	var err error
	t.pods, err = metav1.LabelSelectorAsSelector(decoded.LabelSelector)
	if err == nil && decoded.NamespaceSelector != nil {
		t.namespaceSelector, err = metav1.LabelSelectorAsSelector(decoded.NamespaceSelector)
	}
	if err != nil {
		t.pods, t.namespaceSelector, t.invalid = labels.Nothing(), nil, true
	}
	return t
}

func (t *term) needsNamespaceLabels() bool {
	return t.namespaceSelector != nil && !t.namespaceSelector.Empty()
}

func (x *Index) covers(t *term, namespace string) bool {
	if _, named := slices.BinarySearch(t.namespaces, namespace); named || t.namespaceSelector == nil {
		return named
	}
	set, known := x.namespaces[namespace]
	return t.namespaceSelector.Empty() || known && t.namespaceSelector.Matches(set)
}

// termIndex finds the few things whose term may select a pod. Each is filed under its term's namespaces, and under
// the values of one label that the term insists on. If there is no such label, the key and the value are empty.
type termIndex[T comparable] map[scope]map[string]map[string][]T

// scope is one namespace, or all. No name can stand for all, since a pod at admission has not been validated.
type scope struct {
	namespace string
	all       bool
}

func (t *term) filing() (scopes []scope, key string, values []string) {
	requirements, selectable := t.pods.Requirements()
	if !selectable {
		return nil, "", nil
	}
	for _, name := range t.namespaces {
		scopes = append(scopes, scope{namespace: name})
	}
	if t.namespaceSelector != nil {
		scopes = []scope{{all: true}}
	}
	for _, r := range requirements {
		if r.Operator() == operators.In || r.Operator() == operators.Equals {
			if only := r.Values().UnsortedList(); len(only)*len(scopes) <= mostItems {
				return scopes, r.Key(), only
			}
		}
	}
	return scopes, "", []string{""}
}

func (index termIndex[T]) add(t *term, item T) {
	scopes, key, values := t.filing()
	for _, in := range scopes {
		if index[in][key] == nil {
			putInner(index, in, key, map[string][]T{})
		}
		for _, value := range values {
			index[in][key][value] = append(index[in][key][value], item)
		}
	}
}

func (index termIndex[T]) remove(t *term, item T) {
	scopes, key, values := t.filing()
	for _, in := range scopes {
		byValue := index[in][key]
		for _, value := range values {
			byValue[value] = without(byValue[value], item)
			if len(byValue[value]) == 0 {
				delete(byValue, value)
			}
		}
		if len(byValue) == 0 {
			deleteInner(index, in, key)
		}
	}
}

// visit stops when its function returns false, and then reports false.
func (index termIndex[T]) visit(namespace string, pod labels.Labels, visit func(T) bool) bool {
	if len(index) == 0 {
		return true
	}
	for _, in := range [...]scope{{namespace: namespace}, {all: true}} {
		for key, byValue := range index[in] {
			value := ""
			if key != "" {
				value = pod.Get(key)
			}
			for _, item := range byValue[value] {
				if !visit(item) {
					return false
				}
			}
		}
	}
	return true
}
