// Package turns has a queue in which namespaces take turns.
package turns

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Queue is a queue in which namespaces take turns, so that none waits for all the work of another. In its zero value,
// a namespace's items keep the order that they came in.
type Queue[T any] struct {
	// Ahead, if set, goes before turns. Order sorts a namespace's items, and the namespaces within a round.
	Ahead, Order func(a, b T) int

	// next is sorted by compare, and holds no empty lane.
	next  []*lane[T]
	lanes map[string]*lane[T]
	// served holds the namespaces that have had their turn in this round.
	round  int
	served sets.Set[string]
	size   int
}

type lane[T any] struct {
	namespace string
	items     []T
	round     int
}

func (q *Queue[T]) compare(a, b *lane[T]) int {
	if q.Order == nil {
		return cmp.Or(cmp.Compare(a.round, b.round), cmp.Compare(a.namespace, b.namespace))
	}
	x, y := a.items[0], b.items[0]
	return cmp.Or(q.Ahead(x, y), cmp.Compare(a.round, b.round), q.Order(x, y), cmp.Compare(a.namespace, b.namespace))
}

// Len counts all items.
func (q *Queue[T]) Len() int { return q.size }

// LenOf counts a namespace's items.
func (q *Queue[T]) LenOf(namespace string) int {
	if l := q.lanes[namespace]; l != nil {
		return len(l.items)
	}
	return 0
}

// Push adds an item.
func (q *Queue[T]) Push(namespace string, item T) {
	if q.lanes == nil {
		q.lanes, q.served = map[string]*lane[T]{}, sets.New[string]()
	}
	l := q.lanes[namespace]
	if l == nil {
		l = &lane[T]{namespace: namespace, round: q.round}
		q.lanes[namespace] = l
		if q.served.Has(namespace) {
			l.round++
		}
	} else {
		q.next = RemoveSorted(q.next, l, q.compare)
	}
	q.size++
	if q.Order == nil {
		l.items = append(l.items, item)
	} else {
		l.items = InsertSorted(l.items, item, q.Order)
	}
	q.next = InsertSorted(q.next, l, q.compare)
}

// Pop removes the next item. If there is none, it reports false, and every namespace is level again.
func (q *Queue[T]) Pop() (item T, ok bool) { return q.PopAmong(func(string) bool { return true }) }

// PopAmong is Pop for the namespaces that are ready. The others keep their turns.
func (q *Queue[T]) PopAmong(ready func(namespace string) bool) (item T, ok bool) {
	if len(q.next) == 0 {
		clear(q.served)
	}
	i := slices.IndexFunc(q.next, func(l *lane[T]) bool { return ready(l.namespace) })
	if i < 0 {
		return item, false
	}
	l := q.next[i]
	q.next = RemoveSorted(q.next, l, q.compare)
	if l.round > q.round {
		q.round = l.round
		clear(q.served)
	}
	q.served.Insert(l.namespace)
	item, l.items[0] = l.items[0], item
	q.size, l.items, l.round = q.size-1, l.items[1:], q.round+1
	if len(l.items) == 0 {
		delete(q.lanes, l.namespace)
	} else {
		q.next = InsertSorted(q.next, l, q.compare)
	}
	return item, true
}

// InsertSorted adds an item to a sorted list.
func InsertSorted[T any](list []T, item T, order func(a, b T) int) []T {
	i, _ := slices.BinarySearchFunc(list, item, order)
	return slices.Insert(list, i, item)
}

// RemoveSorted takes an item out of a sorted list that has it, and no other that equals it.
func RemoveSorted[T any](list []T, item T, order func(a, b T) int) []T {
	i, _ := slices.BinarySearchFunc(list, item, order)
	if i == 0 { // the usual case, and nothing need move
		clear(list[:1])
		return list[1:]
	}
	return slices.Delete(list, i, i+1)
}
