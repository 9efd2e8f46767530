package fit

import (
	"maps"
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// cohort is the pods that have the same traits. It lives while it has one.
type cohort struct {
	traitsText
	key         traits
	bound, held []*placement
}

func newCohort(key traits) *cohort { return &cohort{traitsText: key.Value(), key: key} }

const (
	// Looking through fewCohorts is not worth an index.
	fewCohorts         = 512
	cachedPodLabelKeys = 16
)

// cohorts finds those that a term may select.
type cohorts struct {
	byNamespace map[string]map[traits]*cohort
	// byLabel is by key, then by value. A key is indexed when a term that spans many cohorts first insists on it.
	byLabel *simplelru.LRU[string, map[string]map[traits]*cohort]
	// looks counts the cohorts and pods that the current query has gone through.
	looks int
}

func newCohorts() cohorts {
	byLabel := newLRU[string, map[string]map[traits]*cohort](cachedPodLabelKeys, nil)
	return cohorts{byNamespace: map[string]map[traits]*cohort{}, byLabel: byLabel}
}

func (all *cohorts) add(c *cohort) {
	putInner(all.byNamespace, c.namespace, c.key, c)
	all.eachIndex(c, func(byValue map[string]map[traits]*cohort, value string) { putInner(byValue, value, c.key, c) })
}

func (all *cohorts) remove(c *cohort) {
	deleteInner(all.byNamespace, c.namespace, c.key)
	all.eachIndex(c, func(byValue map[string]map[traits]*cohort, value string) { deleteInner(byValue, value, c.key) })
}

func (all *cohorts) eachIndex(c *cohort, change func(byValue map[string]map[traits]*cohort, value string)) {
	for _, key := range all.byLabel.Keys() {
		if value, ok := c.labels.Lookup(key); ok {
			byValue, _ := all.byLabel.Peek(key)
			change(byValue, value)
		}
	}
}

func (all *cohorts) labelled(key string) map[string]map[traits]*cohort {
	byValue, ok := all.byLabel.Get(key)
	if ok {
		return byValue
	}
	byValue = map[string]map[traits]*cohort{}
	for _, inNamespace := range all.byNamespace {
		all.looks += len(inNamespace)
		for _, c := range inNamespace {
			if value, ok := c.labels.Lookup(key); ok {
				putInner(byValue, value, c.key, c)
			}
		}
	}
	all.byLabel.Add(key, byValue)
	return byValue
}

func (all *cohorts) visit(t *term, visit func(*cohort)) {
	groups, names, size := all.byNamespace, t.namespaces, 0
	if t.namespaceSelector != nil {
		names = slices.Collect(maps.Keys(groups))
	}
	for _, name := range names {
		size += len(groups[name])
	}
	if _, key, values := t.filing(); key != "" && size > fewCohorts {
		groups, names = all.labelled(key), values
	}
	for _, name := range names {
		for _, c := range groups[name] {
			visit(c)
		}
	}
}

// podIndex finds the pods that a counter counts.
type podIndex struct {
	cohorts      cohorts
	antiAffinity heldTerms
}

func newPodIndex() podIndex { return podIndex{newCohorts(), newHeldTerms()} }

// cohort adds one if there is none.
func (all *podIndex) cohort(key traits) *cohort {
	c := all.cohorts.byNamespace[key.Value().namespace][key]
	if c == nil {
		c = newCohort(key)
		all.cohorts.add(c)
		all.antiAffinity.add(c)
	}
	return c
}

// visitCandidates visits every cohort that a counter may select.
func (all *podIndex) visitCandidates(c *counter, visit func(*cohort)) {
	if c.counted != holdingPods {
		all.cohorts.visit(c.parsed[0], visit)
	} else if held := all.antiAffinity.byText[c.terms]; held != nil {
		for pods := range held.holders {
			visit(pods)
		}
	}
}

// placement is a pod on a node, bound there or with a hold.
type placement struct {
	host *Host
	// cohort is nil while the index does not count it. index is its place there.
	cohort *cohort
	index  int32
	// scoped is set for a hold that counts against its own namespace alone.
	terminating, scoped bool
	// held is nil for a bound pod.
	held *Held
}

func (c *cohort) listOf(p *placement) *[]*placement {
	if p.held != nil {
		return &c.held
	}
	return &c.bound
}

func (x *Index) place(p *placement, key traits) {
	c := x.cohort(key)
	list := c.listOf(p)
	p.cohort, p.index, *list = c, int32(len(*list)), append(*list, p)
	x.count(1, p)
}

func (x *Index) unplace(p *placement) {
	c := p.cohort
	if c == nil {
		return
	}
	x.count(-1, p)
	list := c.listOf(p)
	last := len(*list) - 1
	(*list)[p.index], (*list)[last].index = (*list)[last], p.index
	(*list)[last], *list, p.cohort = nil, (*list)[:last], nil
	if len(c.bound)+len(c.held) == 0 {
		x.antiAffinity.remove(c)
		x.cohorts.remove(c)
	}
}

func putInner[A, B comparable, V any](outer map[A]map[B]V, a A, b B, value V) {
	if outer[a] == nil {
		outer[a] = map[B]V{}
	}
	outer[a][b] = value
}

// deleteInner deletes from a map of maps that holds no empty one.
func deleteInner[A, B comparable, V any](outer map[A]map[B]V, a A, b B) {
	delete(outer[a], b)
	if len(outer[a]) == 0 {
		delete(outer, a)
	}
}
