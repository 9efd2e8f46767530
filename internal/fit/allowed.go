package fit

import (
	"slices"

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
	// epoch counts changes to nodes' labels, taints and presence. changed holds each slot's last.
	epoch   uint64
	changed []uint64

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

func newLRU[K comparable, V any](size int, evicted func(K, V)) *simplelru.LRU[K, V] {
	cache, err := simplelru.NewLRU(size, evicted)
	if err != nil {
		panic(err) // only for a size that is not positive
	}
	return cache
}

// invalidate gives a node its labels, once it has its new taints or presence.
func (x *Index) invalidate(h *Host, labels map[string]string) {
	x.allowed.epoch++
	x.generation++
	x.allowed.changed[h.slot] = x.allowed.epoch
	x.setLabels(h, labels)
}

func (x *Index) tolerated(r *Request) *toleratedSet {
	set, ok := x.allowed.tolerated.Get(r.tolerationKey)
	if ok && set.epoch == x.allowed.epoch {
		return set
	}
	if !ok {
		set = &toleratedSet{}
		x.allowed.tolerated.Add(r.tolerationKey, set)
	}
	last := widen(set.taints, x.words)
	set.taints = slices.Clone(x.present)
	for slot := range x.tainted.all() {
		tolerated := last.has(slot)
		if x.allowed.changed[slot] > set.epoch {
			taints := x.slots[slot].taints
			_, found := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), taints, r.tolerations, nil, true)
			tolerated = !found
		}
		set.taints.put(slot, tolerated)
	}
	set.nodes, set.tier, set.epoch = slices.Clone(set.taints), nil, x.allowed.epoch
	if !toleratesCordon(r.tolerations) {
		set.nodes.andNot(x.cordoned)
	}
	return set
}

// toleratedIn is tolerated, with the fields that are of one tier.
func (t *Tier) toleratedIn(r *Request) *toleratedSet {
	set := t.x.tolerated(r)
	if set.tier == t {
		return set
	}
	set.tier, set.inTier, set.cordoned = t, slices.Clone(t.nodes), 0
	if !toleratesCordon(r.tolerations) {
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
