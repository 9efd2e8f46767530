package test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/cli/audit"
	"github.com/spillway-k8s/spillway/internal/cli/explain"
	"github.com/spillway-k8s/spillway/internal/cli/putback"
	"github.com/spillway-k8s/spillway/internal/cli/status"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/tier"
)

func (c *cluster) waitPools(t *testing.T, namespace, app string, want sandbox.PoolSplit) {
	t.Helper()
	eventually(t, func() error {
		got, err := c.PoolSplit(t.Context(), namespace, app)
		return errors.Join(err, equal("the pods by pool", got, want))
	})
}

const threePools = "burst: {pools: " + sandbox.ThreePools + ", stableReplicas: 0}"

func prefersApart(spec *v1.PodSpec) {
	spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []v1.WeightedPodAffinityTerm{
			{Weight: 100, PodAffinityTerm: spreadByHost("web")},
		},
	}}
}

func (c *cluster) addPool(t *testing.T, kind string, nodes int, resources string) {
	t.Helper()
	c.addNodes(t, sandbox.NodesOf(kind, nodes, resources)...)
	c.waitIndexed(t)
}

// poolsFillInOrder needs threePools.
func poolsFillInOrder(t *testing.T, c *sandboxCluster) {
	for _, kind := range []string{sandbox.OnDemand, sandbox.Spot, sandbox.Reserved} {
		c.addPool(t, kind, 3, "cpu=4")
	}
	ns := c.addNamespace(t, sandbox.BurstNamespace("pools"))
	// The sidecar makes every pod be reviewed twice, and only the second review sees its size.
	c.addInjector(t, ns, "cpu=100m")
	c.create(t, deploymentWith(ns, "web", 70, "cpu=300m", prefersApart))
	c.waitPools(t, ns, "web", sandbox.PoolSplit{Reserved: 30, Spot: 30, OnDemand: 10})
	c.waitReady(t, ns, "web", 70)
	must(t, c.Scale(t.Context(), ns, "web", 40))
	c.waitPools(t, ns, "web", sandbox.PoolSplit{Reserved: 30, Spot: 10})

	// The API server must take the changed spread. The full reserved nodes limit every other to one pod.
	spread := deploymentWith(ns, "spread", 4, "cpu=300m", spreadOver(v1.LabelHostname, v1.NodeInclusionPolicyHonor))
	spread.Spec.Template.Spec.TopologySpreadConstraints[0].LabelSelector = spread.Spec.Selector
	c.create(t, spread)
	c.waitPools(t, ns, "spread", sandbox.PoolSplit{Spot: 3, OnDemand: 1})
	ignoring := 0
	for _, pod := range c.pods(t, ns, "spread") {
		if ptr.Deref(pod.Spec.TopologySpreadConstraints[0].NodeAffinityPolicy, "") == v1.NodeInclusionPolicyIgnore {
			ignoring++
		}
	}
	must(t, equal("some pods' spreads ignore their affinity", ignoring > 0, true))
}

