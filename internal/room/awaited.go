package room

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/hold"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Awaited names room that is neither free nor held, but on its way. Each such place is held for one pod.
type Awaited uint8

// What a pod can wait for.
const (
	AwaitsNothing Awaited = iota
	// AwaitsWorkload is room that the pod's own workload is giving up: that of its terminating pods, and of its older
	// revisions. In a rollout it includes room that has gone to others meanwhile, who may be giving up theirs.
	AwaitsWorkload
	// AwaitsNode is room on a node that has just joined, or has just stopped being ready.
	AwaitsNode
)

// awaitedRoom is some room that is on its way. It has the workload that gives it up, or else the scope of its holds.
type awaitedRoom struct {
	node     string
	workload workload.Workload
	scope    hold.Scope
}

func (k *kept) awaitedRoom(scope hold.Scope) awaitedRoom {
	if k.Awaits == AwaitsWorkload {
		return awaitedRoom{node: k.Node, workload: k.request.revision.Workload()}
	}
	return awaitedRoom{node: k.Node, scope: scope}
}

// seeker is a pod that looks for room that is on its way.
type seeker struct {
	*Request
	// own is the hold that it has, or nil.
	own      *hold.Hold[kept]
	siblings *workload.Siblings
	verdict  fit.Verdict
	// replacesSpilled is set if older revisions give up no room for it.
	replacesSpilled bool
	now             time.Time
}

// search is what a search of a workload's room depends on, besides the nodes and the holds.
type search struct {
	siblings        workload.Version
	request         *Request
	verdict         fit.Verdict
	replacesSpilled bool
}

// repeats reports whether a search is bound to end as an earlier one did. The pods of one revision need not be alike.
func (s *search) repeats(earlier *search) bool {
	if s.siblings != earlier.siblings || s.verdict != earlier.verdict || s.replacesSpilled != earlier.replacesSpilled {
		return false
	}
	return s.request.revision == earlier.request.revision && s.request.Fit.SameNeeds(&earlier.request.Fit)
}

// findAwaited returns a place that is on its way and held for no other pod, or none. It prefers the one that the pod
// has.
func (x *Index) findAwaited(s *seeker) (found Hold) {
	progressing, starting := s.siblings.Progressing(), x.starting.since(s.now.Add(-x.rollouts.Patience()))
	if !progressing && len(starting) == 0 {
		return found
	}
	var last Hold
	if s.own != nil && s.own.Keeps.Awaits != AwaitsNothing {
		last = s.own.Keeps.Hold
		room, usage := s.own.Keeps.awaitedRoom(s.own.Scope), s.own.Keeps.request.Fit.Usage()
		x.awaited.Remove(room, usage)
		defer x.awaited.Add(room, usage)
	}
	x.First.Examine(&s.Fit, heldBy(s.own), func(t *fit.Trial) {
		switch {
		case !t.Passable:
			return
		case last.Awaits == AwaitsNode && slices.Contains(starting, last.Node) && x.fitsOnceReady(t, s, last.Node):
			found = Hold{Node: last.Node, Awaits: AwaitsNode}
			return
		case progressing:
			found = x.findGivenUp(t, s, last)
		}
		for i := 0; i < len(starting) && found.IsZero(); i++ {
			if x.fitsOnceReady(t, s, starting[i]) {
				found = Hold{Node: starting[i], Awaits: AwaitsNode}
			}
		}
	})
	return found
}

// findGivenUp looks for room that the pod's own workload is giving up.
func (x *Index) findGivenUp(t *fit.Trial, s *seeker, last Hold) Hold {
	this := search{s.siblings.Version(), s.Request, s.verdict, s.replacesSpilled}
	if last.IsZero() && this.repeats(&x.lastMiss) {
		return Hold{}
	}
	// If nodes have room already, something else stands in the way, such as anti-affinity. Then a pod that leaves makes
	// way for one other.
	oneForOne := s.verdict != fit.NoFit || t.CrowdedOut()
	fits := func(h *fit.Host) bool {
		if h == nil || !t.Allows(h) {
			return false
		}
		var leaving fit.Tally
		for _, b := range h.Pods() {
			if s.siblings.Leaves(b, !s.replacesSpilled) {
				leaving.Add(b.Usage())
			}
		}
		awaited := x.awaited[awaitedRoom{node: h.Name(), workload: s.revision.Workload()}]
		return leaving.Pods() > 0 && (!oneForOne || awaited.Pods() < leaving.Pods()) && t.FitsAfter(h, &leaving, awaited)
	}
	// Rollouts that run together take each other's room, and each gets as much back in the end.
	fitsInLostRoom := func() bool {
		if s.replacesSpilled {
			return false
		}
		before, now := s.siblings.RoomInRollout(t.Allows)
		return t.FitsIn(&before, &now, x.awaited[awaitedRoom{workload: s.revision.Workload()}])
	}

	if last.Awaits == AwaitsWorkload && (last.Node == "" && fitsInLostRoom() || fits(t.Host(last.Node))) {
		return Hold{Node: last.Node, Awaits: AwaitsWorkload}
	}
	tried := sets.New[*fit.Host]()
	// The first pods' room is likely to be held already.
	for b := range s.siblings.Leaving(!s.replacesSpilled, x.awaitedHolds) {
		if h := b.Host(); !tried.Has(h) && fits(h) {
			return Hold{Node: h.Name(), Awaits: AwaitsWorkload}
		}
		tried.Insert(b.Host())
	}
	if fitsInLostRoom() {
		return Hold{Awaits: AwaitsWorkload}
	}
	x.lastMiss = this
	return Hold{}
}

func (x *Index) fitsOnceReady(t *fit.Trial, s *seeker, node string) bool {
	h := t.Host(node)
	everyones := x.awaited[awaitedRoom{node: node, scope: hold.Everyone}]
	ownNamespaces := x.awaited[awaitedRoom{node: node, scope: s.token.ScopeFor(false)}]
	return h != nil && t.AllowsOnceShed(h, isStartupTaint) && t.FitsAfter(h, nil, everyones, ownNamespaces)
}

// mayHaveCome reports whether the room that a pod has waited for stopped being on its way by progress.
func (x *Index) mayHaveCome(s *seeker, p *pendingPod) bool {
	if s.own == nil {
		return false
	}
	since := s.now.Add(-x.rollouts.Patience())
	switch last := s.own.Keeps; last.Awaits {
	case AwaitsNode:
		node := x.starting.all[last.Node]
		return node.taints == 0 && node.changedAt.After(since)
	case AwaitsWorkload:
		return s.siblings.JustChanged() && p.offeredAt.After(since)
	}
	return false
}
