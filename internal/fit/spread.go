package fit

import (
	"path"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// This file mirrors the scheduler's PodTopologySpread filter. With the pod in it, a domain may have at most maxSkew
// more of the selected pods than the emptiest one. Only eligible nodes make domains and have their pods counted: those
// with the labels of all the pod's constraints, that pass the two inclusion policies.

// spread is one constraint.
type spread struct {
	topologyKey                  string
	term                         termList
	maxSkew, minDomains          int32
	honorsAffinity, honorsTaints bool
}

func spreadsOf(pod *v1.Pod) []spread {
	return readSpreads(pod, pod.Spec.TopologySpreadConstraints, v1.DoNotSchedule)
}

func readSpreads(
	pod *v1.Pod, all []v1.TopologySpreadConstraint, action v1.UnsatisfiableConstraintAction,
) (spreads []spread) {
	for i := range all {
		if c := &all[i]; c.WhenUnsatisfiable == action {
			spreads = append(spreads, spread{
				topologyKey: c.TopologyKey, maxSkew: max(c.MaxSkew, 1), minDomains: ptr.Deref(c.MinDomains, 1),
				honorsAffinity: ptr.Deref(c.NodeAffinityPolicy, v1.NodeInclusionPolicyHonor) == v1.NodeInclusionPolicyHonor,
				honorsTaints:   ptr.Deref(c.NodeTaintsPolicy, v1.NodeInclusionPolicyIgnore) == v1.NodeInclusionPolicyHonor,
				term: encodeTerm(&v1.PodAffinityTerm{TopologyKey: c.TopologyKey, Namespaces: []string{pod.Namespace},
					LabelSelector: withLabelKeys(c.LabelSelector, pod, c.MatchLabelKeys, metav1.LabelSelectorOpIn)}),
			})
		}
	}
	return spreads
}

// eligible returns the nodes whose pods count. With no spread all do, and it returns nil.
func (x *Index) eligible(r *Request, s *spread) bitset {
	if s == nil {
		return nil
	}
	nodes := slices.Clone(x.present)
	for i := range r.spreads {
		nodes.and(x.domainsOf(r.spreads[i].topologyKey).labelled)
	}
	if s.honorsAffinity {
		nodes.and(x.selected(&r.selection))
	}
	if s.honorsTaints {
		nodes.and(x.tolerated(r).taints)
	}
	return nodes
}

// eligibleKey stands for all that eligible depends on.
func eligibleKey(r *Request, s *spread) digest {
	text := make([]byte, 0, 128)
	for i := range r.spreads {
		text = appendFields(text, r.spreads[i].topologyKey)
	}
	key := digestOf(text)
	if s.honorsAffinity {
		key.add(r.selection.key)
	}
	if s.honorsTaints {
		key.add(r.tolerationKey)
	}
	return key
}

func (x *Index) spreadCounter(r *Request, s *spread) *counter {
	return x.counters.counter(counterKey{counted: spreadPods, terms: s.term, nodes: eligibleKey(r, s)})
}

func (x *Index) addSpreads(q *query, r *Request) {
	for i := range r.spreads {
		s := &r.spreads[i]
		c := x.spreadCounter(r, s)
		if c.parsed[0].invalid {
			q.unmodelled = invalidSelector
			continue
		}
		selectsItself := c.parsed[0].pods.Matches(labels.Set(r.labels))
		x.addCounted(q, r, rule{kind: topologySpread, counter: c, spread: s, selectsItself: selectsItself})
	}
}

func (r *rule) tooFewDomains() bool { return r.counter.size < int(r.spread.minDomains) }

// mostBefore returns how many pods a domain may have and still take this one.
func (r *rule) mostBefore(counts *domainCounts) int32 {
	most := min(r.spread.maxSkew, 1<<30)
	if !r.tooFewDomains() {
		most += counts.least(r.counter.size)
	}
	if r.selectsItself {
		most--
	}
	return most
}

// spreadFigures says why a spread keeps the pod out of a domain, as in "zone a has 21, zone b 20, maxSkew 1".
func (x *Index) spreadFigures(q *query, r *rule, full *domain) string {
	c, counts, noun := r.counter, q.counts(r), path.Base(r.spread.topologyKey)
	text, skew := noun+" "+full.value+" has "+itoa(counts.pods[full]), ", maxSkew "+itoa(r.spread.maxSkew)
	if r.tooFewDomains() {
		return text + skew + ", and there are fewer domains than minDomains " + itoa(r.spread.minDomains)
	}
	least, emptiest := counts.least(c.size), x.scratch.term.from(c.eligible)
	emptiest.andNot(counts.above(least, x.words))
	other := emptiest.first()
	text += ", " + noun + " " + c.domains.of[other].value + " " + itoa(least) + skew
	if q.tier.distorts(r.spread, c.eligible, q.tolerated, other) {
		text += ", and " + Distortion{r.spread.topologyKey, x.slots[other].name}.String()
	}
	return text
}

func itoa(n int32) string { return strconv.Itoa(int(n)) }

// Distortion is a node of another tier that a pod does not tolerate, and that its spread counts as a domain all the
// same. The tier's nodes then take no more of the pods than that domain's share allows, however idle they are.
type Distortion struct{ TopologyKey, Node string }

// String names the cure too.
func (d Distortion) String() string {
	const cure = " unless the constraint has nodeTaintsPolicy: Honor"
	return "the virtual node " + d.Node + " counts as a domain of " + d.TopologyKey + cure
}

// Distortion returns the first distortion of a pod's required spread, if there is one.
func (t *Tier) Distortion(r *Request) (found Distortion, ok bool) {
	x := t.x
	x.mu.Lock()
	defer x.mu.Unlock()
	for i := range r.spreads {
		s := &r.spreads[i]
		eligible, tolerated := x.eligible(r, s), x.tolerated(r).taints
		outside := slices.Clone(eligible)
		outside.andNot(t.nodes)
		for slot := range outside.all() {
			name := x.slots[slot].name
			if t.distorts(s, eligible, tolerated, slot) && (!ok || name < found.Node) {
				found, ok = Distortion{s.topologyKey, name}, true
			}
		}
		if ok {
			break
		}
	}
	return found, ok
}

// distorts takes an eligible node. A pod that no node of the tier is eligible for is meant for another.
func (t *Tier) distorts(s *spread, eligible, tolerated bitset, slot int) bool {
	x := t.x
	closed := !t.nodes.has(slot) && x.tainted.has(slot) && !tolerated.has(slot)
	return closed && !s.honorsTaints && nextShared(eligible, t.nodes, 0) < x.words &&
		!x.domainsOf(s.topologyKey).of[slot].meets(eligible, t.nodes)
}
