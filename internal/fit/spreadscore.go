package fit

import (
	"errors"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// This file mirrors the scheduler's PodTopologySpread score. A node is charged for the selected pods in each of its
// domains, and for more the more domains there are to choose from. The node that is charged least scores highest.

// MostScore is the best that a node can score.
const MostScore = 100

// LabelledPod reads no more of a bound pod than a spread sees.
func LabelledPod(pod *v1.Pod) Pod {
	return Pod{
		use: Usage{Resources: Resources{Pods: 1}}, traits: traitsOf(pod.Namespace, pod.Labels, ""),
		terminating: pod.DeletionTimestamp != nil,
	}
}

// SpreadScores returns a score for each of some nodes of the index, or nil if the pod prefers no spread. defaults stand
// in for a pod with no constraints. Unlike its own, they do not pass over a node that lacks one of their labels.
func (x *Index) SpreadScores(pod *v1.Pod, defaults []v1.TopologySpreadConstraint, nodes []string) ([]int64, error) {
	var r Request
	spreads := readSpreads(pod, defaults, v1.ScheduleAnyway)
	if own := pod.Spec.TopologySpreadConstraints; len(own) > 0 {
		spreads = readSpreads(pod, own, v1.ScheduleAnyway)
		r.spreads = spreads
	}
	if len(spreads) == 0 {
		return nil, nil
	}
	r.readNodeChoice(&pod.Spec)
	r.digestNodeChoice()

	x.mu.Lock()
	defer x.mu.Unlock()
	// scored leaves out the nodes that are passed over, and positions has the place of each of the others in nodes.
	var scored []*Host
	var positions []int
	labelled := x.eligible(&r, &spread{})
	for i, name := range nodes {
		if h := x.hosts[name]; h != nil && h.slot != absent && labelled.has(h.slot) {
			scored, positions = append(scored, h), append(positions, i)
		}
	}
	charges := make([]float64, len(scored))
	for i := range spreads {
		if err := x.charge(&r, &spreads[i], scored, charges); err != nil {
			return nil, err
		}
	}
	scores := make([]int64, len(nodes))
	for i, score := range normalized(charges) {
		scores[positions[i]] = score
	}
	return scores, nil
}

// charge adds what one spread charges each node.
func (x *Index) charge(r *Request, s *spread, nodes []*Host, charges []float64) error {
	c := x.spreadCounter(r, s)
	if c.parsed[0].invalid {
		return errors.New("the pod's spread has " + invalidSelector)
	}
	choices, pods := len(nodes), func(h *Host) int32 { return x.selectedOn(c, h) }
	if s.topologyKey != v1.LabelHostname {
		if !x.isReady(c) {
			x.makeReady(c, x.eligible(r, s))
		}
		values := sets.New[string]()
		for _, h := range nodes {
			values.Insert(h.labels[s.topologyKey])
		}
		choices, pods = len(values), x.podsByDomain(c)
	}
	weight := math.Log(float64(choices + 2))
	for i, h := range nodes {
		if _, labelled := h.labels[s.topologyKey]; labelled {
			charges[i] += float64(pods(h))*weight + float64(s.maxSkew-1)
		}
	}
	return nil
}

// podsByDomain takes the nodes that lack the label to be in the domain whose value is empty, as the scheduler does.
func (x *Index) podsByDomain(c *counter) func(*Host) int32 {
	var unlabelled int32
	empty := c.domains.byValue[""]
	if empty != nil {
		lacking := slices.Clone(c.eligible)
		lacking.andNot(c.domains.labelled)
		for slot := range lacking.all() {
			unlabelled += x.selectedOn(c, x.slots[slot])
		}
	}
	return func(h *Host) int32 {
		in := c.domains.of[h.slot]
		if in == empty {
			return c.bound.pods[in] + unlabelled
		}
		return c.bound.pods[in]
	}
}

func (x *Index) selectedOn(c *counter, h *Host) (pods int32) {
	for _, b := range h.pods {
		if !b.terminating && x.selects(c, b.cohort) {
			pods++
		}
	}
	return pods
}

func normalized(charges []float64) []int64 {
	scores := make([]int64, len(charges))
	for i, charge := range charges {
		scores[i] = int64(math.Round(charge))
	}
	if len(scores) == 0 {
		return nil
	}
	least, most := slices.Min(scores), slices.Max(scores)
	for i, charge := range scores {
		scores[i] = MostScore
		if most > 0 {
			scores[i] = MostScore * (most + least - charge) / most
		}
	}
	return scores
}
