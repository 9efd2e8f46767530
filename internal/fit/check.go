package fit

import (
	"cmp"
	"math"
	"slices"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// Verdict is the answer to a fit check.
type Verdict uint8

// The verdicts.
const (
	// NoFit means that no node of the tier can take the pod.
	NoFit Verdict = iota
	// Fits means that a node passes everything that the pod asks for.
	Fits
	// Unknown means that a node passes all that is modelled, and that the pod depends on something more.
	Unknown
)

// String returns the constant's name.
func (v Verdict) String() string { return [...]string{"NoFit", "Fits", "Unknown"}[v] }

// Check says whether a pod fits on a node, counting bound pods alone. It does not allocate, unless the
// pod's constraints are new to the index or the pod asks for more than eight resources.
func (t *Tier) Check(r *Request) Verdict {
	t.x.mu.Lock()
	defer t.x.mu.Unlock()
	var q query
	if !t.prepare(&q, r) || t.x.scan(&q, func(int) bool { return false }) {
		return NoFit
	}
	return q.verdict
}

// Modelled reports whether a pod depends on nothing but what the index knows, so that its verdict is never Unknown.
func (t *Tier) Modelled(r *Request) bool {
	t.x.mu.Lock()
	defer t.x.mu.Unlock()
	var q query
	t.prepare(&q, r)
	return q.verdict != Unknown
}

// Candidates returns the nodes that pass Check. If there are more than limit, it returns nil and false.
func (t *Tier) Candidates(r *Request, limit int) (names []string, ok bool) {
	x := t.x
	x.mu.Lock()
	defer x.mu.Unlock()
	var q query
	if !t.prepare(&q, r) {
		return nil, true
	}
	n := 0
	if !x.scan(&q, func(int) bool { n++; return n <= limit }) {
		return nil, false
	}
	if n > 0 {
		names = make([]string, 0, n)
		x.scan(&q, func(slot int) bool { names = append(names, x.slots[slot].name); return true })
	}
	return names, true
}

// need is one resource of a query.
type need struct {
	column *column
	room   *room
	amount int64
	// likely holds every node that has the amount free, and a few that nearly have. sure holds only nodes that
	// have it. Either is nil if it is empty.
	likely, sure bitset
}

// needs are in few, to keep them off the heap, and then in more.
type needs struct {
	few      [8]need
	fewCount int
	more     []need
}

// query is a Request resolved against the index. It is valid while the lock is held.
type query struct {
	tier *Tier
	needs

	ports               []Port
	limits              []volumeLimit
	tolerated, selected bitset
	// inPools is nil unless the pod is kept to some pools.
	inPools bitset
	// counters are those of the rules, each once. reachable holds the nodes that pass the rules with no counter.
	rules     []rule
	counters  []*counter
	reachable bitset
	// verdict is the answer if a node passes, and unmodelled the reason if that is Unknown.
	verdict    Verdict
	unmodelled string
	// missing is a resource that no node of the tier has, and that nothing else could supply.
	missing *Amount
	// holds counts as taken the room that is held against namespace. displacing counts placeholders' room as free.
	holds, displacing bool
	namespace         string
	// heldIn is what is held against namespace alone.
	heldIn Tallies[*Host]
	// evicted, if set, is room that counts as free on the one node that is asked about.
	evicted *Tally
	// plan, if set, has pods that count as placed, and as gone.
	plan *Plan
}

func (q *query) len() int { return q.fewCount + len(q.more) }

func (q *query) need(i int) *need {
	if i < len(q.few) {
		return &q.few[i]
	}
	return &q.more[i-len(q.few)]
}

func (q *query) add(c *column, amount int64) {
	r := &c.free
	if q.holds {
		r = &c.unheld
	}
	n := need{c, r, amount, r.from(c.level(amount)), r.from(c.level(amount-1) + 1)}
	if q.fewCount < len(q.few) {
		q.few[q.fewCount] = n
		q.fewCount++
	} else {
		q.more = append(q.more, n)
	}
}

const unadvertised = "an extended resource that no real node advertises"

// prepare fills in the rest of q, once its holds and plan are set, and reports false if no node can pass it.
func (t *Tier) prepare(q *query, r *Request) bool {
	x := t.x
	q.tier, q.ports, q.unmodelled, q.namespace = t, r.use.ports, r.unmodelled, r.namespace
	q.tolerated, q.selected = x.tolerated(r).nodes, x.selected(&r.selection)
	q.heldIn = x.heldIn[r.namespace]
	q.keepTo(r.order.Pools())
	x.addRules(q, r)
	for i, a := range r.use.Other {
		switch c := t.other[a.Name]; {
		case c != nil:
			q.add(c, a.Value)
		case IsExtended(a.Name): // a DeviceClass may stand for it
			q.unmodelled = cmp.Or(q.unmodelled, unadvertised)
		default:
			q.missing = &r.use.Other[i]
		}
	}
	for i, amount := range r.use.fixed() {
		if amount > 0 { // the scheduler lets a pod that asks for none onto an overcommitted node
			q.add(&t.fixed[i], amount)
		}
	}
	q.verdict = Fits
	if q.unmodelled != "" {
		q.verdict = Unknown
	}
	return q.missing == nil && q.len() > 0 && x.words > 0
}

// scan visits the nodes that pass q. It reports false if visit stopped it.
func (x *Index) scan(q *query, visit func(slot int) bool) bool {
	return x.scanColumns(q, 0, func(slot int) bool { return !q.fitsBeyondColumns(slot) || visit(slot) })
}

// fitsBeyondColumns makes the test that scanColumns leaves out.
func (q *query) fitsBeyondColumns(slot int) bool {
	beyond := len(q.ports)+len(q.limits) > 0 || q.plan != nil || q.holds && q.tier.scoped.has(slot)
	return !beyond || q.fitsHost(q.tier.x.slots[slot])
}

// scanColumns is scan as far as the columns and the rules tell, going round from the word at start.
func (x *Index) scanColumns(q *query, start int, visit func(slot int) bool) bool {
	for i := range q.len() {
		if q.need(i).likely == nil {
			return true
		}
	}
	// The rules and two resources rule out most nodes of a full cluster, so they get a loop of their own.
	first, second := x.withinLimits(q, x.passCounted(q, q.need(0).likely)), q.need(min(1, q.len()-1)).likely
	if q.inPools != nil {
		second = q.inPools
	}
	return x.scanWords(q, first, second, start, visit) && x.scanWords(q, first[:start], second[:start], 0, visit)
}

// scanWords visits the nodes in both sets that pass the columns, from a word on.
func (x *Index) scanWords(q *query, first, second bitset, from int, visit func(slot int) bool) bool {
	for w := nextShared(first, second, from); w < len(first); w = nextShared(first, second, w+1) {
		word := q.tolerated[w] & q.selected[w] & q.reachable[w] & first[w] & second[w]
		for i := 0; i < q.len() && word != 0; i++ {
			word &= q.need(i).likely[w]
		}
		for i := 0; i < q.len() && word != 0; i++ {
			word, _ = q.need(i).exactly(w, word)
		}
		for ; word != 0; word &= word - 1 {
			if !visit(lowest(w, word)) {
				return false
			}
		}
	}
	return true
}

// nextShared returns the first word from w on in which a and b meet, or their length.
func nextShared(a, b bitset, w int) int {
	for ; w+8 <= len(a); w += 8 {
		p, q := (*[8]uint64)(a[w:]), (*[8]uint64)(b[w:])
		if p[0]&q[0]|p[1]&q[1]|p[2]&q[2]|p[3]&q[3]|p[4]&q[4]|p[5]&q[5]|p[6]&q[6]|p[7]&q[7] != 0 {
			break
		}
	}
	for w < len(a) && a[w]&b[w] == 0 {
		w++
	}
	return w
}

// exactly keeps those nodes of the w-th word that have the amount free, and returns the most that one of the others
// has.
func (n *need) exactly(w int, word uint64) (enough uint64, nearest int64) {
	unsure := word
	if n.sure != nil {
		unsure &^= n.sure[w]
	}
	for ; unsure != 0; unsure &= unsure - 1 {
		if free := n.room.amounts[lowest(w, unsure)]; free < n.amount {
			word, nearest = word&^(unsure&-unsure), max(nearest, free)
		}
	}
	return word, nearest
}

// ruledOut reports whether the move that is being tried may not use a node.
func (q *query) ruledOut(h *Host) bool {
	return q.plan != nil && q.plan.onto != nil && !q.plan.onto(h.name)
}

// fitsHost is the full test of resources, ports and volume limits, for the few nodes where the columns do not tell all.
func (q *query) fitsHost(h *Host) bool {
	if q.ruledOut(h) {
		return false
	}
	scoped := q.heldIn[h]
	for i := range q.len() {
		if n := q.need(i); q.freeBeside(h, n.column, scoped) < n.amount {
			return false
		}
	}
	return q.portsFree(h) && q.brokenLimit(h) == nil
}

// freed returns what the pods that the query takes as gone hold on a node, or nil.
func (q *query) freed(h *Host) *Tally {
	if q.displacing {
		return h.placeholders
	}
	return q.evicted
}

// allows reports whether a node is in the tier, and would take the pod if no other pod were there.
func (q *query) allows(h *Host) bool {
	return h.tier == q.tier && q.inItsPools(h) &&
		q.tolerated.has(h.slot) && q.selected.has(h.slot) && q.reachable.has(h.slot)
}

func (q *query) free(h *Host, c *column) int64 { return q.freeBeside(h, c, q.heldIn[h]) }

// freeBeside takes what is held on the node against the query's namespace alone.
func (q *query) freeBeside(h *Host, c *column, scoped *Tally) int64 {
	free := c.free.amounts[h.slot]
	if freed := q.freed(h); freed != nil {
		free += freed.of(c) // at most what free was reduced by, so this cannot overflow
	}
	if !q.holds {
		return free
	}
	held := quantity.Add(h.held.of(c), scoped.of(c))
	if p := q.plan; p != nil {
		freed := p.freedFor(q, h).of(c)
		free, held = min(free, math.MaxInt64-freed)+freed, quantity.Add(held, p.taken[h].of(c))
	}
	return max(free, 0) - held
}

func (q *query) portsFree(h *Host) bool {
	return !slices.ContainsFunc(q.ports, func(p Port) bool { return q.clashes(h, p) > 0 })
}

func (q *query) clashes(h *Host, p Port) int64 {
	return q.changes(h).sum(h, func(t *Tally) int64 { return t.clashes(p) })
}

// changes are the pods that a query takes as gone from a node, and as come to it. Any tally may be nil.
type changes [5]struct {
	*Tally
	sign int64
}

func (q *query) changes(h *Host) changes {
	c := changes{{q.freed(h), removing}, {nil, adding}, {nil, adding}, {nil, removing}, {nil, adding}}
	if q.holds {
		c[1].Tally, c[2].Tally = h.held, q.heldIn[h]
	}
	if q.plan != nil {
		c[3].Tally, c[4].Tally = q.plan.freedFor(q, h), q.plan.taken[h]
	}
	return c
}

func (c changes) evicted() *Tally { return c[0].Tally }

// sum counts something of a node's pods, once they have changed.
func (c changes) sum(h *Host, of func(*Tally) int64) int64 {
	n := of(&h.used)
	for _, change := range c {
		n += change.sign * of(change.Tally)
	}
	return n
}
