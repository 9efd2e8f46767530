package bench

import (
	"fmt"
	"runtime"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
)

const poolLabel = "example.com/pool"

func optIn(state *cluster.State) {
	for i := range 250 {
		state.Namespaces.Set(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprint("team-", i), Labels: map[string]string{names.Burst: names.Enabled},
		}})
	}
}

func settingsWithPools(pools int) *config.Settings {
	settings := config.Default()
	for i := range pools {
		pool := config.Pool{Name: fmt.Sprint("pool-", i), NodeSelector: fmt.Sprint(poolLabel, "=", i)}
		if i == pools-1 {
			pool = config.Pool{Name: "last"}
		}
		settings.Burst.Pools = append(settings.Burst.Pools, pool)
	}
	return settings
}

// pooledNode has room beside halfFull's pods only if it is one of every tenth, which are the last of ten pools.
func pooledNode(i int) *v1.Node {
	node := realisticNode(i)
	node.Labels[poolLabel] = fmt.Sprint(i % 10)
	if i%10 != 9 {
		node.Status.Allocatable[v1.ResourceCPU] = resource.MustParse("7600m")
	}
	return node
}

// pooledState has a cluster whose namespaces have all opted in.
func pooledState(pools, nodes int) *cluster.State {
	state := cluster.New(cluster.Options{Settings: settingsWithPools(pools)})
	optIn(state)
	for i := range nodes {
		state.SetNode(pooledNode(i))
	}
	eachPod(nodes, halfFull, func(pod *v1.Pod) {
		pod.OwnerReferences[0].UID = types.UID(pod.OwnerReferences[0].Name)
		state.SetPod(pod.DeepCopy()) // as from a watch
	})
	return state
}

// BenchmarkPools is a whole admission where only the last of ten pools has room, beside the same nodes as one pool.
func BenchmarkPools(b *testing.B) {
	for impl, pools := range map[string]int{"spillway": 10, "one-pool": 1} {
		b.Run("case=admit/impl="+impl, func(b *testing.B) {
			state, probe := pooledState(pools, largestCluster), replicaOf(1, 1)
			runtime.GC()
			for b.Loop() {
				if d := state.Admit(policy.NewPod(probe), policy.Attempt{}); d.Pool == nil || d.Pool.Name != "last" {
					b.Fatalf("got %+v", d)
				}
			}
		})
	}
}

// BenchmarkPlanPools is one plan of moves over ten pools, with the heap that the state and the plan's memory keep.
func BenchmarkPlanPools(b *testing.B) {
	for _, nodes := range []int{largestCluster / 10, largestCluster} {
		b.Run(fmt.Sprintf("nodes=%d/impl=spillway", nodes), func(b *testing.B) {
			state := pooledState(10, nodes)
			memory := measurePlans(b, state, false)
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			b.ReportMetric(float64(stats.HeapAlloc)/mebibyte, "live-MiB")
			runtime.KeepAlive(state)
			runtime.KeepAlive(memory)
		})
	}
}
