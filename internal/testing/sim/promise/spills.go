package promise

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

var (
	// SpilledBesideRoom is a pod that gets a toleration, though real nodes have room for it and every rival.
	SpilledBesideRoom = Rule{2, "a pod spills beside real room"}
	// SpilledBeforeRoom is one whose workload fits real nodes as a whole, and is giving up room there.
	SpilledBeforeRoom = Rule{2, "a pod spills while real room is coming"}
)

// SlowPods is a circumstance of SpilledBeforeRoom.
const SlowPods Circumstance = "no pod of the workload has taken a step for burst.waitForRoom"

func (c *checker) checkSpill(change *history.Change) {
	before, after := podChange(change)
	if ToleratesVirtual(before) || !ToleratesVirtual(after) || c.mayBeBlind(c.now) {
		return
	}
	p := c.pod(after)
	w := p.workload
	if w.owner == nil || w.tolerates() || p.constrained() {
		return
	}
	own, others := c.rivals(p)
	notOwn := func(o *pod) bool { return o.workload != w }
	ofItsRevision := func(o *pod) bool { return o.revision() == p.revision() }
	isLeaving := func(o *pod) bool { return o.released() && o.hasToLeave() } // it keeps its room until it is replaced
	switch {
	case c.realSlots(p, anyPod) > own+others:
		c.report(violation(SpilledBesideRoom, w.Workload, "%s spills, and real nodes have room for %d like it",
			p.Name, c.realSlots(p, anyPod)).
			with(NeighbourUnbindable, c.hasUnbindableNeighbour(p.Namespace)))
	case p.priority() == 0 && w.movable && w.replicas > 0 && c.roomIsComing(w, ofItsRevision) &&
		c.realSlots(p, notOwn) >= w.replicas+others+w.count(isLeaving):
		v := violation(SpilledBeforeRoom, w.Workload, "%s spills, and real nodes will have room for all %d replicas",
			p.Name, w.replicas)
		c.report(v.with(SlowPods, c.now.Sub(w.progressAt) >= time.Duration(c.settings.Burst.WaitForRoom)-lag))
	}
}

// realSlots adds up the slots of the real nodes. Room that has only just come does not count.
func (c *checker) realSlots(p *pod, counts func(*pod) bool) (slots int) {
	justLeft := func(n *node) bool { return c.now.Sub(n.freedAt) < lag }
	for _, n := range c.nodes {
		if !n.virtual && c.admits(n, p) && !justLeft(n) {
			slots += n.slots(p, counts)
		}
	}
	return slots
}

// refusalMemory is how long a pod that was refused after Spillway's review may still seem to be on its way.
const refusalMemory = 5 * time.Second

// rivals returns how many of p's slots other pods could take, of its own workload and of others: pods that are pending,
// and those whose creation is under way.
func (c *checker) rivals(p *pod) (own, others int) {
	add := func(rival *v1.Pod) {
		slots := int((requestOf(rival).milliCPU + p.request.milliCPU - 1) / max(p.request.milliCPU, 1))
		if workloadOf(rival) == p.workload.Workload {
			own += slots
		} else {
			others += slots
		}
	}
	for _, o := range c.pods {
		if o != p && o.node == nil && !o.isShadow() && (o.bindable() || o.Namespace == p.Namespace) ||
			o.released() && o.workload != p.workload {
			add(o.Pod)
		}
	}
	changes := between(c.history.Changes, c.now, c.now.Add(lag), func(ch history.Change) time.Time { return ch.At })
	for _, change := range changes {
		if before, after := podChange(&change); before == nil && after != nil && after.UID != p.UID {
			add(after)
		}
	}
	for _, request := range between(c.history.Requests, c.now.Add(-refusalMemory), c.now.Add(lag), requestTime) {
		if refused, isPod := request.Refused.(*v1.Pod); isPod && refused.Namespace == p.Namespace {
			add(refused)
		}
	}
	return own, others
}

func requestTime(r history.Request) time.Time { return r.At }

// between returns the part of a list in the order of time that lies in a span.
func between[T any](list []T, from, to time.Time, at func(T) time.Time) []T {
	position := func(t time.Time) int {
		i, _ := slices.BinarySearchFunc(list, t, func(item T, t time.Time) int { return at(item).Compare(t) })
		return i
	}
	return list[position(from):position(to)]
}
