package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/testing/fittest"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/workload"
)

const kindLabel, spotTaint = "karpenter.sh/capacity-type", "kubernetes.azure.com/scalesetpriority"

// pooledCluster has a spot node and an on-demand one, of 4 cores each, and the namespace of fittest's pods.
type pooledCluster struct {
	*State
	t         *testing.T
	options   Options
	follows   bool
	namespace *v1.Namespace
}

func newPooled(t *testing.T, burst string) *pooledCluster {
	settings, err := config.Parse([]byte("burst: {pools: [{name: spot, preset: spot}, {name: on-demand}], " + burst + "}"))
	if err != nil {
		t.Fatal(err)
	}
	c := &pooledCluster{t: t, namespace: &v1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: newReplica().Namespace, Labels: map[string]string{names.Burst: names.Enabled}, Annotations: map[string]string{},
	}}}
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	c.options = Options{Settings: settings, Now: func() time.Time { return now }}
	c.options.MayGrant = func() bool { return !c.follows }
	c.State = New(c.options)
	c.Namespaces.Set(c.namespace)
	c.setNode("spot", "cpu=4")
	c.setNode("on-demand", "cpu=4")
	return c
}

func (c *pooledCluster) setNode(kind, cpu string, taints ...v1.Taint) {
	node := fittest.Node(kind, "pods=110 "+cpu)
	node.Labels, node.Spec.Taints = map[string]string{kindLabel: kind, v1.LabelTopologyZone: kind}, taints
	c.SetNode(node)
}

func (c *pooledCluster) taintSpot() {
	c.setNode("spot", "cpu=4", v1.Taint{Key: spotTaint, Value: "spot", Effect: v1.TaintEffectNoSchedule})
}

func newReplica() *v1.Pod {
	pod := fittest.Pod("new", "cpu=1")
	pod.Name, pod.GenerateName, pod.UID, pod.CreationTimestamp = "", "web-", "", metav1.Time{}
	pod.Labels, pod.Annotations = map[string]string{"app": "web"}, map[string]string{}
	pod.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", UID: "web", Controller: new(true)},
	}
	return pod
}

// run adds a pod like another on a node.
func (c *pooledCluster) run(like *v1.Pod, node string) *v1.Pod {
	pod := like.DeepCopy()
	pod.Name, pod.Spec.NodeName = fmt.Sprint("running-", len(c.Pods())), node
	pod.UID = types.UID(pod.Name)
	c.SetPod(pod)
	return pod
}

// sent says where admission sends a pod, and by what means.
func (c *pooledCluster) sent(pod *v1.Pod, token string) string {
	d := c.Admit(policy.NewPod(pod), policy.Attempt{Token: token})
	words := []string{cmp.Or(d.Pod.Annotations[names.Pool], "none")}
	for word, holds := range map[string]bool{
		"stable":   d.Pod.Annotations[names.Stable] != "",
		"kept":     tier.Requires(names.AddedForPools, d.Pod),
		"prefers":  tier.HasAdded(names.AddedForPools, d.Pod) && !tier.Requires(names.AddedForPools, d.Pod),
		"tolerant": len(d.Pod.Spec.Tolerations) > len(pod.Spec.Tolerations),
		"noted":    d.Note != "",
	} {
		if holds {
			words = append(words, word)
		}
	}
	slices.Sort(words[1:])
	return strings.Join(words, " ")
}

