package fit

import (
	"math"
	"slices"
)

// sampleSize bounds the search for a node. The scheduler too scores only a sample.
const sampleSize = 128

// Choose returns the node that the default scheduler would most likely pick, or "" with NoFit. Unlike Check it counts
// holds, but for the pod's own, and counts placeholders' room as free to a pod that can preempt them.
func (t *Tier) Choose(r *Request, own *Held) (node string, _ Verdict) {
	t.x.mu.Lock()
	defer t.x.mu.Unlock()
	h, verdict := t.choose(r, own, nil)
	if h == nil {
		return "", NoFit
	}
	return h.name, verdict
}

// ChooseLater is Choose for the first of the later tiers that has room.
func (t *Tier) ChooseLater(r *Request) (node string) {
	t.x.mu.Lock()
	defer t.x.mu.Unlock()
	for _, later := range t.x.tiers[slices.Index(t.x.tiers, t)+1:] {
		if later == nil || later.size == 0 {
			continue
		}
		if h, _ := later.choose(r, nil, nil); h != nil {
			return h.name
		}
	}
	return ""
}

func (t *Tier) choose(r *Request, own *Held, plan *Plan) (best *Host, _ Verdict) {
	q := query{plan: plan}
	t.ask(&q, r, own, func(passable bool) {
		switch {
		case !passable:
		case plan == nil:
			best = q.bestInOrder(r)
		default:
			plan.supposing(&q, func() {
				q.reachable = plan.openMeanwhile(&q, plan.notShort(&q, q.reachable))
				best = q.bestInOrder(r)
			})
		}
	})
	if best == nil {
		return nil, NoFit
	}
	return best, q.verdict
}

func (q *query) best(r *Request) (best *Host) {
	t, plan := q.tier, q.plan
	bestScore, seen := math.Inf(-1), 0
	consider := func(slot int) bool {
		h := t.x.slots[slot]
		if best == nil && q.ruledOut(h) { // a move may rule out nearly all, and scoring those would cost the most
			seen++
			return true
		}
		switch score := q.score(h, &r.use); {
		case score <= bestScore: // most are, and need no further test
		case q.fitsBeyondColumns(slot):
			best, bestScore = h, score
		case plan != nil:
			plan.noteShort(q, h)
		}
		seen++
		return seen < sampleSize || best == nil
	}
	t.x.scanColumns(q, t.cursor, consider)
	if best == nil && plan != nil {
		for h := range plan.freed { // the columns do not show this room
			if q.allows(h) && q.broken(h) == nil {
				consider(h.slot)
			}
		}
	}
	if best == nil {
		seen = 0
		t.x.scanDisplacing(q, r, consider)
	}
	return best
}

// score follows the default profile: least allocated, plus half of the change in the balance of CPU and memory.
func (q *query) score(h *Host, u *Usage) float64 {
	var before, after [2]float64
	holds := [...]*Tally{h.held, q.heldIn[h], nil}
	if q.plan != nil {
		holds[2] = q.plan.taken[h]
	}
	for i, allocatable := range [...]int64{cpu: h.allocatable.MilliCPU, memory: h.allocatable.Memory} {
		taken := float64(h.used.fixed[i].Value())
		for _, more := range holds {
			if more != nil {
				taken += float64(more.fixed[i].Value())
			}
		}
		whole := float64(max(allocatable, 1))
		before[i], after[i] = taken/whole, (taken+float64(u.fixed()[i]))/whole
	}
	balance := math.Abs(before[cpu]-before[memory]) - math.Abs(after[cpu]-after[memory])
	return -(after[cpu]+after[memory])/2 + balance/4
}
