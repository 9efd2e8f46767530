package fit

import (
	"strconv"

	"k8s.io/apimachinery/pkg/types"
)

// This file mirrors the scheduler's VolumeBinding filter. A bound claim needs a node in its volume's affinity. One that
// waits for its first consumer needs a node where its class provisions, unless a volume that exists could serve it.

const (
	unknownClaims   = "a volume claim that is not bound, or not at hand"
	unknownAffinity = "a volume whose node affinity is not plain"
	unknownCapacity = "storage capacity"
)

// usable reports whether the pod may use the claim that a reference has led to.
func (r *Request) usable(ref volumeRef, c *claim) bool {
	return c != nil && !c.unusable && (ref.kind != ephemeralClaim || c.owner != "" && c.owner == r.uid)
}

func (x *Index) addVolumes(q *query, r *Request) {
	if len(r.use.volumes) == 0 {
		return
	}
	var wanted []wantedDisk
	for _, ref := range r.use.volumes {
		found := x.storage.resolve(ref)
		if ref.isClaim() && !x.addClaim(q, r, ref, &found) {
			q.unmodelled = unknownClaims
			continue
		}
		x.addConflicts(q, ref, found.claim)
		if found.disk != (disk{}) {
			wanted = append(wanted, wantedDisk{found.disk, found.inTree(), ref.isFuture()})
		}
	}
	x.addAttachLimits(q, wanted)
	if x.summed > 0 {
		q.unmodelled = "other pods' volumes"
	}
}

// addClaim reports false for a claim that tells nothing yet.
func (x *Index) addClaim(q *query, r *Request, ref volumeRef, found *resolved) bool {
	switch c := found.claim; {
	case !r.usable(ref, c):
		return false
	case c.bound && found.volume != nil:
		x.addBoundVolume(q, ref, found.volume)
	case c.volume == "" && found.class != nil && found.class.waitsForConsumer:
		return x.addProvisioning(q, ref, c, found.class)
	default:
		return false
	}
	return true
}

func (x *Index) addBoundVolume(q *query, ref volumeRef, v *volume) {
	name := "the volume " + v.name + " of " + ref.describe()
	affinity := rule{kind: volumeAffinity, name: name, nodes: x.selected(v.nodes), newNode: v.nodes}
	switch migrated := x.installed(v.inTree); {
	case v.opaque, v.inTree != "" && !x.storage.listed.Has(CSINodes):
		q.unmodelled, affinity.nodes = unknownAffinity, x.present
	case v.inTree != "" && migrated != nil:
		nodes, translated := make(bitset, x.words), x.selected(v.migrated)
		for w := range nodes {
			nodes[w] = affinity.nodes[w]&^migrated[w] | translated[w]&migrated[w]
		}
		affinity.nodes, affinity.newNode = nodes, v.migrated
	}
	q.rules = append(q.rules, affinity)
	if z := v.zones; z != nil && ref.kind == namedClaim {
		q.rules = append(q.rules, rule{kind: volumeZone, name: name, nodes: x.selected(&z.exact), newNode: &z.plain})
	}
}

// addProvisioning reports false if a volume that exists could serve the claim.
func (x *Index) addProvisioning(q *query, ref volumeRef, c *claim, class *storageClass) bool {
	s := &x.storage
	key := types.NamespacedName{Namespace: c.namespace, Name: c.name}
	mayBeServed := !s.listed.Has(PersistentVolumes) || s.offered[offer{class: c.class}]+s.offered[offer{c.class, key}] > 0
	if mayBeServed && c.selectedNode == "" {
		return false
	}
	within := func(nodes *selection) {
		q.rules = append(q.rules, rule{kind: volumeTopology, name: ref.describe(), nodes: x.selected(nodes), newNode: nodes})
	}
	if c.selectedNode != "" {
		within(new(newSelection(c.selectedNode, nil, nil)))
	}
	within(&class.nodes)
	if d := s.driver(class.provisioner); d != nil && d.reportsCapacity {
		q.unmodelled = unknownCapacity
	}
	return true
}

func (r volumeRef) describe() string {
	if r.isFuture() {
		return "the volume " + strconv.Quote(r.scope)
	}
	return "the claim " + strconv.Quote(r.name)
}

// UnboundClaim returns the name of a pod's first volume claim that is not bound to a volume whose nodes the index
// knows.
func (x *Index) UnboundClaim(r *Request) (name string, found bool) {
	if len(r.use.volumes) == 0 {
		return "", false
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, ref := range r.use.volumes {
		is := x.storage.resolve(ref)
		switch {
		case ref.isFuture():
			return ref.scope, true
		case ref.isClaim() && (!r.usable(ref, is.claim) || !is.claim.bound || is.volume == nil || is.volume.vague):
			return ref.name, true
		}
	}
	return "", false
}
