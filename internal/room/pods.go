package room

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"
	"unique"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/hold"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Pod is what an Index needs to know of a pod. For a bound pod it is small, and keeps no part of the API object alive,
// so a whole cluster's worth can be collected for ReplacePods.
type Pod struct {
	key   types.NamespacedName
	uid   types.UID
	stage stage
	// untried is set until the scheduler has had its first try at the pod.
	untried bool
	// node is where the pod is bound or nominated.
	node   string
	status workload.Status
	// token is nil if the pod has none.
	token *hold.Owner
	// bound is set for a bound pod, and request for a pending one.
	bound   fit.Pod
	request *Request
}

// stage is how far a pod has come.
type stage uint8

const (
	finished      stage = iota // it takes nothing
	gated                      // it will be scheduled later
	queued                     // the scheduler is about to place it
	nominated                  // the scheduler keeps room for it on a node
	unschedulable              // it keeps no room from others, and may wait for some
	spilled                    // its room is in a later tier
	stopped                    // it is being deleted, or is a placeholder, and keeps no room from others
	bound
)

// NewPod reads a pod. r is nil, or has been read from the same pod, which saves doing that again.
func NewPod(pod *v1.Pod, r *Request) Pod {
	p := Pod{key: workload.PodKey(pod), uid: pod.UID, stage: stageOf(pod)}
	p.status = workload.StatusOf(pod, p.stage == spilled)
	p.key.Namespace = unique.Make(p.key.Namespace).Value() // or each pod would keep a copy
	if token := hold.ForToken(pod); token.HasToken() {
		p.token = new(token)
	}
	switch {
	case p.stage == finished:
	case p.stage == bound && r == nil:
		p.node, p.bound = pod.Spec.NodeName, fit.NewPod(pod, nil)
	case p.stage == bound:
		p.node, p.bound = pod.Spec.NodeName, fit.NewPod(pod, &r.Fit)
	default:
		p.node, p.request = pod.Status.NominatedNodeName, r
		if r == nil {
			p.request = new(NewRequest(pod))
		}
		p.untried = p.stage != gated && p.node == "" && pod.DeletionTimestamp == nil && fit.Unschedulable(pod) == nil
	}
	return p
}

func stageOf(pod *v1.Pod) stage {
	_, hasTarget := pod.Annotations[names.Target]
	switch {
	case fit.Finished(pod):
		return finished
	case pod.Spec.NodeName != "":
		return bound
	case pod.DeletionTimestamp != nil, fit.IsPlaceholder(pod):
		return stopped
	case len(pod.Spec.SchedulingGates) > 0:
		return gated
	case pod.Status.NominatedNodeName != "":
		return nominated
	case hasTarget:
		return spilled
	case fit.Unschedulable(pod) != nil:
		return unschedulable
	}
	return queued
}

// Key returns the pod's namespace and name.
func (p *Pod) Key() types.NamespacedName { return p.key }

// record is what is kept of an unfinished pod.
type record struct {
	workload.Member
	uid types.UID
	// pending is nil once it has a node.
	pending *pendingPod
}

// SetPod adds or updates a pod, in place of any other of its name.
func (x *Index) SetPod(p *Pod, now time.Time) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.holds.Expire(now)
	x.setPod(p, now)
}

func (x *Index) setPod(p *Pod, now time.Time) {
	r := x.pods[p.key]
	var admitted *hold.Hold[kept]
	if p.token != nil && (r == nil || r.uid != p.uid) {
		admitted = x.holds.End(*p.token)
	}
	if r == nil && (admitted == nil || !admitted.Keeps.tookOver) {
		x.endReplacement(p.status.Revision)
	}
	if r != nil && (r.uid != p.uid || p.stage == finished || r.pending == nil && p.stage != bound) {
		x.deletePod(p.key, r, now)
		r = nil
	}
	if p.stage == finished {
		return
	}
	if r == nil {
		r = &record{uid: p.uid}
		r.Name = p.key.Name
		x.pods[p.key] = r
	}
	if last := r.pending; last != nil && last.untried && !p.untried && !p.status.Terminating() {
		x.schedulers.noteAttempt(last.scheduler, last.turn, now)
	}
	x.rollouts.Follow(&r.Member, &p.status, now)
	if p.stage != bound {
		x.setPending(r, p, admitted, now)
		return
	}
	boundAt := now
	if r.pending == nil { // it was not seen to get its node
		boundAt = timing.Happened(p.status.Created(), now)
	}
	guess := x.endPending(p.key, r)
	x.Fit.Bind(&r.Bound, &p.bound, p.node, guess)
	x.rollouts.NoteBound(&r.Member, boundAt)
}

// DeletePod removes a pod, unless its name has passed to a pod with another UID.
func (x *Index) DeletePod(key types.NamespacedName, uid types.UID, now time.Time) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if r := x.pods[key]; r != nil && r.uid == uid {
		x.deletePod(key, r, now)
	}
}

func (x *Index) deletePod(key types.NamespacedName, r *record, now time.Time) {
	x.endPending(key, r)
	x.rollouts.Leave(&r.Member, now)
	x.Fit.Unbind(&r.Bound)
	delete(x.pods, key)
}

// ReplacePods makes these the only pods, in one step. That makes up for deletions that a watch missed.
func (x *Index) ReplacePods(pods iter.Seq[*Pod], now time.Time) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.holds.Expire(now)
	gone := maps.Clone(x.pods)
	var untried []*Pod
	for p := range pods {
		delete(gone, p.key)
		if p.untried {
			untried = append(untried, p) // its hold needs to see the room that the others leave
		} else {
			x.setPod(p, now)
		}
	}
	for key, r := range gone {
		x.deletePod(key, r, now)
	}
	slices.SortStableFunc(untried, func(a, b *Pod) int {
		byPriority := cmp.Compare(b.request.Fit.Priority(), a.request.Fit.Priority())
		return cmp.Or(byPriority, cmp.Compare(a.status.Created(), b.status.Created()))
	})
	for _, p := range untried {
		x.setPod(p, now)
	}
}
