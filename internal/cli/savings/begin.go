package savings

import (
	"cmp"
	"math"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/spillway-k8s/spillway/internal/cli/explain"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file brings the copy to where moves can be planned: what is under way has ended, and pending pods are placed.

var ready = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}

func (f *forecast) seePod(pod *v1.Pod) {
	if len(pod.Status.Conditions) == 0 && pod.Spec.NodeName != "" { // as in a snapshot that was written by hand
		pod.Status.Conditions = ready
	}
	isShadow := policy.ReadShadow(pod, f.SpillwayNamespace) != nil
	switch released := workload.ReleasedHash(pod) != ""; {
	case fit.Finished(pod) || pod.Spec.NodeName == "":
	case released || isShadow:
		f.ours = append(f.ours, pod)
	case pod.DeletionTimestamp != nil: // it is about to cost nothing, with or without Spillway
		pod.Status.Phase = v1.PodSucceeded
	}
}

func (f *forecast) begin(copied *explain.Copy) {
	for _, pod := range f.ours {
		f.state.DeletePod(pod)
		if workload.ReleasedHash(pod) != "" {
			f.emptied[pod.Spec.NodeName] = false
		}
	}
	for _, p := range copied.PlacePending() {
		f.notePlaced(p)
	}
	for _, p := range f.state.OnVirtualNodes() {
		if policy.LacksPreference(&p.Pod, new(f.state.Facts(p.Key.Namespace))) {
			pod := *p.Object
			pod.Annotations = labels.Merge(pod.Annotations, labels.Set{names.PrefersReal: "true"})
			f.state.SetPod(&pod)
			f.supposed.recreated++
		}
	}
	f.readOwners()
	f.autoscaler = newAutoscaler(f)
}

// notePlaced takes a pod that was pending.
func (f *forecast) notePlaced(p *cluster.Pod) {
	switch {
	case p.Node == "" && (p.Terminating || f.state.Shadow(p.Key) != nil):
		f.state.DeletePod(p.Object)
		return
	case p.Node == "":
		f.supposed.stillPending++
		return
	}
	f.supposed.started++
	if v := f.state.Fleet().Node(p.Node); v != nil {
		f.supposed.spilled++
		f.supposed.spilledCost = quantity.Add(f.supposed.spilledCost, p.CostOn(v))
	}
	if p.Object != nil {
		pod := *p.Object
		pod.Status.Conditions = ready
		f.state.SetPod(&pod)
	}
}

// readOwners reads the controller of every pod that could move, as the leader would.
func (f *forecast) readOwners() {
	byWorkload := map[workload.Workload][]*v1.Pod{}
	for _, p := range f.state.Pods() {
		if p.Object != nil && workload.ControllerOf(p.Object) != nil {
			byWorkload[p.Workload] = append(byWorkload[p.Workload], p.Object)
		}
	}
	f.owners = map[workload.OwnerKey]*workload.Owner{}
	var pods []v1.Pod
	for _, all := range byWorkload {
		pods = pods[:0]
		for _, pod := range all {
			pods = append(pods, *pod)
		}
		for _, pod := range all {
			if ref := workload.OwnerOf(pod); f.owners[ref.Key()] == nil && !workload.NotReplaced(pod).Blocks() {
				owner := cmp.Or(f.readOwner(ref, all), &workload.Owner{})
				owner.CountPods(ref.Workload, pods, f.state.Fleet().Away, f.state.Up)
				owner.ReadAt, f.owners[ref.Key()] = f.Now, owner
				f.noteUncreated(owner.Missing(), all)
			}
		}
	}
}

// noteUncreated takes a workload's pods. A StatefulSet creates its next one only once the last is ready.
func (f *forecast) noteUncreated(missing int, pods []*v1.Pod) {
	f.supposed.uncreated += missing
	spilled := slices.IndexFunc(pods, func(pod *v1.Pod) bool { return f.state.Fleet().Away(pod.Spec.NodeName) })
	if missing > 0 && spilled >= 0 {
		each := policy.NewPod(pods[spilled]).CostOn(f.state.Fleet().Node(pods[spilled].Spec.NodeName))
		cost := min(float64(each)*float64(missing), math.MaxInt64/2)
		f.supposed.uncreatedCost = quantity.Add(f.supposed.uncreatedCost, int64(cost))
	}
}

// readOwner returns nil for a controller that has gone. One of a kind that is not at hand is supposed from its pods.
func (f *forecast) readOwner(ref workload.OwnerRef, pods []*v1.Pod) *workload.Owner {
	controller, deployment := f.controllers.Find(ref)
	lacksDeployment := ref.Workload.Kind == "Deployment" && !f.knownKinds.Has("Deployment")
	if f.knownKinds.Has(ref.Kind) && !lacksDeployment {
		return workload.ReadOwner(controller, deployment)
	}
	f.supposed.controllers++
	own := slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool { return workload.OwnerOf(pod) != ref })
	replicas, template := new(int32(len(own))), v1.PodTemplateSpec{Spec: own[0].Spec}
	template.Spec.NodeName = ""
	if lacksDeployment {
		quarter := new(intstr.FromString("25%"))
		deployment = &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: replicas}}
		deployment.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxSurge: quarter, MaxUnavailable: quarter}
	}
	// With no Deployment its pods are evicted first, as a StatefulSet's are.
	return workload.NewReplicaSetOwner(&appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{UID: ref.UID},
		Spec: appsv1.ReplicaSetSpec{
			Replicas: replicas, Template: template, Selector: &metav1.LabelSelector{MatchLabels: own[0].Labels},
		},
	}, deployment)
}
