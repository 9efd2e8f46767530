package fit

// rule is a constraint beyond resources, ports, taints and the pod's own choice of nodes.
type rule struct {
	kind ruleKind
	// For a rule that other pods bear on.
	counter       *counter
	spread        *spread
	selectsItself bool
	// For any other: the nodes that it allows, and the name of the volume, the driver or the feature.
	nodes bitset
	name  string
	// newNode is what a volume needs of a node that is yet to be added, or nil.
	newNode *selection
}

type ruleKind uint8

const (
	volumeAffinity ruleKind = iota
	volumeZone
	volumeTopology
	volumeDriver
	declaredFeature
	topologySpread
	podAffinity
	podAntiAffinity
	othersAntiAffinity
)

const (
	invalidSelector = "a label selector that cannot be parsed"
	needsDriver     = "its need for the CSI driver "
)

// addRules gives a query its rules, and the nodes that pass those that no pod bears on.
func (x *Index) addRules(q *query, r *Request) {
	x.scratch.queries, x.cohorts.looks = x.scratch.queries+1, 0
	q.rules, q.counters, q.reachable = x.scratch.rules[:0], x.scratch.counters[:0], q.tier.nodes
	x.addVolumes(q, r)
	x.addFeatures(q, r)
	if len(q.rules) > 0 {
		q.reachable = x.scratch.reachable.from(q.tier.nodes)
		for i := range q.rules {
			q.reachable.and(q.rules[i].nodes)
		}
	}
	if !r.ignoresPods {
		x.addPodRules(q, r)
	}
	x.scratch.rules, x.scratch.counters = q.rules, q.counters
}

func (x *Index) addPodRules(q *query, r *Request) {
	if x.summed == 0 {
		x.addSpreads(q, r)
		x.addAffinity(q, r)
	} else if r.selectsPods() {
		q.unmodelled = "other pods' labels"
	}
	x.addRepelling(q, r)
}

// addCounted adds a rule that other pods bear on, and brings its counter up to date.
func (x *Index) addCounted(q *query, r *Request, added rule) {
	if c := added.counter; c.query != x.scratch.queries {
		if !x.isReady(c) {
			if !x.mayRecount(q) {
				return
			}
			x.makeReady(c, x.eligible(r, added.spread))
		}
		c.query, q.counters = x.scratch.queries, append(q.counters, c)
		c.askFrom(q.namespace)
	}
	q.rules = append(q.rules, added)
}

func (q *query) counts(r *rule) *domainCounts {
	if q.holds {
		return &r.counter.all
	}
	return &r.counter.bound
}

// sets returns the nodes that a pod must be among, and those that it must keep off. Either may be nil. They are good
// until the next call.
func (q *query) sets(r *rule) (among, off bitset) {
	words := len(q.reachable)
	switch r.kind {
	case topologySpread:
		return r.counter.domains.labelled, q.counts(r).above(r.mostBefore(q.counts(r)), words)
	case podAffinity:
		if r.selectsItself && q.mayBeFirst() {
			return r.counter.domains.labelled, nil
		}
		return q.counts(r).above(0, words), nil
	case podAntiAffinity, othersAntiAffinity:
		return nil, q.counts(r).above(0, words)
	}
	return r.nodes, nil
}

// passCounted narrows some nodes by the rules, if other pods bear on any. Otherwise q.reachable tells all.
func (x *Index) passCounted(q *query, nodes bitset) bitset {
	if len(q.counters) == 0 {
		return nodes
	}
	nodes = x.scratch.open.from(nodes)
	for i := range q.rules {
		among, off := q.sets(&q.rules[i])
		nodes.andNot(off)
		if among != nil {
			nodes.and(among)
		}
	}
	return nodes
}

// broken returns the first rule that a node does not pass, or nil.
func (q *query) broken(h *Host) *rule {
	for i := range q.rules {
		if among, off := q.sets(&q.rules[i]); among != nil && !among.has(h.slot) || off != nil && off.has(h.slot) {
			return &q.rules[i]
		}
	}
	return nil
}

// suppose changes the query's counters alone, as if a pod had come or gone. It must be undone while the lock is held.
func (x *Index) suppose(q *query, n int32, p *placement) {
	for _, c := range q.counters {
		if x.selects(c, p.cohort) {
			c.add(n, p)
		}
	}
}

// passesWithout reports whether a node would pass every rule without those of its pods that are below a priority.
func (x *Index) passesWithout(q *query, h *Host, priority int32) bool {
	supposeAll := func(n int32) {
		for _, b := range h.pods {
			if b.priority < priority && (q.plan == nil || !q.plan.gone.Has(b)) {
				x.suppose(q, n, &b.placement)
			}
		}
	}
	if len(q.counters) > 0 {
		supposeAll(-1)
		defer supposeAll(1)
	}
	return q.broken(h) == nil
}

// Block is a constraint that keeps a pod off nodes: a spread, an affinity between pods, a volume, a node feature or a
// host port.
type Block struct {
	// Constraint names it, as in "its spread over topology.kubernetes.io/zone".
	Constraint string
	// Figures says how things stand, as in "zone a has 21, zone b 20, maxSkew 1". It may be empty.
	Figures string
	// Nodes counts those that it rules out.
	Nodes int
	// Repelled is set for other pods' anti-affinity, which may tell pods of one Shape apart by their labels.
	Repelled bool
}

// String gives the constraint with its figures.
func (b Block) String() string {
	if b.Figures == "" {
		return b.Constraint
	}
	return b.Constraint + " (" + b.Figures + ")"
}

// block describes a rule that so many nodes break, among them the one in slot.
func (x *Index) block(q *query, r *rule, slot, nodes int) Block {
	b := Block{Nodes: nodes, Repelled: r.kind == othersAntiAffinity}
	switch r.kind {
	case volumeAffinity:
		b.Constraint = "the node affinity of " + r.name
	case volumeZone:
		b.Constraint = "the zone of " + r.name
	case volumeDriver:
		b.Constraint = needsDriver + r.name
	case volumeTopology:
		b.Constraint = "where " + r.name + " can be provisioned"
	case declaredFeature:
		b.Constraint = needsFeature + r.name
	case topologySpread:
		b.Constraint = "its spread over " + r.spread.topologyKey
	case podAffinity:
		b.Constraint = "its pod affinity " + r.counter.describe()
	case podAntiAffinity:
		b.Constraint = "its pod anti-affinity " + r.counter.describe()
	case othersAntiAffinity: // they may be another tenant's, so their selector is not shown
		b.Constraint = "other pods' anti-affinity by " + r.counter.topologyKey()
	}
	if c := r.counter; c != nil && c.domains.of[slot] == nil {
		b.Figures = x.slots[slot].name + " lacks that label"
	} else if r.kind == topologySpread {
		b.Figures = x.spreadFigures(q, r, c.domains.of[slot])
	}
	return b
}

func (c *counter) describe() string {
	const longest = 200
	if c.description == "" {
		selector := c.parsed[c.domainsBy].pods.String()
		c.description = "by " + c.topologyKey()
		if selector != "" && len(selector) <= longest {
			c.description = "to " + selector + " " + c.description
		}
	}
	return c.description
}

func (c *counter) sharesDomain(a, b *Host) bool {
	return a.slot != absent && b.slot != absent && c.domains.of[a.slot] == c.domains.of[b.slot]
}
