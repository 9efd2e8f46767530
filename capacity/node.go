package capacity

import (
	"iter"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
)

// host is a node name, and what is held on it. Pods may arrive before their node, and outlive it.
type host struct {
	name string
	// slot is absent unless this is a node. The fields after it are set only then, and allocatable for a real one alone.
	slot        int
	real        bool
	features    []string
	labels      map[string]string
	taints      []v1.Taint
	cordoned    bool
	allocatable Resources

	// readinessAt is the node's last step towards being ready, or when it stopped being so.
	readinessAt time.Time

	// pods are those that SetPod has bound here, and lowest is their lowest priority, if there are any.
	pods   []*boundPod
	lowest int32
	// used sums the bound pods, placeholders included. The others are nil when they are empty.
	used                  tally
	placeholders, claimed *tally
	// claims are those in claimed. doubtful sums the claims that count in their own namespace alone.
	claims   []*claim
	doubtful map[string]*tally
	// promised is room that pods wait for while the node is not ready, by the namespace that it counts in.
	promised map[string]*tally
	// summed is what SetUsage last added to used, and summedPlaceholders what SetPlaceholders added to placeholders.
	summed, summedPlaceholders *usage
}

const absent = -1

func (x *Index) host(name string) *host {
	h := x.hosts[name]
	if h == nil {
		h = &host{name: name, slot: absent}
		x.hosts[name] = h
	}
	return h
}

func (x *Index) forgetIfUnused(h *host) {
	if h.slot == absent && h.used.empty() && h.claimed == nil && h.doubtful == nil && h.summed == nil && h.placeholders == nil &&
		x.hosts[h.name] == h { // a promise may outlive its host
		delete(x.hosts, h.name)
	}
}

// SetNode adds or updates a node. One that Options.Real rejects is virtual. A change that does not bear on fit, such
// as a heartbeat, invalidates nothing.
func (x *Index) SetNode(node *v1.Node) { x.setNode(node, x.opts.Real == nil || x.opts.Real(node)) }

// SetVirtualNode adds or updates a node whose room does not count. To a spread or an affinity it is a node like any other.
func (x *Index) SetVirtualNode(node *v1.Node) { x.setNode(node, false) }

func (x *Index) setNode(node *v1.Node, isReal bool) {
	var allocatable Resources
	if isReal {
		allocatable = NewResources(node.Status.Allocatable)
	}
	var taints []v1.Taint
	for _, t := range node.Spec.Taints {
		if t.Effect == v1.TaintEffectNoSchedule || t.Effect == v1.TaintEffectNoExecute {
			taints = append(taints, v1.Taint{Key: t.Key, Value: t.Value, Effect: t.Effect})
		}
	}

	x.mu.Lock()
	defer x.mu.Unlock()
	if h := x.hosts[node.Name]; h != nil && h.slot != absent && h.real != isReal {
		x.releaseSlot(h)
	}
	h := x.host(node.Name)
	joins := h.slot == absent
	if joins {
		x.allocateSlot(h, isReal)
	}
	if joins || h.cordoned != node.Spec.Unschedulable || !slices.Equal(h.taints, taints) || !maps.Equal(h.labels, node.Labels) ||
		!slices.Equal(h.features, node.Status.DeclaredFeatures) {
		if isReal {
			x.noteReadiness(h, node, taints, joins)
		}
		h.taints, h.cordoned, h.features = taints, node.Spec.Unschedulable, slices.Clone(node.Status.DeclaredFeatures)
		x.cordoned.put(h.slot, h.cordoned)
		x.tainted.put(h.slot, len(taints) > 0)
		x.invalidate(h, maps.Clone(node.Labels))
	}
	if joins || !h.allocatable.equal(&allocatable) {
		x.setAllocatable(h, allocatable)
	}
}

// DeleteNode removes a node. Its pods are kept until they are deleted, in case it returns.
func (x *Index) DeleteNode(name string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if h := x.hosts[name]; h != nil {
		x.releaseSlot(h)
	}
}

// RetainNodes removes the nodes that keep rejects. That makes up for deletions that a watch missed.
func (x *Index) RetainNodes(keep func(name string) bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, h := range x.slots {
		if h != nil && !keep(h.name) {
			x.releaseSlot(h)
		}
	}
}

func (x *Index) allocateSlot(h *host, isReal bool) {
	if n := len(x.vacant); n > 0 {
		h.slot, x.vacant = x.vacant[n-1], x.vacant[:n-1]
	} else {
		h.slot, x.slots = len(x.slots), append(x.slots, nil)
	}
	if h.slot == x.words<<6 {
		x.widen()
	}
	x.slots[h.slot], h.real = h, isReal
	x.present.put(h.slot, true)
	if x.real.put(h.slot, isReal); isReal {
		x.reals++
	}
	x.mark(h)
}

