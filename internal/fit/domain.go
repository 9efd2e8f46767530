package fit

import "slices"

// domains groups the nodes of all tiers by the value of one label.
type domains struct {
	key string
	// labelled holds the nodes that have the label. of gives each slot's domain, or nil.
	labelled bitset
	of       []*domain
	byValue  map[string]*domain
	// Once the index has dropped it, it follows the nodes no longer.
	dropped bool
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

// changesDomain reports whether new labels would put a node in another domain of some indexed label.
func (x *Index) changesDomain(h *Host, labels map[string]string) bool {
	return slices.ContainsFunc(x.allowed.labels.Values(), func(d *domains) bool { return !d.agrees(h.slot, labels) })
}

func (d *domains) agrees(slot int, labels map[string]string) bool {
	value, has := labels[d.key]
	return has == (d.of[slot] != nil) && (!has || d.of[slot].value == value)
}

func (x *Index) setLabels(h *Host, labels map[string]string) {
	all := &x.allowed
	for key := range labels {
		all.carriers[key]++
		if all.carriers[key] == 1 { // a counter may have been waiting for this label
			all.nowhere.dropped, all.nowhere = true, &domains{}
			all.nowhere.widen(x.words)
		}
	}
	for key := range h.labels {
		all.carriers[key]--
		if all.carriers[key] == 0 {
			delete(all.carriers, key)
		}
	}
	h.labels = labels
	for _, d := range all.labels.Values() {
		d.relabel(h)
	}
}

func (d *domains) widen(words int) {
	d.labelled, d.of = widen(d.labelled, words), widen(d.of, words<<6)
}

func (d *domains) relabel(h *Host) {
	if d.agrees(h.slot, h.labels) {
		return
	}
	value, has := h.labels[d.key]
	slot := h.slot
	if old := d.of[slot]; old != nil {
		old.slots = without(old.slots, int32(slot))
		old.note(slot, false)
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
	d.of[slot], in.slots = in, append(in.slots, int32(slot))
	in.note(slot, true)
}

// note keeps the domain's set in step with its slots. One that is too short is made again when it is needed.
func (d *domain) note(slot int, in bool) {
	if slot>>6 < len(d.nodes) {
		d.nodes.put(slot, in)
	}
}

// among counts the domains that some nodes are in. It changes the set.
func (d *domains) among(nodes bitset) (n int) {
	nodes.and(d.labelled)
	if len(d.byValue) == d.labelled.count() { // as with hostnames
		return nodes.count()
	}
	for w := range nodes {
		for ; nodes[w] != 0; n++ {
			d.of[lowest(w, nodes[w])].put(nodes, false)
		}
	}
	return n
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
