package fit

import (
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"k8s.io/apimachinery/pkg/labels"
)

// cachedCounters bounds the selectors whose pods are counted as they come and go. Any other is counted when asked for.
const cachedCounters = 2048

// counted says which pods a counter counts.
type counted uint8

const (
	matchingPods counted = iota // those that every term selects
	spreadPods                  // the same, but for terminating ones, and none if the selector is empty
	holdingPods                 // those that have the term as anti-affinity
)

type counterKey struct {
	counted counted
	terms   termList
	// domainsBy is the position of the term whose topology key is meant.
	domainsBy int
	// nodes stands for what makes a node eligible. It is zero if all are.
	nodes digest
}

// counter keeps the number of some pods in each domain of a topology key.
type counter struct {
	counterKey
	parsed []*term
	// description is made when it is first needed.
	description string
	// The rest is right while isCurrent says so. Its sets of nodes follow their domains up to epoch.
	namespaceEpoch, epoch uint64
	domains               *domains
	// For a spread, eligible holds the slots whose pods count, and size is the number of their domains. Only a pod can
	// tell which nodes are eligible, so these are as of eligibleEpoch.
	eligible      bitset
	size          int
	eligibleEpoch uint64
	// bound counts bound pods, and all counts holds too. Of those against one namespace, which scoped has, it counts
	// those of asker.
	bound, all domainCounts
	scoped     map[string]map[*placement]bool
	asker      string
	// query is the serial number of the last query that listed it.
	query uint64
}

// counters holds the counters in use, and finds those that a pod bears on.
type counters struct {
	cache     *simplelru.LRU[counterKey, *counter]
	selecting termIndex[*counter]
	holding   map[termList][]*counter
}

func newCounters() *counters {
	all := &counters{selecting: termIndex[*counter]{}, holding: map[termList][]*counter{}}
	all.cache = newLRU(cachedCounters, func(_ counterKey, c *counter) {
		if c.counted != holdingPods {
			all.selecting.remove(c.parsed[0], c)
			return
		}
		all.holding[c.terms] = without(all.holding[c.terms], c)
		if len(all.holding[c.terms]) == 0 {
			delete(all.holding, c.terms)
		}
	})
	return all
}

// counter returns a counter that may be out of date: see makeReady.
func (all *counters) counter(key counterKey) *counter {
	c, ok := all.cache.Get(key)
	if ok {
		return c
	}
	c = &counter{counterKey: key}
	for text := range key.terms.all() {
		c.parsed = append(c.parsed, parseTerm(text))
	}
	if key.counted == holdingPods {
		all.holding[key.terms] = append(all.holding[key.terms], c)
	} else {
		all.selecting.add(c.parsed[0], c)
	}
	all.cache.Add(key, c)
	return c
}

// isCurrent reports whether a counter's numbers are right. If they are, it sees to it that its sets of nodes are too.
func (x *Index) isCurrent(c *counter) bool {
	if c.domains == nil || c.domains.dropped {
		return false
	}
	if c.namespaceEpoch != x.namespaceEpoch && c.counted == matchingPods &&
		slices.ContainsFunc(c.parsed, (*term).needsNamespaceLabels) {
		return false
	}
	if c.epoch == x.allowed.epoch {
		return true
	}
	c.bound.widen(x.words)
	c.all.widen(x.words)
	if c.counted == spreadPods {
		c.eligible = widen(c.eligible, x.words)
	}
	for slot := range x.allowed.changedSince(c.epoch) {
		c.bound.follow(slot, c.domains.of[slot])
		c.all.follow(slot, c.domains.of[slot])
	}
	c.epoch = x.allowed.epoch
	return true
}

func (c *counter) topologyKey() string { return c.parsed[c.domainsBy].topologyKey }

// isReady reports whether a query can use a counter as it is.
func (x *Index) isReady(c *counter) bool {
	return x.isCurrent(c) && (c.counted != spreadPods || c.eligibleEpoch == x.allowed.epoch)
}

// mostRevisited bounds the nodes whose pods are gone through for a change of eligibility. Beyond it, going through the
// selected pods is likely to be faster.
const mostRevisited = 256

// makeReady takes the nodes that are eligible now, which are nil if every node with the label is.
func (x *Index) makeReady(c *counter, eligible bitset) {
	if !x.isCurrent(c) || !x.revisit(c, eligible) {
		x.recount(c, eligible)
	}
	if eligible != nil {
		c.size, c.eligibleEpoch = c.domains.among(x.scratch.term.from(eligible)), x.allowed.epoch
	}
}

