package room

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/hold"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Hold is room to keep for a pod. The zero value is none.
type Hold struct {
	// Node is a guess at where the scheduler will put the pod. Room that is on its way may be on no one node.
	Node   string
	Awaits Awaited
	// Spilled is set if the node is in a later tier. It is the pod's request once it has spilled there.
	Spilled *fit.Request

	// Counted keeps no room. It makes a pod count among its revision's before it appears.
	Counted bool
	// replacesSpilled keeps no room. It counts a rollout's pod that takes over from a spilled one, before it appears.
	replacesSpilled bool
	// overdue is set if the room is no longer on its way, but may have come.
	overdue bool
}

// IsZero reports whether there is nothing to hold.
func (h Hold) IsZero() bool { return h == Hold{} }

// kept is a Hold that has begun.
type kept struct {
	Hold
	request *Request
	// held is nil unless the room is there now.
	held *fit.Held
	// unseen is set if the pod has not appeared, and replacement if it is yet to be created in place of another.
	// tookOver is set if this hold ended one of those.
	unseen, replacement, tookOver bool
	// domains are those that a replacement must keep to, or nil.
	domains map[string]string
	// queued is set while the pod's scheduler has yet to try it.
	queued    *pendingPod
	nominated bool
}

func heldBy(h *hold.Hold[kept]) *fit.Held {
	if h == nil {
		return nil
	}
	return h.Keeps.held
}

func ownerOf(key types.NamespacedName) hold.Owner { return hold.ForPod(key.Namespace, key.Name) }

func replacementOf(revision workload.Revision) hold.Owner {
	return hold.ForNext(revision.Workload().Namespace, revision.String())
}

// HoldAdmitted keeps room for a pod that is being admitted, in place of what an earlier review of it held. The pod must
// carry the token. HoldAdmitted reports whether it holds anything.
func (x *Index) HoldAdmitted(r *Request, token string, h Hold, now time.Time) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	k := kept{Hold: h, request: r, unseen: true}
	if earlier := x.holdOfToken(r.token); earlier != nil {
		k.tookOver = earlier.Keeps.tookOver
		x.holds.End(r.token)
	} else {
		k.tookOver = x.endReplacement(r.revision)
	}
	return x.begin(r.token.WithToken(token), k, now.Add(timing.UnseenRoom))
}

// HoldPending keeps room for a pod that AskAgain was asked about. If the scheduler has found no node, the hold lasts
// until the pod changes or is decided on again.
func (x *Index) HoldPending(r *Request, h Hold, now time.Time) {
	x.mu.Lock()
	defer x.mu.Unlock()
	p, until := x.pendingPod(r.key), hold.Never
	if p == nil || p.stage != unschedulable && h.Spilled == nil {
		return
	}
	x.followStable(p, r)
	if p.stage != unschedulable {
		until = now.Add(timing.QueuedRoom)
	}
	if !h.overdue {
		p.offeredAt = now
	}
	if own := x.holds.Of(ownerOf(r.key)); own == nil || own.Keeps.Hold != h {
		x.holds.End(ownerOf(r.key))
		x.begin(ownerOf(r.key), kept{Hold: h, request: r}, until)
	}
}

// HoldReplacement keeps room, if there is any, for the next pod of a revision, which is to go to some domains.
func (x *Index) HoldReplacement(r *Request, domains map[string]string, now time.Time) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if r.revision.Exists() {
		node, _ := x.First.Choose(&r.Fit, nil)
		// Its domains hold even if they have no room.
		k := kept{Hold: Hold{Node: node, Counted: domains != nil}, request: r, replacement: true, domains: domains}
		x.begin(replacementOf(r.revision), k, now.Add(timing.ReplacementRoom))
	}
}

// ReplacementDomains returns those of the room that is kept for a new pod in place of another, or nil.
func (x *Index) ReplacementDomains(r *Request) map[string]string {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.replacements == 0 || !r.revision.Exists() || x.holdOfToken(r.token) != nil {
		return nil
	}
	if h := x.holds.Of(replacementOf(r.revision)); h != nil {
		return h.Keeps.domains
	}
	return nil
}

// endReplacement ends the oldest hold for a revision's next pod, and reports whether there was one.
func (x *Index) endReplacement(revision workload.Revision) bool {
	return x.replacements > 0 && revision.Exists() && x.holds.End(replacementOf(revision)) != nil
}

// bindsOthers reports whether a hold must count against other namespaces too: whether its pod is sure to take the room.
func (x *Index) bindsOthers(k *kept) bool {
	switch {
	case k.nominated, k.replacement:
		return true
	case k.unseen, k.Spilled != nil: // a quota may refuse the one, and a provider the other
		return false
	case k.queued != nil && !x.schedulers.works(k.queued.scheduler):
		return false
	}
	return !k.request.grouped && x.First.Modelled(&k.request.Fit)
}

// begin reports false if there is nothing to hold, or there are too many holds.
func (x *Index) begin(owner hold.Owner, k kept, until time.Time) bool {
	if k.IsZero() || x.holds.Len() >= mostHolds {
		return false
	}
	scope := owner.ScopeFor(x.bindsOthers(&k))
	switch {
	case k.Awaits != AwaitsNothing:
		x.awaited.Add(k.awaitedRoom(scope), k.request.Fit.Usage())
	case k.Node != "":
		k.held = x.Fit.Hold(cmp.Or(k.Spilled, &k.request.Fit), k.Node, scope, k.nominated)
	}
	x.count(&k, 1)
	x.holds.Add(owner, scope, k, until)
	return true
}

// giveBack undoes begin.
func (x *Index) giveBack(h *hold.Hold[kept]) {
	k := &h.Keeps
	switch {
	case k.Awaits != AwaitsNothing:
		x.awaited.Remove(k.awaitedRoom(h.Scope), k.request.Fit.Usage())
		x.lastMiss = search{}
	case k.held != nil:
		x.Fit.Release(k.held)
		k.Node = k.held.Host().Name() // it may have moved
	}
	x.count(k, -1)
}

func (x *Index) count(k *kept, n int) {
	if k.replacement {
		x.replacements += n
	}
	if k.Awaits != AwaitsNothing {
		x.awaitedHolds += n
	}
	if revision := k.request.revision; k.unseen && revision.Exists() {
		x.countStable(k.request, n)
		unseen := x.unseen[revision]
		unseen.pods += n
		if k.Spilled != nil {
			unseen.spilled += n
		} else if k.held != nil {
			unseen.withRoom += n
		}
		x.unseen[revision] = unseen
		if unseen.pods == 0 {
			delete(x.unseen, revision)
		}
	}
}

// renew keeps a queued pod's room for as long as its scheduler is working through the pods ahead of it.
func (x *Index) renew(h *hold.Hold[kept], now time.Time) time.Time {
	p := h.Keeps.queued
	if p == nil {
		return now
	}
	until := x.schedulers.lastAhead(p.scheduler, p.turn).Add(timing.QueuedRoom)
	if !until.After(now) && h.Scope == hold.Everyone && h.Keeps.held != nil {
		x.schedulers.noteNeglect(p.scheduler, now)
	}
	return until
}
