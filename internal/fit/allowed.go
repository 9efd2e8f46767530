package fit

import (
	"iter"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	operators "k8s.io/apimachinery/pkg/selection"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
)

const (
	cachedSets      = 1024
	cachedLabelKeys = 256
)

// allowedCache remembers which nodes a pod's constraints allow. Pods and heartbeats do not bear on it.
type allowedCache struct {
	// epoch counts changes to nodes' labels, taints and presence. changed holds each slot's last, and wordChanged
	// the last of each word's slots.
	epoch                uint64
	changed, wordChanged []uint64

	tolerated *simplelru.LRU[digest, *toleratedSet]
	selected  *simplelru.LRU[digest, selectedSet]
	labels    *simplelru.LRU[string, *domains]
	// carriers counts the nodes that have each label. One that none has gets nowhere, and displaces none in labels.
	carriers map[string]int
	nowhere  *domains
}

// toleratedSet is right for every slot that has not changed since epoch.
type toleratedSet struct {
	// nodes are those whose taints and cordon are tolerated. taints leaves the cordon out of account, as a spread does.
	nodes, taints bitset
	epoch         uint64
	// cordon is set if that is tolerated.
	cordon bool
	// The rest is of tier, which is the last that was explained, or nil. inTier has those of nodes, size counts them, and
	// cordoned counts the tier's nodes whose cordon is not tolerated.
	tier           *Tier
	inTier         bitset
	size, cordoned int
}

type selectedSet struct {
	nodes bitset
	epoch uint64
}

func newAllowedCache() allowedCache {
	return allowedCache{
		tolerated: newLRU[digest, *toleratedSet](cachedSets, nil),
		selected:  newLRU[digest, selectedSet](cachedSets, nil),
		labels:    newLRU(cachedLabelKeys, func(_ string, d *domains) { d.dropped = true }),
		carriers:  map[string]int{},
		nowhere:   &domains{},
	}
}

func (all *allowedCache) widen(words int) {
	all.changed, all.wordChanged = widen(all.changed, words<<6), widen(all.wordChanged, words)
	for _, d := range append(all.labels.Values(), all.nowhere) {
		d.widen(words)
	}
}

func newLRU[K comparable, V any](size int, evicted func(K, V)) *simplelru.LRU[K, V] {
	cache, err := simplelru.NewLRU(size, evicted)
	if err != nil {
		panic(err) // only for a size that is not positive
	}
	return cache
}

// invalidate gives a node its labels, once it has its new taints or presence. If that takes it to another domain, its
// pods leave the counts of the old one and join those of the new.
func (x *Index) invalidate(h *Host, labels map[string]string) {
	moves := x.changesDomain(h, labels)
	if moves && len(h.labels) > 0 {
		x.countAll(-1, h)
	}
	x.setLabels(h, labels)
	all := &x.allowed
	all.epoch++
	all.changed[h.slot], all.wordChanged[h.slot>>6] = all.epoch, all.epoch
	x.generation++
	if moves && len(labels) > 0 {
		x.countAll(1, h)
	}
}

// changedSince yields the slots whose nodes have come, gone or changed since an epoch.
func (all *allowedCache) changedSince(epoch uint64) iter.Seq[int] {
	return func(yield func(int) bool) {
		for w, last := range all.wordChanged {
			for slot := w << 6; last > epoch && slot < (w+1)<<6; slot++ {
				if all.changed[slot] > epoch && !yield(slot) {
					return
				}
			}
		}
	}
}

func (x *Index) tolerated(r *Request) *toleratedSet {
	set, ok := x.allowed.tolerated.Get(r.tolerationKey)
	if !ok {
		set = &toleratedSet{cordon: toleratesCordon(r.tolerations)}
		x.allowed.tolerated.Add(r.tolerationKey, set)
	}
	if set.epoch == x.allowed.epoch {
		return set
	}
	set.taints, set.nodes = widen(set.taints, x.words), widen(set.nodes, x.words)
	for slot := range x.allowed.changedSince(set.epoch) {
		tolerated := x.present.has(slot) && (!x.tainted.has(slot) || r.toleratesAll(x.slots[slot], nil))
		set.taints.put(slot, tolerated)
		set.nodes.put(slot, tolerated && (set.cordon || !x.cordoned.has(slot)))
	}
	set.tier, set.epoch = nil, x.allowed.epoch
	return set
}