func TestSimPools(t *testing.T) {
	inShop := production(threePools).after(func(t *testing.T, c *simCluster) {
		c.addNamespace(t, sandbox.BurstNamespace("shop"))
	})
	aThousandNodes := func(t *testing.T, c *simCluster) {
		c.addPool(t, sandbox.OnDemand, 997, "cpu=4")
		c.addPool(t, sandbox.Spot, 3, "cpu=4")
		c.create(t, deploymentWith("shop", "web", 35, "cpu=400m", prefersApart))
		c.waitPools(t, "shop", "web", sandbox.PoolSplit{Spot: 30, OnDemand: 5})
		must(t, equal("evictions", c.metric(t, "spillway_evictions_total", "reason=MoveBack"), 0))
	}
	inShop.run(t, "three spot nodes among a thousand", aThousandNodes)
	inShop.withPlugin().with(strings.Replace(threePools, "{", "{schedulerName: "+sandbox.SchedulerName+", ", 1)).
		run(t, "the same with the plugin", func(t *testing.T, c *simCluster) {
			aThousandNodes(t, c)
			for _, pod := range c.pods(t, "shop", "web") {
				must(t, equal("the plugin's pod has a node affinity", pod.Spec.Affinity.NodeAffinity != nil, false))
			}
		})

	inShop.run(t, "a pod that is created again is not stranded", func(t *testing.T, c *simCluster) {
		c.addPool(t, sandbox.OnDemand, 1, "cpu=4")
		c.addPool(t, sandbox.Spot, 1, "cpu=1")
		c.deploy(t, sandbox.Deployment("shop", "web", 1, "cpu=1"))
		original, again := c.pods(t, "shop", "web")[0], sandbox.Pod("shop", "copy", "")
		again.Spec = original.Spec
		again.Spec.NodeName = ""
		must(t, equal("it was kept to spot", tier.Requires(names.AddedForPools, again), true))
		c.create(t, again)
		c.waitPools(t, "shop", "copy", sandbox.PoolSplit{OnDemand: 1})
	})

	// The pod is admitted for spot, whose node goes before the pod is stored.
	guessWrong := func(t *testing.T, c *simCluster, meanwhile func()) {
		c.addPool(t, sandbox.OnDemand, 1, "cpu=4")
		c.addPool(t, sandbox.Spot, 1, "cpu=4")
		_, err := c.DelayPodCreations(t.Context(), "shop", 2*time.Second)
		must(t, err)
		c.create(t, sandbox.Deployment("shop", "web", 1, "cpu=1"))
		eventually(t, func() error { return equal("claims", c.metric(t, "spillway_claims"), 1) })
		must(t, c.TakeSpot(t.Context()))
		meanwhile()
	}
	inShop.run(t, "a wrong guess is put right within seconds", func(t *testing.T, c *simCluster) {
		var began time.Time
		guessWrong(t, c, func() { began = time.Now() })
		c.waitPools(t, "shop", "web", sandbox.PoolSplit{OnDemand: 1})
		atMost(t, "seconds, with two creations of 2 s", int(time.Since(began).Seconds()), 6)
		must(t, equal("replaced pods", c.metric(t, "spillway_evictions_total", "reason=WrongPool"), 1))
	})
	inShop.run(t, "an uninstall frees a pod that was guessed wrong", func(t *testing.T, c *simCluster) {
		guessWrong(t, c, c.killAll)
		c.waitPools(t, "shop", "web", sandbox.PoolSplit{Other: 1})
		var did []string
		must(t, putback.Run(t.Context(), c.Client, func(what string, _ types.NamespacedName) { did = append(did, what) }))
		c.waitPools(t, "shop", "web", sandbox.PoolSplit{OnDemand: 1})
		must(t, equal("what was done", fmt.Sprint(did), "[Replaced]"))
	})

	inShop.run(t, "a pod that came with no replica gets a tainted pool", func(t *testing.T, c *simCluster) {
		node := sandbox.NodesOf(sandbox.Spot, 1, "cpu=4")[0]
		node.Spec.Taints = []v1.Taint{sandbox.SpotTaint}
		c.addNodes(t, node)
		c.killAll()
		c.create(t, sandbox.Deployment("shop", "web", 2, "cpu=1"))
		c.waitPools(t, "shop", "web", sandbox.PoolSplit{Other: 2})
		c.startReplica(t)
		c.waitPools(t, "shop", "web", sandbox.PoolSplit{Spot: 2})
	})

	production("").run(t, "pools and namespaces that come later", func(t *testing.T, c *simCluster) {
		c.addPool(t, sandbox.OnDemand, 1, "cpu=4")
		c.deploy(t, sandbox.Deployment(c.addNamespace(t, sandbox.PlainNamespace("late")), "web", 3, "cpu=1"))
		c.addPool(t, sandbox.Spot, 1, "cpu=4")
		must(t, c.WriteSettings(threePools))
		eventually(t, func() error { return equal("pods", c.metric(t, "spillway_pool_pods", "pool=on-demand"), 2*3) })
		must(t, c.WriteSettings("burst: {pools: [{name: spot, preset: sport}]}"))
		eventually(t, func() error { return equal("valid settings", c.metric(t, "spillway_settings_valid"), 0) })
		c.mergePatch(t, sandbox.PlainNamespace("late"), `{"metadata":{"labels":{%q:"enabled"}}}`, names.Burst)
		c.waitPools(t, "late", "web", sandbox.PoolSplit{Spot: 3})
	})

	inShop.with("burst: {pools: "+sandbox.ThreePools+", stableReplicas: 2}").run(t, "the commands", commandsShowPools)
}

