package capacity

import (
	"math/bits"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// Explanation counts the real nodes by what keeps a pod off them. A node is counted under the first of Cordoned,
// Tainted and Unselected that applies. Each of the others is counted for every resource that it lacks, and for ports.
type Explanation struct {
	Nodes, Fitting                            int
	Cordoned, Tainted, Unselected, PortsTaken int
	Lacking                                   []Shortage
	// Unmodelled says what else the pod depends on, if anything.
	Unmodelled string
}

// Shortage counts the nodes that have too little of a resource. MostFree is the most that one of them has.
type Shortage struct {
	Name            v1.ResourceName
	Nodes           int
	Needs, MostFree int64
}

// Explain gives the reasons behind the verdict that Claim would give. With no claims and no placeholders, they
// are also the reasons behind Check's.
func (x *Index) Explain(r *Request) Explanation {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.expire()
	var q query
	x.prepare(&q, r)
	q.claims, q.displacing = true, r.displaces
	e := Explanation{Nodes: x.present.count(), Unmodelled: q.unmodelled}

	allowed, cordons := make(bitset, x.words), toleratesCordon(r.tolerations)
	for w, present := range x.present {
		untolerated := present &^ q.tolerated[w]
		if !cordons {
			e.Cordoned += bits.OnesCount64(x.cordoned[w])
			untolerated &^= x.cordoned[w]
		}
		e.Tainted += bits.OnesCount64(untolerated)
		e.Unselected += bits.OnesCount64(q.tolerated[w] &^ q.selected[w])
		allowed[w] = q.tolerated[w] & q.selected[w]
	}
	fitting := append(bitset(nil), allowed...)
	for i := range q.len() {
		if s := x.shortage(&q, q.need(i), allowed, fitting); s.Nodes > 0 {
			e.Lacking = append(e.Lacking, s)
		}
	}
	if n := allowed.count(); q.missing != nil && n > 0 {
		e.Lacking = append(e.Lacking, Shortage{Name: q.missing.Name, Nodes: n, Needs: q.missing.Value})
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
	e.Fitting = fitting.count()
	return e
}

// shortage counts the allowed nodes that lack a resource, and takes them out of fitting.
func (x *Index) shortage(q *query, n *need, allowed, fitting bitset) Shortage {
	c := n.column
	s := Shortage{Name: c.name, Needs: n.amount}
	// best is the level of MostFree. Only a node that has reached it can raise MostFree.
	best := c.from(1)
	for w, word := range allowed {
		special := word & (x.claimed[w] | x.placeholders[w])
		lacking := word &^ special
		if n.likely != nil {
			lacking &^= n.exactly(w, lacking&n.likely[w])
		}
		for ; special != 0; special &= special - 1 {
			if free := q.free(x.slots[lowest(w, special)], c); free < n.amount {
				s.Nodes, s.MostFree = s.Nodes+1, max(s.MostFree, free)
				fitting[w] &^= special & -special
			}
		}
		s.Nodes += bits.OnesCount64(lacking)
		fitting[w] &^= lacking
		if best == nil || lacking&best[w] == 0 {
			continue
		}
		for rest := lacking & best[w]; rest != 0; rest &= rest - 1 {
			s.MostFree = max(s.MostFree, c.free[lowest(w, rest)])
		}
		best = c.from(max(c.level(s.MostFree), 1))
	}
	return s
}

// String gives the causes in a line, such as "4 nodes lack cpu: needs 2, most free 1.25; 2 have an untolerated taint".
func (e Explanation) String() string {
	if e.Nodes == 0 {
		return "there are no real nodes"
	}
	var b strings.Builder
	clause := func(n int, one, many string) {
		if n == 0 {
			return
		}
		noun, verb := " nodes ", many
		if n == 1 {
			noun, verb = " node ", one
		}
		if b.Len() > 0 {
			b.WriteString("; ")
			noun = " "
		}
		b.WriteString(strconv.Itoa(n) + noun + verb)
	}
	clause(e.Fitting, "has room", "have room")
	for _, s := range e.Lacking {
		what := "a free pod slot"
		if s.Name != v1.ResourcePods {
			what = string(s.Name) + ": needs " + quantity.Format(s.Name, s.Needs) + ", most free " + quantity.Format(s.Name, s.MostFree)
		}
		clause(s.Nodes, "lacks "+what, "lack "+what)
	}
	clause(e.PortsTaken, "has a host port in use", "have a host port in use")
	clause(e.Tainted, "has an untolerated taint", "have an untolerated taint")
	clause(e.Cordoned, "is cordoned", "are cordoned")
	clause(e.Unselected, "does not match the node selector or affinity", "do not match the node selector or affinity")
	return b.String()
}
