package fit

import (
	"math"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// Displaceable returns the nodes that have placeholders, and would pass Check without them. It returns none
// for a pod that may not displace placeholders.
func (t *Tier) Displaceable(r *Request) (names []string) {
	x := t.x
	x.mu.Lock()
	defer x.mu.Unlock()
	var q query
	if t.prepare(&q, r) {
		x.scanDisplacing(&q, r, func(slot int) bool { names = append(names, x.slots[slot].name); return true })
	}
	return names
}

// scanDisplacing visits the nodes that pass q once their placeholders are gone, until visit returns false.
func (x *Index) scanDisplacing(q *query, r *Request, visit func(slot int) bool) {
	q.displacing = r.displaces
	if !q.displacing || q.tier.marked == 0 {
		return
	}
	for slot := range q.tier.placeholders.all() {
		if h := x.slots[slot]; q.allows(h) && q.fitsHost(h) && x.passesWithout(q, h, 0) && !visit(slot) {
			return
		}
	}
}

// Victims returns the positions of those pods of evictable that must go for a pod to pass Check on a node.
// They must be bound to that node. As the scheduler does, it spares them in their order, so list the most important
// first. It reports false if evicting all of them would not do.
func (t *Tier) Victims(r *Request, node string, evictable []*Bound) (victims []int, ok bool) {
	x := t.x
	x.mu.Lock()
	defer x.mu.Unlock()
	q, h := query{evicted: &Tally{}}, x.hosts[node]
	if h == nil || !t.prepare(&q, r) || !q.allows(h) {
		return nil, false
	}
	evict := func(sign int64, b *Bound) {
		if b != nil && b.cohort != nil { // it may have gone
			q.evicted.apply(sign, b.use)
			x.suppose(&q, int32(-sign), &b.placement)
		}
	}
	passes := func() bool { return q.fitsHost(h) && q.broken(h) == nil }
	for _, p := range evictable {
		evict(adding, p)
	}
	ok = passes()
	for i, p := range evictable {
		evict(removing, p)
		if ok && !passes() {
			evict(adding, p)
			victims = append(victims, i)
		}
	}
	for _, i := range victims {
		evict(removing, evictable[i])
	}
	return victims, ok
}

// SetPlaceholders names the placeholders among the pods that SetUsage counted on a node. DeleteNode drops them.
func (x *Index) SetPlaceholders(node string, pods []*v1.Pod) {
	var sum *Usage
	for _, pod := range pods {
		u := usageOf(pod)
		if sum != nil {
			u.Add(&sum.Resources)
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

func (x *Index) sumPlaceholders(h *Host, sum *Usage) {
	if h.summedPlaceholders != nil {
		h.placeholders = applied(h.placeholders, removing, h.summedPlaceholders)
	}
	h.summedPlaceholders = sum
	if sum != nil {
		h.placeholders = applied(h.placeholders, adding, sum)
	}
	h.mark()
}

// Outranks reports whether a pod may preempt, and a bound pod has a lower priority.
func (x *Index) Outranks(r *Request) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.outranks(r, math.MinInt32)
}

func (x *Index) outranks(r *Request, atLeast int32) bool {
	for priority := range x.priorities {
		if r.displaces && atLeast <= priority && priority < r.priority {
			return true
		}
	}
	return false
}

// Preempts reports whether a node has pods of lower priority, other than placeholders, without which it would
// take the pod. Left pending, such a pod would evict some: now, or once a node that is cordoned or down is back.
func (t *Tier) Preempts(r *Request) bool {
	x := t.x
	x.mu.Lock()
	defer x.mu.Unlock()
	var q query
	if !x.outranks(r, 0) || !t.prepare(&q, r) {
		return false
	}
	// The pod that has such a claim now may be the one that this one replaces.
	q.limits = slices.DeleteFunc(q.limits, func(l volumeLimit) bool { _, is := l.(*exclusiveClaim); return is })
	for slot := range t.nodes.all() {
		h := x.slots[slot]
		q.evicted = nil
		if h.lowest >= r.priority || !q.allows(h) && (!q.allowsOnceBack(h, r) || q.fitsHost(h)) {
			continue
		}
		var lower Tally
		ordinary := false
		for _, b := range h.pods {
			if b.priority < r.priority {
				lower.apply(adding, b.use)
				ordinary = ordinary || b.priority >= 0
			}
		}
		q.evicted = &lower
		if ordinary && q.fitsHost(h) && x.passesWithout(&q, h, r.priority) {
			return true
		}
	}
	return false
}

// allowsOnceBack is allows without a node's cordon, and the taints for its conditions.
func (q *query) allowsOnceBack(h *Host, r *Request) bool {
	lasts := func(t *v1.Taint) bool { return !strings.HasPrefix(t.Key, "node.kubernetes.io/") }
	return q.inItsPools(h) && q.selected.has(h.slot) && q.reachable.has(h.slot) && r.toleratesAll(h, lasts)
}
