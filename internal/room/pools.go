package room

import (
	"time"

	"github.com/spillway-k8s/spillway/internal/fit"
)

// InOrder returns the request of the same pod for some pools alone, which it tries in order.
func (r *Request) InOrder(o fit.Order) *Request {
	ordered := *r
	ordered.Fit = *r.Fit.InOrder(o)
	return &ordered
}

// Replicas counts the other pods of a pod's revision.
type Replicas struct {
	// All has those that are being admitted too. Stable has those that are in stable pools, or on their way there.
	All, Stable int
}

// Replicas takes a pod that is being admitted or is pending, and the pools that are stable.
func (x *Index) Replicas(r *Request, stable fit.Pools, now time.Time) (others Replicas) {
	x.mu.Lock()
	defer x.mu.Unlock()
	siblings := x.rollouts.Siblings(r.revision, now)
	others.All, others.Stable = siblings.Size(stable)
	others.All += x.unseen[r.revision].pods
	others.Stable += x.boundForStable[r.revision]

	exists, isStable := false, false
	if own := x.holdOfToken(r.token); own != nil {
		exists, isStable = true, own.Keeps.request.stable
	} else if p := x.pendingPod(r.key); p != nil && r.stored {
		exists, isStable = true, p.stable != nil
	}
	if exists {
		others.All--
	}
	if isStable {
		others.Stable--
	}
	return others
}

// countStable counts a pod that has no node yet, if it was sent to the stable pools.
func (x *Index) countStable(r *Request, n int) {
	if r == nil || !r.stable || !r.revision.Exists() {
		return
	}
	x.boundForStable[r.revision] += n
	if x.boundForStable[r.revision] == 0 {
		delete(x.boundForStable, r.revision)
	}
}

// RoomInRollout returns room in some pools that a new pod's rollout is giving up, or none. Unless olderToo is set, only
// that of pods which are terminating counts.
func (x *Index) RoomInRollout(r *Request, pools fit.Pools, olderToo bool, ahead int, now time.Time) (found Hold) {
	x.mu.Lock()
	defer x.mu.Unlock()
	siblings := x.rollouts.Siblings(r.revision, now)
	if !siblings.Rolling() || !siblings.Progressing() {
		return found
	}
	onlyTerminating := !olderToo || !siblings.OlderYieldIn(pools, ahead)
	s := &seeker{r.InOrder(fit.Order{First: pools}), x.holdOfToken(r.token), &siblings, fit.NoFit, onlyTerminating, now}
	found = x.findAwaited(s)
	if found.Awaits != AwaitsWorkload {
		return Hold{}
	}
	return found
}
