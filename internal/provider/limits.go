package provider

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// Limits is what a provider cannot run.
type Limits struct {
	Denied []Feature
	// The most that one pod may have, with CPU in thousandths. Zero means no limit.
	CPU, Memory         int64
	Containers, Volumes int
	// DefaultCPU and DefaultMemory are what the provider gives, and bills, a container that asks for none.
	DefaultCPU, DefaultMemory int64
}

// Subject is a pod with the surroundings that bear on where it can run.
type Subject struct {
	Pod *v1.Pod
	// Namespace is nil if it is not known.
	Namespace *v1.Namespace
	// Policies are those of the pod's namespace.
	Policies []*networkingv1.NetworkPolicy
	Size     Size
	// UnboundClaim names a volume claim of the pod that is not known to be bound, or is empty.
	UnboundClaim string
}

// Size is what a pod asks for.
type Size struct {
	// CPU and Memory are the pod's requests, as the scheduler sums them.
	CPU, Memory int64
	// The number of containers that ask for none.
	withoutCPU, withoutMemory int32
}

// SizeOf completes a pod's summed requests.
func SizeOf(pod *v1.Pod, cpu, memory int64) Size {
	size := Size{CPU: cpu, Memory: memory}
	for i := range pod.Spec.Containers {
		requests := pod.Spec.Containers[i].Resources.Requests
		if _, ok := requests[v1.ResourceCPU]; !ok {
			size.withoutCPU++
		}
		if _, ok := requests[v1.ResourceMemory]; !ok {
			size.withoutMemory++
		}
	}
	return size
}

// Obstacle names the first field that keeps the pod off this provider. It is empty if the pod can run there.
func (l *Limits) Obstacle(s *Subject) string {
	for _, f := range l.Denied {
		if field := f.In(s); field != "" {
			return fmt.Sprintf("%s (feature %s)", field, f)
		}
	}
	spec := &s.Pod.Spec
	cpu, memory := l.Billed(s.Size)
	switch containers := len(spec.Containers) + len(spec.InitContainers); {
	case l.CPU > 0 && cpu > l.CPU:
		return tooLarge(v1.ResourceCPU, cpu, l.CPU, "maxCPU")
	case l.Memory > 0 && memory > l.Memory:
		return tooLarge(v1.ResourceMemory, memory, l.Memory, "maxMemory")
	case l.Containers > 0 && containers > l.Containers:
		return fmt.Sprintf("spec.containers, %d in all (maxContainers is %d)", containers, l.Containers)
	case l.Volumes > 0 && ownVolumes(spec) > l.Volumes:
		return fmt.Sprintf("spec.volumes, %d in all (maxVolumes is %d)", ownVolumes(spec), l.Volumes)
	}
	return ""
}

// Billed adds the provider's defaults to a pod's requests.
func (l *Limits) Billed(s Size) (cpu, memory int64) {
	return quantity.Add(s.CPU, int64(s.withoutCPU)*l.DefaultCPU), quantity.Add(s.Memory, int64(s.withoutMemory)*l.DefaultMemory)
}

func tooLarge(name v1.ResourceName, amount, most int64, setting string) string {
	return fmt.Sprintf("resources.requests.%s, %s in all (%s is %s)", name, quantity.Format(name, amount), setting, quantity.Format(name, most))
}

func ownVolumes(spec *v1.PodSpec) int {
	n := 0
	for i := range spec.Volumes {
		if volumeFeature(&spec.Volumes[i]) != tokenVolume {
			n++
		}
	}
	return n
}
