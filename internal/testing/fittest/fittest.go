// Package fittest builds the small nodes, pods and quotas that the engine's unit tests use. Pods and quotas are in the
// namespace "shop".
package fittest

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// List reads "cpu=1 memory=2Gi".
func List(text string) v1.ResourceList {
	l := v1.ResourceList{}
	for pair := range strings.FieldsSeq(text) {
		name, amount, _ := strings.Cut(pair, "=")
		l[v1.ResourceName(name)] = resource.MustParse(amount)
	}
	return l
}

// Node has 110 pod slots, unless allocatable says otherwise.
func Node(name, allocatable string) *v1.Node {
	status := v1.NodeStatus{Allocatable: List("pods=110 " + allocatable)}
	return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: status}
}

// Zoned is a node of 4 CPUs, with the labels of its hostname and zone.
func Zoned(name, zone string) *v1.Node {
	n := Node(name, "cpu=4")
	n.Labels = map[string]string{v1.LabelHostname: name, v1.LabelTopologyZone: zone}
	return n
}

// Tainted adds NoSchedule taints to a node.
func Tainted(n *v1.Node, keys ...string) *v1.Node {
	for _, key := range keys {
		n.Spec.Taints = append(n.Spec.Taints, v1.Taint{Key: key, Effect: v1.TaintEffectNoSchedule})
	}
	return n
}

// Pod has one container, and its name as its UID.
func Pod(name, requests string) *v1.Pod {
	meta := metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name), Annotations: map[string]string{}}
	app := v1.Container{Name: "app", Resources: v1.ResourceRequirements{Requests: List(requests)}}
	return &v1.Pod{ObjectMeta: meta, Spec: v1.PodSpec{Containers: []v1.Container{app}}}
}

// On binds a pod.
func On(node string, p *v1.Pod) *v1.Pod {
	p.Spec.NodeName = node
	return p
}

// WithPriority sets a pod's priority.
func WithPriority(priority int32, p *v1.Pod) *v1.Pod {
	p.Spec.Priority = &priority
	return p
}

// WithHostPort gives a pod the host port 80.
func WithHostPort(p *v1.Pod) *v1.Pod {
	p.Spec.Containers[0].Ports = []v1.ContainerPort{{HostPort: 80}}
	return p
}

// WithVolume gives a pod the volume claim "data".
func WithVolume(p *v1.Pod) *v1.Pod {
	source := v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}
	p.Spec.Volumes = []v1.Volume{{VolumeSource: source}}
	return p
}

// ReplicaOf gives a pod to a ReplicaSet.
func ReplicaOf(set string, p *v1.Pod) *v1.Pod {
	p.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: set, Controller: new(true)}}
	return p
}

// WebPod asks for 400m, and has the label app=web.
func WebPod(i int, changes ...func(*v1.Pod)) *v1.Pod {
	p := Pod(fmt.Sprint("web-", i), "cpu=400m")
	p.Labels = map[string]string{"app": "web"}
	for _, change := range changes {
		change(p)
	}
	return p
}

func webSelector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
}

// Repelling gives a pod a required anti-affinity.
func Repelling(terms ...v1.PodAffinityTerm) func(*v1.Pod) {
	return func(p *v1.Pod) {
		anti := &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}
		p.Spec.Affinity = &v1.Affinity{PodAntiAffinity: anti}
	}
}

// ApartBy keeps a pod from the web pods of all namespaces.
func ApartBy(key string) func(*v1.Pod) {
	everywhere := &metav1.LabelSelector{}
	return Repelling(v1.PodAffinityTerm{TopologyKey: key, LabelSelector: webSelector(), NamespaceSelector: everywhere})
}

// SpreadBy spreads a pod among the web pods, with a skew of one.
func SpreadBy(key string) func(*v1.Pod) {
	return func(p *v1.Pod) {
		p.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{
			{TopologyKey: key, MaxSkew: 1, WhenUnsatisfiable: v1.DoNotSchedule, LabelSelector: webSelector()},
		}
	}
}

// Quota is named "grant".
func Quota(hard string) *v1.ResourceQuota {
	meta := metav1.ObjectMeta{Namespace: "shop", Name: "grant"}
	return &v1.ResourceQuota{ObjectMeta: meta, Spec: v1.ResourceQuotaSpec{Hard: List(hard)}}
}