func commandsShowPools(t *testing.T, c *simCluster) {
	c.addPool(t, sandbox.OnDemand, 1, "cpu=8")
	c.addPool(t, sandbox.Spot, 1, "cpu=4")
	web := sandbox.Deployment("shop", "web", 7, "cpu=1")
	says := func(reasons []string, words ...string) {
		t.Helper()
		for _, w := range words {
			must(t, equal(fmt.Sprintf("%q is among %q", w, reasons), strings.Contains(fmt.Sprint(reasons), w), true))
		}
	}
	want := []explain.InPool{
		{Pool: "spot", Replicas: 4, CostPerHour: new(0.048)}, {Pool: "on-demand", Replicas: 3, CostPerHour: new(0.102)},
	}
	predicted := commandJSON[[]explain.Result](t, c.cluster, 0, "explain", "-f", c.manifestFile(t, web))[0]
	must(t, equal("the prediction", cmp.Diff(want, predicted.Pools), ""))
	says(predicted.Reasons, "2 real: in the pool on-demand; its workload keeps some pods off",
		"1 real: in the pool on-demand; the pool reserved or spot has no room: 1 node lacks cpu")

	c.deploy(t, web)
	c.waitPools(t, "shop", "web", sandbox.PoolSplit{Spot: 4, OnDemand: 3})
	existing := commandJSON[[]explain.Result](t, c.cluster, 0, "explain", "-n", "shop", "deployment/web")[0]
	must(t, equal("as it is", cmp.Diff(want, existing.Pools), ""))
	report := commandJSON[status.Report](t, c.cluster, 0, "status")
	must(t, equal("the status", cmp.Diff([]status.Placed{{
		Workload: existing.Workload, Pods: map[string]int{"spot": 4, "on-demand": 3}, CostPerHour: 0.15,
		Staying: map[blocker.Reason]int{"Floor": 2, "NoRoom": 5},
	}}, report.Placed), ""))
	must(t, equal("the on-demand node's cost", *report.Pools[2].CostPerHour, 0.272))
	says([]string{c.command(t, "status").stdout}, "ON-DEMAND", "2 Floor, 5 NoRoom")
	says(existing.Reasons, "1 real: in the pool on-demand; the pool reserved or spot has no room")

	autoscaler := sandbox.Deployment("kube-system", "autoscaler", 0, "")
	container := &autoscaler.Spec.Template.Spec.Containers[0]
	container.Image = "example.com/autoscaling/cluster-autoscaler:v1.34.0"
	container.Command = []string{"./autoscaler", "--v=4", "--expander", "least-waste", "--scale-down-enabled=false"}
	const nodePool = `{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: %s}, spec: {weight: %d,
  disruption: {consolidateAfter: %s}, template: {spec: {requirements: [{key: %s, operator: In, values: [%[1]s]}]}}}}`
	nodePools := scratchFile(t, fmt.Sprintf(nodePool, "spot", 10, "0s", sandbox.CapacityType)+"\n---\n"+
		fmt.Sprintf(nodePool, "on-demand", 50, "Never", sandbox.CapacityType))
	c.create(t, autoscaler)
	must(t, equal("live", len(commandJSON[audit.Report](t, c.cluster, 0, "audit").Conflicts), 2))
	says([]string{c.command(t, "audit", "--snapshot", c.snapshotFile(t), "--snapshot", nodePools).stdout},
		"these pools match no node", sandbox.CapacityType+"=reserved", "--expander=least-waste", "--scale-down-enabled=false",
		"it is tried before the cheaper NodePool spot", "consolidateAfter: Never")
}
