package bench

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8sruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/testing/fittest"
	"github.com/spillway-k8s/spillway/internal/testing/schedtest"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// admitCase is a cluster in which no node takes any of the probes, unless it has pools.
type admitCase struct {
	name string
	// build gives the nodes and then the pods. A pod of queued has the node that the scheduler assumes for it.
	build func(nodes int, node func(*v1.Node), bound, queued func(*v1.Pod))
	// probe returns the i-th pod to be admitted.
	probe  func(i int) *v1.Pod
	probes int
	// churns has a node with pods go and return before each pod, on our side alone.
	churns bool
	// pools is the number of pools, of which only the last has room. With none, the settings list none.
	pools int
	// storage returns the objects that volumes depend on, if it is set.
	storage func(nodes int) []k8sruntime.Object
	// ours and theirs must be in the two reasons.
	ours, theirs string
}

func filled(f fill, change func(i, nodes int, pod *v1.Pod)) func(int, func(*v1.Node), func(*v1.Pod), func(*v1.Pod)) {
	return func(nodes int, node func(*v1.Node), bound, _ func(*v1.Pod)) {
		for i := range nodes {
			node(realisticNode(i))
		}
		i := 0
		eachPod(nodes, f, func(pod *v1.Pod) {
			if change != nil {
				change(i, nodes, pod)
			}
			i++
			bound(pod)
		})
	}
}

// replicaOf returns a new pod of an application, with requests that vary.
func replicaOf(app, i int) *v1.Pod {
	pod := realisticPod(app*10, "", 1000+int64(i*37%2000), 2048+int64(i*53%6000))
	pod.Name, pod.UID, pod.CreationTimestamp = "", "", metav1.Time{}
	return pod
}

func selecting(key, value string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}
}

const noisyLabel = "example.com/noisy"

// keepApart gives a pod anti-affinity to its own replicas, and to the pods that are noisy in one way.
func keepApart(pod *v1.Pod, noise int) {
	replicas, noisy := selecting(appLabel, pod.Labels[appLabel]), selecting(noisyLabel, fmt.Sprint(noise))
	fittest.Repelling(
		v1.PodAffinityTerm{TopologyKey: v1.LabelHostname, LabelSelector: replicas},
		v1.PodAffinityTerm{TopologyKey: v1.LabelHostname, LabelSelector: noisy, NamespaceSelector: &metav1.LabelSelector{}},
	)(pod)
}

func roomIn(has func(node int) bool) fill {
	return func(node int) (int64, int64) {
		if has(node) {
			return halfFull(node)
		}
		return halfAndHalf(node)
	}
}

var admitCases = []admitCase{
	{name: "claims", probes: 256, ours: "lack cpu", theirs: "Insufficient cpu",
		probe: func(i int) *v1.Pod { return replicaOf(i, i) },
		build: func(nodes int, node func(*v1.Node), bound, queued func(*v1.Pod)) {
			every := (nodes + 19_999) / 20_000 // the index keeps no more holds
			filled(func(i int) (int64, int64) {
				if i%every == 0 {
					return 400 + int64(i%27), 1000
				}
				return 501 + int64(i%33), 1000
			}, nil)(nodes, node, bound, nil)
			for i := 0; i < nodes; i += every {
				queued(realisticPod(nodes*podsOnEachNode+i, nameOfNode(i), 3100, 4096))
			}
		}},
	{name: "mixed", probes: 256, ours: "lack", theirs: "Insufficient", build: packTrace,
		probe: func(i int) *v1.Pod { return tracePods.at(i).pod(replicaOf(i, i)) }},
	// Every third application has four of its ten replicas in the first zone, which alone has room.
	{name: "spread", probes: 256, ours: "its spread over", theirs: "topology spread",
		build: filled(roomIn(func(node int) bool { return node%3 == 0 }), nil),
		probe: func(i int) *v1.Pod {
			pod := replicaOf(i%166*3, i)
			pod.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{TopologyKey: v1.LabelTopologyZone, MaxSkew: 1,
				WhenUnsatisfiable: v1.DoNotSchedule, LabelSelector: selecting(appLabel, pod.Labels[appLabel])}}
			return pod
		}},
	// Each node has three pods with anti-affinity, and half the nodes have room. A probe has it too, and is noisy.
	{name: "antiaffinity", probes: 256, ours: "other pods' anti-affinity", theirs: "existing pods anti-affinity",
		build: filled(roomIn(func(node int) bool { return node%4 < 2 }), func(i, nodes int, pod *v1.Pod) {
			if layer := i / nodes; layer%10 == 0 {
				keepApart(pod, layer/10)
			}
		}),
		probe: func(i int) *v1.Pod {
			pod := replicaOf(i, i)
			keepApart(pod, 0)
			pod.Labels[noisyLabel] = fmt.Sprint(1 + i%2)
			return pod
		}},
	// Four times as many selectors as are cached, so every one is new. Each allows a third of the nodes.
	{name: "selectors", probes: 4096, ours: "do not match the node selector", theirs: "node affinity",
		build: filled(halfAndHalf, nil),
		probe: func(i int) *v1.Pod {
			pod := replicaOf(i, i)
			requireZoneWithout(pod, i%3, i)
			return pod
		}},
	{name: "volumes", probes: volumeProbes, ours: "the attach limit of", theirs: "exceed max volume count",
		storage: disksAtTheLimit,
		build: filled(roomIn(isEven), func(i, nodes int, pod *v1.Pod) {
			if hasDisk(i, nodes) {
				mountDisk(pod, i)
			}
		}),
		probe: func(i int) *v1.Pod {
			pod := replicaOf(i, i)
			mountDisk(pod, -1-i)
			return pod
		}},
	{name: "pools", probes: 256, pools: 10, probe: func(i int) *v1.Pod { return replicaOf(i, i) },
		build: func(nodes int, node func(*v1.Node), bound, _ func(*v1.Pod)) {
			for i := range nodes {
				node(pooledNode(i))
			}
			eachPod(nodes, halfFull, bound)
		}},
}

