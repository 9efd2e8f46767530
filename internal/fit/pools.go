package fit

import (
	"math/bits"
	"slices"
)

// A tier's nodes are in pools, which share its columns. So a pod's constraints are resolved once, however many pools
// are tried.

// MostPools bounds the pools of a tier, whose ranks begin at zero.
const MostPools = 17

// Pools is a set of pools, by rank.
type Pools uint32

// PoolsBefore returns those of lower rank.
func PoolsBefore(rank int) Pools { return 1<<rank - 1 }

// OnePool returns the set of one pool.
func OnePool(rank int) Pools { return 1 << rank }

// Has reports whether a pool is in the set.
func (s Pools) Has(rank int) bool { return s&OnePool(rank) != 0 }

// All yields the ranks, the lowest first.
func (s Pools) All(yield func(int) bool) {
	for s != 0 && yield(bits.TrailingZeros32(uint32(s))) {
		s &= s - 1
	}
}

// Order is how a pod tries pools: those of First by rank, and then those of Then. With the zero value they are all one.
type Order struct{ First, Then Pools }

// Pools returns all that are tried.
func (o Order) Pools() Pools { return o.First | o.Then }

// All yields the ranks in order.
func (o Order) All(yield func(int) bool) {
	for _, pools := range [...]Pools{o.First, o.Then} {
		for rank := range pools.All {
			if !yield(rank) {
				return
			}
		}
	}
}

// Before returns the pools that are tried before one.
func (o Order) Before(rank int) Pools {
	if o.First.Has(rank) {
		return o.First & PoolsBefore(rank)
	}
	return o.First | o.Then&PoolsBefore(rank)
}

// InOrder returns the request of the same pod for some pools alone. Unlike a node affinity, that leaves the domains of
// its spreads as they are.
func (r *Request) InOrder(o Order) *Request {
	ordered := *r
	ordered.order = o
	return &ordered
}

// In is InOrder by rank.
func (r *Request) In(pools Pools) *Request { return r.InOrder(Order{First: pools}) }

// InPools reports whether the node exists, and is in one of a tier's pools. Its caller must be the one that feeds the
// index.
func (h *Host) InPools(t *Tier, pools Pools) bool { return h.tier == t && pools.Has(h.pool) }

// Pool returns the rank of the node's pool. Its caller must be the one that feeds the index.
func (h *Host) Pool() int { return h.pool }

// PoolOf returns the rank of a node's pool, and whether the node is in the tier.
func (t *Tier) PoolOf(node string) (rank int, ok bool) {
	t.x.mu.Lock()
	defer t.x.mu.Unlock()
	if h := t.x.hosts[node]; h != nil && h.tier == t {
		return h.pool, true
	}
	return 0, false
}

// keepTo keeps a query to some pools. With none it has the whole tier.
func (q *query) keepTo(pools Pools) {
	t := q.tier
	switch bits.OnesCount32(uint32(pools)) {
	case 0:
		q.inPools = nil
	case 1:
		q.inPools = t.pools[bits.TrailingZeros32(uint32(pools))]
	default:
		q.inPools = t.x.scratch.pools.from(t.nodes)
		clear(q.inPools)
		for rank := range pools.All {
			q.inPools.or(t.pools[rank])
		}
	}
}

func (q *query) inItsPools(h *Host) bool { return q.inPools == nil || q.inPools.has(h.slot) }

// bestInOrder is best for the first pool that has a node.
func (q *query) bestInOrder(r *Request) *Host {
	if r.order == (Order{}) {
		return q.best(r)
	}
	for rank := range r.order.All {
		q.inPools, q.displacing = q.tier.pools[rank], false
		if h := q.best(r); h != nil {
			return h
		}
	}
	return nil
}

// SpreadsIgnoreSelection reports whether a pod's required spreads would have the same nodes if they took no account of
// its node selector and affinity.
func (x *Index) SpreadsIgnoreSelection(r *Request) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return !slices.ContainsFunc(r.spreads, func(s spread) bool {
		ignoring := s
		ignoring.honorsAffinity = false
		return !slices.Equal(x.eligible(r, &s), x.eligible(r, &ignoring))
	})
}
