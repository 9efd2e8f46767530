package fit

import (
	"slices"

	v1 "k8s.io/api/core/v1"
)

// This file says what a pod's volumes allow of a move. The scheduler checks none of it.

// SharesClaims reports whether pods on two nodes could use some volume claims at the same time.
func (x *Index) SharesClaims(namespace string, claims ...string) bool {
	if len(claims) == 0 {
		return true
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return !slices.ContainsFunc(claims, func(name string) bool {
		c := x.storage.claim(namespace, name)
		return c == nil || !c.shared
	})
}

// SharesVolumes is SharesClaims for all the volumes that a pod's replacement would use too.
func (x *Index) SharesVolumes(r *Request) bool {
	return !slices.ContainsFunc(r.use.volumes, func(ref volumeRef) bool {
		return !ref.isClaim() || ref.kind == namedClaim && !x.SharesClaims(ref.scope, ref.name)
	})
}

// HasDisk reports whether a pod names a volume that is attached to its node, and not through a claim.
func HasDisk(spec *v1.PodSpec) bool {
	refs := volumesOf(&v1.Pod{Spec: v1.PodSpec{Volumes: spec.Volumes}})
	return slices.ContainsFunc(refs, func(ref volumeRef) bool { return !ref.isClaim() })
}

// VolumeTie returns the volume that keeps a pod from moving, if asking for a new node would not help.
func (t *Tier) VolumeTie(r *Request, m Move) (tie Block, tied bool) {
	if len(r.use.volumes) == 0 {
		return Block{}, false
	}
	x, p := t.x, t.Plan()
	x.mu.Lock()
	defer x.mu.Unlock()
	if b, tied := x.sharedOnNode(r, m.Pod); tied {
		return b, true
	}
	p.begin(r, m)
	p.onto = m.Onto
	q := query{holds: true, plan: p}
	if !t.prepare(&q, r) {
		return Block{}, false
	}
	p.supposing(&q, func() { tie, tied = q.volumeTie(r) })
	return tie, tied
}

func (q *query) volumeTie(r *Request) (_ Block, tied bool) {
	if b, tied := q.missingDriver(r); tied {
		return b, true
	}
	unlimited := *q
	unlimited.limits = nil
	if q.bestInOrder(r) != nil {
		return Block{}, false
	}
	// A shadow has no volumes, so it would take this node, and no autoscaler would see it.
	if h := unlimited.bestInOrder(r); h != nil {
		q.displacing = unlimited.displacing
		if limit := q.brokenLimit(h); limit != nil { // a hold may have brought the disk there
			return limit.block(h), true
		}
	}
	for i := range q.rules {
		if local := &q.rules[i]; local.newNode != nil && q.tier.x.namesHosts(local.newNode) {
			return q.tier.x.block(q, local, absent, 0), true
		}
	}
	return Block{}, false
}

// missingDriver finds a node that the scheduler could give the replacement, and where its disk could not be mounted.
func (q *query) missingDriver(r *Request) (_ Block, found bool) {
	x, open := q.tier.x, slices.Clone(q.tier.nodes)
	for _, allowed := range [...]bitset{q.tolerated, q.selected, q.inPools} {
		open.keep(allowed, nil)
	}
	for i := range q.rules {
		if q.rules[i].kind != volumeDriver {
			open.keep(q.rules[i].nodes, nil)
		}
	}
	for _, ref := range r.use.volumes {
		is := x.storage.resolve(ref)
		driver, installed := is.disk.driver, x.installed(is.disk.driver)
		if is.disk == (disk{}) || is.inTree() || installed.first() == absent || x.schedulerNeedsDriver(driver) {
			continue
		}
		if slot, lacking := open.keep(installed, nil); lacking > 0 {
			figures := x.slots[slot].name + " lacks it, and the scheduler would not mind"
			return Block{Constraint: needsDriver + driver, Figures: figures}, true
		}
	}
	return Block{}, false
}

// sharedOnNode finds a disk for one node that a pod shares with a neighbour. It would stay attached there, and the
// replacement would never start.
func (x *Index) sharedOnNode(r *Request, old *Bound) (_ Block, found bool) {
	if old == nil || old.cohort == nil {
		return Block{}, false
	}
	for _, ref := range r.use.volumes {
		is := x.storage.resolve(ref)
		forOneNode := is.claim == nil || !is.claim.shared
		shared := old.host.attached.disks[is.disk].pods > 1 || is.claim != nil && old.host.used.uses(ref) > 1
		if forOneNode && shared {
			name := "its disk"
			if is.claim != nil {
				name = ref.describe()
			}
			return Block{Constraint: name, Figures: "one node can attach it, and another pod there uses it"}, true
		}
	}
	return Block{}, false
}

// namesHosts reports whether only nodes that exist can match. A driver of local disks has its own label for the name.
func (x *Index) namesHosts(s *selection) bool {
	isNode := func(name string) bool { return x.hosts[name] != nil }
	byHostname := func(e v1.NodeSelectorRequirement) bool {
		return e.Operator == v1.NodeSelectorOpIn && (e.Key == v1.LabelHostname || slices.ContainsFunc(e.Values, isNode))
	}
	open := func(t v1.NodeSelectorTerm) bool { return !slices.ContainsFunc(t.MatchExpressions, byHostname) }
	return s.nodeName != "" || s.required != nil && !slices.ContainsFunc(s.required.NodeSelectorTerms, open)
}

// volumeAffinities returns lists of terms. A new node must meet one of each, for the pod's volumes to reach it. It
// reports false if a pod could not say that in few terms.
func (q *query) volumeAffinities() (all [][]v1.NodeSelectorTerm, ok bool) {
	var seen []digest
	combinations := 1
	for i := range q.rules {
		s := q.rules[i].newNode
		if s == nil || s.required == nil || slices.Contains(seen, s.key) {
			continue
		}
		seen, all = append(seen, s.key), append(all, s.required.NodeSelectorTerms)
		combinations *= len(s.required.NodeSelectorTerms)
		if combinations > mostItems {
			return nil, false
		}
	}
	return all, true
}
