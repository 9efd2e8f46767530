package fit

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// Tier is the nodes of one rank, and their free room. A question about room is always about one tier. To a spread or
// an affinity, the nodes of all tiers are alike.
type Tier struct {
	x *Index
	// size is that of nodes.
	nodes bitset
	size  int
	// pools divides them.
	pools [MostPools]bitset
	// fixed holds the resources that every node has. A column in other lives while a node advertises it.
	fixed [fixedResources]column
	other map[v1.ResourceName]*column
	// These mark the nodes whose room depends on who asks: those with a hold against one namespace, and those with a
	// placeholder. marked is the size of both together.
	scoped, placeholders bitset
	marked               int
	// cursor is the word at which the next search for a node starts.
	cursor int
}

// Tier returns the tier of a rank, which is empty at first.
func (x *Index) Tier(rank int) *Tier {
	x.mu.Lock()
	defer x.mu.Unlock()
	if rank >= len(x.tiers) {
		x.tiers = widen(x.tiers, rank+1)
	}
	if x.tiers[rank] == nil {
		t := &Tier{x: x, other: map[v1.ResourceName]*column{}}
		for i, name := range fixedNames {
			t.fixed[i] = newColumn(name, 0)
			t.fixed[i].position = i
		}
		t.widen()
		x.tiers[rank] = t
	}
	return x.tiers[rank]
}

func (t *Tier) add(h *Host) {
	h.tier = t
	t.nodes.put(h.slot, true)
	t.pools[h.pool].put(h.slot, true)
	t.size++
	h.mark()
}

func (t *Tier) remove(h *Host) {
	t.setAllocatable(h, Resources{})
	for c := range t.columns() {
		c.set(h.slot, 0, 0)
	}
	t.setMarks(h.slot, false, false)
	t.nodes.put(h.slot, false)
	t.pools[h.pool].put(h.slot, false)
	t.size--
	h.tier = nil
}

// mark brings the tier's marks up to date with a host.
func (h *Host) mark() {
	if h.tier != nil {
		h.tier.setMarks(h.slot, h.scopedHolds > 0, h.placeholders != nil)
	}
}

func (t *Tier) setMarks(slot int, scoped, placeholders bool) {
	if t.scoped.has(slot) || t.placeholders.has(slot) {
		t.marked--
	}
	if scoped || placeholders {
		t.marked++
	}
	t.scoped.put(slot, scoped)
	t.placeholders.put(slot, placeholders)
}

func (t *Tier) widen() {
	words := t.x.words
	t.nodes, t.scoped, t.placeholders = widen(t.nodes, words), widen(t.scoped, words), widen(t.placeholders, words)
	for rank := range t.pools {
		t.pools[rank] = widen(t.pools[rank], words)
	}
	for c := range t.columns() {
		c.widen(words)
	}
}

func (t *Tier) columns() iter.Seq[*column] {
	return func(yield func(*column) bool) {
		for i := range t.fixed {
			if !yield(&t.fixed[i]) {
				return
			}
		}
		maps.Values(t.other)(yield)
	}
}

func (t *Tier) setAllocatable(h *Host, allocatable Resources) {
	was := h.allocatable
	h.allocatable = allocatable
	for _, a := range allocatable.Other {
		if t.other[a.Name] == nil {
			t.other[a.Name] = new(newColumn(a.Name, t.x.words))
		}
		t.other[a.Name].advertisers++
	}
	h.refresh(allocatable.Other)
	h.refresh(was.Other)
	for _, a := range was.Other {
		t.other[a.Name].advertisers--
		if t.other[a.Name].advertisers == 0 {
			delete(t.other, a.Name)
		}
	}
}

// refresh rewrites a node's free room in the fixed columns, and in those of the named resources.
func (h *Host) refresh(named []Amount) {
	t := h.tier
	if t == nil {
		return
	}
	t.x.generation++
	for i, allocatable := range h.allocatable.fixed() {
		c := &t.fixed[i]
		c.set(h.slot, allocatable-h.used.of(c), h.held.of(c))
	}
	for _, a := range named {
		if c := t.other[a.Name]; c != nil {
			c.set(h.slot, h.allocatable.Get(a.Name)-h.used.of(c), h.held.of(c))
		}
	}
}

// Node is a node's room, counting bound pods alone.
type Node struct {
	Name              string
	Cordoned          bool
	Allocatable, Free Resources
}

// Nodes returns the tier's nodes, sorted by name.
func (t *Tier) Nodes() []Node {
	t.x.mu.Lock()
	nodes := make([]Node, 0, t.size)
	for slot := range t.nodes.all() {
		h := t.x.slots[slot]
		nodes = append(nodes, Node{Name: h.name, Cordoned: h.cordoned, Allocatable: h.allocatable, Free: h.free()})
	}
	t.x.mu.Unlock()
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

// Totals counts the tier's nodes, and sums the room of those that are not cordoned. free leaves holds out of account.
func (t *Tier) Totals() (nodes int, allocatable, free Resources) {
	t.x.mu.Lock()
	defer t.x.mu.Unlock()
	for slot := range t.nodes.all() {
		if h := t.x.slots[slot]; !h.cordoned {
			allocatable.Add(&h.allocatable)
			free.Add(new(h.free()))
		}
	}
	return t.size, allocatable, free
}

// Selects reports whether a pod's node selector and required affinity allow any node, whatever its room and taints.
func (t *Tier) Selects(r *Request) bool {
	t.x.mu.Lock()
	defer t.x.mu.Unlock()
	return nextShared(t.x.selected(&r.selection), t.nodes, 0) < t.x.words
}
