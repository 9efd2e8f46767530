package test

import (
	"errors"
	"flag"
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

var (
	calm = flag.Duration("calm", 30*time.Second, "how long no node may come or go once pods are back on spot")
	// With none, Karpenter evicts some pods itself when spot returns, and the dip is only logged.
	withBudget = flag.Bool("budget", true, "keep Karpenter from evicting pods that have no replacement")
)

// spotCluster has Karpenter with a NodePool of each kind, and 24 pods of shop/web, four to a node.
type spotCluster struct{ *sandboxCluster }

const spotReplicas = 24

func startOnSpot(t *testing.T, change func(*sandbox.Options)) spotCluster {
	t.Helper()
	busy.Lock()
	c := spotCluster{start(t, sandbox.Production(change))}
	pool := sandbox.Pool{CPU: 4, Zones: []string{"a"}, Boot: 10 * time.Second, WithSpot: true}
	err := c.StartKarpenter(t.Context(), pool)
	busy.Unlock()
	must(t, errors.Join(err, c.AddNamespace(t.Context(), sandbox.BurstNamespace("shop"))))
	c.create(t, sandbox.Deployment("shop", "web", spotReplicas, "cpu=1"))
	c.waitReady(t, "shop", "web", spotReplicas)
	return c
}

// loseSpot returns the longest that a pod then waits for a node. Karpenter drains the nodes, as it does on a notice.
func (c spotCluster) loseSpot(t *testing.T) (longest time.Duration) {
	t.Helper()
	pendingSince := map[types.UID]time.Time{}
	stop := c.follow(t, "shop", func(pods map[types.UID]*v1.Pod) {
		for uid, pod := range pods {
			if since, was := pendingSince[uid]; was && pod.Spec.NodeName != "" {
				longest = max(longest, time.Since(since))
				delete(pendingSince, uid)
			} else if !was && pod.Spec.NodeName == "" {
				pendingSince[uid] = time.Now()
			}
		}
	})
	nodes, err := c.NodesOfKind(t.Context(), sandbox.Spot)
	must(t, errors.Join(err, c.SellSpot(t.Context(), false), equal("there are spot nodes", len(nodes) > 0, true)))
	for _, node := range nodes {
		must(t, c.Client.CoreV1().Nodes().Delete(t.Context(), node.Name, metav1.DeleteOptions{}))
	}
	c.waitPools(t, "shop", "web", sandbox.PoolSplit{OnDemand: spotReplicas})
	c.waitReady(t, "shop", "web", spotReplicas)
	stop()
	return longest
}

func (c spotCluster) nodeNames(t *testing.T, kind string) (names []string) {
	nodes, err := c.NodesOfKind(t.Context(), kind)
	must(t, err)
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	return names
}

func TestPoolsWithKarpenter(t *testing.T) {
	if !*karpenter {
		t.Skip("needs Karpenter: make test-autoscaler")
	}
	t.Parallel()
	plain := startOnSpot(t, func(o *sandbox.Options) { o.Replicas = 0 })
	without := plain.loseSpot(t)

	c := startOnSpot(t, withSettings("burst: {pools: "+sandbox.TwoPools+", stableReplicas: 2, scaleUp: {after: 5s}}"))
	split, err := c.PoolSplit(t.Context(), "shop", "web")
	t.Logf("at first: %+v", split)
	must(t, errors.Join(err, equal("the floor is on on-demand", split.OnDemand >= 2, true)))
	with := c.loseSpot(t)
	t.Logf("the longest wait for a node was %v, and without Spillway %v", with, without)
	// Karpenter gathers pending pods for 1 to 10 s, so two runs of one cluster differ by some seconds too.
	must(t, equal("a pod waited no longer than without Spillway", with < without+5*time.Second, true))

	eventually(t, func() error { return equal("shadows", len(c.shadows(t)), 1) })
	if *withBudget {
		c.create(t, atLeast(sandbox.Deployment("shop", "web", spotReplicas, ""), spotReplicas))
	}
	fewest, began := c.fewestServing(t, "shop"), time.Now()
	must(t, c.SellSpot(t.Context(), true))
	for left := len(c.nodeNames(t, sandbox.OnDemand)) - 1; left >= 1; left-- {
		eventually(t, func() error {
			return equal(fmt.Sprint("at most ", left, " on-demand nodes"), len(c.nodeNames(t, sandbox.OnDemand)) <= left, true)
		})
	}
	c.waitReady(t, "shop", "web", spotReplicas)
	eventually(t, func() error { return equal("shadows", len(c.shadows(t)), 0) })
	split, err = c.PoolSplit(t.Context(), "shop", "web")
	ready := fewest()
	t.Logf("after %v: %+v, on %d spot nodes. Never were fewer than %d ready",
		time.Since(began).Round(time.Second), split, len(c.nodeNames(t, sandbox.Spot)), ready)
	must(t, errors.Join(err, equal("the floor is on on-demand", split.OnDemand >= 2, true)))
	must(t, equal("a budget kept all pods ready", ready == spotReplicas || !*withBudget, true))

	nodes := func() string { return fmt.Sprint(c.nodeNames(t, sandbox.Spot), c.nodeNames(t, sandbox.OnDemand)) }
	settled := nodes()
	consistently(t, *calm, func() error { return equal("the nodes", nodes(), settled) })
}
