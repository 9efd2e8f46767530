package quantity

import (
	"math"
	"math/bits"
)

// Total is a running sum of amounts. It is 128 bits wide, so taking an amount out again is exact even after the
// sum has passed what an int64 holds.
type Total struct{ hi, lo uint64 }

// Add adds an amount, which is negative to take one out.
func (t *Total) Add(amount int64) {
	var carry uint64
	t.lo, carry = bits.Add64(t.lo, uint64(amount), 0)
	t.hi += carry + uint64(amount>>63)
}

// Value returns the sum, saturated.
func (t Total) Value() int64 {
	if t.hi != 0 || t.lo > math.MaxInt64 {
		return math.MaxInt64
	}
	return int64(t.lo)
}
