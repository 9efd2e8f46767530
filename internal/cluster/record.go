package cluster

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// Record is what a State keeps of a pod. It is small for a pod on a real node.
type Record struct {
	engine capacity.Pod
	// charge is nil for a pod with no priority class, and pod for one that is not worth tracking.
	charge *capacity.Charge
	pod    *Pod
}

// Pod is a pod that is pending, or on a node that is virtual or not known yet. It never changes.
type Pod struct {
	Key             types.NamespacedName
	UID             types.UID
	ResourceVersion string
	// Node is empty while the pod is pending.
	Node    string
	Created time.Time
	Demand  policy.Demand
	// Object is set if the pod is pending or was spilled. It lacks managedFields.
	Object *v1.Pod
	// Target is where the pod was spilled to, or empty.
	Target string
	// assumed holds the tolerations that the leader has sent for this version of the pod, or is nil.
	assumed []v1.Toleration

	Daemon, Terminating, HasDeletionCost bool
	// Failing is set if the provider could not create the pod.
	Failing bool

	// Waiting is when the pod began to wait for a node. SpilledAt and FailingSince are when this process first
	// saw that, and zero otherwise.
	Waiting, SpilledAt, FailingSince time.Time

	// recorded is set once the failure has been counted, which needs its node to be known.
	finished, recorded bool
}

// NewRecord reads a pod. What it keeps depends on the nodes known so far, so those are best fed first.
func (s *State) NewRecord(pod *v1.Pod) *Record {
	r := &Record{engine: capacity.NewPod(pod)}
	if pod.Spec.PriorityClassName != "" {
		r.charge = capacity.NewCharge(pod)
	}
	s.mu.Lock()
	tracked := s.tracks(pod.Spec.NodeName)
	s.mu.Unlock()
	failing := policy.FailedAtProvider(pod)
	if !tracked || capacity.Finished(pod) && !failing {
		return r
	}
	_, hasCost := pod.Annotations[v1.PodDeletionCost]
	r.pod = &Pod{
		Key: keyOf(pod), UID: pod.UID, ResourceVersion: pod.ResourceVersion, Node: pod.Spec.NodeName,
		Created: pod.CreationTimestamp.Time, Demand: policy.DemandOf(pod), Target: policy.SpilledTo(pod),
		Daemon: policy.IsDaemon(pod), Terminating: pod.DeletionTimestamp != nil, HasDeletionCost: hasCost,
		Failing: failing, finished: capacity.Finished(pod),
	}
	if r.pod.Node == "" || r.pod.Target != "" {
		object := *pod
		object.ManagedFields = nil
		r.pod.Object = &object
	}
	return r
}

// Key returns the pod's namespace and name.
func (r *Record) Key() types.NamespacedName { return r.engine.Key() }

func keyOf(pod *v1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}
