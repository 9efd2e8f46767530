package fit

import (
	"cmp"
	"math/bits"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// column holds one resource's free room on each node of a tier.
//
// Amounts are graded into levels, 16 to each doubling. A node can hold an amount only if its free room is at
// that amount's level or above, so a check ANDs one bitset for each resource and tests only the survivors.
type column struct {
	name v1.ResourceName
	// position is that of a fixed resource, and otherwise fixedResources.
	position int
	// free counts bound pods alone as taking room. unheld also counts the holds that are against everyone.
	free, unheld room
	// shift drops the bits that are too fine to grade, and top is the highest level worth keeping.
	shift, top int
	// advertisers counts the nodes that have any of an extended resource.
	advertisers int
}

type room struct {
	// amounts is by slot. It is zero outside the tier, and negative on an overcommitted node.
	amounts []int64
	// atLeast[l-1] holds the slots at level l or above. The levels that no node is at or above are left out.
	atLeast []bitset
	// reached[l-1] is the size of atLeast[l-1].
	reached []int32
	// highest is the most that a slot of each word has, or zero.
	highest []int64
}

func newColumn(name v1.ResourceName, words int) column {
	c := column{name: name, position: fixedResources, top: 1 << 11}
	c.widen(words)
	switch {
	case name == v1.ResourcePods:
		c.top = 1 // a pod takes one slot
	case name == v1.ResourceCPU:
		c.shift = 3
	case quantity.InBytes(name):
		c.shift = 24
	}
	return c
}

// level never falls as the amount grows, and is zero only for no room at all.
func (c *column) level(amount int64) int {
	if amount <= 0 {
		return 0
	}
	units := uint64(amount) >> c.shift
	doublings := max(bits.Len64(units)-5, 0)
	return min(1+doublings*16+int(units>>doublings), c.top)
}

// from returns the slots at a level or above, or nil if there are none.
func (r *room) from(level int) bitset {
	if level > len(r.atLeast) {
		return nil
	}
	return r.atLeast[level-1]
}

func (c *column) set(slot int, free, held int64) {
	c.move(&c.free, slot, free)
	c.move(&c.unheld, slot, max(free, 0)-held)
}

func (c *column) move(r *room, slot int, free int64) {
	was, is := c.level(r.amounts[slot]), c.level(free)
	w, old := slot>>6, r.amounts[slot]
	r.amounts[slot] = free
	if free > r.highest[w] {
		r.highest[w] = free
	} else if free < old && old == r.highest[w] {
		r.highest[w] = max(slices.Max(r.amounts[w<<6:][:64]), 0)
	}
	if was == is {
		return
	}
	for len(r.atLeast) < is {
		l := len(r.atLeast)
		r.atLeast, r.reached = slices.Grow(r.atLeast, 1)[:l+1], append(r.reached, 0)
		r.atLeast[l] = widen(r.atLeast[l], len(r.amounts)>>6) // one that was left out is empty, and is used again
	}
	step := int32(cmp.Compare(is, was))
	for l := min(was, is); l < max(was, is); l++ {
		r.atLeast[l][w] ^= 1 << (slot & 63)
		r.reached[l] += step
	}
	for l := len(r.reached); l > 0 && r.reached[l-1] == 0; l-- {
		r.atLeast, r.reached = r.atLeast[:l-1], r.reached[:l-1]
	}
}

func (c *column) widen(words int) {
	for _, r := range [...]*room{&c.free, &c.unheld} {
		r.amounts, r.highest = widen(r.amounts, words<<6), widen(r.highest, words)
		for l := range r.atLeast {
			r.atLeast[l] = widen(r.atLeast[l], words)
		}
	}
}

// most returns the most room that one of some nodes has, or zero. None of them has more than limit.
func (c *column) most(r *room, nodes bitset, limit int64) int64 {
	// Find the highest level that one of them has reached. The first guess is mostly right.
	low, high := 0, min(c.level(limit), len(r.atLeast))
	for level := high; low < high; level = (low + high + 1) / 2 {
		if nextShared(nodes, r.from(level), 0) < len(nodes) {
			low = level
		} else {
			high = level - 1
		}
	}
	var most int64
	if low == 0 {
		return 0
	}
	for w, word := range r.from(low)[:len(nodes)] {
		for word &= nodes[w]; word != 0 && r.highest[w] > most; word &= word - 1 {
			if free := r.amounts[lowest(w, word)]; free > most {
				most = free
				if most == limit || c.level(most+1) > low {
					return most
				}
			}
		}
	}
	return most
}
