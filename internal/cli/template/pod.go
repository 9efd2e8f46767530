package template

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A Deployment names its ReplicaSet by a hash, and a CronJob its Job by the minutes since 1970. These stand for
// them, so that workload.Of leads back to the workload.
const templateHash, scheduledMinute = "new", "30000000"

// NewPod returns a pod as its controller would send it to the API server.
func (w *Spec) NewPod() *v1.Pod {
	t := w.template.DeepCopy()
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Labels: t.Labels, Annotations: t.Annotations},
		Spec:       t.Spec,
	}
	owner := metav1.OwnerReference{
		APIVersion: "apps/v1", Kind: w.Kind, Name: w.Name, UID: types.UID(w.Qualified()), Controller: new(true),
	}
	switch w.Kind {
	case Pod:
		pod.Name, pod.OwnerReferences = w.Name, t.OwnerReferences
		return pod
	case Deployment:
		owner.Kind, owner.Name = ReplicaSet, w.Name+"-"+templateHash
		metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.DefaultDeploymentUniqueLabelKey, templateHash)
	case ReplicationController:
		owner.APIVersion = "v1"
	case Job, CronJob:
		owner.APIVersion, owner.Kind = "batch/v1", Job
		if w.Kind == CronJob {
			owner.Name += "-" + scheduledMinute
		}
		metav1.SetMetaDataLabel(&pod.ObjectMeta, batchv1.JobNameLabel, owner.Name)
		metav1.SetMetaDataLabel(&pod.ObjectMeta, "job-name", owner.Name)
	case StatefulSet:
		addClaims(&pod.Spec, w.claims)
	case DaemonSet:
		addDaemonTolerations(&pod.Spec)
	}
	pod.GenerateName, pod.OwnerReferences = owner.Name+"-", []metav1.OwnerReference{owner}
	return pod
}

// addClaims puts the claims' volumes first, in place of any of the same name.
func addClaims(spec *v1.PodSpec, claims []v1.PersistentVolumeClaim) {
	var volumes []v1.Volume
	for i := range claims {
		name := claims[i].Name
		spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v v1.Volume) bool { return v.Name == name })
		source := v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
		volumes = append(volumes, v1.Volume{Name: name, VolumeSource: source})
	}
	spec.Volumes = slices.Concat(volumes, spec.Volumes)
}

func addDaemonTolerations(spec *v1.PodSpec) {
	tolerate := func(effect v1.TaintEffect, keys ...string) {
		for _, key := range keys {
			spec.Tolerations = append(spec.Tolerations, v1.Toleration{Key: key, Operator: v1.TolerationOpExists, Effect: effect})
		}
	}
	tolerate(v1.TaintEffectNoExecute, v1.TaintNodeNotReady, v1.TaintNodeUnreachable)
	tolerate(v1.TaintEffectNoSchedule, v1.TaintNodeDiskPressure, v1.TaintNodeMemoryPressure, v1.TaintNodePIDPressure,
		v1.TaintNodeUnschedulable)
	if spec.HostNetwork {
		tolerate(v1.TaintEffectNoSchedule, v1.TaintNodeNetworkUnavailable)
	}
}

// HasClaims reports whether each replica has volume claims of its own.
func (w *Spec) HasClaims() bool { return len(w.claims) > 0 }

// UseClaims makes the spec of a NewPod name the claims of one replica, and returns those.
func (w *Spec) UseClaims(spec *v1.PodSpec, replica int) (claims []*v1.PersistentVolumeClaim) {
	if w.HasClaims() {
		spec.Volumes = slices.Clone(spec.Volumes)
	}
	for i := range w.claims {
		claim := w.claims[i].DeepCopy()
		claim.Namespace, claim.Name = w.Namespace, fmt.Sprintf("%s-%s-%d", claim.Name, w.Name, w.firstOrdinal+replica)
		spec.Volumes[i].PersistentVolumeClaim = &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}
		claims = append(claims, claim)
	}
	return claims
}

// OrdinalOf returns which replica of a StatefulSet a pod is, counting from zero as UseClaims does.
func (w *Spec) OrdinalOf(pod *v1.Pod) int {
	ordinal, _ := strconv.Atoi(strings.TrimPrefix(pod.Name, w.Name+"-")) // its controller names every pod so
	return ordinal - w.firstOrdinal
}
