package fit

import (
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// Trial answers questions about one pod on single nodes, counting holds. It is valid within Examine.
type Trial struct {
	query
	request *Request
	// Passable is false if no node of the tier can take the pod, whatever leaves it.
	Passable bool
}

// Examine calls look with the index locked. own is nil, or is the pod's own hold, which is left out.
func (t *Tier) Examine(r *Request, own *Held, look func(*Trial)) {
	t.x.mu.Lock()
	defer t.x.mu.Unlock()
	trial := &t.x.scratch.trial
	*trial = Trial{request: r}
	t.ask(&trial.query, r, own, func(passable bool) {
		trial.Passable = passable
		look(trial)
	})
}

// Host returns a node of the tier, or nil.
func (t *Trial) Host(name string) *Host {
	if h := t.tier.x.hosts[name]; h != nil && h.tier == t.tier {
		return h
	}
	return nil
}

// Allows reports whether a node is in the tier, and would take the pod if no other pod were there.
func (t *Trial) Allows(h *Host) bool { return t.allows(h) }

// Places returns how many such pods a node of the tier has room for, and the resource that runs out first.
func (t *Trial) Places(h *Host) (places int64, lacking v1.ResourceName) {
	if t.missing != nil {
		return 0, t.missing.Name
	}
	places = math.MaxInt64
	for i := range t.len() {
		n := t.need(i)
		if room := max(t.free(h, n.column), 0) / n.amount; room < places {
			places, lacking = room, n.column.name
		}
	}
	return places, lacking
}

// Blocks returns what keeps the pod off a node of the tier. It leaves out resources, and what the two alone decide.
func (t *Trial) Blocks(h *Host) (Block, bool) {
	if broken := t.broken(h); broken != nil {
		return t.tier.x.block(&t.query, broken, h.slot, 1), true
	}
	if limit := t.brokenLimit(h); limit != nil {
		b := limit.block(h)
		b.Nodes = 1
		return b, true
	}
	if !t.portsFree(h) {
		return Block{Constraint: "a host port in use", Nodes: 1}, true
	}
	return Block{}, false
}

// CrowdedOut reports whether a node has room, and would pass but for the rules that other pods bear on.
func (t *Trial) CrowdedOut() bool {
	alone := t.query
	alone.counters, alone.limits = nil, nil
	return len(t.counters)+len(t.limits) > 0 && !t.tier.x.scan(&alone, func(int) bool { return false })
}

// AllowsOnceShed reports whether a node of the tier keeps the pod off only by taints that it will shed, or by its room.
func (t *Trial) AllowsOnceShed(h *Host, sheds func(*v1.Taint) bool) bool {
	if !t.selected.has(h.slot) || t.tolerated.has(h.slot) || t.broken(h) != nil {
		return false
	}
	lasts := func(taint *v1.Taint) bool { return !sheds(taint) }
	return t.request.toleratesAll(h, lasts) && (!h.cordoned || toleratesCordon(t.request.tolerations))
}

func (r *Request) toleratesAll(h *Host, counts func(*v1.Taint) bool) bool {
	_, untolerated := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), h.taints, r.tolerations, counts, true)
	return !untolerated
}

// FitsAfter reports whether a node has the resources and ports, once some pods have left it and others have come. A
// hold that the node has no room for is a wrong guess, and takes nothing of what is given up. A preemptor's does.
func (t *Trial) FitsAfter(h *Host, leaving *Tally, coming ...*Tally) bool {
	t.displacing = t.request.displaces
	defer func() { t.displacing = false }()
	var nominated Tally
	for _, held := range h.holds {
		if held.nominated {
			nominated.Add(&held.request.use)
		}
	}
	for i := range t.len() {
		n := t.need(i)
		taken := nominated.of(n.column)
		free := quantity.Add(max(t.free(h, n.column)+taken, 0), leaving.of(n.column))
		for _, more := range coming {
			taken = quantity.Add(taken, more.of(n.column))
		}
		if free-taken < n.amount {
			return false
		}
	}
	return !slices.ContainsFunc(t.ports, func(p Port) bool {
		taken := slices.ContainsFunc(coming, func(more *Tally) bool { return more.clashes(p) > 0 })
		return taken || t.clashes(h, p) > leaving.clashes(p)
	})
}

// FitsIn reports whether some room that is on no one node has the resources, beside what is taken and what will be.
func (t *Trial) FitsIn(room, taken, coming *Tally) bool {
	for i := range t.len() {
		n := t.need(i)
		if room.of(n.column)-quantity.Add(taken.of(n.column), coming.of(n.column)) < n.amount {
			return false
		}
	}
	return true
}
