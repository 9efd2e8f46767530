// Package deadline orders things by the time at which they are due. It is container/heap, and not client-go's delaying
// queue, because that cannot take an item back, and follows a clock of its own.
package deadline

import (
	"container/heap"
	"time"
)

// Timer is a value's place in a Queue. Its zero value is in none.
type Timer[T any] struct {
	value T
	// at keeps its monotonic reading, so that a step of the wall clock neither ends a hold nor prolongs one.
	at time.Time
	// position is one more than its index in the heap.
	position int
}

// Queue holds timers. Its zero value is empty.
type Queue[T any] struct{ timers timers[T] }

// Set makes a value due at a time, in place of what the timer was set to.
func (q *Queue[T]) Set(t *Timer[T], value T, at time.Time) {
	q.Stop(t)
	t.value, t.at = value, at
	heap.Push(&q.timers, t)
}

// Stop takes a timer out, if it is set.
func (q *Queue[T]) Stop(t *Timer[T]) {
	if t.position > 0 {
		heap.Remove(&q.timers, t.position-1)
	}
}

// Pop takes out the first value that is due by now, and reports whether there was one.
func (q *Queue[T]) Pop(now time.Time) (value T, ok bool) {
	if len(q.timers) == 0 || q.timers[0].at.After(now) {
		return value, false
	}
	return heap.Pop(&q.timers).(*Timer[T]).value, true
}

type timers[T any] []*Timer[T]

func (h timers[T]) Len() int           { return len(h) }
func (h timers[T]) Less(i, j int) bool { return h[i].at.Before(h[j].at) }

func (h timers[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = i+1, j+1
}

func (h *timers[T]) Push(item any) {
	t := item.(*Timer[T])
	*h = append(*h, t)
	t.position = len(*h)
}

func (h *timers[T]) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], t.position = nil, 0
	*h = (*h)[:last]
	return t
}
