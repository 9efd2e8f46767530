// Package hold keeps something for a pod that is not bound yet: room on a node, or a place under a cap or a grant.
// A hold has an owner, the namespaces that it counts against, and an end.
package hold

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/deadline"
	"github.com/spillway-k8s/spillway/internal/names"
)

// Owner is the pod that a hold is for.
type Owner struct {
	kind            ownerKind
	namespace, name string
	token           string
}

// ownerKind keeps a token that a tenant makes up from naming any other kind of owner.
type ownerKind uint8

const (
	storedPod ownerKind = iota + 1
	admittedPod
	nextPod
)

// ForPod is the owner for a pod that has a name and a UID. id is either of them.
func ForPod(namespace, id string) Owner {
	return Owner{kind: storedPod, namespace: namespace, name: id}
}

// ForToken is the owner for a pod that is being admitted, by the token that it carries. A token is good for one pod,
// and only until that appears, so one that is copied or made up ends nobody's hold.
func ForToken(pod *v1.Pod) Owner {
	return Owner{admittedPod, pod.Namespace, cmp.Or(pod.GenerateName, pod.Name), pod.Annotations[names.Claim]}
}

// ForNext is the owner for whichever pod of some group comes next. It is for pods that cannot carry a token.
func ForNext(namespace, group string) Owner {
	return Owner{kind: nextPod, namespace: namespace, name: group}
}

// WithToken returns the owner of the same pod once it carries another token.
func (o Owner) WithToken(token string) Owner {
	o.token = token
	return o
}

// HasToken reports whether the pod carries one.
func (o Owner) HasToken() bool { return o.token != "" }

// IsNext reports whether the owner stands for a group, and so may have many holds.
func (o Owner) IsNext() bool { return o.kind == nextPod }

// Scope is the pods that a hold counts against: those of one namespace, or Everyone.
type Scope string

// Everyone is no namespace's name.
const Everyone Scope = "*"

// ScopeFor is the one rule. A hold counts against other namespaces only if they would lose by ignoring it, so that
// pods which may never be bound cost a neighbour nothing.
func (o Owner) ScopeFor(bindsOthers bool) Scope {
	if bindsOthers {
		return Everyone
	}
	return Scope(o.namespace)
}

// Hold keeps a T for its owner.
type Hold[T any] struct {
	Owner Owner
	Scope Scope
	Keeps T
	end   deadline.Timer[*Hold[T]]
}

// Never is the end of a hold that lasts until its pod changes.
var Never time.Time

// Table has the holds of one kind. Its caller has the lock and the clock.
type Table[T any] struct {
	// Ended gives back what a hold kept.
	Ended func(*Hold[T])
	// Renew, if set, returns a new end for a hold whose time is up. One that has passed too ends the hold.
	Renew func(h *Hold[T], now time.Time) time.Time

	// byOwner has the oldest first, and no empty list.
	byOwner map[Owner][]*Hold[T]
	ends    deadline.Queue[*Hold[T]]
	size    int
}

// Add begins a hold.
func (t *Table[T]) Add(owner Owner, scope Scope, keeps T, until time.Time) {
	if t.byOwner == nil {
		t.byOwner = map[Owner][]*Hold[T]{}
	}
	h := &Hold[T]{Owner: owner, Scope: scope, Keeps: keeps}
	t.byOwner[owner] = append(t.byOwner[owner], h)
	t.size++
	if !until.IsZero() {
		t.ends.Set(&h.end, h, until)
	}
}

// Of returns an owner's oldest hold, or nil.
func (t *Table[T]) Of(owner Owner) *Hold[T] {
	if holds := t.byOwner[owner]; len(holds) > 0 {
		return holds[0]
	}
	return nil
}

// End ends an owner's oldest hold, and returns it. It returns nil if there is none.
func (t *Table[T]) End(owner Owner) *Hold[T] {
	h := t.Of(owner)
	if h != nil {
		t.end(h)
	}
	return h
}

// EndAll ends the holds that match.
func (t *Table[T]) EndAll(matches func(*Hold[T]) bool) {
	for _, h := range slices.Collect(t.All) {
		if matches(h) {
			t.end(h)
		}
	}
}

// Expire ends the holds whose time is up.
func (t *Table[T]) Expire(now time.Time) {
	for h, due := t.ends.Pop(now); due; h, due = t.ends.Pop(now) {
		until := now
		if t.Renew != nil {
			until = t.Renew(h, now)
		}
		if until.After(now) {
			t.ends.Set(&h.end, h, until)
		} else {
			t.end(h)
		}
	}
}

func (t *Table[T]) end(h *Hold[T]) {
	switch holds := t.byOwner[h.Owner]; {
	case len(holds) == 1:
		delete(t.byOwner, h.Owner)
	case holds[0] == h: // the usual case, and nothing need move
		holds[0] = nil
		t.byOwner[h.Owner] = holds[1:]
	default:
		t.byOwner[h.Owner] = slices.DeleteFunc(holds, func(other *Hold[T]) bool { return other == h })
	}
	t.ends.Stop(&h.end)
	t.size--
	t.Ended(h)
}

// Len counts the holds.
func (t *Table[T]) Len() int { return t.size }

// All yields the holds, in no order.
func (t *Table[T]) All(yield func(*Hold[T]) bool) {
	for _, holds := range t.byOwner {
		for _, h := range holds {
			if !yield(h) {
				return
			}
		}
	}
}