// revisit counts the pods of the nodes that have become eligible, and stops counting those of the nodes that no longer
// are. If those are too many, it does nothing and reports false.
func (x *Index) revisit(c *counter, eligible bitset) bool {
	changed := x.scratch.term.from(eligible)
	for w, word := range c.eligible {
		changed[w] ^= word
	}
	if changed.count() > mostRevisited {
		return false
	}
	for slot := range changed.all() {
		n := int32(-1)
		if eligible.has(slot) {
			n = 1
			c.eligible.put(slot, true)
		}
		if h := x.slots[slot]; h != nil {
			for p := range h.placements {
				x.cohorts.looks++
				if x.selects(c, p.cohort) {
					c.add(n, p)
				}
			}
		}
		c.eligible.put(slot, n > 0)
	}
	return true
}

// recount counts from nothing.
func (x *Index) recount(c *counter, eligible bitset) {
	c.domains, c.eligible = x.domainsOf(c.topologyKey()), eligible
	c.namespaceEpoch, c.epoch = x.namespaceEpoch, x.allowed.epoch
	c.bound, c.all, c.scoped = domainCounts{}, domainCounts{changes: c.all.changes + 1}, map[string]map[*placement]bool{}
	x.visitCandidates(c, func(pods *cohort) {
		x.cohorts.looks++
		if x.selects(c, pods) {
			x.cohorts.looks += len(pods.bound) + len(pods.held)
			for _, p := range pods.bound {
				c.add(1, p)
			}
			for _, p := range pods.held {
				c.add(1, p)
			}
		}
	})
}

func (x *Index) selects(c *counter, pods *cohort) bool {
	if c.counted == holdingPods {
		for text := range pods.antiAffinity.all() {
			if text == c.terms {
				return true
			}
		}
		return false
	}
	return (c.counted != spreadPods || !c.parsed[0].pods.Empty()) && x.matchesAll(c.parsed, pods.namespace, &pods.labels)
}

func (x *Index) matchesAll(terms []*term, namespace string, pod labels.Labels) bool {
	for _, t := range terms {
		if !x.covers(t, namespace) || !t.pods.Matches(pod) {
			return false
		}
	}
	return true
}

// count tells the counters that are up to date of a placement that has come or gone.
func (x *Index) count(n int32, p *placement) {
	x.generation++
	x.visitCounters(p.cohort, func(c *counter) { c.add(n, p) })
}

// visitCounters visits those that are up to date, and select some pods.
func (x *Index) visitCounters(pods *cohort, visit func(*counter)) {
	x.counters.selecting.visit(pods.namespace, &pods.labels, func(c *counter) bool {
		if x.isCurrent(c) && x.selects(c, pods) {
			visit(c)
		}
		return true
	})
	for text := range pods.antiAffinity.all() {
		for _, c := range x.counters.holding[text] {
			if x.isCurrent(c) {
				visit(c)
			}
		}
	}
}

// countAll is count for all that is on a node.
func (x *Index) countAll(n int32, h *Host) {
	for p := range h.placements {
		x.count(n, p)
	}
}

// domainOf returns where a pod that the counter selects counts, or nil.
func (c *counter) domainOf(p *placement) *domain {
	if slot := p.host.slot; slot != absent && (c.counted != spreadPods || !p.terminating && c.eligible.has(slot)) {
		return c.domains.of[slot]
	}
	return nil
}

// add counts a placement of a cohort that the counter selects.
func (c *counter) add(n int32, p *placement) {
	in := c.domainOf(p)
	if in == nil {
		return
	}
	if p.scoped {
		namespace := p.cohort.namespace
		if n < 0 {
			deleteInner(c.scoped, namespace, p)
		} else {
			putInner(c.scoped, namespace, p, true)
		}
		if namespace != c.asker {
			return
		}
	}
	c.all.add(n, in)
	if p.held == nil {
		c.bound.add(n, in)
	}
}

// askFrom makes the holds against one namespace count, in place of another's.
func (c *counter) askFrom(namespace string) {
	if namespace == c.asker {
		return
	}
	for p := range c.scoped[c.asker] {
		c.all.add(-1, c.domains.of[p.host.slot])
	}
	c.asker = namespace
	for p := range c.scoped[c.asker] {
		c.all.add(1, c.domains.of[p.host.slot])
	}
}