func TestAdmissionSendsAPodToAPool(t *testing.T) {
	type setUp = func(*pooledCluster, *v1.Pod)
	annotated := func(key, value string) setUp { return func(_ *pooledCluster, p *v1.Pod) { p.Annotations[key] = value } }
	bare := func(_ *pooledCluster, p *v1.Pod) { p.OwnerReferences = nil }
	tainted := func(c *pooledCluster, _ *v1.Pod) { c.taintSpot() }
	full := func(kind string) setUp { return func(c *pooledCluster, _ *v1.Pod) { c.setNode(kind, "cpu=0") } }
	runs := func(kind string) setUp { return func(c *pooledCluster, p *v1.Pod) { c.run(p, kind) } }
	selects := func(key, value string) setUp {
		return func(_ *pooledCluster, p *v1.Pod) { p.Spec.NodeSelector = map[string]string{key: value} }
	}
	spreads := func(_ *pooledCluster, p *v1.Pod) { fittest.SpreadBy(v1.LabelTopologyZone)(p) }
	ofJob := func(spec batchv1.JobSpec) setUp {
		return func(c *pooledCluster, p *v1.Pod) {
			p.OwnerReferences[0].APIVersion, p.OwnerReferences[0].Kind = "batch/v1", "Job"
			meta := metav1.ObjectMeta{Namespace: p.Namespace, Name: "web"}
			c.SetTerms(workload.TermsOf(&batchv1.Job{ObjectMeta: meta, Spec: spec}))
		}
	}
	retries := func(n int32) batchv1.JobSpec { return batchv1.JobSpec{BackoffLimit: &n} }
	ignoring := retries(0)
	ignoring.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
		Action:          batchv1.PodFailurePolicyActionIgnore,
		OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: v1.DisruptionTarget}},
	}}}
	otherScheduler := func(_ *pooledCluster, p *v1.Pod) { p.Spec.SchedulerName = "x" }
	reviewed := func(c *pooledCluster, p *v1.Pod) { *p = *c.Admit(policy.NewPod(p), policy.Attempt{}).Pod }
	floor := annotated(names.StableReplicas, "1")

	for name, test := range map[string]struct {
		given []setUp
		want  string
	}{
		"both have room":           {nil, "spot kept"},
		"spot is tainted":          {[]setUp{tainted}, "spot kept tolerant"},
		"only spot has room":       {[]setUp{full("on-demand")}, "spot"},
		"only on-demand has room":  {[]setUp{full("spot")}, "on-demand"},
		"neither has room":         {[]setUp{full("spot"), full("on-demand")}, "none"},
		"there is no leader":       {[]setUp{func(c *pooledCluster, _ *v1.Pod) { c.follows = true }}, "spot prefers"},
		"it has another scheduler": {[]setUp{otherScheduler}, "spot prefers"},
		"it selects on-demand":     {[]setUp{selects(kindLabel, "on-demand")}, "on-demand"},
		"it has a spread":          {[]setUp{spreads}, "spot kept"},
		"it is a member of a gang": {[]setUp{annotated("scheduling.x-k8s.io/pod-group", "a")}, "none"},
		"its namespace is not in":  {[]setUp{func(c *pooledCluster, _ *v1.Pod) { c.namespace.Labels = nil }}, "none"},
		"it is the floor":          {[]setUp{floor, tainted}, "on-demand kept stable"},
		"the floor is met":         {[]setUp{floor, runs("on-demand")}, "spot kept"},
		"spot does not meet it":    {[]setUp{floor, runs("spot")}, "on-demand kept stable"},
		"the floor has no room":    {[]setUp{floor, full("on-demand")}, "spot"},
		"the floor needs a node":   {[]setUp{floor, full("on-demand"), full("spot")}, "none prefers stable"},
		"it selects spot":          {[]setUp{floor, selects(kindLabel, "spot")}, "spot"},
		"its floor cannot be read": {[]setUp{annotated(names.StableReplicas, "two")}, "spot kept noted"},
		"it is a bare pod":         {[]setUp{bare, tainted}, "on-demand prefers stable"},
		"a bare pod, and no room":  {[]setUp{bare, tainted, full("on-demand")}, "none prefers stable"},
		"it must not be disrupted": {[]setUp{annotated("karpenter.sh/do-not-disrupt", "true")}, "on-demand kept stable"},
		"its Job has retries":      {[]setUp{ofJob(retries(2))}, "spot prefers"},
		"its Job risks half":       {[]setUp{ofJob(retries(2)), runs("spot")}, "on-demand prefers stable"},
		"its Job ignores the loss": {[]setUp{ofJob(ignoring), runs("spot")}, "spot prefers"},
		"a bare pod asks for spot": {[]setUp{bare, tainted, func(_ *pooledCluster, p *v1.Pod) {
			p.Spec.Tolerations = []v1.Toleration{{Key: spotTaint, Operator: "Equal", Value: "spot", Effect: "NoSchedule"}}
		}}, "spot prefers"},
		"the namespace has a floor": {[]setUp{func(c *pooledCluster, _ *v1.Pod) {
			c.namespace.Annotations[names.StableReplicas] = "50%"
		}}, "on-demand kept stable"},
		"its namespace forbids the toleration": {[]setUp{tainted, func(c *pooledCluster, _ *v1.Pod) {
			c.namespace.Annotations["scheduler.alpha.kubernetes.io/tolerationsWhitelist"] = `[{"key": "a"}]`
		}}, "on-demand"},
		"it could evict a pod on spot": {[]setUp{runs("spot"), func(_ *pooledCluster, p *v1.Pod) {
			p.Spec.Priority = new(int32(10))
		}}, "spot prefers"},
		"it prefers on-demand by itself": {[]setUp{func(_ *pooledCluster, p *v1.Pod) {
			p.Spec.Affinity = tier.WithNodeAffinity(p, []v1.PreferredSchedulingTerm{{Weight: 1, Preference: v1.NodeSelectorTerm{
				MatchExpressions: []v1.NodeSelectorRequirement{{Key: kindLabel, Operator: "In", Values: []string{"on-demand"}}},
			}}}, nil)
		}}, "none"},
		"its spread counts only the nodes that it selects": {[]setUp{spreads, func(c *pooledCluster, p *v1.Pod) {
			c.setNode("third", "cpu=4")
			notThird := []v1.NodeSelectorRequirement{{Key: v1.LabelTopologyZone, Operator: "NotIn", Values: []string{"third"}}}
			p.Spec.Affinity = tier.WithNodeAffinity(p, nil, []v1.NodeSelectorTerm{{MatchExpressions: notThird}})
		}}, "spot prefers"},
		"the scheduler has lately disagreed": {[]setUp{func(c *pooledCluster, p *v1.Pod) {
			c.NoteMiss(policy.NewPod(p), fit.Fits, c.Now())
		}}, "spot prefers"},
		"a sibling lost its room": {[]setUp{func(c *pooledCluster, p *v1.Pod) {
			c.NoteMiss(policy.NewPod(p), fit.NoFit, c.Now())
		}}, "spot kept"},
		"it is a copy of one that was kept to spot": {[]setUp{reviewed, full("spot")}, "on-demand"},
		"a later webhook says not to disrupt it": {
			[]setUp{tainted, reviewed, annotated("karpenter.sh/do-not-disrupt", "true")}, "on-demand kept stable"},
		"a later webhook keeps it to one zone, which its spread goes by": {
			[]setUp{spreads, runs("spot"), runs("on-demand"), reviewed, runs("spot"), selects(v1.LabelTopologyZone, "spot")},
			"spot"},
		"spot has never had a node": {[]setUp{func(c *pooledCluster, _ *v1.Pod) {
			c.State = New(c.options)
			c.Namespaces.Set(c.namespace)
		}, full("on-demand")}, "none tolerant"},
	} {
		t.Run(name, func(t *testing.T) {
			c, pod := newPooled(t, "stableReplicas: 0"), newReplica()
			for _, step := range test.given {
				step(c, pod)
			}
			if got := c.sent(pod, ""); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestPodsThatHaveNotAppearedCountTowardsTheFloor(t *testing.T) {
	for room, want := range map[string][]string{
		"cpu=4": {"on-demand kept stable", "on-demand kept stable", "spot kept"},
		"cpu=0": {"none prefers stable", "none prefers stable", "none"},
	} {
		c := newPooled(t, "stableReplicas: 2")
		c.setNode("spot", room)
		c.setNode("on-demand", room)
		for i := range want {
			if got := c.sent(newReplica(), fmt.Sprint("token-", i)); got != want[i] {
				t.Errorf("with %s, pod %d: got %q, want %q", room, i, got, want[i])
			}
		}
	}
}

// A gated pod is not sent anywhere, and neither is one that came while no replica answered.
func TestThePluginKeepsAnUnsentPodOffSpotIfItMustNotBeLost(t *testing.T) {
	c, spot := newPooled(t, "stableReplicas: 0"), fit.OnePool(0)
	replica, bare, protected := newReplica(), newReplica(), newReplica()
	bare.OwnerReferences, protected.Annotations["karpenter.sh/do-not-disrupt"] = nil, "true"
	for pod, want := range map[*v1.Pod]fit.Pools{replica: 0, bare: spot, protected: spot} {
		if got := policy.SchedulersOrder(policy.NewPod(pod), new(c.Facts(pod.Namespace))); got.Then != want {
			t.Errorf("got %+v for %+v", got, pod.ObjectMeta)
		}
	}
}

func TestWarnModeSendsNoPodAnywhere(t *testing.T) {
	c, pod := newPooled(t, "mode: warn"), newReplica()
	if d := c.Admit(policy.NewPod(pod), policy.Attempt{Token: "a"}); d.Pod != pod {
		t.Errorf("got %+v", d.Pod)
	}
}

func TestANodeThatNoAutoscalerRemovesIsNotEmptied(t *testing.T) {
	for name, test := range map[string]struct {
		change func(spot, onDemand *v1.Node)
		want   blocker.Kind
	}{
		"an ordinary one": {func(_, _ *v1.Node) {}, blocker.AwaitsLastingRoom},
		"with an annotation": {func(_, onDemand *v1.Node) {
			onDemand.Annotations = map[string]string{"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
		}, blocker.NodeIsKept},
		"of the control plane": {func(_, onDemand *v1.Node) {
			onDemand.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
		}, blocker.NodeIsKept},
		"beside Karpenter's": {func(spot, _ *v1.Node) { spot.Labels[karpenterPool] = "spot" }, blocker.NodeIsKept},
	} {
		t.Run(name, func(t *testing.T) {
			c := newPooled(t, "stableReplicas: 0")
			spot, onDemand := fittest.Node("spot", "pods=110 cpu=4"), fittest.Node("on-demand", "pods=110 cpu=4")
			spot.Labels = map[string]string{kindLabel: "spot"}
			test.change(spot, onDemand)
			c.SetNode(spot)
			c.SetNode(onDemand)
			pod := c.run(newReplica(), "on-demand")
			if got := policy.WhyInPools(c.MoveFacts(), policy.NewMoveMemory())[pod.UID]; got.Kind != test.want {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestEveryNodeOfALargeClusterHasItsTurn(t *testing.T) {
	c, ready := newPooled(t, "stableReplicas: 0"), newReplica()
	ready.Spec.Containers[0].Resources.Requests = fittest.List("cpu=10m")
	// Only the last node's pods fit on spot, since the others have one that is too large.
	const nodes = 40
	for i := range nodes {
		node := fittest.Node(fmt.Sprintf("on-demand-%02d", i), "pods=110 cpu=10")
		c.SetNode(node)
		for range 100 {
			c.run(ready, node.Name)
		}
		if large := newReplica(); i < nodes-1 {
			large.Spec.Containers[0].Resources.Requests = fittest.List("cpu=6")
			c.run(large, node.Name)
		}
	}
	memory, plans := policy.NewMoveMemory(), 0
	for ; plans < nodes; plans++ {
		facts := c.MoveFacts()
		facts.Burst.ScaleUp.Mode = config.Disabled
		plan := policy.Move(facts, memory)
		if memory = plan.Memory; len(plan.Read) > 0 { // which it asks for once a node's pods have room
			break
		}
		if plan.Next.IsZero() {
			t.Fatal("no next plan is asked for")
		}
	}
	if plans != 3 {
		t.Errorf("the last node had its turn after %d plans, want 3, at 11 nodes each", plans)
	}
}
