package cluster

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Pod is a pod that is worth tracking. It never changes.
type Pod struct {
	// It is trimmed unless it is pending or steered, or its namespace has opted in. On a real node it is trimmed unless it
	// may change pool. Its Object is slim.
	policy.Pod
	ResourceVersion string

	// HasDeletionCost leaves out one that Spillway gave it for a pool.
	Terminating, HasDeletionCost bool
	// moving is set if it is released or leaving, and optedOut if its namespace had not opted in when it was read.
	moving, optedOut bool
	// Failure is as of the pod's last change, or its start deadline.
	Failure provider.Failure
	// PendingSince is when the pod began to wait for a node. SpilledAt and FailingSince are when this process first
	// saw that, and zero otherwise.
	PendingSince, SpilledAt, FailingSince time.Time
	// replacementHeldAt is when room was last held for its replacement. boundAt is when it got its node, at the latest.
	replacementHeldAt, boundAt time.Time
	// recorded is set once the failure has been counted, which needs its node to be known.
	finished, recorded bool
	// started stays set, though a provider that repairs a pod may make it look new.
	started bool
	// stalled is set if it has spilled, and has long found no node. Then it keeps no neighbour from a target's cap.
	stalled bool
}

// readIfTracked returns nil for a pod that is not worth tracking, by the nodes known so far.
func (t *Tracker) readIfTracked(pod *v1.Pod) *policy.Pod {
	t.mu.Lock()
	tracked := t.tracks(pod.Spec.NodeName, isMoving(pod))
	t.mu.Unlock()
	if !tracked || hasEnded(pod) && provider.FailureOf(pod, false) == provider.NoFailure {
		return nil
	}
	if pod.Spec.NodeName == "" { // its request is kept, and refers to the object
		pod = t.siblings.share(slim(pod))
	}
	return policy.NewPod(pod)
}

func isMoving(pod *v1.Pod) bool {
	return workload.ReleasedHash(pod) != "" || workload.LeavingOf(pod) != nil
}

// hasEnded is false for a Job's pod until the Job has counted its failure, so that no other pod spills on that retry.
func hasEnded(pod *v1.Pod) bool { return fit.Finished(pod) && !workload.FailedUncounted(pod) }

func (t *Tracker) newPod(read *policy.Pod) *Pod {
	pod, namespace := read.Object, t.namespace(read.Key.Namespace)
	cost, hasCost := pod.Annotations[v1.PodDeletionCost]
	p := &Pod{
		Pod: *read, ResourceVersion: pod.ResourceVersion, Terminating: pod.DeletionTimestamp != nil,
		HasDeletionCost: hasCost && !policy.IsPoolsCost(cost), Failure: provider.FailureOf(pod, false),
		finished: hasEnded(pod), moving: isMoving(pod), optedOut: !policy.OptedIn(namespace),
	}
	// Its namespace and its node may be yet to come.
	mayMove := p.moving || t.tracksPools() && (namespace == nil || !p.optedOut) && policy.MayChangePool(pod)
	switch onReal := t.PoolOf(read.Node) != nil; {
	case read.Node == "":
	case mayMove && onReal:
		p.Object, p.Room, p.Request = t.siblings.share(slimOnRealNode(pod)), nil, nil
	case mayMove, !onReal && (read.Steered() || !p.optedOut):
		p.Object, p.Room, p.Request = t.siblings.share(slim(pod)), nil, nil
	default:
		p.Pod = *read.Trimmed()
	}
	return p
}

func (p *Pod) awaitsNode() bool { return p.Node == "" && p.Target != "" && !p.stalled }

func (p *Pod) isStalled(now time.Time) bool {
	return p.Node == "" && p.Target != "" && now.Sub(p.SpilledAt) >= timing.NextTarget &&
		fit.Unschedulable(p.Object) != nil
}

// Failing reports whether the pod has failed on its node.
func (p *Pod) Failing() bool { return p.Failure != provider.NoFailure }

// sameVersion takes nil for a pod that has gone.
func (p *Pod) sameVersion(other *Pod) bool {
	return other != nil && other.UID == p.UID && other.ResourceVersion == p.ResourceVersion
}
