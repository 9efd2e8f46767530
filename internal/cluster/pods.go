package cluster

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/hold"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// TrackPod adds or updates a pod.
func (t *Tracker) TrackPod(pod *v1.Pod) {
	var p *Pod
	if read := t.readIfTracked(pod); read != nil {
		p = t.newPod(read)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.track(workload.PodKey(pod), p)
}

// UntrackPod removes a pod, unless its name has passed to another.
func (t *Tracker) UntrackPod(key types.NamespacedName, uid types.UID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.tracked[key]; p != nil && p.UID == uid {
		t.track(key, nil)
	}
}

// Pods returns the tracked pods, in no order.
func (t *Tracker) Pods() []*Pod {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.AppendSeq(make([]*Pod, 0, len(t.tracked)), maps.Values(t.tracked))
}

// Pending returns the pods that have no node, in no order.
func (t *Tracker) Pending() []*Pod {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.byNode[""]))
}

// Pod returns a tracked pod, or nil.
func (t *Tracker) Pod(key types.NamespacedName) *Pod {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.tracked[key]
}

// Moving returns the pods that are released or leaving, and are not terminating, in no order.
func (t *Tracker) Moving() (pods []*Pod) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, own := range t.moving {
		pods = slices.AppendSeq(pods, maps.Values(own))
	}
	return slices.DeleteFunc(pods, func(p *Pod) bool { return p.Terminating })
}

// OnVirtualNodes returns the pods that are bound to the fleet's nodes, in no order.
func (t *Tracker) OnVirtualNodes() (pods []*Pod) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, v := range t.Fleet().Nodes {
		pods = slices.AppendSeq(pods, maps.Values(t.byNode[v.Node.Name]))
	}
	return pods
}

// Billed yields the pods that run on virtual nodes, or are starting there, with their shares.
func (t *Tracker) Billed(yield func(*Pod, ledger.Share) bool) {
	for _, p := range t.OnVirtualNodes() {
		share, _ := t.Caps.Share(p.Owner())
		if share != nil && share.State == ledger.Placed && !p.Failing() && !yield(p, *share) {
			return
		}
	}
}

// tracks reports whether a pod on a node is worth tracking. A moving one is, whatever the settings have become.
func (t *Tracker) tracks(node string, moving bool) bool {
	if moving && t.room != nil {
		return true
	}
	if _, isReal := t.real[node]; isReal {
		return t.tracksPools()
	}
	v := t.virtual[node]
	return v == nil || inFleet(v)
}

// track makes p the pod of that name. It is nil for a pod that is not worth tracking.
func (t *Tracker) track(key types.NamespacedName, p *Pod) {
	old := t.tracked[key]
	if old != nil {
		defer t.forgetIfEmpty(old.Node)
	}
	if p != nil {
		t.stamp(p, old)
	}
	if p == nil || p.finished || !t.tracks(p.Node, p.moving) {
		t.untrack(key)
		return
	}
	if old != nil && old.UID != p.UID {
		t.untrack(p.Key)
	} else if old != nil {
		t.unlist(old)
	}
	t.tracked[p.Key] = p
	if p.optedOut && p.Object == nil && t.tracksPools() {
		t.trimmedIn.Insert(p.Key.Namespace)
	}
	t.byNode.add(p.Node, p)
	if p.moving {
		t.moving.add(p.Workload, p)
	}
	if p.awaitsStart() || p.awaitsNode() {
		t.starting.Insert(key)
	}
	t.count(p, !p.sameVersion(old))
	t.log.pod(key)
}

// stamp sets the times of a pod that is not published yet, and notes a failure at its provider.
func (t *Tracker) stamp(p, old *Pod) {
	now := t.Now()
	// The timestamp is rounded down to the second, and a grace must not end early.
	p.PendingSince = p.Created.Add(time.Second)
	known := old != nil && old.UID == p.UID
	if known {
		p.PendingSince, p.SpilledAt = old.PendingSince, old.SpilledAt
		// Nothing on a pod says when its gates went, so after a restart its grace runs from its creation.
		if old.Object != nil && len(old.Object.Spec.SchedulingGates) > 0 {
			p.PendingSince = now
		}
	}
	// A rescue to a second node of one target changes only the tolerations.
	widened := func() bool { return len(old.Object.Spec.Tolerations) < len(p.Object.Spec.Tolerations) }
	if p.Target != "" && (!known || old.Target != p.Target || widened()) {
		p.SpilledAt = now
	}
	if !known {
		old = nil
	}
	p.stalled = p.isStalled(now)
	t.noteFailure(p, old, now)
}

func (t *Tracker) untrack(key types.NamespacedName) {
	if p := t.tracked[key]; p != nil {
		delete(t.tracked, key)
		t.unlist(p)
		t.Caps.Set(p.Owner(), nil)
		t.log.pod(key)
	}
}

func (t *Tracker) unlist(p *Pod) {
	t.starting.Delete(p.Key)
	t.byNode.remove(p.Node, p)
	t.moving.remove(p.Workload, p)
}

// podsBy sorts pods by one of their properties.
type podsBy[K comparable] map[K]map[types.NamespacedName]*Pod

func (all podsBy[K]) add(key K, p *Pod) {
	if all[key] == nil {
		all[key] = map[types.NamespacedName]*Pod{}
	}
	all[key][p.Key] = p
}

func (all podsBy[K]) remove(key K, p *Pod) {
	delete(all[key], p.Key)
	if len(all[key]) == 0 {
		delete(all, key)
	}
}

// count sets what a pod counts against caps. What was held for it ends once it has changed, but in warn mode only once
// it has spilled or has a node, and for its binding only once it has a node.
func (t *Tracker) count(p *Pod, changed bool) {
	share := policy.ShareOf(&p.Pod, t.namespace(p.Key.Namespace), t.Fleet())
	if share != nil && p.stalled {
		share.LeaveTargets()
	}
	unplaced := share == nil && p.Node == ""
	if last, held := t.Caps.Share(p.Owner()); held {
		binding := last.State == ledger.Placed && p.Node == ""
		if !changed || binding || unplaced && last.State == ledger.WouldSpill {
			return
		}
	}
	if p.Object == nil {
		t.Caps.Set(p.Owner(), share)
		return
	}
	t.Caps.Set(p.Owner(), share, hold.ForToken(p.Object))
	if unplaced && fit.Unschedulable(p.Object) != nil {
		t.Caps.HandOver(policy.WarnModeOwner(p.Object), p.Owner())
	}
}
