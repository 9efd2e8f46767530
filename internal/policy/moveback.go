package policy

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/names"
)

// Movable reports whether a spilled pod may be evicted for the sake of real room. Only controllers that are known
// to make an equal replacement qualify, which leaves out bare pods and Jobs.
func Movable(pod *v1.Pod, f *Facts) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || !OptedIn(f.Namespace) || SpilledTo(pod) == "" {
		return false
	}
	_, undisturbed := pod.Annotations["karpenter.sh/do-not-disrupt"]
	_, preferred := pod.Annotations["descheduler.alpha.kubernetes.io/prefer-no-eviction"]
	if undisturbed || preferred || pod.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false" {
		return false
	}
	kind := owner.APIVersion + "/" + owner.Kind
	return kind == "apps/v1/ReplicaSet" || kind == "apps/v1/StatefulSet" || kind == "v1/ReplicationController"
}

// Replacement returns the pod that would take a pod's place, as far as that pod tells. It has not spilled.
func Replacement(pod *v1.Pod, fleet *Fleet) *Pod {
	next := &v1.Pod{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
	next.UID, next.DeletionTimestamp, next.Spec.NodeName = "", nil, ""
	if target := SpilledTo(pod); target != "" {
		next.Spec.Tolerations = slices.DeleteFunc(slices.Clone(pod.Spec.Tolerations), func(t v1.Toleration) bool { return fleet.gives(target, t) })
		next.Labels = maps.Clone(pod.Labels)
		delete(next.Labels, names.Spilled)
	}
	return NewPod(next)
}

// Replicas is how one controller's pods stand, as far as moving some of them back goes.
type Replicas struct {
	// Unsettled says why none should be moved now, or is empty.
	Unsettled string
	ready     map[types.UID]bool
	// spare is how many more may be evicted in this batch.
	spare int32
}

// CountReplicas looks at the pods of a controller that wants so many. lastMove is the time of the last eviction
// in its workload, or zero.
func CountReplicas(owner *metav1.OwnerReference, wanted int32, pods []v1.Pod, lastMove time.Time) *Replicas {
	r := &Replicas{ready: map[types.UID]bool{}}
	var active int32
	for i := range pods {
		pod := &pods[i]
		if ref := metav1.GetControllerOfNoCopy(pod); ref == nil || ref.UID != owner.UID || pod.DeletionTimestamp != nil || capacity.Finished(pod) {
			continue
		}
		active++
		// Moving goes on only while replacements come up. A replica that was already waiting for a node is no
		// replacement, but a StatefulSet may not replace its later pods until that one is ready.
		replacement := !lastMove.IsZero() && pod.CreationTimestamp.Add(2*time.Second).After(lastMove)
		if isReady(pod) {
			r.ready[pod.UID] = true
		} else if capacity.Unschedulable(pod) == nil || replacement || owner.Kind == "StatefulSet" {
			r.Unsettled = "a replica is not ready"
		}
	}
	if active != wanted {
		r.Unsettled = "its controller is adding or removing replicas"
	}
	r.spare = max(active/4, 1)
	return r
}

// BlockedReason says why one of the pods must not be evicted now, or returns "".
func (r *Replicas) BlockedReason(uid types.UID) string {
	switch {
	case r.Unsettled != "":
		return r.Unsettled
	case r.ready[uid] && len(r.ready) == 1:
		return "it is its workload's only ready replica"
	case r.spare == 0:
		return "a quarter of its workload is moving"
	}
	return ""
}

// Evicted counts one of the pods as gone.
func (r *Replicas) Evicted(uid types.UID) {
	delete(r.ready, uid)
	r.spare--
}

func isReady(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == v1.PodReady && c.Status == v1.ConditionTrue
	})
}
