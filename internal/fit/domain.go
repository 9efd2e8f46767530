package fit

import "slices"

// domains groups the nodes of all tiers by the value of one label.
type domains struct {
	key string
	// labelled holds the nodes that have the label. of gives each slot's domain, or nil.
	labelled bitset
	of       []*domain
	byValue  map[string]*domain
	// changes counts the nodes that changed their domain, and moves those that took pods along. Once the index has
	// dropped it, it follows the nodes no longer.
	changes, moves uint64
	dropped        bool
}

// domain is the nodes that share a label's value. It lives while it has one.
type domain struct {
	value string
	slots []int32
	// nodes is slots as a set, or nil. It is made on demand, for a domain so large that this saves time.
	nodes bitset
}

// domainsOf indexes a label when it is first asked for. From then on the index follows the nodes.
func (x *Index) domainsOf(key string) *domains {
	d, ok := x.allowed.labels.Get(key)
	if !ok && x.allowed.carriers[key] == 0 {
		return x.allowed.nowhere
	}
	if !ok {
		d = &domains{key: key, byValue: map[string]*domain{}}
		d.widen(x.words)
		for slot := range x.present.all() {
			d.relabel(x.slots[slot])
		}
		x.allowed.labels.Add(key, d)
	}
	return d
}

func (x *Index) setLabels(h *Host, labels map[string]string) {
	all := &x.allowed
	for key := range labels {
		all.carriers[key]++
		if all.carriers[key] == 1 { // a counter may have been waiting for this label
			all.nowhere.dropped, all.nowhere = true, &domains{}
		}
	}
	for key := range h.labels {
		all.carriers[key]--
		if all.carriers[key] == 0 {
			delete(all.carriers, key)
		}
	}
	h.labels = labels
	all.nowhere.widen(x.words)
	for _, d := range all.labels.Values() {
		d.widen(x.words)
		d.relabel(h)
	}
}

func (d *domains) widen(words int) {
	d.labelled, d.of = widen(d.labelled, words), widen(d.of, words<<6)
}

func (d *domains) relabel(h *Host) {
	value, has := h.labels[d.key]
	slot, old := h.slot, d.of[h.slot]
	if old == nil && !has || old != nil && has && old.value == value {
		return
	}
	d.changes++
	if len(h.pods) > 0 || h.held != nil || h.heldIn != nil {
		d.moves++
	}
	if old != nil {
		old.slots, old.nodes = without(old.slots, int32(slot)), nil
		if len(old.slots) == 0 {
			delete(d.byValue, old.value)
		}
	}
	d.of[slot] = nil
	d.labelled.put(slot, has)
	if !has {
		return
	}
	if d.byValue[value] == nil {
		d.byValue[value] = &domain{value: value}
	}
	in := d.byValue[value]
	d.of[slot], in.slots, in.nodes = in, append(in.slots, int32(slot)), nil
}

// put adds the domain's nodes to a set, or takes them out. A nil domain has none.
func (d *domain) put(set bitset, in bool) {
	if d == nil {
		return
	}
	if len(d.slots) <= len(set) {
		for _, slot := range d.slots {
			set.put(int(slot), in)
		}
		return
	}
	if len(d.nodes) != len(set) {
		d.nodes = make(bitset, len(set))
		for _, slot := range d.slots {
			d.nodes.put(int(slot), true)
		}
	}
	if in {
		set.or(d.nodes)
	} else {
		set.andNot(d.nodes)
	}
}

// meets reports whether a node of the domain is in both sets.
func (d *domain) meets(a, b bitset) bool {
	return slices.ContainsFunc(d.slots, func(slot int32) bool { return a.has(int(slot)) && b.has(int(slot)) })
}
