package fit

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// Harm is what a preemption on one node takes. The zero Harm means that none helps there.
type Harm struct {
	// Priority is that of the most important victim.
	Priority int32
	Victims  int
}

func (h Harm) compare(other Harm) int {
	return cmp.Or(cmp.Compare(h.Priority, other.Priority), cmp.Compare(h.Victims, other.Victims))
}

// A Ranking finds the node where a preemption does the least harm. It keeps the answers for as long as the pods that
// ask are alike, so that each costs about as much as a Check. It is for one goroutine, and a tier whose nodes stay.
type Ranking struct {
	tier *Tier
	// The rest holds for pods with this question.
	question question
	// seen holds the nodes for which counted is right, and counted those with a pod of lower priority that a rule
	// counts. Evicting it may open a node that the rules close now.
	seen, counted bitset
	// ranked holds the nodes whose harm is known. Each is in one of ranks, the least first, unless nothing helps there.
	ranked bitset
	ranks  []rank
	// limited holds the nodes that the last pod's volumes ruled out. Their harm was that pod's alone.
	limited []int
}

type rank struct {
	harm  Harm
	nodes bitset
}

// question is all that the victims on a node depend on, of a pod that the node and its volumes allow.
type question struct {
	priority int32
	needs    []columnAmount
	ports    []Port
	counters []*counter
}

type columnAmount struct {
	column *column
	amount int64
}

func (q *query) question(priority int32) question {
	needs := make([]columnAmount, q.len())
	for i := range needs {
		needs[i] = columnAmount{q.need(i).column, q.need(i).amount}
	}
	return question{priority, needs, q.ports, slices.Clone(q.counters)}
}

func (a *question) equal(b *question) bool {
	return a.priority == b.priority && slices.Equal(a.needs, b.needs) && slices.Equal(a.ports, b.ports) &&
		slices.Equal(a.counters, b.counters)
}

// NewRanking returns one that knows nothing yet.
func (t *Tier) NewRanking() *Ranking { return &Ranking{tier: t} }

// Changed must be told of each node that gains or loses a pod.
func (k *Ranking) Changed(node string) {
	if k.seen == nil {
		return
	}
	x := k.tier.x
	x.mu.Lock()
	defer x.mu.Unlock()
	if h := x.hosts[node]; h != nil && h.tier == k.tier {
		k.seen.put(h.slot, false)
		k.forget(h.slot)
	}
}

func (k *Ranking) forget(slot int) {
	k.ranked.put(slot, false)
	for _, each := range k.ranks {
		each.nodes.put(slot, false)
	}
}

// Least returns the first node with the least harm, or "". It calls harmOn for the nodes whose harm it does not know.
func (k *Ranking) Least(r *Request, harmOn func(node string) Harm) (node string) {
	open := k.open(r)
	hosts, unranked := k.tier.x.slots, slices.Clone(open)
	unranked.andNot(k.ranked[:len(open)])
	for slot := range unranked.all() {
		k.add(slot, harmOn(hosts[slot].name))
	}
	for _, each := range k.ranks {
		if w := nextShared(open, each.nodes, 0); w < len(open) {
			return hosts[lowest(w, open[w]&each.nodes[w])].name
		}
	}
	return ""
}

func (k *Ranking) add(slot int, harm Harm) {
	k.ranked.put(slot, true)
	if harm == (Harm{}) {
		return
	}
	i, found := slices.BinarySearchFunc(k.ranks, harm, func(each rank, harm Harm) int { return each.harm.compare(harm) })
	if !found {
		k.ranks = slices.Insert(k.ranks, i, rank{harm, make(bitset, len(k.ranked))})
	}
	k.ranks[i].nodes.put(slot, true)
}

// open returns the nodes where a preemption may help a pod, and forgets the answers that may not hold for it.
func (k *Ranking) open(r *Request) bitset {
	t, x := k.tier, k.tier.x
	x.mu.Lock()
	defer x.mu.Unlock()
	var q query
	if !t.prepare(&q, r) {
		return nil
	}
	if asked := q.question(r.priority); !asked.equal(&k.question) {
		empty := func() bitset { return make(bitset, x.words) }
		*k = Ranking{tier: t, question: asked, seen: empty(), counted: empty(), ranked: empty()}
	}
	allowed := slices.Clone(q.reachable)
	allowed.and(q.tolerated)
	allowed.and(q.selected)
	if q.inPools != nil {
		allowed.and(q.inPools)
	}
	unseen := slices.Clone(allowed)
	unseen.andNot(k.seen)
	for slot := range unseen.all() {
		k.counted.put(slot, x.countsLower(&q, x.slots[slot], r.priority))
	}
	k.seen.or(unseen)
	if slices.ContainsFunc(q.rules, spansNodes) {
		for slot := range k.counted.all() {
			k.forget(slot)
		}
	}
	k.forgetLimited(&q, allowed)
	open := slices.Clone(x.passCounted(&q, allowed))
	open.or(k.counted)
	open.and(allowed)
	return open
}

func (k *Ranking) forgetLimited(q *query, allowed bitset) {
	last := k.limited
	k.limited = nil
	if len(q.limits) > 0 {
		for slot := range allowed.all() {
			if q.brokenLimit(k.tier.x.slots[slot]) != nil {
				k.limited = append(k.limited, slot)
			}
		}
	}
	for _, slot := range slices.Concat(last, k.limited) {
		k.forget(slot)
	}
}

// countsLower reports whether a rule counts one of a node's pods that is below a priority.
func (x *Index) countsLower(q *query, h *Host, priority int32) bool {
	return slices.ContainsFunc(q.counters, func(c *counter) bool {
		return slices.ContainsFunc(h.pods, func(b *Bound) bool { return b.priority < priority && x.selects(c, b.cohort) })
	})
}

// spansNodes reports whether the pods of other nodes bear on whether a node passes a rule.
func spansNodes(r rule) bool {
	repels := r.kind == podAntiAffinity || r.kind == othersAntiAffinity
	return r.counter != nil && (!repels || r.counter.topologyKey() != v1.LabelHostname)
}