// toleratedIn is tolerated, with the fields that are of one tier.
func (t *Tier) toleratedIn(r *Request) *toleratedSet {
	set := t.x.tolerated(r)
	if set.tier == t {
		return set
	}
	set.tier, set.inTier, set.cordoned = t, append(set.inTier[:0], t.nodes...), 0
	if !set.cordon {
		_, set.cordoned = set.inTier.keep(nil, t.x.cordoned)
	}
	set.inTier.and(set.nodes)
	set.size = set.inTier.count()
	return set
}

// Comparison operators are enabled here and above because the API server stores them only if its gate is on.
func toleratesCordon(tolerations []v1.Toleration) bool {
	cordon := v1.Taint{Key: v1.TaintNodeUnschedulable, Effect: v1.TaintEffectNoSchedule}
	return corev1helpers.TolerationsTolerateTaint(klog.Background(), tolerations, &cordon, true)
}

// selected returns the nodes that a selection allows. The caller must not change them.
func (x *Index) selected(s *selection) bitset {
	if s.key == (digest{}) {
		return x.present
	}
	if set, ok := x.allowed.selected.Get(s.key); ok && set.epoch == x.allowed.epoch {
		return set.nodes
	}
	nodes := make(bitset, x.words)
	if s.required == nil {
		copy(nodes, x.present)
	} else {
		for i := range s.required.NodeSelectorTerms {
			x.addMatching(nodes, &s.required.NodeSelectorTerms[i])
		}
	}
	for key, value := range s.labels {
		x.keepLabelled(nodes, key, []string{value})
	}
	if s.nodeName != "" {
		x.keepNamed(nodes, s.nodeName, true)
	}
	x.allowed.selected.Add(s.key, selectedSet{nodes, x.allowed.epoch})
	return nodes
}

var nodeOperators = map[v1.NodeSelectorOperator]operators.Operator{
	v1.NodeSelectorOpIn: operators.In, v1.NodeSelectorOpNotIn: operators.NotIn,
	v1.NodeSelectorOpExists: operators.Exists, v1.NodeSelectorOpDoesNotExist: operators.DoesNotExist,
	v1.NodeSelectorOpGt: operators.GreaterThan, v1.NodeSelectorOpLt: operators.LessThan,
}

// addMatching adds the nodes that match a term. One that is empty or cannot be parsed matches none, as in the
// scheduler.
func (x *Index) addMatching(nodes bitset, term *v1.NodeSelectorTerm) {
	if len(term.MatchExpressions)+len(term.MatchFields) == 0 {
		return
	}
	matching := x.scratch.term.from(x.present)
	for _, e := range term.MatchExpressions {
		requirement, err := labels.NewRequirement(e.Key, nodeOperators[e.Operator], e.Values)
		if err != nil {
			return
		}
		d := x.domainsOf(e.Key)
		switch e.Operator {
		case v1.NodeSelectorOpIn:
			x.keepLabelled(matching, e.Key, e.Values)
		case v1.NodeSelectorOpNotIn:
			for _, value := range e.Values {
				d.byValue[value].put(matching, false)
			}
		case v1.NodeSelectorOpExists:
			matching.and(d.labelled)
		case v1.NodeSelectorOpDoesNotExist:
			matching.andNot(d.labelled)
		default:
			matching.and(d.labelled)
			for value, in := range d.byValue {
				if !requirement.Matches(labels.Set{e.Key: value}) {
					in.put(matching, false)
				}
			}
		}
	}
	for _, f := range term.MatchFields {
		in := f.Operator == v1.NodeSelectorOpIn
		switch {
		case len(f.Values) != 1 || !in && f.Operator != v1.NodeSelectorOpNotIn:
			return
		case f.Key == metav1.ObjectNameField:
			x.keepNamed(matching, f.Values[0], in)
		case in != (f.Values[0] == ""): // any other field is empty
			return
		}
	}
	nodes.or(matching)
}

// keepNamed keeps one node alone, or all the others.
func (x *Index) keepNamed(nodes bitset, name string, alone bool) {
	h := x.hosts[name]
	wasIn := h != nil && h.slot != absent && nodes.has(h.slot)
	if alone {
		clear(nodes)
	}
	if wasIn {
		nodes.put(h.slot, alone)
	}
}

func (x *Index) keepLabelled(nodes bitset, key string, values []string) {
	d, labelled := x.domainsOf(key), x.scratch.labelled.from(nodes)
	clear(labelled)
	for _, value := range values {
		d.byValue[value].put(labelled, true)
	}
	nodes.and(labelled)
}
