package scheduler_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	configv1 "k8s.io/kube-scheduler/config/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// totals returns each node's score under a profile, from all its plugins.
func (w *world) totals(profile framework.Framework, pod *v1.Pod, nodes []fwk.NodeInfo) (all, spread map[string]int64) {
	state := framework.NewCycleState()
	profile.RunPreFilterPlugins(w.ctx, state, pod)
	must(w.t, profile.RunPreScorePlugins(w.ctx, state, pod, nodes).AsError())
	scores, status := profile.RunScorePlugins(w.ctx, state, pod, nodes)
	must(w.t, status.AsError())
	all, spread = map[string]int64{}, map[string]int64{}
	for _, node := range scores {
		all[node.Name] = node.TotalScore
		for _, score := range node.Scores {
			if score.Name == "PodTopologySpread" {
				spread[node.Name] = score.Score
			}
		}
	}
	return all, spread
}

func spreadOwners() []runtime.Object {
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: namespace, Name: name} }
	web := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	notWeb := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: "app", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"web"}},
		{Key: "app", Operator: metav1.LabelSelectorOpExists}, {Key: "none", Operator: metav1.LabelSelectorOpDoesNotExist},
	}}
	return []runtime.Object{
		&appsv1.ReplicaSet{ObjectMeta: named("owner"), Spec: appsv1.ReplicaSetSpec{Selector: web}},
		&appsv1.StatefulSet{ObjectMeta: named("owner"), Spec: appsv1.StatefulSetSpec{Selector: notWeb}},
		&v1.ReplicationController{ObjectMeta: named("owner"), Spec: v1.ReplicationControllerSpec{Selector: web.MatchLabels}},
		&v1.Service{ObjectMeta: named("db"), Spec: v1.ServiceSpec{Selector: map[string]string{"app": "db"}}},
	}
}

func (c *churn) spreadPod() *v1.Pod {
	pod := c.randomPod()
	owner := pick(c, [2]string{"apps/v1", "ReplicaSet"}, [2]string{"apps/v1", "StatefulSet"},
		[2]string{"v1", "ReplicationController"}, [2]string{"batch/v1", "Job"})
	pod.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: owner[0], Kind: owner[1], Name: "owner", Controller: new(true)},
	}
	policy := func() *v1.NodeInclusionPolicy {
		return pick(c, nil, new(v1.NodeInclusionPolicyHonor), new(v1.NodeInclusionPolicyIgnore))
	}
	for range pick(c, 0, 0, 1, 2) {
		pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, v1.TopologySpreadConstraint{
			TopologyKey: pick(c, v1.LabelHostname, v1.LabelTopologyZone, "rack"), MaxSkew: pick[int32](c, 1, 4),
			WhenUnsatisfiable: v1.ScheduleAnyway, NodeAffinityPolicy: policy(), NodeTaintsPolicy: policy(),
			LabelSelector:  pick(c, &metav1.LabelSelector{MatchLabels: pod.Labels}, &metav1.LabelSelector{}, nil),
			MatchLabelKeys: pick(c, nil, []string{"app"}),
		})
	}
	return pod
}

// changeLabels gives a node a zone that is odd or none, and has a pod change in a way that a spread sees.
func (c *churn) changeLabels() {
	i := c.IntN(len(c.nodes))
	node := c.nodes[i].DeepCopy()
	node.Labels[pick(c, v1.LabelTopologyZone, "rack")] = pick(c, "", "a", "d")
	delete(node.Labels, pick(c, v1.LabelTopologyZone, v1.LabelHostname, "", "", ""))
	c.Cache.UpdateNode(quiet, c.nodes[i], node)
	c.nodes[i] = node

	j := c.IntN(len(c.bound))
	pod := c.bound[j].DeepCopy()
	pod.Labels["app"], pod.DeletionTimestamp = pick(c, "web", "db"), pick(c, nil, &metav1.Time{})
	must(c.t, c.Cache.UpdatePod(quiet, c.bound[j], pod))
	c.bound[j] = pod
}

func TestEveryNodeScoresAsUnderTheStockProfile(t *testing.T) {
	asDocumentedBefore := func(c *configv1.KubeSchedulerConfiguration) {
		c.Profiles[0].Plugins.PreScore, c.Profiles[0].Plugins.Score = configv1.PluginSet{}, configv1.PluginSet{}
		noGrants(c)
	}
	uneven := 0
	for seed, change := range [][]configure{nil, nil, nil, {asDocumentedBefore}} {
		c := newChurn(newWorld(t, spreadOwners(), change...), uint64(seed), []int{12, 70}[seed%2])
		virtual := virtualNode("virtual")
		virtual.Labels[v1.LabelTopologyZone] = "a"
		c.place(virtual, c.randomPod(), c.randomPod(), c.randomPod())
		for step := range 300 {
			c.change()
			c.changeLabels()
			pod := c.spreadPod()
			c.submit(pod)
			all, err := c.Snapshot.List()
			must(t, err)
			nodes := slices.DeleteFunc(slices.Clone(all), func(fwk.NodeInfo) bool { return c.oneIn(2) })
			got, _ := c.totals(c.Spillway, pod, nodes)
			want, spread := c.totals(c.Stock, pod, nodes)
			if diff := cmp.Diff(want, got); diff != "" {
				t.Fatalf("seed %d, step %d (-stock +ours):\n%s\n%v", seed, step, diff, pod)
			}
			uneven += tally(len(slices.Compact(slices.Sorted(maps.Values(spread)))) > 2)
			feasible, _ := c.feasible(c.Stock, pod)
			c.bind(pod, feasible)
		}
	}
	if uneven < 300 {
		t.Errorf("the spread gave three scores or more only %d times", uneven)
	}
}
