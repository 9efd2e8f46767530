package bench

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/schedtest"
)

const (
	schedNodes       = 5000
	schedPodsPerNode = 30
	schedVirtual     = "virtual"
)

// BenchmarkSchedule times kube-scheduler's choice of a node for a spilled pod, with the default plugins, from
// PreFilter to the highest score. Both profiles read one snapshot. Between choices, and off the clock, the last
// pod moves to its node and a real node changes, so the plugin's index has its catching up to do.
func BenchmarkSchedule(b *testing.B) {
	full := func(int) int { return schedPodsPerNode }
	tight := func(i int) int {
		if i%100 == 50 {
			return schedPodsPerNode / 2
		}
		return schedPodsPerNode
	}
	for _, c := range []struct {
		name string
		// pods is how many the i-th real node holds. It has room for schedPodsPerNode.
		pods func(i int) int
		// replica gives the pod a ReplicaSet. To score it, PodTopologySpread then visits every pod in the cluster.
		replica bool
	}{
		{"full", full, false},
		{"tight", tight, false},
		{"empty", schedEmpty, false},
		{"full-replica", full, true},
		{"tight-replica", tight, true},
	} {
		b.Run(fmt.Sprintf("case=%s/nodes=%d", c.name, schedNodes), func(b *testing.B) {
			s, pod := newSchedCluster(b, c.pods), schedSpilledPod()
			if c.replica {
				owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", Controller: ptr.To(true)}
				pod.OwnerReferences = []metav1.OwnerReference{owner}
			}
			b.Run("impl=spillway", func(b *testing.B) { s.run(b, s.Spillway, pod) })
			b.Run("impl=upstream", func(b *testing.B) { s.run(b, s.Stock, pod) })
		})
	}
}

// BenchmarkPluginOverhead is BenchmarkSchedule's empty cluster with the two profiles taking turns. They differ
// there by less than a shared machine's speed drifts from one second to the next, and taking turns cancels that.
func BenchmarkPluginOverhead(b *testing.B) {
	s, pod := newSchedCluster(b, schedEmpty), schedSpilledPod()
	s.choose(b, s.Spillway, pod)
	var ours, stock time.Duration
	for b.Loop() {
		ours += s.choose(b, s.Spillway, pod)
		stock += s.choose(b, s.Stock, pod)
	}
	b.ReportMetric(100*(ours.Seconds()/stock.Seconds()-1), "%-slower")
}

func schedEmpty(int) int { return 0 }

type schedCluster struct {
	*schedtest.Scheduler
	ctx   context.Context
	nodes []*v1.Node
	// right holds the answers that are right.
	right sets.Set[string]
	// turn counts the choices, and last is the pod as the latest one placed it.
	turn int
	last *v1.Pod
}

func newSchedCluster(b *testing.B, pods func(int) int) *schedCluster {
	config, err := schedtest.Config("..")
	schedMust(b, err)
	s := &schedCluster{ctx: klog.NewContext(b.Context(), logr.Discard()), right: sets.New[string]()}
	shop := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}
	shop.Labels = map[string]string{names.Burst: names.Enabled}
	shop.Annotations = map[string]string{names.BurstLimit: "pods=1000,cpu=2000"}
	s.Scheduler, err = schedtest.New(s.ctx, config, shop,
		&appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
			Spec: appsv1.ReplicaSetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}}})
	schedMust(b, err)
	for i := range schedNodes {
		node := schedNode(fmt.Sprintf("node-%04d", i), "15200m", "60Gi", "110")
		node.Labels[v1.LabelTopologyZone] = fmt.Sprint("zone-", i%3)
		s.nodes = append(s.nodes, node)
		s.Cache.AddNode(logr.Discard(), node)
		for j := range pods(i) {
			pod := schedPod(fmt.Sprintf("app-%d-%d", i, j), fmt.Sprint("app-", (i*schedPodsPerNode+j)%2000))
			pod.Spec.NodeName = node.Name
			schedMust(b, s.Cache.AddPod(logr.Discard(), pod))
		}
		if pods(i) < schedPodsPerNode {
			s.right.Insert(node.Name)
		}
	}
	virtual := schedNode(schedVirtual, "10000", "4Ti", "5000")
	virtual.Labels["type"] = "virtual-kubelet"
	taint := v1.Taint{Key: "virtual-kubelet.io/provider", Value: "bench", Effect: v1.TaintEffectNoSchedule}
	virtual.Spec.Taints = []v1.Taint{taint}
	s.Cache.AddNode(logr.Discard(), virtual)
	if len(s.right) == 0 {
		s.right.Insert(schedVirtual)
	}
	return s
}

