package fit

import (
	"maps"
	"slices"
)

// domainCounts is a number of pods for each domain. Its zero value has none.
type domainCounts struct {
	// pods holds no zero. having[n] is the number of domains with n pods, for n above zero.
	pods   map[*domain]int32
	having []int32
	// floor is at most the lowest number in pods.
	floor int32
	// over is nil, or holds the nodes of the domains with more than limit pods.
	over  bitset
	limit int32
	// changes counts the calls of add.
	changes uint64
}

func (d *domainCounts) clone() domainCounts {
	return domainCounts{pods: maps.Clone(d.pods), having: slices.Clone(d.having), floor: d.floor}
}

// add takes 1 or -1, and nil for a pod that is in no domain.
func (d *domainCounts) add(n int32, in *domain) {
	if in == nil {
		return
	}
	d.changes++
	if d.pods == nil {
		d.pods, d.having = map[*domain]int32{}, []int32{0}
	}
	was := d.pods[in]
	is := was + n
	d.pods[in] = is
	if is == 0 {
		delete(d.pods, in)
	}
	d.having = widen(d.having, max(len(d.having), int(is)+1))
	d.having[was]--
	d.having[is]++
	d.floor = min(d.floor, is)
	if d.over != nil && (was > d.limit) != (is > d.limit) {
		in.put(d.over, is > d.limit)
	}
}

// least returns the lowest number among so many domains.
func (d *domainCounts) least(domains int) int32 {
	if len(d.pods) < domains || domains == 0 {
		return 0
	}
	for d.floor = max(d.floor, 1); d.having[d.floor] == 0; {
		d.floor++
	}
	return d.floor
}

// follow brings over up to date with a node that has come to a domain. That is nil if the node has none, or has gone.
func (d *domainCounts) follow(slot int, in *domain) {
	if d.over != nil {
		d.over.put(slot, d.pods[in] > d.limit)
	}
}

func (d *domainCounts) widen(words int) {
	if d.over != nil {
		d.over = widen(d.over, words)
	}
}

// above returns the nodes of the domains that have more than limit pods. They are good until the next call.
func (d *domainCounts) above(limit int32, words int) bitset {
	if d.over == nil || d.limit != limit {
		d.over, d.limit = widen(d.over[:0], words), limit
		for in, n := range d.pods {
			if n > limit {
				in.put(d.over, true)
			}
		}
	}
	return d.over
}
