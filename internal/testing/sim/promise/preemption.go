package promise

import (
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// Preempted is a pod that is evicted for one that could have spilled since its creation. One with no grant is a case of
// GrantExceeded.
var Preempted = Rule{3, "a pod is evicted for one that could spill"}

// LostRealRoom is its circumstance.
const LostRealRoom Circumstance = "real nodes had room just before the preemptor was created"

func (c *checker) checkPreemption(change *history.Change) {
	if before, after := podChange(change); before == nil && after != nil && c.pod(after).priority() > 0 {
		p := c.pod(after)
		boundBeforeReview := func(o *pod) bool { return c.now.Sub(o.boundAt) > lag }
		virtual := c.virtualRoom(p)
		c.preemptors[p.UID] = preemptor{
			couldSpill: virtual != nil && c.now.Sub(virtual.freedAt) >= lag,
			hadRoom:    c.findNode(false, func(n *node) bool { return c.fits(p, n, boundBeforeReview) }) != nil,
		}
	}
	event, ok := change.New.(*v1.Event)
	if !ok || event.Reason != "Preempted" {
		return
	}
	// Only the message names the preemptor: "Preempted by pod UID on node NAME".
	victim, p := c.podsByUID[event.InvolvedObject.UID], c.podsByUID[types.UID(strings.Fields(event.Message)[3])]
	if c.hasPools() && victim.priority() >= 0 {
		c.checkPreemptionForPool(p, victim)
	}
	atCreation := c.preemptors[p.UID]
	if victim.priority() < 0 || !atCreation.couldSpill || c.virtualRoom(p) == nil || c.mayBeBlind(p.createdAt) {
		return
	}
	// No review can see a pod that takes the room in the same instant. That pod has not run, and may spill itself.
	if atCreation.hadRoom && victim.readyAt.IsZero() && victim.boundAt.Sub(p.createdAt).Abs() < lag {
		return
	}
	if c.isCapped(p) && c.writesFailed(p.Namespace, p.createdAt) { // a spill that hangs may have its place
		return
	}
	if c.isCapped(p) && c.placeCameFree(p.createdAt) {
		return
	}
	v := violation(Preempted, p.workload.Workload, "%s evicts %s/%s", p.Name, victim.Namespace, victim.Name)
	c.report(c.withCaps(c.withFaults(v, p.createdAt), p, p.createdAt).with(LostRealRoom, atCreation.hadRoom))
}

// placeCameFree reports whether a pod that had a place under a cap gave it up too near that time for a review to know.
func (c *checker) placeCameFree(at time.Time) bool {
	tookRealRoom := func(o *pod) bool { return !o.spilledAt.IsZero() && o.onReal() && o.boundAt.Sub(at).Abs() < lag }
	return slices.ContainsFunc(c.pods, tookRealRoom) ||
		slices.ContainsFunc(between(c.history.Requests, at.Add(-lag), at.Add(lag), requestTime), isRefusedSpill)
}

// preemptor is how a pod of high priority stood when it was created.
type preemptor struct{ couldSpill, hadRoom bool }
