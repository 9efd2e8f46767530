package fit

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

// first returns the lowest slot, or absent.
func (b bitset) first() int {
	for w, word := range b {
		if word != 0 {
			return lowest(w, word)
		}
	}
	return absent
}

func (b bitset) and(o bitset) {
	for w, word := range o[:len(b)] {
		b[w] &= word
	}
}

func (b bitset) or(o bitset) {
	for w, word := range o[:len(b)] {
		b[w] |= word
	}
}

// andNot takes nil for the empty set.
func (b bitset) andNot(o bitset) {
	b = b[:len(o)]
	for w, word := range o {
		b[w] &^= word
	}
}

// keep leaves the slots that are in among, unless that is nil, and not in off. It returns the first of the others, and
// their number.
func (b bitset) keep(among, off bitset) (first, dropped int) {
	for w, word := range b {
		var out uint64
		if among != nil {
			out = word &^ among[w]
		}
		if off != nil {
			out |= word & off[w]
		}
		if out != 0 && dropped == 0 {
			first = lowest(w, out)
		}
		b[w], dropped = word&^out, dropped+bits.OnesCount64(out)
	}
	return first, dropped
}

// buffer is the memory of a bitset that is needed again and again.
type buffer struct{ set bitset }

// from returns a copy of a set, which is good until the next call.
func (b *buffer) from(set bitset) bitset {
	b.set = append(b.set[:0], set...)
	return b.set
}