func (c *admitCase) newProbes() []*v1.Pod {
	probes := make([]*v1.Pod, c.probes)
	for i := range probes {
		probes[i] = c.probe(i)
	}
	return probes
}

func (c *admitCase) objects(nodes int) []k8sruntime.Object {
	if c.storage == nil {
		return nil
	}
	return c.storage(nodes)
}

// ourAdmit makes the engine's calls of cluster.State.Admit.
func (c *admitCase) ourAdmit(nodes int) func(*testing.B) {
	now := time.Now() // it stands still, so that the holds last
	state := sync.OnceValue(func() *cluster.State {
		state := cluster.New(cluster.Options{Settings: settingsWithPools(c.pools), Now: func() time.Time { return now }})
		c.build(nodes, state.SetNode, state.SetPod, func(pod *v1.Pod) {
			pod.Spec.NodeName, pod.Status = "", v1.PodStatus{}
			state.SetPod(pod)
		})
		for _, object := range c.objects(nodes) {
			state.Room.Fit.SetStorage(object)
		}
		state.Room.Fit.StorageListed(fit.CSINodes)
		return state
	})
	return func(b *testing.B) {
		index, probes, changing := state().Room, c.newProbes(), realisticNode(0)
		for _, probe := range probes { // from here on, each selector of pods has been seen before
			index.First.Explain(policy.NewPod(probe).Request)
		}
		runtime.GC()
		b.ReportAllocs()
		for i := 0; b.Loop(); i++ {
			if c.churns {
				index.DeleteNode(changing.Name)
				index.SetNode(changing, 0, now)
			}
			pod := policy.NewPod(probes[i%len(probes)])
			index.Expire(now)
			if c.pools > 0 {
				request := pod.Room.InOrder(fit.Order{First: fit.PoolsBefore(c.pools)})
				answer := index.Ask(request, now)
				index.HoldAdmitted(request, "token", answer.Offer, now)
				if rank, _ := index.First.PoolOf(answer.Offer.Node); answer.Verdict != fit.Fits || rank != c.pools-1 {
					b.Fatalf("probe %d: %v in pool %d", i, answer.Verdict, rank)
				}
				now = now.Add(timing.UnseenRoom / 100) // a hundred holds last at a time
				continue
			}
			answer := index.Ask(pod.Room, now)
			why := index.First.Explain(pod.Request).String()
			index.HoldAdmitted(pod.Room, "token", answer.Offer, now)
			if answer.Verdict != fit.NoFit || !strings.Contains(why, c.ours) {
				b.Fatalf("probe %d: %v: %s", i, answer.Verdict, why)
			}
		}
	}
}

func (c *admitCase) theirAdmit(parent *testing.B) func(*testing.B) {
	ctx := klog.NewContext(parent.Context(), logr.Discard())
	scheduler := sync.OnceValues(func() (*schedtest.Scheduler, error) {
		profiles, err := schedtest.Config("..")
		if err != nil {
			return nil, err
		}
		s, err := schedtest.New(ctx, profiles, c.objects(largestCluster)...)
		if err != nil {
			return nil, err
		}
		add := func(pod *v1.Pod) { err = errors.Join(err, s.Cache.AddPod(logr.Discard(), pod)) }
		c.build(largestCluster, func(node *v1.Node) { s.Cache.AddNode(logr.Discard(), node) }, add, add)
		return s, errors.Join(err, s.Refresh(ctx))
	})
	return func(b *testing.B) {
		s, err := scheduler()
		check(b, err)
		probes := c.newProbes()
		runtime.GC()
		b.ReportAllocs()
		for i := 0; b.Loop(); i++ {
			_, _, err := s.Choose(ctx, s.Stock, probes[i%len(probes)])
			_, noFit := errors.AsType[*framework.FitError](err)
			if noFit != (c.pools == 0) || err != nil && !strings.Contains(err.Error(), c.theirs) {
				b.Fatalf("probe %d: %v", i, err)
			}
		}
	}
}

// BenchmarkAdmit goes from a Pod to a verdict and its reason. The peer is the scheduler's PreFilter and Filter plugins,
// with its own parallelism, and the message that it makes of them.
func BenchmarkAdmit(b *testing.B) {
	churn := admitCases[slices.IndexFunc(admitCases, func(c admitCase) bool { return c.name == "antiaffinity" })]
	churn.name, churn.churns = "churn", true
	for _, c := range append(admitCases, churn) {
		b.Run("case="+c.name, func(b *testing.B) {
			b.Run("impl=spillway", c.ourAdmit(largestCluster))
			b.Run("impl=upstream", c.theirAdmit(b))
		})
	}
}

// BenchmarkGrowth is our side of BenchmarkAdmit, beside itself on ten times the nodes and pods.
func BenchmarkGrowth(b *testing.B) {
	for _, c := range admitCases {
		for _, nodes := range []int{largestCluster, 10 * largestCluster} {
			b.Run(fmt.Sprintf("case=%s/nodes=%d/impl=spillway", c.name, nodes), c.ourAdmit(nodes))
		}
	}
}
