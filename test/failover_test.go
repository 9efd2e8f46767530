package test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
)

// Each strike takes the leader away, and returns what brings it back.
var strikes = map[string]func(*sim.Replica) (restore func()){
	"killed":  func(r *sim.Replica) func() { r.Kill(); return func() {} },
	"frozen":  (*sim.Replica).Freeze,
	"cut off": (*sim.Replica).Partition,
}

// The leader goes while it releases held pods and admits new ones. Its successor has pods of higher priority to
// spend the cap on, and the old leader comes back once it has.
func TestSimACapHoldsWhenTheLeaderGoes(t *testing.T) {
	s := production("").withVirtualNode()
	const limit = 150
	for name, strike := range strikes {
		s.run(t, name, func(t *testing.T, c *simCluster) {
			namespace := annotatedNamespace("shop", names.BurstLimit, "pods=0")
			ns := c.scene(t, namespace, 1, "cpu=1")
			c.grant(t, ns)
			c.create(t, sandbox.Deployment(ns, "held", limit, "cpu=2"))
			c.waitHeld(t, "CapReached", limit)
			leader, follower := leaderAndFollower[*sim.Replica](t, c.cluster)

			spilled, releasing := sets.New[types.UID](), make(chan struct{})
			began := sync.OnceFunc(func() { close(releasing) })
			stop := c.follow(t, ns, func(pods map[types.UID]*v1.Pod) {
				for uid, pod := range pods {
					if toleratesVirtual(pod) {
						spilled.Insert(uid)
						began()
					}
				}
			})
			c.mergePatch(t, namespace, `{"metadata":{"annotations":{%q:"pods=%d"}}}`, names.BurstLimit, limit)
			<-releasing
			var surge errgroup.Group
			surge.SetLimit(32)
			create := func(from, to int) {
				for i := from; i < to; i++ {
					surge.Go(func() error { return c.objects.Create(t.Context(), sandbox.Pod(ns, fmt.Sprint("new-", i), "cpu=2")) })
				}
			}
			create(0, 20)
			restore := strike(leader)
			defer restore()
			create(20, 50)
			must(t, surge.Wait())

			c.SendReviewsTo(follower) // the guard fails closed
			c.create(t, deploymentWith(ns, "urgent", limit, "cpu=2", ofClass("high")))
			full := c.hasSplit(t, ns, "", sandbox.Split{Virtual: limit, Pending: limit + 50})
			eventually(t, full)
			c.SendReviewsTo(nil)
			restore()
			must(t, c.WaitForCaps(t.Context()))
			consistently(t, 3*time.Second, full)
			stop()
			must(t, equal("pods that ever spilled", len(spilled), limit))
			if urgent, err := c.Split(t.Context(), ns, "urgent"); err != nil || urgent.Virtual == 0 {
				t.Errorf("the old leader had used up the cap, so nothing was at stake: %+v, %v", urgent, err)
			}
		})
	}
}

func TestSimLeadershipUnderStrain(t *testing.T) {
	s := production("").withVirtualNode()

	s.run(t, "a follower leaves a pod to a rescue while the leader is frozen", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("frozen"), 1, "cpu=1")
		leader, follower := leaderAndFollower[*sim.Replica](t, c.cluster)
		c.SendReviewsTo(follower)
		thaw := leader.Freeze()
		defer thaw()
		for i := range 5 {
			wantKept(t, c.admit(t, sandbox.Pod(ns, fmt.Sprint("pod-", i), "cpu=2")))
		}
		thaw()
		c.waitSplit(t, ns, "", sandbox.Split{Virtual: 5})
		m, err := follower.Metrics(t.Context())
		must(t, errors.Join(err,
			equal("reviews answered in time",
				m.Sum("spillway_spill_decisions_total", "stage=admission", "reason=LeftToLeader"), 5)))
		atMost(t, "reviews that waited for the leader", int(m.Sum("spillway_passed_reviews_total", "result=failed")), 1)
	})

	s.run(t, "pods spill although the API server's replies take 4 s", func(t *testing.T, c *simCluster) {
		namespace := annotatedNamespace("slow", names.BurstLimit, "pods=10")
		ns := c.scene(t, namespace, 1, "cpu=1")
		for _, r := range c.Replicas() {
			r.DelayReplies(4 * time.Second)
		}
		consistently(t, 16*time.Second, func() error {
			return equal("stale replicas", c.metric(t, "spillway_view_stale"), 0)
		})
		c.create(t, sandbox.Deployment(ns, "web", 20, "cpu=2"))
		c.waitSplit(t, ns, "web", sandbox.Split{Virtual: 10, Pending: 10})
		c.mergePatch(t, namespace, `{"metadata":{"annotations":{%q:"pods=15"}}}`, names.BurstLimit)
		c.waitSplit(t, ns, "web", sandbox.Split{Virtual: 15, Pending: 5})
	})
}
