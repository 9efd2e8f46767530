package capacity

import v1 "k8s.io/api/core/v1"

// Displaceable returns the real nodes that have placeholders, and would pass Check without them. It returns none
// for a pod that may not displace placeholders.
func (x *Index) Displaceable(r *Request) (names []string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	var q query
	if x.prepare(&q, r) {
		x.scanDisplacing(&q, r, func(slot int) bool { names = append(names, x.slots[slot].name); return true })
	}
	return names
}

// scanDisplacing visits the nodes that pass q once their placeholders are gone, until visit returns false.
func (x *Index) scanDisplacing(q *query, r *Request, visit func(slot int) bool) {
	if q.displacing = r.displaces; !q.displacing {
		return
	}
	for slot := range x.placeholders.all() {
		if h := x.slots[slot]; q.allows(h) && q.fitsHost(h) && !visit(slot) {
			return
		}
	}
}

// Victims returns the positions of those pods of evictable that must go for a pod to pass Check on a real node.
// They must be bound to that node. As the scheduler does, it spares them in their order, so list the most important
// first. It reports false if evicting all of them would not do.
func (x *Index) Victims(r *Request, node string, evictable []*Pod) (victims []int, ok bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	q, h := query{evicted: &tally{}}, x.hosts[node]
	if h == nil || h.slot == absent || !x.prepare(&q, r) || !q.allows(h) {
		return nil, false
	}
	for _, p := range evictable {
		q.evicted.apply(adding, &p.use)
	}
	if !q.fitsHost(h) {
		return nil, false
	}
	for i, p := range evictable {
		if q.evicted.apply(removing, &p.use); !q.fitsHost(h) {
			q.evicted.apply(adding, &p.use)
			victims = append(victims, i)
		}
	}
	return victims, true
}

// SetPlaceholders names the placeholders among the pods that SetUsage counted on a node. DeleteNode drops them.
func (x *Index) SetPlaceholders(node string, pods []*v1.Pod) {
	var sum *usage
	for _, pod := range pods {
		u := usageOf(pod)
		if sum != nil {
			u.add(&sum.Resources)
			u.ports = append(u.ports, sum.ports...)
		}
		sum = &u
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	h := x.host(node)
	x.sumPlaceholders(h, sum)
	x.forgetIfUnused(h)
}

func (x *Index) sumPlaceholders(h *host, sum *usage) {
	if h.summedPlaceholders != nil {
		h.placeholders = applied(h.placeholders, removing, h.summedPlaceholders)
	}
	if h.summedPlaceholders = sum; sum != nil {
		h.placeholders = applied(h.placeholders, adding, sum)
	}
	x.mark(h)
}
