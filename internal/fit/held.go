package fit

import (
	"cmp"
	"maps"
	"slices"

	"github.com/spillway-k8s/spillway/internal/hold"
	"github.com/spillway-k8s/spillway/internal/quantity"
)

// Held is the room that a hold keeps on a node. It counts as a bound pod does, for the pods in its scope.
type Held struct {
	placement
	request *Request
	// nominated is set if the scheduler chose the node. Otherwise that is a guess, and may change.
	nominated bool
}

// Hold takes a pod's room on a node, whether that has any or not. The request must not change until Release.
func (x *Index) Hold(r *Request, node string, scope hold.Scope, nominated bool) *Held {
	x.mu.Lock()
	defer x.mu.Unlock()
	held := &Held{request: r, nominated: nominated}
	held.held, held.scoped = held, scope != hold.Everyone
	h := x.host(node)
	x.put(held, h)
	if h.tier != nil { // as the scheduler goes round the nodes
		h.tier.cursor = (h.slot>>6 + 1) % x.words
	}
	return held
}

// Release gives the room back.
func (x *Index) Release(held *Held) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.lift(held)
	x.forgetIfUnused(held.host)
}

// Relabel makes a hold count with the labels of a later version of its pod.
func (x *Index) Relabel(held *Held, r *Request) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !maps.Equal(held.request.labels, r.labels) {
		x.lift(held)
		held.request = r
		x.put(held, held.host)
	}
}

// Host returns the node that the room is on. Only the one that feeds the index may ask.
func (held *Held) Host() *Host { return held.host }

func (x *Index) put(held *Held, h *Host) {
	held.host = h
	x.chargeHold(adding, held)
	// A later tier's node may have thousands that count for one namespace, and seldom runs short.
	switch {
	case !held.scoped || h.tier != nil && h.tier == x.tiers[0]:
		h.holds = append(h.holds, held)
	case h.unlisted == nil:
		h.unlisted = map[*Held]bool{held: true}
	default:
		h.unlisted[held] = true
	}
	x.place(&held.placement, held.request.traits())
}

// lift undoes put.
func (x *Index) lift(held *Held) {
	x.unplace(&held.placement)
	if h := held.host; h.unlisted[held] {
		delete(h.unlisted, held)
	} else {
		h.holds = without(h.holds, held)
	}
	x.chargeHold(removing, held)
}

func (x *Index) chargeHold(sign int64, held *Held) {
	h, r := held.host, held.request
	if held.scoped {
		x.heldIn[r.namespace] = appliedAt(x.heldIn[r.namespace], h, sign, &r.use)
		if x.heldIn[r.namespace] == nil {
			delete(x.heldIn, r.namespace)
		}
		h.scopedHolds += sign
		h.mark()
	} else {
		h.held = applied(h.held, sign, &r.use)
		h.refresh(r.use.Other)
	}
}

// ask prepares a query that counts holds, and calls look with what prepare reports. own is nil, or is the pod's own
// hold, which must not stand in its way. The index is as it was afterwards.
func (t *Tier) ask(q *query, r *Request, own *Held, look func(passable bool)) {
	q.holds = true
	if own == nil {
		look(t.prepare(q, r))
		return
	}
	generation := t.x.generation
	t.x.chargeHold(removing, own)
	passable := t.prepare(q, r)
	t.x.suppose(q, -1, &own.placement)
	look(passable)
	t.x.suppose(q, 1, &own.placement)
	t.x.chargeHold(adding, own)
	t.x.generation = generation
}

// A hold's node is a guess. When a pod is bound elsewhere, what it left unused would seem free, and what it took would
// count twice. So the holds that it has displaced find other nodes.

// moveHolds moves those that a node no longer has room for, the newest first.
func (x *Index) moveHolds(h *Host) {
	for i := len(h.holds) - 1; i >= 0 && h.tier != nil; i-- {
		if held := h.holds[i]; !held.nominated && x.overcommits(held) {
			x.move(held)
		}
	}
}

// swapHolds moves one hold out of each domain that a pod has come to in place of its guess, if both are counted there.
// They need not have the same labels: a StatefulSet's pods differ, and a binding adds the node's zone.
func (x *Index) swapHolds(guess *Held, b *Bound) {
	if guess == nil || !guess.request.selectsPods() || b.host.tier == nil {
		return
	}
	var q query
	b.host.tier.prepare(&q, guess.request)
	for _, c := range slices.Clone(q.counters) {
		if c.sharesDomain(guess.host, b.host) || !x.selects(c, b.cohort) {
			continue
		}
		if other := x.holdBeside(c, b.host); other != nil {
			x.move(other)
		}
	}
}

// holdBeside returns a hold that may move, and that a counter counts in a node's tier and domain, or nil.
func (x *Index) holdBeside(c *counter, h *Host) (found *Held) {
	x.visitCandidates(c, func(pods *cohort) {
		if found != nil || len(pods.held) == 0 || !x.selects(c, pods) {
			return
		}
		for _, p := range slices.Backward(pods.held) {
			if p.host.tier == h.tier && c.sharesDomain(p.host, h) && !p.held.nominated {
				found = p.held
				return
			}
		}
	})
	return found
}

func (x *Index) move(held *Held) {
	x.lift(held)
	other, _ := held.host.tier.choose(held.request, nil, nil)
	x.put(held, cmp.Or(other, held.host))
}

// overcommits reports whether a hold's node lacks a resource that it needs, beside the pods there and the holds that
// its pod would count.
func (x *Index) overcommits(held *Held) bool {
	h := held.host
	for name := range held.request.use.All() {
		taken := quantity.Add(h.used.get(name), h.held.get(name))
		if held.scoped {
			taken = quantity.Add(taken, x.heldIn[held.request.namespace][h].get(name))
		}
		if taken > h.allocatable.Get(name) {
			return true
		}
	}
	return false
}
