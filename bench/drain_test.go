package bench

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// BenchmarkDrain has no peer. It is the decision on an eviction that needs no help, and the leader's search for pods to
// replace early while some nodes are going.
func BenchmarkDrain(b *testing.B) {
	state := newState(cluster.Options{}, halfFull)
	optIn(state)
	var pods []types.NamespacedName
	eachPod(largestCluster, halfFull, func(pod *v1.Pod) {
		state.SetTerms(workload.Terms{Of: workload.Of(pod), Wanted: 10, Surges: true})
		pods = append(pods, workload.PodKey(pod))
	})
	b.Run("case=review/impl=spillway", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			if d := state.Evict(cluster.EvictionRequest{Pod: pods[i%len(pods)], DryRun: true}); d.Why.Kind != blocker.Spared {
				b.Fatal(d.Why)
			}
		}
	})
	for name, going := range map[string]int{"one-node": 1, "100-nodes": 100} {
		b.Run("case="+name+"/impl=spillway", func(b *testing.B) {
			for i := range 100 {
				node := realisticNode(i * 50)
				if i < going {
					node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: "karpenter.sh/disrupted"})
				}
				state.SetNode(node)
			}
			for b.Loop() {
				if marks := state.Unmarked(); len(marks) > 0 {
					b.Fatal(marks)
				}
			}
		})
	}
}
