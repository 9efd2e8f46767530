package policy

import (
	"maps"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/tier"
)

// Replacement returns the pod that would take a pod's place, as far as that pod tells. It has not spilled.
func Replacement(pod *v1.Pod, fleet *tier.Fleet) *Pod {
	next := &v1.Pod{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
	next.UID, next.DeletionTimestamp, next.Spec.NodeName = "", nil, ""
	if target := SpilledTo(pod); target != "" || pod.Annotations[names.PrefersReal] != "" {
		next.Spec.Tolerations = fleet.OwnTolerations(pod, target)
		next.Spec.Affinity = fleet.OwnAffinity(pod)
		next.Labels = maps.Clone(pod.Labels)
		delete(next.Labels, names.Spilled)
	}
	return NewPod(next)
}
