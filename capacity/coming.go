package capacity

import (
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// Awaited names room that is neither free nor claimed, but on its way. Each such place is promised to one pod.
type Awaited uint8

// What a pod can wait for.
const (
	AwaitsNothing Awaited = iota
	// AwaitsWorkload is room that the pod's own workload is giving up: that of its terminating pods, and of its older
	// revisions. In a rollout it includes room that has gone to others meanwhile, who may be giving up theirs.
	// A new revision is progress, and so is a pod that becomes ready, begins to terminate, or goes.
	AwaitsWorkload
	// AwaitsNode is room on a node that has just joined, or has just stopped being ready. The loss of one of the
	// taints that say so is progress.
	AwaitsNode
)

// Recheck is Try for an unschedulable pod that SetPod has seen. It also renews the pod's promise of room that is on its
// way, or makes or ends one. It does so whatever the verdict, since the scheduler has found no node.
func (x *Index) Recheck(pod types.NamespacedName, r *Request) Claim {
	x.mu.Lock()
	defer x.mu.Unlock()
	now, w := x.expire(), x.waiting[pod]
	if w != nil && w.stage == unschedulable && w.claim != nil && w.claim.awaits == AwaitsNothing {
		x.release(w.claim) // the spill that AssumeVirtual counted on has not come
	}
	restore := x.setAside(r)
	h, verdict := x.choose(r, nil)
	restore()
	result := Claim{Verdict: verdict}
	if h != nil {
		result.Node = h.name
	}
	if w == nil || w.stage != unschedulable {
		return result
	}
	var at spot
	if c := w.claim; c != nil {
		at = c.spot
	}
	if at.host == nil || !x.stillComing(w.claim, verdict, now) {
		x.release(w.claim)
		found := x.findComing(r, verdict, w.replacesVirtual, now)
		// The room may have come, and the scheduler be about to try again. The verdict Fits shows that, and Unknown does not.
		if found.host == nil && verdict == Unknown && x.mayHaveCome(at, w, now) {
			w.claim, result.Awaits = x.take(at, r), at.awaits
			return result
		}
		at = found
		at.doubtful = x.mayNeverBind(r)
		w.claim = x.take(at, r)
	}
	w.promisedAt, result.Awaits = now, at.awaits
	return result
}

// mayHaveCome reports whether a promise that has just ended did so by progress.
func (x *Index) mayHaveCome(at spot, w *waitingPod, now time.Time) bool {
	if at.host == nil {
		return false
	}
	since := now.Add(-x.opts.WaitForRoom())
	if at.awaits == AwaitsNode {
		return at.host.real && !x.unready.has(at.host.slot) && at.host.readinessAt.After(since)
	}
	return at.workload.progressAt.After(since) && w.promisedAt.After(since)
}

// search is all that a search of a workload's room depends on, besides that workload.
type search struct {
	use                   usage
	revision              revisionKey
	tolerations, selector digest
	oneForOne             bool
	epoch                 uint64
	terminatingOnly       bool
}

func (s *search) equal(o *search) bool {
	return s != nil && s.use.equal(&o.use) && s.revision == o.revision && s.tolerations == o.tolerations &&
		s.selector == o.selector && s.oneForOne == o.oneForOne && s.epoch == o.epoch && s.terminatingOnly == o.terminatingOnly
}

// coming tests hosts for room that is on its way for one pod.
type coming struct {
	query
	request *Request
	// since is the earliest progress that still counts.
	since time.Time
	// workload is nil unless the pod's has made progress since then. own is nil if its revision is new.
	workload *workload
	own      *revision
	// oneForOne is set if real nodes have room already. Then something else stands in the way, such as
	// anti-affinity, and a pod that leaves makes way for one other.
	oneForOne bool
	// terminatingOnly leaves out the room of older revisions.
	terminatingOnly bool
}

// prepareComing reports false if no room can be on its way.
func (x *Index) prepareComing(c *coming, r *Request, verdict Verdict, now time.Time) bool {
	if c.claims = true; x.opts.WaitForRoom == nil {
		return false
	}
	c.request, c.since = r, now.Add(-x.opts.WaitForRoom())
	if w := x.workloadOf(r); w != nil {
		if c.own = w.revision(r.revision); w.lastProgress(c.own, now).After(c.since) {
			c.workload = w
		}
	}
	if c.workload == nil && !x.readinessAt.After(c.since) || !x.prepare(&c.query, r) {
		return false
	}
	c.oneForOne = verdict != NoFit || c.workload != nil && x.hasRoom(&c.query)
	c.displacing = r.displaces
	return true
}

// hasRoom reports whether a real node would pass q but for the rules that other pods bear on.
func (x *Index) hasRoom(q *query) bool {
	alone := *q
	alone.counters = nil
	return len(q.counters) > 0 && !x.scan(&alone, 0, func(int) bool { return false })
}

// findComing returns a place that is on its way and not promised yet, or an empty spot.
func (x *Index) findComing(r *Request, verdict Verdict, replacesVirtual bool, now time.Time) spot {
	c := coming{terminatingOnly: replacesVirtual}
	if !x.prepareComing(&c, r, verdict, now) {
		return spot{}
	}
	if w := c.workload; w != nil {
		if s := (search{r.use, r.revision, r.tolerationKey, r.selection.key, c.oneForOne, x.epoch, replacesVirtual}); !w.exhausted.equal(&s) {
			if h := c.findGivenUp(); h != nil {
				return spot{host: h, awaits: AwaitsWorkload, workload: w}
			}
			if !replacesVirtual && c.fitsInLostRoom(&x.elsewhere) {
				return spot{host: &x.elsewhere, awaits: AwaitsWorkload, workload: w}
			}
			w.exhausted = new(s)
		}
	}
	for slot := range x.unready.all() {
		if h := x.slots[slot]; c.fitsOnceReady(h) {
			return spot{host: h, awaits: AwaitsNode}
		}
	}
	return spot{}
}

func (x *Index) stillComing(promise *claim, verdict Verdict, now time.Time) bool {
	r, h := &promise.request, promise.host
	var c coming
	if x.isGone(h) || !x.prepareComing(&c, r, verdict, now) {
		return false
	}
	x.reserve(removing, promise.spot, r)
	defer x.reserve(adding, promise.spot, r)
	switch {
	case promise.awaits == AwaitsNode:
		return x.unready.has(h.slot) && c.fitsOnceReady(h)
	case c.workload != promise.workload:
		return false
	case h == &x.elsewhere:
		return c.fitsInLostRoom(h)
	}
	return c.fitsOnceGivenUp(h)
}

// isGone reports whether the node of a claim or a promise has been removed.
func (x *Index) isGone(h *host) bool { return h.slot == absent && h != &x.elsewhere }

func (c *coming) leaves(b *boundPod) bool {
	return b.revision != nil && b.revision.workload == c.workload && (b.terminating || !c.terminatingOnly && b.revision.yieldsTo(c.own))
}

func (c *coming) findGivenUp() *host {
	tried := make(bitset, len(c.tolerated))
	for _, r := range c.workload.revisions {
		if r.terminating == 0 && !r.yieldsTo(c.own) {
			continue
		}
		for _, b := range r.bound {
			if h := b.host; h.real && !tried.has(h.slot) && c.leaves(b) {
				if tried.put(h.slot, true); c.fitsOnceGivenUp(h) {
					return h
				}
			}
		}
	}
	return nil
}

func (c *coming) fitsOnceGivenUp(h *host) bool {
	if !c.allows(h) {
		return false
	}
	var leaving tally
	for _, b := range h.pods {
		if c.leaves(b) {
			leaving.apply(adding, &b.use)
		}
	}
	promised := c.workload.promised[h]
	if leaving.empty() || c.oneForOne && promised != nil && promised.get(v1.ResourcePods) >= leaving.get(v1.ResourcePods) {
		return false
	}
	return c.fitsWith(h, &leaving, promised)
}

// fitsInLostRoom reports whether a rollout holds so much less real room than it began with. Rollouts that run together
// take each other's room, and each gets as much back in the end.
func (c *coming) fitsInLostRoom(elsewhere *host) bool {
	w := c.workload
	if c.own != nil && !w.rolling(c.since) {
		return false
	}
	var had, has tally
	for _, h := range w.had.hosts {
		if c.allows(h) {
			had.apply(adding, &w.had.each)
		}
	}
	for _, r := range w.revisions {
		for _, b := range r.bound {
			if c.allows(b.host) {
				has.apply(adding, &b.use)
			}
		}
	}
	for i := range c.len() {
		if n := c.need(i); had.of(n.column)-quantity.Add(has.of(n.column), w.promised[elsewhere].of(n.column)) < n.amount {
			return false
		}
	}
	return true
}

func (c *coming) fitsOnceReady(h *host) bool {
	if !h.readinessAt.After(c.since) || !c.selected.has(h.slot) || c.tolerated.has(h.slot) || c.broken(h) != nil {
		return false
	}
	lasting := func(t *v1.Taint) bool { return !passes(*t) }
	_, untolerated := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), h.taints, c.request.tolerations, lasting, true)
	return !untolerated && (!h.cordoned || toleratesCordon(c.request.tolerations)) &&
		c.fitsWith(h, nil, h.promised[everyNamespace], h.promised[c.namespace])
}

