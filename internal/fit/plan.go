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
	taken, freed, freedByOrdinary map[*Host]*Tally
	// cohorts has the pods that were placed, as holds.
	cohorts      map[traits]*cohort
	antiAffinity heldTerms
	gone         sets.Set[*Bound]
	// lingering are those of gone that leave only once the plan's pods have been placed.
	lingering []*placement
	// onto is that of the move that is being tried. undo takes back those that Together has made so far.
	onto func(node string) bool
	undo []func()
}

// Plan returns an empty plan.
func (t *Tier) Plan() *Plan {
	return &Plan{x: t.x, tier: t, cohorts: map[traits]*cohort{}, antiAffinity: newHeldTerms(), gone: sets.New[*Bound]()}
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

// untake undoes the last take of such a pod.
func (p *Plan) untake(r *Request, h *Host) {
	pods := p.cohort(r.traits())
	pods.held = pods.held[:len(pods.held)-1]
	p.taken = appliedAt(p.taken, h, removing, &r.use)
}

func (p *Plan) take(r *Request, h *Host) {
	p.count(r, h)
	p.taken = appliedAt(p.taken, h, adding, &r.use)
}

// count makes a pod bear on other pods' constraints.
func (p *Plan) count(r *Request, h *Host) {
	pods := p.cohort(r.traits())
	pods.held = append(pods.held, &placement{host: h, cohort: pods})
}

// leave takes a pod as gone, and with freesRoom its room as free. It returns what takes that back.
func (p *Plan) leave(b *Bound, freesRoom bool) (undo func()) {
	h, use := b.host, b.use
	freesRoom = freesRoom && h.tier == p.tier
	ordinary := freesRoom && b.priority >= 0
	free := func(sign int64) {
		if freesRoom {
			p.freed = appliedAt(p.freed, h, sign, use)
		}
		if ordinary {
			p.freedByOrdinary = appliedAt(p.freedByOrdinary, h, sign, use)
		}
	}
	free(adding)
	p.gone.Insert(b)
	return func() {
		free(removing)
		p.gone.Delete(b)
	}
}

// freedFor leaves out the room of placeholders if the query counts all of that as free already.
func (p *Plan) freedFor(q *query, h *Host) *Tally {
	if q.displacing {
		return p.freedByOrdinary[h]
	}
	return p.freed[h]
}

func (p *Plan) cohort(key traits) *cohort {
	if p.cohorts[key] == nil {
		p.cohorts[key] = newCohort(key)
		p.antiAffinity.add(p.cohorts[key])
	}
	return p.cohorts[key]
}

// suppose applies the plan to a query's counters, or with -1 takes it back.
func (p *Plan) suppose(q *query, n int32) {
	for _, c := range q.counters {
		for _, pods := range p.cohorts {
			if p.x.selects(c, pods) {
				for _, placed := range pods.held {
					c.add(n, placed)
				}
			}
		}
		for b := range p.gone { // since the last try it may have got other labels, or gone in fact
			if b.cohort != nil && p.x.selects(c, b.cohort) {
				c.add(-n, &b.placement)
			}
		}
	}
}
