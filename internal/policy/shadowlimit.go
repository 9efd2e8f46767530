package policy

import (
	"cmp"
	"slices"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/quantity"
)

// priced gives the requests their costs, if the limit has one. It drops those that have none.
func (p *planning) priced(requests []shadowRequest, limit quantity.Cap) (kept []shadowRequest) {
	if _, ok := limit.Get(quantity.Cost); !ok {
		return requests
	}
	for _, w := range requests {
		var priced bool
		w.cost, priced = p.costOf(w.Pod)
		if priced {
			kept = append(kept, w)
		} else if !w.fits && !w.blocked.Blocks() {
			w.stay = blocker.ScaleUpUnpriced.Of(limit.String())
		}
	}
	return kept
}

// costOf returns what an hour of a pod costs where it is, and whether that has a price.
func (p *planning) costOf(pod *Pod) (cost int64, priced bool) {
	if v := p.Fleet.Node(pod.Node); v != nil {
		return pod.CostOn(v), v.Priced()
	}
	rank, isReal := p.Room.First.PoolOf(pod.Node)
	if !isReal || rank >= len(p.Fleet.Pools.List) {
		return 0, false
	}
	pool := p.Fleet.Pools.List[rank]
	return pool.Cost(pod.requests), pool.Priced()
}

// shareOut grants requests within a limit. Shadows that have a node go first, since that is paid for. Then the
// namespace that has the smallest part of any bound takes the next.
func shareOut(requests []shadowRequest, limit quantity.Cap) (granted, denied []shadowRequest) {
	if limit == nil {
		return requests, nil
	}
	type lane struct {
		requests []shadowRequest
		used     []int64
		part     float64
	}
	var lanes []*lane
	byName, total := map[string]*lane{}, make([]int64, len(limit))
	take := func(l *lane, w shadowRequest) {
		needs := ledger.Share{Resources: w.replacement.requests, Cost: w.cost}
		for i, b := range limit {
			if amount := needs.Amount(b.Name); amount > 0 && quantity.Add(total[i], amount) > b.Max {
				denied = append(denied, w)
				return
			}
		}
		for i, b := range limit {
			total[i], l.used[i] = total[i]+needs.Amount(b.Name), l.used[i]+needs.Amount(b.Name)
			l.part = max(l.part, float64(l.used[i])/float64(max(b.Max, 1)))
		}
		granted = append(granted, w)
	}
	slices.SortStableFunc(requests, func(a, b shadowRequest) int { return trueLast(a.shadow == nil, b.shadow == nil) })
	for _, w := range requests {
		l := byName[w.Key.Namespace]
		if l == nil {
			l = &lane{used: make([]int64, len(limit))}
			byName[w.Key.Namespace], lanes = l, append(lanes, l)
		}
		if w.shadow.bound() {
			take(l, w)
		} else {
			l.requests = append(l.requests, w)
		}
	}
	// Between equals, a shadow that exists stays.
	lanes = slices.DeleteFunc(lanes, func(l *lane) bool { return len(l.requests) == 0 })
	for len(lanes) > 0 {
		l := slices.MinFunc(lanes, func(a, b *lane) int {
			return cmp.Or(cmp.Compare(a.part, b.part), trueLast(a.requests[0].shadow == nil, b.requests[0].shadow == nil))
		})
		take(l, l.requests[0])
		l.requests = l.requests[1:]
		if len(l.requests) == 0 {
			lanes = slices.DeleteFunc(lanes, func(o *lane) bool { return o == l })
		}
	}
	return granted, denied
}
