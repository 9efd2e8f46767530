package cluster

import (
	"cmp"
	"reflect"
	"weak"

	lru "github.com/hashicorp/golang-lru/v2"
	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// siblings lets the pods of one controller share what is the same in them. It has the last of each kind, for as long as
// something else keeps that.
type siblings struct {
	last *lru.Cache[siblingKey, weak.Pointer[v1.Pod]]
}

type siblingKey struct {
	controller   workload.OwnerKey
	pool, target string
	pending      bool
}

func newSiblings() siblings {
	last, _ := lru.New[siblingKey, weak.Pointer[v1.Pod]](1 << 15) // only a size that is not positive fails
	return siblings{last}
}

// share takes a slim pod that is not published yet, and returns it.
func (s siblings) share(pod *v1.Pod) *v1.Pod {
	key := siblingKey{
		workload.OwnerOf(pod).Key(), pod.Annotations[names.Pool], pod.Annotations[names.Target], pod.Spec.NodeName == "",
	}
	// Jobs often have one pod each, and are alike in a namespace.
	anyController := key
	anyController.controller = workload.OwnerKey{Namespace: pod.Namespace}
	last, _ := s.last.Get(key)
	neighbour, _ := s.last.Get(anyController)
	if sibling := cmp.Or(last.Value(), neighbour.Value()); sibling != nil {
		shareSpec(&pod.Spec, sibling.Spec)
		share(&pod.Labels, sibling.Labels)
		share(&pod.Annotations, sibling.Annotations)
		share(&pod.OwnerReferences, sibling.OwnerReferences)
		share(&pod.GenerateName, sibling.GenerateName)
		share(&pod.Status.ContainerStatuses, sibling.Status.ContainerStatuses)
	}
	s.last.Add(key, weak.Make(pod))
	s.last.Add(anyController, weak.Make(pod))
	return pod
}

// shareSpec shares one by one the fields in which siblings often differ, and the rest together.
func shareSpec(own *v1.PodSpec, other v1.PodSpec) {
	other.NodeName, other.Hostname = own.NodeName, own.Hostname
	other.Containers = sharedContainers(own.Containers, other.Containers)
	other.InitContainers = sharedContainers(own.InitContainers, other.InitContainers)
	own.Containers, own.InitContainers = other.Containers, other.InitContainers
	other.Volumes = share(&own.Volumes, other.Volumes)
	other.Affinity = share(&own.Affinity, other.Affinity)
	other.Tolerations = share(&own.Tolerations, other.Tolerations)
	share(own, other)
}

// sharedContainers may change the items of own. An autoscaler gives siblings different resources.
func sharedContainers(own, other []v1.Container) []v1.Container {
	if reflect.DeepEqual(own, other) {
		return other
	}
	for i, c := range other[:min(len(own), len(other))] {
		c.Resources.Requests = share(&own[i].Resources.Requests, c.Resources.Requests)
		c.Resources.Limits = share(&own[i].Resources.Limits, c.Resources.Limits)
		share(&own[i], c)
	}
	return own
}

// share makes own the other if they are equal, and returns it.
func share[T any](own *T, other T) T {
	if reflect.DeepEqual(own, &other) {
		*own = other
	}
	return *own
}
