package capacity

import (
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Plan tries pods one after another, each with the room that the earlier ones leave. It changes nothing in the index,
// and locks it for one pod at a time. It is for one goroutine.
type Plan struct {
	x            *Index
	taken, freed map[*host]*tally
	// cohorts has the pods that were placed, as claims.
	cohorts      map[traits]*cohort
	antiAffinity heldTerms
	gone         sets.Set[*boundPod]
}

// Plan returns an empty plan.
func (x *Index) Plan() *Plan {
	return &Plan{x: x, cohorts: map[traits]*cohort{}, antiAffinity: newHeldTerms(), gone: sets.New[*boundPod]()}
}

// Try returns what Claim would for each request in turn, and takes nothing. Requests do not compete for room that is
// on its way.
func (x *Index) Try(requests ...*Request) []Claim {
	plan, results := x.Plan(), make([]Claim, len(requests))
	for i, r := range requests {
		results[i] = plan.Try(r)
	}
	return results
}

// Try is Index.Try for the next pod.
func (p *Plan) Try(r *Request) Claim { return p.TryInPlaceOf(r, types.NamespacedName{}) }

// TryInPlaceOf answers as if a bound pod were gone. If there is a node for r then, that pod stays gone in the plan.
func (p *Plan) TryInPlaceOf(r *Request, gone types.NamespacedName) Claim {
	x := p.x
	x.mu.Lock()
	defer x.mu.Unlock()
	now, old := x.expire(), x.bound[gone]
	if p.gone.Has(old) {
		old = nil
	}
	p.leave(adding, old)
	result, at := x.find(r, p, x.unseenOf[r.revision], now)
	if result.Verdict == NoFit {
		p.leave(removing, old)
		return result
	}
	pods := p.cohort(r.traits())
	pods.claims = append(pods.claims, &placement{host: at.host, cohort: pods})
	p.taken = appliedAt(p.taken, at.host, adding, &r.use)
	return result
}

func (p *Plan) leave(sign int64, b *boundPod) {
	if b == nil {
		return
	}
	if b.host.real {
		p.freed = appliedAt(p.freed, b.host, sign, &b.use)
	}
	if sign == adding {
		p.gone.Insert(b)
	} else {
		p.gone.Delete(b)
	}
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
				for _, placed := range pods.claims {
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
