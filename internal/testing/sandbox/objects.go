package sandbox

import (
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/names"
)

// App is the label that ties the pods built here to their workload's name.
const App = "app"

// Resources parses a literal such as "cpu=400m,memory=100Mi". It panics on a mistake.
func Resources(text string) v1.ResourceList {
	list := v1.ResourceList{}
	for pair := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		name, quantity, _ := strings.Cut(pair, "=")
		list[v1.ResourceName(name)] = resource.MustParse(quantity)
	}
	return list
}

// Node builds a ready Linux node. Unless resources says otherwise, it has 4 CPUs, 16Gi and 110 pod slots.
func Node(name, resources string) *v1.Node {
	room := Resources("cpu=4,memory=16Gi,pods=110," + resources)
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{
				v1.LabelHostname: name, v1.LabelOSStable: "linux", v1.LabelArchStable: "amd64",
			},
		},
		Status: v1.NodeStatus{Capacity: room, Allocatable: room.DeepCopy(), Conditions: readyCondition(true)},
	}
}

func readyCondition(ready bool) []v1.NodeCondition {
	status := v1.ConditionFalse
	if ready {
		status = v1.ConditionTrue
	}
	return []v1.NodeCondition{{Type: v1.NodeReady, Status: status, LastTransitionTime: metav1.Now()}}
}

// Nodes builds n nodes, from PREFIX-1 on.
func Nodes(prefix string, n int, resources string) []*v1.Node {
	nodes := make([]*v1.Node, n)
	for i := range nodes {
		nodes[i] = Node(fmt.Sprintf("%s-%d", prefix, i+1), resources)
	}
	return nodes
}

// VirtualTaint is GenericVirtualNode's taint.
var VirtualTaint = v1.Taint{Key: "virtual-kubelet.io/provider", Value: "sandbox", Effect: v1.TaintEffectNoSchedule}

// The taints of a node that Cluster Autoscaler is removing, and of a spot node that has had its notice.
const (
	RemovedTaint = "ToBeDeletedByClusterAutoscaler"
	NoticeTaint  = "aws-node-termination-handler/spot-itn"
)

// VirtualToleration tolerates VirtualTaint.
var VirtualToleration = v1.Toleration{
	Key: VirtualTaint.Key, Operator: v1.TolerationOpEqual, Value: VirtualTaint.Value, Effect: VirtualTaint.Effect,
}

// GenericVirtualNode builds a huge node that the generic preset recognises.
func GenericVirtualNode(name string) *v1.Node {
	node := Node(name, "cpu=10000,memory=4Ti,pods=5000")
	node.Labels["type"] = "virtual-kubelet"
	node.Spec.Taints = []v1.Taint{VirtualTaint}
	return node
}

// PlainNamespace builds a namespace whose pods never spill.
func PlainNamespace(name string) *v1.Namespace {
	return &v1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}, Annotations: map[string]string{}},
	}
}

// BurstNamespace builds a namespace that has opted in.
func BurstNamespace(name string) *v1.Namespace {
	namespace := PlainNamespace(name)
	namespace.Labels[names.Burst] = names.Enabled
	return namespace
}

// Container builds a container with requests. Those that the API requires to equal their limits get limits too.
func Container(name, requests string) v1.Container {
	c := v1.Container{
		Name: name, Image: "nginx",
		Resources: v1.ResourceRequirements{Requests: Resources(requests), Limits: v1.ResourceList{}},
	}
	for name, quantity := range c.Resources.Requests {
		if strings.Contains(string(name), "/") || strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix) {
			c.Resources.Limits[name] = quantity
		}
	}
	return c
}

// Pod builds a pod with one container, labelled with its name.
func Pod(namespace, name, requests string) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: name, Labels: map[string]string{App: name}, Annotations: map[string]string{},
		},
		Spec: v1.PodSpec{Containers: []v1.Container{Container("app", requests)}},
	}
}

// Deployment builds a Deployment of such pods.
func Deployment(namespace, name string, replicas int, requests string) *appsv1.Deployment {
	pod := Pod("", name, requests)
	pod.Name = ""
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: ptr.To(int32(replicas)),
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{App: name}},
			Template: v1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec},
		},
	}
}

// PriorityClass builds a class.
func PriorityClass(name string, value int32) *schedulingv1.PriorityClass {
	return &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Value: value}
}

// Grant builds the grant for a class, named after it. hard is a literal such as "pods=10", or "" for no limit.
func Grant(namespace, class, hard string) *v1.ResourceQuota {
	return &v1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: class},
		Spec: v1.ResourceQuotaSpec{Hard: Resources(hard),
			ScopeSelector: &v1.ScopeSelector{MatchExpressions: []v1.ScopedResourceSelectorRequirement{
				{ScopeName: v1.ResourceQuotaScopePriorityClass, Operator: v1.ScopeSelectorOpIn, Values: []string{class}},
			}}},
	}
}
