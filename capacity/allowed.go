package capacity

import (
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

const (
	cachedSets      = 1024
	cachedLabelKeys = 32
)

// allowedCache remembers which nodes a pod's constraints allow. Pods and heartbeats do not bear on it.
type allowedCache struct {
	tolerated, selected *simplelru.LRU[digest, *allowedSet]
	// postings maps a label's key and value to slots. It is built on demand, and is good for postingsEpoch.
	postings      *simplelru.LRU[string, map[string][]int32]
	postingsEpoch uint64
}

// allowedSet is right for every slot that has not changed since epoch.
type allowedSet struct {
	nodes bitset
	epoch uint64
}

func newAllowedCache() allowedCache {
	return allowedCache{
		tolerated: newLRU[digest, *allowedSet](cachedSets),
		selected:  newLRU[digest, *allowedSet](cachedSets),
		postings:  newLRU[string, map[string][]int32](cachedLabelKeys),
	}
}

func newLRU[K comparable, V any](size int) *simplelru.LRU[K, V] {
	cache, err := simplelru.NewLRU[K, V](size, nil)
	if err != nil {
		panic(err) // only for a size that is not positive
	}
	return cache
}

func (x *Index) invalidate(slot int) {
	x.epoch++
	x.changed[slot] = x.epoch
}

// catchUp tests again the nodes that changed since a set was last right.
func (x *Index) catchUp(set *allowedSet, allows func(*host) bool) {
	set.nodes = widen(set.nodes, x.words)
	for slot, h := range x.slots {
		if x.changed[slot] > set.epoch {
			set.nodes.put(slot, h != nil && allows(h))
		}
	}
	set.epoch = x.epoch
}

// tolerated returns the nodes whose taints and cordon the pod tolerates.
func (x *Index) tolerated(r *Request) bitset {
	set, ok := x.allowed.tolerated.Get(r.tolerationKey)
	if ok && set.epoch == x.epoch {
		return set.nodes
	}
	tolerations := r.tolerations
	cordons := toleratesCordon(tolerations)
	allows := func(h *host) bool {
		_, untolerated := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), h.taints, tolerations, nil, true)
		return !untolerated && (cordons || !h.cordoned)
	}
	if ok {
		x.catchUp(set, allows)
		return set.nodes
	}
	set = &allowedSet{nodes: append(bitset(nil), x.present...), epoch: x.epoch}
	for slot := range x.restricted.all() {
		set.nodes.put(slot, allows(x.slots[slot]))
	}
	x.allowed.tolerated.Add(r.tolerationKey, set)
	return set.nodes
}

// Comparison operators are enabled here and above because the API server stores them only if its gate is on.
func toleratesCordon(tolerations []v1.Toleration) bool {
	cordon := v1.Taint{Key: v1.TaintNodeUnschedulable, Effect: v1.TaintEffectNoSchedule}
	return corev1helpers.TolerationsTolerateTaint(klog.Background(), tolerations, &cordon, true)
}

// selected returns the nodes that the pod's node name, selector and required affinity allow.
func (x *Index) selected(r *Request) bitset {
	if r.selectionKey == (digest{}) {
		return x.present
	}
	set, ok := x.allowed.selected.Get(r.selectionKey)
	if ok && set.epoch == x.epoch {
		return set.nodes
	}
	allows := r.selection.matcher()
	if ok {
		x.catchUp(set, allows)
		return set.nodes
	}
	set = &allowedSet{nodes: x.shortlist(r.selection), epoch: x.epoch}
	for slot := range set.nodes.all() {
		set.nodes.put(slot, allows(x.slots[slot]))
	}
	x.allowed.selected.Add(r.selectionKey, set)
	return set.nodes
}

func (s selection) matcher() func(*host) bool {
	required := nodeaffinity.NewRequiredNodeAffinity(s.labels,
		&v1.Affinity{NodeAffinity: &v1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: s.required}})
	// Match builds a map of fields for a node that has a name, which is most of its cost.
	named := s.required != nil && slices.ContainsFunc(s.required.NodeSelectorTerms, func(t v1.NodeSelectorTerm) bool { return len(t.MatchFields) > 0 })
	node := &v1.Node{}
	return func(h *host) bool {
		if node.Labels = h.labels; named {
			node.Name = h.name
		}
		matches, _ := required.Match(node) // a term that cannot be parsed matches nothing, as in the scheduler
		return matches && (s.nodeName == "" || s.nodeName == h.name)
	}
}

// shortlist returns a superset of the nodes that a selection allows, from the values that it asks for by name.
func (x *Index) shortlist(s selection) bitset {
	nodes := append(bitset(nil), x.present...)
	for key, value := range s.labels {
		x.keepLabelled(nodes, key, []string{value})
	}
	if s.required == nil {
		return nodes
	}
	anyTerm, term := make(bitset, x.words), make(bitset, x.words)
	for _, t := range s.required.NodeSelectorTerms {
		copy(term, nodes)
		for _, r := range t.MatchExpressions {
			if r.Operator == v1.NodeSelectorOpIn {
				x.keepLabelled(term, r.Key, r.Values)
			}
		}
		for _, r := range t.MatchFields {
			if r.Key == metav1.ObjectNameField && r.Operator == v1.NodeSelectorOpIn && len(r.Values) == 1 {
				x.keepNamed(term, r.Values[0])
			}
		}
		for w := range anyTerm {
			anyTerm[w] |= term[w]
		}
	}
	return anyTerm
}

func (x *Index) keepNamed(nodes bitset, name string) {
	h := x.hosts[name]
	keep := h != nil && h.slot != absent && nodes.has(h.slot)
	clear(nodes)
	if keep {
		nodes.put(h.slot, true)
	}
}

func (x *Index) keepLabelled(nodes bitset, key string, values []string) {
	labelled, postings := make(bitset, x.words), x.postings(key)
	for _, value := range values {
		for _, slot := range postings[value] {
			labelled.put(int(slot), true)
		}
	}
	for w := range nodes {
		nodes[w] &= labelled[w]
	}
}

func (x *Index) postings(key string) map[string][]int32 {
	cache := &x.allowed
	if cache.postingsEpoch != x.epoch {
		cache.postings.Purge()
		cache.postingsEpoch = x.epoch
	}
	postings, ok := cache.postings.Get(key)
	if !ok {
		postings = map[string][]int32{}
		for slot := range x.present.all() {
			if value, ok := x.slots[slot].labels[key]; ok {
				postings[value] = append(postings[value], int32(slot))
			}
		}
		cache.postings.Add(key, postings)
	}
	return postings
}
