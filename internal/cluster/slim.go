package cluster

import (
	"reflect"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// With pools, most of a cluster's pods may be tracked. Those on real nodes keep only what planning a move reads, and
// share that with their siblings.

// siblings has the last such pod of each controller in each pool.
type siblings struct {
	last *lru.Cache[siblingKey, *v1.Pod]
}

type siblingKey struct {
	controller workload.OwnerKey
	sentTo     string
}

func newSiblings() siblings {
	last, _ := lru.New[siblingKey, *v1.Pod](1 << 15) // only a size that is not positive fails
	return siblings{last}
}

// slim replaces the pod's fields, and changes nothing that they refer to.
func (s siblings) slim(pod *v1.Pod) {
	notReadiness := func(c v1.PodCondition) bool { return c.Type != v1.PodReady }
	pod.Status = v1.PodStatus{
		Phase: pod.Status.Phase, StartTime: pod.Status.StartTime,
		Conditions: slices.Clone(slices.DeleteFunc(slices.Clone(pod.Status.Conditions), notReadiness)),
	}
	spec, node := pod.Spec, pod.Spec.NodeName
	spec.Volumes = nil
	for _, v := range pod.Spec.Volumes {
		if v.Projected == nil && v.ConfigMap == nil && v.Secret == nil && v.EmptyDir == nil { // any node has those
			spec.Volumes = append(spec.Volumes, v)
		}
	}
	spec.InitContainers, spec.Containers = slimContainers(spec.InitContainers), slimContainers(spec.Containers)
	spec.EphemeralContainers = nil

	key := siblingKey{workload.OwnerOf(pod).Key(), pod.Annotations[names.Pool]}
	if sibling, known := s.last.Get(key); known {
		spec.NodeName = sibling.Spec.NodeName
		share(&spec, sibling.Spec)
		share(&pod.Labels, sibling.Labels)
		share(&pod.OwnerReferences, sibling.OwnerReferences)
	}
	pod.Spec = spec
	pod.Spec.NodeName = node
	s.last.Add(key, pod)
}

func share[T any](own *T, other T) {
	if reflect.DeepEqual(*own, other) {
		*own = other
	}
}

func slimContainers(all []v1.Container) []v1.Container {
	slim := slices.Clone(all)
	for i, c := range all {
		slim[i] = v1.Container{
			Name: c.Name, Resources: c.Resources, Ports: c.Ports,
			RestartPolicy: c.RestartPolicy, RestartPolicyRules: c.RestartPolicyRules,
		}
	}
	return slim
}
