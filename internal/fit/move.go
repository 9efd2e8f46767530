package fit

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Move names the bound pods that make way for a replacement.
type Move struct {
	// Pod is the one that is replaced. Placeholder, unless nil, has been holding room for the replacement.
	Pod, Placeholder *Bound
	// Meanwhile is set if Pod runs on, with these labels, until the plan's pods have been placed. Then a node must suit
	// the replacement both before and after it goes. Its room counts as free all the same, as suits another tier,
	// unless the replacement is kept to some pools.
	Meanwhile map[string]string
	// Onto, unless nil, picks the nodes that may take the replacement. It is called with the index locked.
	Onto func(node string) bool
}

// TryMove is Try for a replacement. The move stays in the plan only if that gives Fits.
func (p *Plan) TryMove(r *Request, m Move) (node string, _ Verdict) {
	x := p.x
	x.mu.Lock()
	defer x.mu.Unlock()
	undo := p.begin(r, m)
	p.onto = m.Onto
	h, verdict := p.tier.choose(r, nil, p)
	p.onto = nil
	if verdict != Fits {
		undo()
		return "", verdict
	}
	p.undo = append(p.undo, undo, p.take(r, h))
	return h.name, verdict
}

// begin takes a move's pods as gone.
func (p *Plan) begin(r *Request, m Move) (undo func()) {
	var left []func()
	lingering := len(p.lingering)
	for _, b := range [...]*Bound{m.Pod, m.Placeholder} {
		if b == nil || b.cohort == nil || p.gone.Has(b) {
			continue
		}
		left = append(left, p.leave(b, b != m.Pod || r.order == Order{}))
		if b == m.Pod && m.Meanwhile != nil {
			released := newCohort(traitsOf(r.namespace, m.Meanwhile, r.antiAffinity))
			p.lingering = append(p.lingering, &placement{host: b.host, cohort: released})
		}
	}
	return func() {
		p.lingering = p.lingering[:lingering]
		for _, undo := range slices.Backward(left) {
			undo()
		}
	}
}

// meanwhile calls look with the lingering pods counted, if they bear on the query.
func (p *Plan) meanwhile(q *query, look func()) {
	if len(p.lingering) == 0 || len(q.counters) == 0 {
		return
	}
	for _, pod := range p.lingering {
		p.x.suppose(q, 1, pod)
	}
	look()
	for _, pod := range p.lingering {
		p.x.suppose(q, -1, pod)
	}
}

// openMeanwhile returns those of the nodes that pass the query's rules while the lingering pods are there.
func (p *Plan) openMeanwhile(q *query, nodes bitset) bitset {
	p.meanwhile(q, func() { nodes = slices.Clone(p.x.passCounted(q, nodes)) })
	return nodes
}

// NewNode says what a node that is yet to be added must be like, to take a pod.
type NewNode struct {
	// Verdict is NoFit if the pod's spread leaves it no domain, and Unknown if the pod depends on Unmodelled.
	Verdict    Verdict
	Unmodelled string
	// Labels put the node in a domain that the pod's spread allows.
	Labels map[string]string
	// Affinities put it within reach of the pod's volumes. It must meet one term of each.
	Affinities [][]v1.NodeSelectorTerm
	// Alone is set if room is not enough: the pod has a host port, or a node with room is ruled out by the pods on it.
	Alone bool
}

// TryNewNode is TryMove for a node that an autoscaler would add. It takes no room, and counts the pod in its domains.
// If the node has been asked for already, chosen has its labels.
func (p *Plan) TryNewNode(r *Request, m Move, chosen map[string]string) NewNode {
	x := p.x
	x.mu.Lock()
	defer x.mu.Unlock()
	undo, q := p.begin(r, m), query{holds: true, plan: p}
	// The new node may be the first to have a resource.
	p.tier.prepare(&q, r)
	affinities, few := q.volumeAffinities()
	if !few {
		q.unmodelled = tooMany
	}
	if q.unmodelled != "" && q.unmodelled != unadvertised {
		undo()
		return NewNode{Verdict: Unknown, Unmodelled: q.unmodelled}
	}
	found := NewNode{Verdict: Fits, Affinities: affinities, Alone: len(q.ports) > 0}
	if len(q.counters) == 0 {
		return found
	}
	nodes := slices.Clone(x.present)
	nodes.and(q.selected)
	if chosen == nil {
		p.supposing(&q, func() {
			q.keepAcrossNodes(nodes)
			p.meanwhile(&q, func() { q.keepAcrossNodes(nodes) })
			found.Alone = found.Alone || x.crowdedOut(&q, nodes)
		})
	} else {
		nodes.and(x.selected(new(newSelection("", chosen, nil))))
	}

	keys := r.domainKeys()
	if len(keys) == 0 {
		return found
	}
	like := x.modelNode(&q, nodes, m.Pod, keys)
	if like == nil {
		undo()
		return NewNode{}
	}
	p.place(r, like)
	found.Labels = like.domains(keys)
	return found
}

func (r *rule) byHostname() bool {
	return r.counter != nil && r.counter.topologyKey() == v1.LabelHostname
}

// keepAcrossNodes keeps the nodes that pass the rules that a new node beside them would not escape.
func (q *query) keepAcrossNodes(nodes bitset) {
	for i := range q.rules {
		if r := &q.rules[i]; !r.byHostname() {
			among, off := q.sets(r)
			nodes.keep(among, off)
		}
	}
}

// crowdedOut reports whether one of the nodes has room, and still does not pass.
func (x *Index) crowdedOut(q *query, nodes bitset) bool {
	if !slices.ContainsFunc(q.rules, func(r rule) bool { return r.byHostname() }) {
		return false
	}
	for slot := range nodes.all() {
		if h := x.slots[slot]; q.allows(h) && q.fitsHost(h) && q.broken(h) != nil {
			return true
		}
	}
	return false
}

// domainKeys returns the topology keys of the request's spreads, but for the hostname.
func (r *Request) domainKeys() (keys []string) {
	for i := range r.spreads {
		if key := r.spreads[i].topologyKey; key != v1.LabelHostname {
			keys = append(keys, key)
		}
	}
	return keys
}

// Domains returns a node's labels for each of a request's spreads. It is nil for a request that has none.
func (x *Index) Domains(r *Request, node string) map[string]string {
	x.mu.Lock()
	defer x.mu.Unlock()
	var keys []string
	for i := range r.spreads {
		keys = append(keys, r.spreads[i].topologyKey)
	}
	if h := x.hosts[node]; h != nil && keys != nil {
		return h.domains(keys)
	}
	return nil
}

func (h *Host) domains(keys []string) labels.Set {
	set := labels.Set{}
	for _, key := range keys {
		set[key] = h.labels[key]
	}
	return set
}

// modelNode picks the node whose domains a new one is to share, or nil. An autoscaler is likeliest to serve a domain
// where the tier has nodes for the pod. Among those, staying in the old pod's keeps the spread as it is.
func (x *Index) modelNode(q *query, nodes bitset, old *Bound, keys []string) (best *Host) {
	bestRank := -1
	for slot := range nodes.all() {
		h, rank := x.slots[slot], 0
		if q.allows(h) {
			rank += 4
		} else if h.tier == q.tier {
			rank += 2
		}
		if old != nil && !slices.ContainsFunc(keys, func(key string) bool { return h.labels[key] != old.host.labels[key] }) {
			rank++
		}
		if rank > bestRank {
			best, bestRank = h, rank
		}
	}
	return best
}
