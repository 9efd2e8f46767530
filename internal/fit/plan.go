package fit

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Plan tries pods one after another, each with the room that the earlier ones leave. It changes nothing in the index,
// and locks it for one pod at a time. It is for one goroutine.
type Plan struct {
	x                             *Index
	tier                          *Tier
	taken, freed, freedByOrdinary Tallies[*Host]
	// short has nodes that the plan has left below a level of a resource. The columns would offer them for every pod.
	short map[columnLevel]bitset
	// podIndex has the pods that were placed, as holds, and those that are gone, as bound pods.
	podIndex
	gone   sets.Set[*Bound]
	counts map[*counter]*plannedCounts
	// lingering are those of gone that leave only once the plan's pods have been placed.
	lingering []*placement
	// onto is that of the move that is being tried. undo takes back those that Together has made so far.
	onto func(node string) bool
	undo []func()
}

type columnLevel struct {
	column *column
	level  int
}

// Plan returns an empty plan.
func (t *Tier) Plan() *Plan {
	return &Plan{
		x: t.x, tier: t, short: map[columnLevel]bitset{},
		podIndex: newPodIndex(), gone: sets.New[*Bound](), counts: map[*counter]*plannedCounts{},
	}
}

// Try is Choose for the next pod.
func (p *Plan) Try(r *Request) (node string, _ Verdict) {
	p.x.mu.Lock()
	defer p.x.mu.Unlock()
	h, verdict := p.tier.choose(r, nil, p)
	if h == nil {
		return "", NoFit
	}
	p.take(r, h)
	return h.name, verdict
}

// Together keeps the moves that try makes only if it reports true.
func (p *Plan) Together(try func() bool) bool {
	p.undo = nil
	if try() {
		return true
	}
	p.x.mu.Lock()
	defer p.x.mu.Unlock()
	for _, undo := range slices.Backward(p.undo) {
		undo()
	}
	return false
}

// The steps of a plan return what takes them back. That must be done in reverse order.

func (p *Plan) take(r *Request, h *Host) (undo func()) {
	unplace := p.place(r, h)
	p.taken.Add(h, &r.use)
	return func() {
		p.taken.Remove(h, &r.use)
		p.forgetShort(h)
		unplace()
	}
}

// place makes a pod bear on other pods' constraints.
func (p *Plan) place(r *Request, h *Host) (undo func()) {
	pods := p.cohort(r.traits())
	placed := &placement{host: h, cohort: pods}
	pods.held = append(pods.held, placed)
	p.count(1, placed)
	return func() {
		p.count(-1, placed)
		pods.held = pods.held[:len(pods.held)-1]
	}
}

// leave takes a pod as gone, and with freesRoom its room as free.
func (p *Plan) leave(b *Bound, freesRoom bool) (undo func()) {
	h, use, pods := b.host, b.use, p.cohort(b.cohort.key)
	freesRoom = freesRoom && h.tier == p.tier
	ordinary := freesRoom && b.priority >= 0
	free := func(sign int64) {
		if freesRoom {
			p.freed = appliedAt(p.freed, h, sign, use)
			p.forgetShort(h)
		}
		if ordinary {
			p.freedByOrdinary = appliedAt(p.freedByOrdinary, h, sign, use)
		}
		p.count(int32(-sign), &b.placement)
	}
	free(adding)
	p.gone.Insert(b)
	pods.bound = append(pods.bound, &b.placement)
	return func() {
		free(removing)
		p.gone.Delete(b)
		pods.bound = pods.bound[:len(pods.bound)-1]
	}
}

// freedFor leaves out the room of placeholders if the query counts all of that as free already.
func (p *Plan) freedFor(q *query, h *Host) *Tally {
	if q.displacing {
		return p.freedByOrdinary[h]
	}
	return p.freed[h]
}

// noteShort takes a node that has failed a query. It notes only what holds for every pod.
func (p *Plan) noteShort(q *query, h *Host) {
	if h.placeholders != nil {
		return
	}
	for i := range q.len() {
		c := q.need(i).column
		if key := (columnLevel{c, c.level(q.need(i).amount)}); c.level(q.freeBeside(h, c, nil)) < key.level {
			p.short[key] = widen(p.short[key], p.x.words)
			p.short[key].put(h.slot, true)
		}
	}
}

func (p *Plan) forgetShort(h *Host) {
	for _, nodes := range p.short {
		if h.slot != absent && h.slot>>6 < len(nodes) {
			nodes.put(h.slot, false)
		}
	}
}

// notShort returns those of the nodes that may still have the room for a query.
func (p *Plan) notShort(q *query, nodes bitset) bitset {
	nodes = p.x.scratch.reachable.from(nodes)
	for i := range q.len() {
		n := q.need(i)
		nodes.andNot(p.short[columnLevel{n.column, n.column.level(n.amount)}])
	}
	return nodes
}
