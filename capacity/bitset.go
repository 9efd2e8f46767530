package capacity

import (
	"iter"
	"math/bits"
)

// bitset is a set of slots.
type bitset []uint64

func (b bitset) has(slot int) bool { return b[slot>>6]&(1<<(slot&63)) != 0 }

func (b bitset) put(slot int, in bool) {
	if in {
		b[slot>>6] |= 1 << (slot & 63)
	} else {
		b[slot>>6] &^= 1 << (slot & 63)
	}
}

func (b bitset) count() int {
	n := 0
	for _, word := range b {
		n += bits.OnesCount64(word)
	}
	return n
}

func (b bitset) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for w, word := range b {
			for ; word != 0; word &= word - 1 {
				if !yield(lowest(w, word)) {
					return
				}
			}
		}
	}
}

// lowest returns the first slot in the w-th word of a bitset.
func lowest(w int, word uint64) int { return w<<6 | bits.TrailingZeros64(word) }

// widen pads s with zeros to length n.
func widen[S ~[]E, E any](s S, n int) S { return append(s, make(S, n-len(s))...) }
