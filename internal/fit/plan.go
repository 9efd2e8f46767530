package fit

import "k8s.io/apimachinery/pkg/util/sets"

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

func (p *Plan) take(r *Request, h *Host) {
	p.count(r, h)
	p.taken = appliedAt(p.taken, h, adding, &r.use)
}

// count makes a pod bear on other pods' constraints.
func (p *Plan) count(r *Request, h *Host) {
	pods := p.cohort(r.traits())
	pods.held = append(pods.held, &placement{host: h, cohort: pods})
}

func (p *Plan) leave(sign int64, b *Bound) {
	if b.host.tier == p.tier {
		p.freed = appliedAt(p.freed, b.host, sign, &b.use)
	}
	if b.host.tier == p.tier && b.priority >= 0 {
		p.freedByOrdinary = appliedAt(p.freedByOrdinary, b.host, sign, &b.use)
	}
	if sign == adding {
		p.gone.Insert(b)
	} else {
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
