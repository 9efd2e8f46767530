package scheduler

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// EventsToRegister returns the events of the filters that the engine mirrors. A node that PreFilter leaves out
// never meets those filters, so their own hints would not wake the pod.
func (p *plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	// This is the one call that comes after the profile is built and can still stop the scheduler from starting.
	var err error
	p.profile, err = readProfile(p.handle, framework.Diagnosis{}.NodeToStatus)
	if err != nil {
		return nil, err
	}
	if p.mirror.spread != nil && !p.profile.tookOverSpread {
		return nil, fmt.Errorf(
			"profile %q: scoreSpread needs %s at preScore and score, and PodTopologySpread disabled at both",
			p.handle.ProfileName(), Name)
	}
	nodeChanges := fwk.Add | fwk.UpdateNodeAllocatable | fwk.UpdateNodeLabel | fwk.UpdateNodeTaint
	return []fwk.ClusterEventWithHint{
		{Event: fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.Delete | fwk.UpdatePodScaleDown}},
		{Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.UpdatePodToleration | fwk.UpdatePodScaleDown}},
		{Event: fwk.ClusterEvent{Resource: fwk.DeviceClass, ActionType: fwk.Add | fwk.Update}},
		{
			Event:          fwk.ClusterEvent{Resource: fwk.Node, ActionType: nodeChanges},
			QueueingHintFn: afterNodeChange,
		},
	}, nil
}

func afterNodeChange(_ klog.Logger, pod *v1.Pod, _, changed any) (fwk.QueueingHint, error) {
	if node, ok := changed.(*v1.Node); ok {
		// A term that cannot be parsed matches nothing, as in NodeAffinity.
		if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !matches {
			return fwk.QueueSkip, nil
		}
	}
	return fwk.Queue, nil
}

// signature is what the plugin's answers depend on, beyond what the filters that it mirrors sign for.
type signature struct {
	Workload      workload.Workload
	Cap, Target   string
	Class         string
	Priority      int32
	NeverPreempts bool
	// These decide its order of pools.
	Stable, Burst, Gang string
}

// SignPod lets the scheduler reuse its scores for like pods. Filter still judges the node that those suggest.
func (*plugin) SignPod(_ context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	s := signature{
		Workload: workload.Workload{Namespace: pod.Namespace}, Target: policy.SpilledTo(pod),
		Class: pod.Spec.PriorityClassName, Priority: corev1helpers.PodPriority(pod), NeverPreempts: fit.NeverPreempts(pod),
		Stable: pod.Annotations[names.Stable], Burst: pod.Labels[names.Burst], Gang: workload.GroupMark(pod),
	}
	var capped bool
	s.Cap, capped = pod.Annotations[names.BurstLimit]
	if capped || s.Target != "" {
		s.Workload = workload.Of(pod)
	}
	return []fwk.SignFragment{
		{Key: fwk.TolerationsSignerName, Value: fwk.TolerationsSigner(pod)},
		{Key: "v1.Pod.Spillway()", Value: s},
	}, nil
}
