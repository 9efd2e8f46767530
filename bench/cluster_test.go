// Package bench times each of Spillway's paths beside a peer that does the same job. Every benchmark checks its
// answers.
package bench

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
)

// Kubernetes' largest supported cluster.
const (
	largestCluster = 5000
	podsOnEachNode = 30
	mebibyte       = 1 << 20
)

const appLabel = "app.kubernetes.io/name"

var (
	nodeTemplate = sync.OnceValue(func() *v1.Node { return readTemplate[v1.Node]("node") })
	podTemplate  = sync.OnceValue(func() *v1.Pod { return readTemplate[v1.Pod]("pod") })
)

func readTemplate[T any](kind string) *T {
	object := new(T)
	text, err := os.ReadFile("testdata/dump/" + kind + ".yaml")
	if err == nil {
		err = yaml.Unmarshal([]byte(strings.ReplaceAll(string(text), "xMEMORY", "1Gi")), object)
	}
	if err != nil {
		panic(err)
	}
	return object
}

func check(b testing.TB, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func nameOfNode(i int) string { return fmt.Sprintf("node-%06d", i) }

func namespaceOfApp(app int) string { return fmt.Sprint("team-", app%250) }

// realisticNode has 16 CPUs and 64 GB, and is in one of three zones.
func realisticNode(i int) *v1.Node {
	node := nodeTemplate().DeepCopy()
	node.Name, node.UID = nameOfNode(i), types.UID(fmt.Sprintf("5e1f09aa-27c3-4b8e-a7d4-%012d", i))
	node.Labels[v1.LabelHostname], node.Labels[v1.LabelTopologyZone] = node.Name, fmt.Sprint("zone-", i%3)
	node.Labels["example.com/rack"] = fmt.Sprint("rack-", i/40)
	return node
}

// realisticPod is a Deployment's running pod. Its requests, with its proxy's, come to these amounts. It shares
// what does not vary with the template.
func realisticPod(i int, node string, milliCPU, memoryMi int64) *v1.Pod {
	pod := *podTemplate()
	app := i / 10
	pod.Namespace, pod.GenerateName = namespaceOfApp(app), fmt.Sprintf("app-%06d-7d9c6b5f48-", app)
	pod.Name = fmt.Sprintf("%s%07d", pod.GenerateName, i)
	pod.UID = types.UID(fmt.Sprintf("c4a8e2f0-61bd-4d37-b259-%012d", i))
	name := fmt.Sprintf("app-%06d", app)
	pod.Labels, pod.OwnerReferences = maps.Clone(pod.Labels), slices.Clone(pod.OwnerReferences)
	pod.Labels[appLabel], pod.Labels["app.kubernetes.io/part-of"] = name, pod.Namespace
	pod.OwnerReferences[0].Name = name + "-7d9c6b5f48"
	requests := v1.ResourceList{
		v1.ResourceCPU:    *resource.NewMilliQuantity(milliCPU-100, resource.DecimalSI),
		v1.ResourceMemory: *resource.NewQuantity((memoryMi-64)*mebibyte, resource.BinarySI),
	}
	pod.Spec.NodeName, pod.Spec.Containers = node, append([]v1.Container(nil), pod.Spec.Containers...)
	pod.Spec.Containers[0].Resources = v1.ResourceRequirements{Requests: requests}
	if node == "" {
		pod.Status = v1.PodStatus{}
		return &pod
	}
	pod.Status.ContainerStatuses = append([]v1.ContainerStatus(nil), pod.Status.ContainerStatuses...)
	status := &pod.Status.ContainerStatuses[0]
	status.AllocatedResources, status.Resources = requests, &pod.Spec.Containers[0].Resources
	return &pod
}

// fill says what each pod on a node asks for.
type fill func(node int) (milliCPU, memoryMi int64)

// halfAndHalf leaves under 1 CPU on the even nodes and under 2Gi on the odd ones, and plenty of the other resource.
func halfAndHalf(node int) (milliCPU, memoryMi int64) {
	if node%2 == 0 {
		return 501 + int64(node%33), 1000
	}
	return 200, 2016 + int64(node%67)
}

func halfFull(int) (milliCPU, memoryMi int64) { return 250, 1000 }

// eachPod calls visit with the pods of a cluster.
func eachPod(nodes int, f fill, visit func(*v1.Pod)) {
	for i := range nodes * podsOnEachNode {
		milliCPU, memoryMi := f(i % nodes)
		visit(realisticPod(i, nameOfNode(i%nodes), milliCPU, memoryMi))
	}
}

// newState holds the largest cluster, as serve would.
func newState(opts cluster.Options, f fill) *cluster.State {
	opts.Settings = config.Default()
	state := cluster.New(opts)
	for i := range largestCluster {
		state.SetNode(realisticNode(i))
	}
	eachPod(largestCluster, f, state.SetPod)
	return state
}
