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
		Volumes        []reviewedVolume    `json:"volumes"`
	} `json:"spec"`
}

type reviewedContainer struct {
	v1.Container
	Env          skipped         `json:"env"`
	EnvFrom      skipped         `json:"envFrom"`
	VolumeMounts []reviewedMount `json:"volumeMounts"`
	// Of these, and of a projected volume, only the presence is kept.
	LivenessProbe  *skipped `json:"livenessProbe"`
	ReadinessProbe *skipped `json:"readinessProbe"`
}

// reviewedMount keeps what may need a feature of the node.
type reviewedMount struct {
	BindMountOptions []string `json:"bindMountOptions"`
}

type reviewedVolume struct {
	v1.Volume
	Projected *skipped `json:"projected"`
}

func emptyIf[T any](present *skipped) *T {
	if present == nil {
		return nil
	}
	return new(T)
}

// pod returns the pod with no status. An object under review may lack its namespace.
func (r *reviewedPod) pod(namespace string) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: r.Metadata.ObjectMeta, Spec: r.Spec.PodSpec}
	pod.Namespace = namespace
	pod.Spec.Containers, pod.Spec.InitContainers = containers(r.Spec.Containers), containers(r.Spec.InitContainers)
	pod.Spec.Volumes = make([]v1.Volume, len(r.Spec.Volumes))
	for i, v := range r.Spec.Volumes {
		v.Volume.Projected = emptyIf[v1.ProjectedVolumeSource](v.Projected)
		pod.Spec.Volumes[i] = v.Volume
	}
	return pod
}

func containers(reviewed []reviewedContainer) []v1.Container {
	list := make([]v1.Container, len(reviewed))
	for i := range reviewed {
		c := &reviewed[i]
		list[i] = c.Container
		list[i].LivenessProbe, list[i].ReadinessProbe = emptyIf[v1.Probe](c.LivenessProbe), emptyIf[v1.Probe](c.ReadinessProbe)
		for _, m := range c.VolumeMounts {
			if len(m.BindMountOptions) > 0 {
				list[i].VolumeMounts = append(list[i].VolumeMounts, v1.VolumeMount{BindMountOptions: m.BindMountOptions})
			}
		}
	}
	return list
}
