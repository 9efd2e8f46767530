package fit

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// Host is a node name, and what is taken on it. Pods may arrive before their node, and outlive it.
type Host struct {
	name string
	// slot is absent unless this is a node. The fields after it are set only then.
	slot        int
	tier        *Tier
	pool        int
	features    []string
	labels      map[string]string
	taints      []v1.Taint
	cordoned    bool
	allocatable Resources

	// pods are those that are bound here, and lowest is their lowest priority, if there are any.
	pods   []*Bound
	lowest int32
	// used sums the bound pods, placeholders included. The others are nil when they are empty.
	used               Tally
	placeholders, held *Tally
	// held counts against everyone. holds are those that may be moved.
	holds []*Held
	// unlisted are the others that are here.
	unlisted map[*Held]bool
	// scopedHolds counts those of both that are against one namespace.
	scopedHolds int64
	// summed is what SetUsage last added to used, and summedPlaceholders what SetPlaceholders added to placeholders.
	summed, summedPlaceholders *Usage
	// attached is zero unless this is a node.
	attached attached
}

const absent = -1

// placements yields its bound pods and its holds.
func (h *Host) placements(yield func(*placement) bool) {
	for _, b := range h.pods {
		if !yield(&b.placement) {
			return
		}
	}
	for _, held := range slices.AppendSeq(slices.Clip(h.holds), maps.Keys(h.unlisted)) {
		if !yield(&held.placement) {
			return
		}
	}
}

// Name returns the node's name.
func (h *Host) Name() string { return h.name }

// Pods returns those that are bound to the node. Its caller must be the one that feeds the index.
func (h *Host) Pods() []*Bound { return h.pods }

// In reports whether the node exists, and is in a tier. Its caller must be the one that feeds the index.
func (h *Host) In(t *Tier) bool { return h.tier == t }

func (x *Index) host(name string) *Host {
	h := x.hosts[name]
	if h == nil {
		h = &Host{name: name, slot: absent}
		x.hosts[name] = h
	}
	return h
}

func (x *Index) forgetIfUnused(h *Host) {
	unused := h.used.empty() && h.held == nil && h.scopedHolds == 0 && h.summed == nil && h.placeholders == nil
	if h.slot == absent && unused {
		delete(x.hosts, h.name)
	}
}

// SetNode is SetNodeIn for the first pool.
func (t *Tier) SetNode(node *v1.Node) (joins, changed bool) { return t.SetNodeIn(0, node) }

// SetNodeIn adds or updates a node, in a pool of this tier. It reports whether the node is new there, and whether the
// pods that it allows may have changed. A heartbeat invalidates nothing.
func (t *Tier) SetNodeIn(pool int, node *v1.Node) (joins, changed bool) {
	x, allocatable := t.x, NewResources(node.Status.Allocatable)
	var taints []v1.Taint
	for _, taint := range node.Spec.Taints {
		if taint.Effect == v1.TaintEffectNoSchedule || taint.Effect == v1.TaintEffectNoExecute {
			taints = append(taints, v1.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
		}
	}

	x.mu.Lock()
	defer x.mu.Unlock()
	h := x.host(node.Name)
	if h.tier != t || h.pool != pool {
		x.releaseSlot(h)
	}
	joins = h.slot == absent
	if joins {
		h.pool = pool
		x.allocateSlot(h, t)
	}
	changed = joins || h.cordoned != node.Spec.Unschedulable || !slices.Equal(h.taints, taints) ||
		!maps.Equal(h.labels, node.Labels) || !slices.Equal(h.features, node.Status.DeclaredFeatures)
	if changed {
		h.taints, h.cordoned, h.features = taints, node.Spec.Unschedulable, slices.Clone(node.Status.DeclaredFeatures)
		x.cordoned.put(h.slot, h.cordoned)
		x.tainted.put(h.slot, len(taints) > 0)
		x.invalidate(h, maps.Clone(node.Labels))
	}
	if joins || !h.allocatable.equal(&allocatable) {
		t.setAllocatable(h, allocatable)
		changed = true
	}
	return joins, changed
}

// HasNode reports whether a node is in any tier.
func (x *Index) HasNode(name string) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	h := x.hosts[name]
	return h != nil && h.slot != absent
}

// DeleteNode removes a node. Its pods are kept until they are deleted, in case it returns.
func (x *Index) DeleteNode(name string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	h := x.hosts[name]
	if h == nil {
		return
	}
	x.releaseSlot(h)
	if h.summed != nil {
		h.used.apply(removing, h.summed)
		h.summed = nil
		x.summed--
	}
	x.sumPlaceholders(h, nil)
	x.forgetIfUnused(h)
}

func (x *Index) allocateSlot(h *Host, t *Tier) {
	if n := len(x.vacant); n > 0 {
		h.slot, x.vacant = x.vacant[n-1], x.vacant[:n-1]
	} else {
		h.slot, x.slots = len(x.slots), append(x.slots, nil)
	}
	if h.slot == x.words<<6 {
		x.widen()
	}
	x.slots[h.slot] = h
	x.present.put(h.slot, true)
	t.add(h)
	x.countDisks(h)
}

// releaseSlot takes a host out of its tier, if it is in one. What is taken on it stays.
func (x *Index) releaseSlot(h *Host) {
	slot := h.slot
	if slot == absent {
		return
	}
	h.tier.remove(h)
	x.setAttached(h, attached{})
	x.present.put(slot, false)
	x.cordoned.put(slot, false)
	x.tainted.put(slot, false)
	x.invalidate(h, nil)
	x.slots[slot], x.vacant = nil, append(x.vacant, slot)
	h.slot, h.taints, h.features = absent, nil, nil
}

func (x *Index) widen() {
	x.words++
	x.allowed.widen(x.words)
	x.present, x.cordoned, x.tainted = widen(x.present, x.words), widen(x.cordoned, x.words), widen(x.tainted, x.words)
	for _, t := range x.tiers {
		if t != nil {
			t.widen()
		}
	}
	for _, d := range x.attach.drivers {
		d.widen(x.words)
	}
}

func (h *Host) free() Resources {
	var free Resources
	for name, allocatable := range h.allocatable.All() {
		free.Set(name, max(allocatable-h.used.get(name), 0))
	}
	return free
}

// SetUsage replaces what is taken on a node, for a caller that sums the pods itself, as a scheduler does.
// It adds to what Bind counts there, and DeleteNode drops it. It tells nothing of the pods' labels, so while it is
// in use a spread or an affinity between pods gives Unknown.
func (x *Index) SetUsage(node string, requested Resources, ports []Port) {
	u := &Usage{Resources: requested}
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
		h.refresh(was.Other)
	} else {
		x.summed++
	}
	h.refresh(u.Other)
}
