package fit

import (
	"strconv"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// Explanation counts a tier's nodes by what keeps a pod off them. A node is counted under the first of Cordoned,
// Tainted and Unselected that applies. Each of the others is counted for every resource that it lacks, and for ports.
// One that has room is counted under the first of Blocked that applies.
type Explanation struct {
	Nodes, Fitting                            int
	Cordoned, Tainted, Unselected, PortsTaken int
	Lacking                                   []Shortage
	Blocked                                   []Block
	// Unmodelled says what else the pod depends on, if anything.
	Unmodelled string
}

// Shortage counts the nodes that have too little of a resource. MostFree is the most that one of them has.
type Shortage struct {
	Name            v1.ResourceName
	Nodes           int
	Needs, MostFree int64
}

// Explain gives the reasons behind the verdict that Choose would give. With no holds and no placeholders, they
// are also the reasons behind Check's.
func (t *Tier) Explain(r *Request) Explanation { return t.ExplainBeside(r, nil) }

// ExplainBeside is Explain for a pod that may have a hold of its own.
func (t *Tier) ExplainBeside(r *Request, own *Held) (e Explanation) {
	t.x.mu.Lock()
	defer t.x.mu.Unlock()
	q := query{displacing: r.displaces}
	t.ask(&q, r, own, func(bool) { e = t.explain(&q, r) })
	return e
}

func (t *Tier) explain(q *query, r *Request) Explanation {
	x := t.x
	e := Explanation{Nodes: t.size, Unmodelled: q.unmodelled}

	tolerated := t.toleratedIn(r)
	allowed, nodes := tolerated.inTier, tolerated.size
	e.Cordoned, e.Tainted = tolerated.cordoned, t.size-tolerated.cordoned-nodes
	if r.selection.key != (digest{}) || q.inPools != nil {
		allowed = x.scratch.allowed.from(allowed)
		allowed.and(q.selected)
		allowed.keep(q.inPools, nil)
		e.Unselected = nodes - allowed.count()
		nodes -= e.Unselected
	}
	fitting := x.scratch.fitting.from(allowed)
	plain, others := t.splitPlain(allowed)
	for i := range q.len() {
		s := x.shortage(q, q.need(i), plain, others, fitting)
		if s.Nodes > 0 {
			e.Lacking = append(e.Lacking, s)
		}
	}
	if q.missing != nil && nodes > 0 {
		e.Lacking = append(e.Lacking, Shortage{Name: q.missing.Name, Nodes: nodes, Needs: q.missing.Value})
		clear(fitting)
	}
	if len(q.ports) > 0 {
		for slot := range allowed.all() {
			if !q.portsFree(x.slots[slot]) {
				e.PortsTaken++
				fitting.put(slot, false)
			}
		}
	}
	x.explainLimits(q, fitting, &e)
	x.explainRules(q, fitting, &e)
	return e
}

// splitPlain sets apart the nodes whose room depends on who asks.
func (t *Tier) splitPlain(nodes bitset) (plain bitset, others []*Host) {
	x := t.x
	if t.marked == 0 {
		return nodes, nil
	}
	plain, others = x.scratch.open.from(nodes), x.scratch.hosts[:0]
	for w := range plain {
		for word := plain[w] & (t.scoped[w] | t.placeholders[w]); word != 0; word &= word - 1 {
			plain[w], others = plain[w]&^(word&-word), append(others, x.slots[lowest(w, word)])
		}
	}
	x.scratch.hosts = others
	return plain, others
}

// explainRules sorts the nodes that have room into Fitting and Blocked.
func (x *Index) explainRules(q *query, roomy bitset, e *Explanation) {
	if q.displacing && len(q.counters) > 0 { // a placeholder may be in the way, or be what the pod needs beside it
		for slot := range q.tier.placeholders.all() {
			h, staying := x.slots[slot], *q
			staying.displacing = false
			if roomy.has(slot) && q.brokenLimit(h) == nil && x.passesWithout(q, h, 0) {
				e.Fitting++
				roomy.put(slot, false)
			} else if roomy.has(slot) && !staying.fitsHost(h) && q.broken(h) == nil {
				roomy.put(slot, false)
			}
		}
	}
	left := roomy.count()
	for i := 0; i < len(q.rules) && left > 0; i++ {
		among, off := q.sets(&q.rules[i])
		first, blocked := roomy.keep(among, off)
		if blocked > 0 {
			e.Blocked, left = append(e.Blocked, x.block(q, &q.rules[i], first, blocked)), left-blocked
		}
	}
	e.Fitting += left
}

// shortage counts the allowed nodes that lack a resource, and takes them out of fitting. The columns tell all of the
// plain ones. The others are tested one by one.
func (x *Index) shortage(q *query, n *need, plain bitset, others []*Host, fitting bitset) Shortage {
	s := Shortage{Name: n.column.name, Needs: n.amount}
	for _, h := range others {
		if free := q.free(h, n.column); free < n.amount {
			s.Nodes, s.MostFree = s.Nodes+1, max(s.MostFree, free)
			fitting.put(h.slot, false)
		}
	}
	if n.sure != nil && int(n.room.reached[n.column.level(n.amount-1)]) == q.tier.size {
		return s
	}
	lacking, most := x.scratch.term.from(plain), int64(0)
	if n.likely != nil {
		lacking.andNot(n.sure)
		for w := nextShared(lacking, n.likely, 0); w < len(lacking); w = nextShared(lacking, n.likely, w+1) {
			enough, nearest := n.exactly(w, lacking[w]&n.likely[w])
			lacking[w], most = lacking[w]&^enough, max(most, nearest)
		}
	}
	fitting.andNot(lacking)
	if most == 0 {
		most = n.column.most(n.room, lacking, n.amount-1)
	}
	s.Nodes, s.MostFree = s.Nodes+lacking.count(), max(s.MostFree, most)
	return s
}

// String gives the causes in a line, such as "4 nodes lack cpu: needs 2, most free 1.25; 2 have an untolerated taint".
func (e Explanation) String() string {
	if e.Nodes == 0 {
		return "there are no real nodes"
	}
	text := make([]byte, 0, 512)
	clause := func(n int, one, many string, rest ...string) {
		if n == 0 {
			return
		}
		noun, verb := " nodes ", many
		if n == 1 {
			noun, verb = " node ", one
		}
		if len(text) > 0 {
			text, noun = append(text, "; "...), " "
		}
		text = append(append(strconv.AppendInt(text, int64(n), 10), noun...), verb...)
		for _, part := range rest {
			text = append(text, part...)
		}
	}
	clause(e.Fitting, "has room", "have room")
	for _, b := range e.Blocked {
		clause(b.Nodes, "with room is", "with room are", " ruled out by ", b.String())
	}
	for _, s := range e.Lacking {
		if s.Name == v1.ResourcePods {
			clause(s.Nodes, "lacks", "lack", " a free pod slot")
		} else {
			needs, mostFree := quantity.Format(s.Name, s.Needs), quantity.Format(s.Name, s.MostFree)
			clause(s.Nodes, "lacks ", "lack ", string(s.Name), ": needs ", needs, ", most free ", mostFree)
		}
	}
	clause(e.PortsTaken, "has", "have", " a host port in use")
	clause(e.Tainted, "has", "have", " an untolerated taint")
	clause(e.Cordoned, "is", "are", " cordoned")
	clause(e.Unselected, "does", "do", " not match the node selector or affinity")
	return string(text)
}
