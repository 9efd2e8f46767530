package admission

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// reviewedPod decodes a pod without the bulky parts that no decision reads. It lists what to skip, not what to
// keep, so a decision that comes to read another field finds it there.
type reviewedPod struct {
	Metadata struct {
		metav1.ObjectMeta
		ManagedFields skipped `json:"managedFields"`
	} `json:"metadata"`
	Spec struct {
		v1.PodSpec
		Containers     []reviewedContainer `json:"containers"`
		InitContainers []reviewedContainer `json:"initContainers"`
	} `json:"spec"`
}

type reviewedContainer struct {
	v1.Container
	Env          skipped `json:"env"`
	EnvFrom      skipped `json:"envFrom"`
	VolumeMounts skipped `json:"volumeMounts"`
}

// pod returns the pod with no status. An object under review may lack its namespace.
func (r *reviewedPod) pod(namespace string) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: r.Metadata.ObjectMeta, Spec: r.Spec.PodSpec}
	pod.Namespace = namespace
	pod.Spec.Containers, pod.Spec.InitContainers = containers(r.Spec.Containers), containers(r.Spec.InitContainers)
	return pod
}

func containers(reviewed []reviewedContainer) []v1.Container {
	list := make([]v1.Container, len(reviewed))
	for i := range reviewed {
		list[i] = reviewed[i].Container
	}
	return list
}
