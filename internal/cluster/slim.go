package cluster

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

// Tens of thousands of pods may be tracked, and with pools most of a cluster's. Each keeps only what decisions read.
// No function here changes what a pod's fields refer to.

// slim returns a pod that is pending, or on a virtual node, as far as a target or a failure depends on it.
func slim(pod *v1.Pod) *v1.Pod {
	small := *pod
	small.ManagedFields, small.Spec.EphemeralContainers = nil, nil
	if _, has := pod.Annotations[v1.LastAppliedConfigAnnotation]; has {
		small.Annotations = maps.Clone(pod.Annotations)
		small.Annotations[v1.LastAppliedConfigAnnotation] = "" // a patch must know that there are annotations
	}
	small.Spec.Containers = each(pod.Spec.Containers, provider.SlimContainer)
	small.Spec.InitContainers = each(pod.Spec.InitContainers, provider.SlimContainer)
	small.Spec.Volumes = each(pod.Spec.Volumes, func(v v1.Volume) v1.Volume {
		if strings.HasPrefix(v.Name, provider.TokenPrefix) && v.Projected != nil { // the rest is random
			v.Name = provider.TokenPrefix
		}
		return v
	})
	status := &pod.Status
	small.Status = v1.PodStatus{
		Phase: status.Phase, Reason: status.Reason, Message: status.Message, StartTime: status.StartTime,
		NominatedNodeName:     status.NominatedNodeName,
		Conditions:            conditionsOf(pod, v1.PodReady, v1.PodScheduled, v1.DisruptionTarget),
		ContainerStatuses:     each(status.ContainerStatuses, slimStatus),
		InitContainerStatuses: each(status.InitContainerStatuses, slimStatus),
	}
	return &small
}

var running = &v1.ContainerStateRunning{}

func slimStatus(c v1.ContainerStatus) v1.ContainerStatus {
	if c.State.Running != nil {
		c.State.Running = running
	}
	return v1.ContainerStatus{
		Name: c.Name, State: c.State, LastTerminationState: c.LastTerminationState, RestartCount: c.RestartCount,
	}
}

// slimOnRealNode returns a pod as far as planning its move depends on it.
func slimOnRealNode(pod *v1.Pod) *v1.Pod {
	small := slim(pod)
	small.Status = v1.PodStatus{
		Phase: pod.Status.Phase, StartTime: pod.Status.StartTime, Conditions: conditionsOf(pod, v1.PodReady),
	}
	volumes := slices.DeleteFunc(small.Spec.Volumes, func(v v1.Volume) bool { return fit.IsOnAnyNode(&v) })
	small.Spec.Volumes = append([]v1.Volume(nil), volumes...)
	for _, containers := range [...][]v1.Container{small.Spec.InitContainers, small.Spec.Containers} {
		for i, c := range containers {
			containers[i] = v1.Container{
				Name: c.Name, Resources: c.Resources, Ports: c.Ports,
				RestartPolicy: c.RestartPolicy, RestartPolicyRules: c.RestartPolicyRules,
			}
		}
	}
	return small
}

func conditionsOf(pod *v1.Pod, types ...v1.PodConditionType) []v1.PodCondition {
	kept := make([]v1.PodCondition, 0, 3)
	for _, c := range pod.Status.Conditions {
		if slices.Contains(types, c.Type) {
			kept = append(kept, c)
		}
	}
	return slices.Clone(kept)
}

func each[T any](all []T, change func(T) T) []T {
	changed := slices.Clone(all)
	for i := range changed {
		changed[i] = change(changed[i])
	}
	return changed
}