func (s *schedCluster) run(b *testing.B, profile framework.Framework, pod *v1.Pod) {
	s.choose(b, profile, pod) // the plugin reads every node once in its life
	runtime.GC()
	var total time.Duration
	for b.Loop() {
		total += s.choose(b, profile, pod)
	}
	b.ReportMetric(float64(total.Nanoseconds())/float64(b.N), "ns/op")
}

// choose places the pod, and returns how long the choice alone took.
func (s *schedCluster) choose(b *testing.B, profile framework.Framework, pod *v1.Pod) time.Duration {
	s.turn++
	was := s.nodes[s.turn*37%len(s.nodes)]
	heartbeat := *was
	s.Cache.UpdateNode(logr.Discard(), was, &heartbeat)
	schedMust(b, s.Refresh(s.ctx))

	start := time.Now()
	result, _, err := s.Choose(s.ctx, profile, pod)
	took := time.Since(start)

	if err != nil || !s.right.Has(result.SuggestedHost) {
		b.Fatalf("chose %q: %v", result.SuggestedHost, err)
	}
	if s.last != nil {
		schedMust(b, s.Cache.ForgetPod(logr.Discard(), s.last))
	}
	s.last = pod.DeepCopy()
	s.last.Spec.NodeName = result.SuggestedHost
	schedMust(b, s.Cache.AssumePod(logr.Discard(), s.last))
	return took
}

func schedMust(b *testing.B, err error) {
	if err != nil {
		b.Helper()
		b.Fatal(err)
	}
}

func schedNode(name, cpu, memory, pods string) *v1.Node {
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			v1.LabelHostname: name, v1.LabelOSStable: "linux", v1.LabelArchStable: "amd64", v1.LabelTopologyRegion: "region"}},
		Status: v1.NodeStatus{
			Allocatable: v1.ResourceList{
				v1.ResourceCPU:    resource.MustParse(cpu),
				v1.ResourceMemory: resource.MustParse(memory),
				v1.ResourcePods:   resource.MustParse(pods),
			},
			Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}},
		},
	}
}

func schedPod(name, app string) *v1.Pod {
	container := func(name, cpu, memory string) v1.Container {
		return v1.Container{Name: name, Image: name + ":1", Resources: v1.ResourceRequirements{
			Requests: v1.ResourceList{v1.ResourceCPU: resource.MustParse(cpu), v1.ResourceMemory: resource.MustParse(memory)}}}
	}
	forAWhile := func(key string) v1.Toleration {
		toleration := v1.Toleration{Key: key, Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoExecute}
		toleration.TolerationSeconds = ptr.To[int64](300)
		return toleration
	}
	labels := map[string]string{"app": app}
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name), Labels: labels},
		Spec: v1.PodSpec{
			Priority:    ptr.To[int32](0),
			Containers:  []v1.Container{container("app", "400m", "1Gi"), container("proxy", "100m", "128Mi")},
			Tolerations: []v1.Toleration{forAWhile(v1.TaintNodeNotReady), forAWhile(v1.TaintNodeUnreachable)},
			Volumes:     []v1.Volume{{Name: "token", VolumeSource: v1.VolumeSource{Projected: &v1.ProjectedVolumeSource{}}}},
		},
	}
}

// schedSpilledPod is a pod as the webhook leaves it.
func schedSpilledPod() *v1.Pod {
	pod := schedPod("web", "web")
	pod.Annotations = map[string]string{names.Target: "generic"}
	toleration := v1.Toleration{Key: "virtual-kubelet.io/provider", Value: "bench", Effect: v1.TaintEffectNoSchedule}
	pod.Spec.Tolerations = append(pod.Spec.Tolerations, toleration)
	notVirtual := []v1.NodeSelectorRequirement{requirement("type", v1.NodeSelectorOpNotIn, "virtual-kubelet")}
	terms := []v1.PreferredSchedulingTerm{{Weight: 100, Preference: v1.NodeSelectorTerm{MatchExpressions: notVirtual}}}
	affinity := &v1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: terms}
	pod.Spec.Affinity = &v1.Affinity{NodeAffinity: affinity}
	return pod
}