func (x *Index) releaseSlot(h *host) {
	if slot := h.slot; slot != absent {
		x.setAllocatable(h, Resources{})
		for c := range x.columns() {
			c.set(slot, 0, 0)
		}
		if h.real {
			x.reals--
			x.setMarks(slot, false, false)
		}
		for _, set := range x.marks() {
			set.put(slot, false)
		}
		x.invalidate(h, nil)
		x.slots[slot], x.vacant = nil, append(x.vacant, slot)
		h.slot, h.real, h.taints, h.features = absent, false, nil, nil
	}
	if h.summed != nil {
		h.used.apply(removing, h.summed)
		h.summed = nil
		x.summed--
	}
	x.sumPlaceholders(h, nil)
	x.forgetIfUnused(h)
}

func (x *Index) marks() [7]*bitset {
	return [...]*bitset{&x.present, &x.real, &x.cordoned, &x.tainted, &x.unready, &x.doubtful, &x.placeholders}
}

// mark brings the bitsets of claims and placeholders up to date with a host.
func (x *Index) mark(h *host) {
	if h.real {
		x.setMarks(h.slot, h.doubtful != nil, h.placeholders != nil)
	}
}

func (x *Index) setMarks(slot int, doubtful, placeholders bool) {
	if x.doubtful.has(slot) || x.placeholders.has(slot) {
		x.marked--
	}
	if doubtful || placeholders {
		x.marked++
	}
	x.doubtful.put(slot, doubtful)
	x.placeholders.put(slot, placeholders)
}

func (x *Index) widen() {
	x.words++
	x.changed = widen(x.changed, x.words<<6)
	for _, set := range x.marks() {
		*set = widen(*set, x.words)
	}
	for c := range x.columns() {
		c.widen(x.words)
	}
}

func (x *Index) columns() iter.Seq[*column] {
	return func(yield func(*column) bool) {
		for i := range x.fixed {
			if !yield(&x.fixed[i]) {
				return
			}
		}
		maps.Values(x.other)(yield)
	}
}

func (x *Index) setAllocatable(h *host, allocatable Resources) {
	was := h.allocatable
	h.allocatable = allocatable
	for _, a := range allocatable.Other {
		if x.other[a.Name] == nil {
			c := newColumn(a.Name, x.words)
			x.other[a.Name] = &c
		}
		x.other[a.Name].advertisers++
	}
	x.refresh(h, allocatable.Other)
	x.refresh(h, was.Other)
	for _, a := range was.Other {
		if x.other[a.Name].advertisers--; x.other[a.Name].advertisers == 0 {
			delete(x.other, a.Name)
		}
	}
}

// refresh rewrites a real node's free room in the fixed columns, and in those of the named resources.
func (x *Index) refresh(h *host, named []Amount) {
	if !h.real {
		return
	}
	x.generation++
	for i, allocatable := range h.allocatable.fixed() {
		c := &x.fixed[i]
		c.set(h.slot, allocatable-h.used.of(c), h.claimed.of(c))
	}
	for _, a := range named {
		if c := x.other[a.Name]; c != nil {
			c.set(h.slot, h.allocatable.Get(a.Name)-h.used.of(c), h.claimed.of(c))
		}
	}
}

func (h *host) free() Resources {
	var free Resources
	for name, allocatable := range h.allocatable.All() {
		free.Set(name, max(allocatable-h.used.get(name), 0))
	}
	return free
}

// SetUsage replaces what is held on a node, for a caller that sums the pods itself, as a scheduler does.
// It adds to what SetPod counts there, and DeleteNode drops it. It tells nothing of the pods' labels, so while it is
// in use a spread or an affinity between pods gives Unknown.
func (x *Index) SetUsage(node string, requested Resources, ports []Port) {
	u := &usage{Resources: requested}
	for _, p := range ports {
		u.ports = append(u.ports, p.normal())
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	h := x.host(node)
	was := h.summed
	h.summed = u
	h.used.apply(adding, u)
	if was != nil {
		h.used.apply(removing, was)
		x.refresh(h, was.Other)
	} else {
		x.summed++
	}
	x.refresh(h, u.Other)
}

// Node is a real node's room, counting bound pods alone.
type Node struct {
	Name              string
	Cordoned          bool
	Allocatable, Free Resources
}

// Nodes returns the real nodes, sorted by name.
func (x *Index) Nodes() []Node {
	x.mu.Lock()
	defer x.mu.Unlock()
	nodes := make([]Node, 0, len(x.slots))
	for _, name := range slices.Sorted(maps.Keys(x.hosts)) {
		if h := x.hosts[name]; h.real {
			n := Node{Name: name, Cordoned: h.cordoned, Allocatable: h.allocatable, Free: h.free()}
			n.Allocatable.Other = slices.Clone(n.Allocatable.Other)
			nodes = append(nodes, n)
		}
	}
	return nodes
}
