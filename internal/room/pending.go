package room

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/hold"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// pendingPod is a pod that exists and is not bound.
type pendingPod struct {
	// These are as in its latest version.
	stage         stage
	untried       bool
	nominatedNode string

	scheduler string
	// stable is its request while it counts as on its way to the stable pools.
	stable *Request
	// turn is its place in its scheduler's queue, while it is untried.
	turn uint64
	// offeredAt is when room was last found to be on its way, if it waits for some.
	offeredAt time.Time
	// replacesSpilled is decided once, by the order in which the rollout's pods came.
	replacesSpilled bool
}

func (x *Index) pendingPod(key types.NamespacedName) *pendingPod {
	if r := x.pods[key]; r != nil {
		return r.pending
	}
	return nil
}

// endPending ends a pod's hold, and returns the room that it had, or nil.
func (x *Index) endPending(key types.NamespacedName, r *record) *fit.Held {
	if r.pending == nil {
		return nil
	}
	x.countStable(r.pending.stable, -1)
	r.pending = nil
	x.pendingPods--
	return heldBy(x.holds.End(ownerOf(key)))
}

// setPending brings a pod's hold into line with its stage. admitted is the one that admission made for it, or nil.
func (x *Index) setPending(r *record, pod *Pod, admitted *hold.Hold[kept], now time.Time) {
	p, owner := r.pending, ownerOf(pod.key)
	defer func() { x.followStable(p, pod.request) }()
	if p == nil {
		p = &pendingPod{scheduler: pod.request.scheduler}
		r.pending = p
		x.pendingPods++
	} else if p.stage == pod.stage && p.untried == pod.untried && p.nominatedNode == pod.node {
		// An update does not renew a hold that has ended.
		if own := x.holds.Of(owner); heldBy(own) != nil && own.Keeps.Spilled == nil {
			x.Fit.Relabel(own.Keeps.held, &pod.request.Fit)
		}
		return
	}
	p.stage, p.untried, p.nominatedNode, p.offeredAt = pod.stage, pod.untried, pod.node, now

	k, until := kept{request: pod.request, nominated: pod.stage == nominated}, now.Add(timing.QueuedRoom)
	if p.untried {
		p.turn, k.queued = x.schedulers.nextTurn(), p
	}
	if p.untried && !x.schedulers.works(p.scheduler) {
		until = now.Add(timing.UnservedRoom)
	}
	last := x.stillSuits(cmp.Or(x.holds.End(owner), admitted), pod.request)
	switch {
	case pod.stage == nominated:
		k.Node, until = pod.node, hold.Never // the scheduler keeps the room for as long as the victims take
	case pod.stage == queued:
		k.Hold = x.roomInQueue(pod.request, last, now)
		p.replacesSpilled = k.replacesSpilled
	case pod.stage == spilled && last.Spilled != nil:
		k.Node, k.Spilled = last.Node, &pod.request.Fit
	case pod.stage == spilled:
		k.Hold = x.roomInLaterTier(pod.request)
	case pod.stage == unschedulable && last.Awaits != AwaitsNothing:
		k.Hold, until = last, hold.Never
	}
	k.replacesSpilled = false // the pod itself counts from now on
	x.begin(owner, k, until)
}

// followStable takes a pending pod's latest request.
func (x *Index) followStable(p *pendingPod, r *Request) {
	x.countStable(p.stable, -1)
	p.stable = nil
	if r.stable && p.stage != stopped {
		p.stable = r
	}
	x.countStable(p.stable, 1)
}

// stillSuits returns a hold that has just ended, unless its node has gone, or its pod has changed its size or has left
// the workload that it waits for.
func (x *Index) stillSuits(ended *hold.Hold[kept], r *Request) Hold {
	if ended == nil || ended.Keeps.Counted || !ended.Keeps.request.Fit.Usage().Equal(r.Fit.Usage()) {
		return Hold{}
	}
	if ended.Keeps.Awaits == AwaitsWorkload && ended.Keeps.request.revision != r.revision {
		return Hold{}
	}
	if node := ended.Keeps.Node; node != "" && !x.Fit.HasNode(node) {
		return Hold{}
	}
	return ended.Keeps.Hold
}

// roomInQueue returns the room for a pod that the scheduler is about to place.
func (x *Index) roomInQueue(r *Request, last Hold, now time.Time) Hold {
	if !last.IsZero() && last.Spilled == nil {
		return last
	}
	siblings := x.rollouts.Siblings(r.revision, now)
	_, offer := x.offer(r, nil, &siblings, -1, now)
	// A starting node's room is held only for a pod that is asked about, since many never spill.
	if offer.Awaits == AwaitsNode {
		return Hold{}
	}
	return offer
}

// roomInLaterTier returns the room that a spilled pod's tolerations open to it, if any.
func (x *Index) roomInLaterTier(r *Request) Hold {
	if node := x.First.ChooseLater(&r.Fit); node != "" {
		return Hold{Node: node, Spilled: &r.Fit}
	}
	return Hold{}
}
