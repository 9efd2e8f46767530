// Package differential compares the engine with Kubernetes' own code on random input. It is apart from package
// capacity so that the race detector need not build Kubernetes.
package differential

import (
	"flag"
	"fmt"
	"os"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"
)

// TestMain sets defaults that the command line can override.
func TestMain(m *testing.M) {
	defaults := map[string]string{"rapid.checks": "300", "rapid.nofailfile": "true"}
	for name, value := range defaults {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func oneOf[T any](t *rapid.T, values ...T) T { return rapid.SampledFrom(values).Draw(t, "choice") }

// rarely is true about one time in n, and shrinks to false.
func rarely(t *rapid.T, n int) bool { return rapid.IntRange(1, n).Draw(t, "chance") == n }

func several[T any](t *rapid.T, most int, draw func(*rapid.T) T) []T {
	return rapid.SliceOfN(rapid.Custom(draw), 0, most).Draw(t, "list")
}

const gpu, hugePages, native = "example.com/gpu", "hugepages-2Mi", "kubernetes.io/batch"

// amounts are few, so that exact fits and near misses are common. Some need rounding.
var amounts = []struct {
	name       v1.ResourceName
	pod, node  []string
	podRarity  int
	nodeRarity int
}{
	{v1.ResourceCPU, []string{"0", "100m", "500m", "501m", "1", "2", "1500u", "499500u"},
		[]string{"1", "2", "4", "3999m", "0"}, 1, 1},
	{v1.ResourceMemory, []string{"0", "1", "512Mi", "1Gi", "1025Mi", "1.5Gi", "1500m", "1G"},
		[]string{"1Gi", "2Gi", "8Gi", "2147483647"}, 1, 1},
	{v1.ResourceEphemeralStorage, []string{"1Gi", "9Gi"}, []string{"10Gi", "20Gi"}, 6, 1},
	{gpu, []string{"0", "1", "2"}, []string{"0", "1", "4"}, 6, 2},
	{hugePages, []string{"2Mi", "64Mi"}, []string{"0", "64Mi"}, 12, 2},
	{native, []string{"1"}, []string{"2"}, 20, 3},
	{"storage", []string{"1"}, []string{"0"}, 20, 3},
}

func drawRequests(t *rapid.T) v1.ResourceList {
	list := v1.ResourceList{}
	for _, a := range amounts {
		if rarely(t, a.podRarity) && !rarely(t, 5) {
			list[a.name] = resource.MustParse(oneOf(t, a.pod...))
		}
	}
	return list
}

func drawNodeName(t *rapid.T) string {
	return fmt.Sprint("node-", rapid.IntRange(0, 5).Draw(t, "node"))
}

func drawLabels(t *rapid.T, rarity int) map[string]string {
	labels := map[string]string{}
	for _, key := range []string{"zone", "size"} {
		if rarely(t, rarity) && !rarely(t, 4) {
			labels[key] = oneOf(t, "1", "2", "")
		}
	}
	return labels
}

func drawEffect(t *rapid.T) v1.TaintEffect {
	return oneOf(t, v1.TaintEffectNoSchedule, v1.TaintEffectNoExecute, v1.TaintEffectPreferNoSchedule)
}

const virtualLabel = "virtual"

func drawNode(t *rapid.T, name string) *v1.Node {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: drawLabels(t, 1)}}
	if rarely(t, 10) {
		node.Labels[virtualLabel] = "true"
	}
	node.Spec.Unschedulable = rarely(t, 8)
	if rarely(t, 3) {
		node.Spec.Taints = several(t, 2, func(t *rapid.T) v1.Taint {
			return v1.Taint{Key: oneOf(t, "a", "b"), Value: oneOf(t, "", "x"), Effect: drawEffect(t)}
		})
	}
	node.Status.Allocatable = v1.ResourceList{v1.ResourcePods: resource.MustParse(oneOf(t, "110", "3", "1", "0"))}
	for _, a := range amounts {
		if rarely(t, a.nodeRarity) {
			node.Status.Allocatable[a.name] = resource.MustParse(oneOf(t, a.node...))
		}
	}
	return node
}

func drawContainer(t *rapid.T, name string) v1.Container {
	c := v1.Container{Name: name, Resources: v1.ResourceRequirements{Requests: drawRequests(t)}}
	if rarely(t, 4) {
		c.Resources.Limits = drawRequests(t)
	}
	if rarely(t, 5) {
		number, address := oneOf[int32](t, 80, 0, 443), oneOf(t, "", "0.0.0.0", "10.0.0.1", "10.0.0.2")
		protocol := oneOf(t, "", v1.ProtocolTCP, v1.ProtocolUDP)
		c.Ports = []v1.ContainerPort{{HostPort: number, HostIP: address, Protocol: protocol}}
	}
	return c
}