// fitsWith is fitsHost, once some pods have left the node and others have taken what they were promised. A claim that
// the node has no room for is a wrong guess, and takes nothing of what is given up. A preemptor's does.
func (c *coming) fitsWith(h *host, leaving *tally, promised ...*tally) bool {
	var nominated tally
	for _, claim := range h.claims {
		if claim.nominated {
			nominated.apply(adding, &claim.request.use)
		}
	}
	for i := range c.len() {
		n := c.need(i)
		taken := nominated.of(n.column)
		free := quantity.Add(max(c.free(h, n.column)+taken, 0), leaving.of(n.column))
		for _, t := range promised {
			taken = quantity.Add(taken, t.of(n.column))
		}
		if free-taken < n.amount {
			return false
		}
	}
	return !slices.ContainsFunc(c.ports, func(p Port) bool {
		return c.clashes(h, p) > leaving.clashes(p) || slices.ContainsFunc(promised, func(t *tally) bool { return t.clashes(p) > 0 })
	})
}

// everyNamespace is no namespace's name.
const everyNamespace = "*"

// passes reports whether a taint is one that a node sheds once it is ready. Any other may be there to stay.
func passes(t v1.Taint) bool {
	switch t.Key {
	case v1.TaintNodeNotReady, v1.TaintNodeUnreachable, v1.TaintNodeNetworkUnavailable,
		"node.cloudprovider.kubernetes.io/uninitialized", "karpenter.sh/unregistered":
		return true
	}
	// The suffix is that of Cilium and of several storage drivers.
	return strings.HasSuffix(t.Key, "/agent-not-ready") || strings.HasPrefix(t.Key, "startup-taint.cluster-autoscaler.kubernetes.io/") ||
		strings.HasPrefix(t.Key, "ignore-taint.cluster-autoscaler.kubernetes.io/")
}

// noteReadiness looks at a node's new taints, while h still has the old.
func (x *Index) noteReadiness(h *host, node *v1.Node, taints []v1.Taint, joins bool) {
	count := func(taints []v1.Taint) int {
		return len(slices.DeleteFunc(slices.Clone(taints), func(t v1.Taint) bool { return !passes(t) }))
	}
	was, is := count(h.taints), count(taints)
	x.unready.put(h.slot, is > 0)
	switch {
	case is == 0 && was == 0:
	case joins:
		changed := node.CreationTimestamp.Unix()
		for _, c := range node.Status.Conditions {
			if c.Type == v1.NodeReady {
				changed = max(changed, c.LastTransitionTime.Unix())
			}
		}
		h.readinessAt = happened(changed, x.opts.Now())
	case was == 0 || is < was:
		h.readinessAt = x.opts.Now()
	}
	x.readinessAt = later(x.readinessAt, h.readinessAt)
}
