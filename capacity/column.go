package capacity

import (
	"math/bits"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// column holds one resource's free room on each real node, counting bound pods alone.
//
// Amounts are graded into levels, eight to each doubling. A node can hold an amount only if its free room is at
// that amount's level or above, so a check ANDs one bitset for each resource and tests only the survivors.
type column struct {
	name v1.ResourceName
	// position is that of a fixed resource, and otherwise fixedResources.
	position int
	// free is by slot. It is zero for a vacant slot, and negative on an overcommitted node.
	free []int64
	// atLeast[l-1] holds the slots at level l or above. Levels that no node has reached are left out.
	atLeast []bitset
	// shift drops the bits that are too fine to grade, and top is the highest level worth keeping.
	shift, top int
	// advertisers counts the real nodes that have any of an extended resource.
	advertisers int
}

func newColumn(name v1.ResourceName, words int) column {
	c := column{name: name, position: fixedResources, free: make([]int64, words<<6), top: 1 << 10}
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
	doublings := max(bits.Len64(units)-4, 0)
	return min(1+doublings*8+int(units>>doublings), c.top)
}

// from returns the slots at a level or above, or nil if there never were any.
func (c *column) from(level int) bitset {
	if level > len(c.atLeast) {
		return nil
	}
	return c.atLeast[level-1]
}

func (c *column) set(slot int, free int64) {
	was, is := c.level(c.free[slot]), c.level(free)
	c.free[slot] = free
	for len(c.atLeast) < is {
		c.atLeast = append(c.atLeast, make(bitset, len(c.free)>>6))
	}
	for _, set := range c.atLeast[min(was, is):max(was, is)] {
		set[slot>>6] ^= 1 << (slot & 63)
	}
}

func (c *column) widen(words int) {
	c.free = widen(c.free, words<<6)
	for l := range c.atLeast {
		c.atLeast[l] = widen(c.atLeast[l], words)
	}
}