func drawTerm(t *rapid.T) v1.NodeSelectorTerm {
	term := v1.NodeSelectorTerm{MatchExpressions: several(t, 2, func(t *rapid.T) v1.NodeSelectorRequirement {
		r := v1.NodeSelectorRequirement{Key: oneOf(t, "zone", "size")}
		r.Operator = oneOf(t, v1.NodeSelectorOpIn, v1.NodeSelectorOpNotIn,
			v1.NodeSelectorOpExists, v1.NodeSelectorOpDoesNotExist, v1.NodeSelectorOpGt, v1.NodeSelectorOpLt)
		if r.Operator != v1.NodeSelectorOpExists && r.Operator != v1.NodeSelectorOpDoesNotExist {
			r.Values = oneOf(t, []string{"1"}, []string{"2"}, []string{"1", "2"}, []string{""})
		}
		return r
	})}
	if rarely(t, 4) {
		term.MatchFields = []v1.NodeSelectorRequirement{{Key: metav1.ObjectNameField,
			Operator: oneOf(t, v1.NodeSelectorOpIn, v1.NodeSelectorOpNotIn), Values: []string{drawNodeName(t)}}}
	}
	return term
}

// drawPod returns a pod that is not bound.
func drawPod(t *rapid.T) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "probe", UID: "probe"}}
	spec := &pod.Spec
	for i := range oneOf(t, 1, 1, 2) {
		spec.Containers = append(spec.Containers, drawContainer(t, fmt.Sprint("c", i)))
	}
	for i := range oneOf(t, 0, 0, 1, 3) {
		c := drawContainer(t, fmt.Sprint("i", i))
		if rarely(t, 2) {
			c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
		}
		spec.InitContainers = append(spec.InitContainers, c)
	}
	if rarely(t, 8) {
		spec.Overhead = drawRequests(t)
	}
	if rarely(t, 8) {
		spec.Resources = &v1.ResourceRequirements{Requests: drawRequests(t)}
	}
	spec.NodeSelector = drawLabels(t, 5)
	if rarely(t, 3) {
		spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{NodeSelectorTerms: several(t, 2, drawTerm)}}}
	}
	spec.Tolerations = several(t, 2, func(t *rapid.T) v1.Toleration {
		toleration := v1.Toleration{Key: oneOf(t, "a", "b", "", v1.TaintNodeUnschedulable), Operator: v1.TolerationOpExists}
		if toleration.Key != "" && rarely(t, 2) {
			toleration.Operator, toleration.Value = oneOf(t, "", v1.TolerationOpEqual), oneOf(t, "", "x")
		}
		if rarely(t, 2) {
			toleration.Effect = drawEffect(t)
		}
		return toleration
	})
	return pod
}

// drawStatus gives a bound pod a phase, and perhaps a resize that is under way.
func drawStatus(t *rapid.T, pod *v1.Pod) {
	status := &pod.Status
	*status = v1.PodStatus{Phase: oneOf(t, v1.PodRunning, v1.PodRunning, v1.PodPending, v1.PodSucceeded, v1.PodFailed)}
	reported := func(spec v1.ResourceList) v1.ResourceList {
		if rarely(t, 5) {
			return oneOf(t, nil, drawRequests(t))
		}
		return spec
	}
	statuses := func(containers []v1.Container) (list []v1.ContainerStatus) {
		for _, c := range containers {
			if !rarely(t, 4) {
				list = append(list, v1.ContainerStatus{Name: c.Name, AllocatedResources: reported(c.Resources.Requests),
					Resources: &v1.ResourceRequirements{Requests: reported(c.Resources.Requests)}})
			}
		}
		return list
	}
	status.ContainerStatuses = statuses(pod.Spec.Containers)
	status.InitContainerStatuses = statuses(pod.Spec.InitContainers)
	if rarely(t, 4) {
		status.AllocatedResources = reported(pod.Spec.Containers[0].Resources.Requests)
		status.Resources = &v1.ResourceRequirements{Requests: reported(pod.Spec.Containers[0].Resources.Requests)}
	}
	if rarely(t, 6) {
		reason := oneOf(t, v1.PodReasonInfeasible, v1.PodReasonDeferred)
		status.Conditions = []v1.PodCondition{{Type: v1.PodResizePending, Reason: reason}}
	}
}
