package workload

import (
	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/names"
)

// A gang's pods are of use only together. Spilling some would split it across a slow network, or bill for members that
// wait for the rest.

// groupKeys mark a member, as a label or an annotation.
var groupKeys = [...]string{
	"kueue.x-k8s.io/pod-group-name",
	"scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name", // Volcano
	"scheduling.x-k8s.io/pod-group", // coscheduling, as are the next two
	"pod-group.scheduling.sigs.k8s.io", "pod-group.scheduling.sigs.k8s.io/name",
	"jobset.sigs.k8s.io/jobset-name",
	"leaderworkerset.sigs.k8s.io/name",
}

// GroupMark names what makes a pod a member of a gang, or returns "".
func GroupMark(pod *v1.Pod) string {
	if pod.Spec.SchedulingGroup != nil {
		return "spec.schedulingGroup"
	}
	for _, key := range groupKeys {
		if pod.Labels[key] != "" || pod.Annotations[key] != "" {
			return key
		}
	}
	return ""
}

// GangMark is GroupMark, unless the pod has opted in to spilling by itself.
func GangMark(pod *v1.Pod) string {
	if pod.Labels[names.Burst] == names.Enabled {
		return ""
	}
	return GroupMark(pod)
}
