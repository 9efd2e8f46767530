package tier

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"pgregory.net/rapid"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
)

func labelled(labels map[string]string) *v1.Node {
	return &v1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}}
}

func TestThePresetKnowsEachCloudsSpotNodes(t *testing.T) {
	pools := NewPools([]config.Pool{{Name: "spot", Preset: "spot"}})
	for label, want := range map[string]string{
		"karpenter.sh/capacity-type=spot": "spot", "karpenter.sh/capacity-type=reserved": OtherPool,
		"eks.amazonaws.com/capacityType=SPOT": "spot", "eks.amazonaws.com/capacityType=ON_DEMAND": OtherPool,
		"cloud.google.com/gke-spot=true": "spot", "cloud.google.com/gke-preemptible=true": "spot",
		"kubernetes.azure.com/priority=spot": "spot", "kubernetes.azure.com/priority=regular": OtherPool,
		"kubernetes.azure.com/scalesetpriority=spot": "spot", "oci.oraclecloud.com/oke-is-preemptible=true": "spot",
		"node.alibabacloud.com/spot-strategy=SpotAsPriceGo": "spot", "node.alibabacloud.com/spot-strategy=NoSpot": OtherPool,
	} {
		if got := pools.Of(labelled(toMap([]string{label}))); got.Name != want || got.Interruptible != (want == "spot") {
			t.Errorf("%s: got %+v, want %s", label, got, want)
		}
	}
}

const gkeSpot = "cloud.google.com/gke-spot"

// drawPools returns pools that have seen every node, and those nodes.
func drawPools(t *rapid.T) (pools Pools, nodes []*v1.Node) {
	spec := rapid.Custom(func(t *rapid.T) config.Pool {
		selectors := []string{"a=1", "a!=1", "a in (1,2)", "b", "!b", "a=2,b=1", "a notin (2),b!=2", gkeSpot + "=true"}
		if rapid.Bool().Draw(t, "preset") {
			return config.Pool{Preset: "spot", NodeSelector: rapid.SampledFrom(append(selectors, "")).Draw(t, "and")}
		}
		return config.Pool{NodeSelector: rapid.SampledFrom(selectors).Draw(t, "selector")}
	})
	pools = NewPools(rapid.SliceOfN(spec, 1, 4).Draw(t, "pools"))
	for i := range 3 * 3 * 3 {
		pairs := []string{
			[]string{"x=", "a=1", "a=2"}[i%3], []string{"x=", "b=1", "b=2"}[i/3%3],
			[]string{"x=", gkeSpot + "=true", "karpenter.sh/capacity-type=spot"}[i/9],
		}
		nodes = append(nodes, labelled(toMap(pairs)))
		pools, _ = pools.Seeing(nodes[i])
	}
	return pools, nodes
}

func selects(pod *v1.Pod, node *v1.Node) bool {
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return matches
}

func drawOwnAffinity(t *rapid.T) *v1.Pod {
	in := func(key, value string) v1.NodeSelectorTerm {
		return v1.NodeSelectorTerm{MatchExpressions: requirements{{Key: key, Operator: "In", Values: []string{value}}}}
	}
	terms := rapid.SampledFrom([][]v1.NodeSelectorTerm{nil, {in("a", "1")}, {in("a", "2"), in(gkeSpot, "true")}})
	pod := &v1.Pod{Spec: v1.PodSpec{Affinity: &v1.Affinity{NodeAffinity: &v1.NodeAffinity{}}}}
	pod.Spec.Affinity = WithNodeAffinity(pod, []v1.PreferredSchedulingTerm{{Weight: 5, Preference: in("zone", "a")}},
		terms.Draw(t, "own"))
	return pod
}

func TestAPodIsKeptToJustItsPoolsAndCanBeFreedAgain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pools, nodes := drawPools(t)
		among := fit.Pools(rapid.Uint32Range(1, uint32(pools.All())-1).Draw(t, "among"))
		own, terms := drawOwnAffinity(t), pools.Terms(among)
		if terms == nil {
			t.Skip("no node can be in those")
		}
		kept := &v1.Pod{Spec: v1.PodSpec{Affinity: KeptTo(own, terms)}}
		for _, node := range nodes {
			if want := selects(own, node) && among.Has(pools.Of(node).Rank); selects(kept, node) != want {
				t.Fatalf("%v, in the pool %d: want %t of %v", node.Labels, pools.Of(node).Rank, want, kept.Spec.Affinity)
			}
		}
		for _, pod := range []*v1.Pod{kept, {Spec: v1.PodSpec{Affinity: Preferring(own, terms)}}} {
			if diff := cmp.Diff(own.Spec.Affinity, Without(names.AddedForPools, pod), cmpopts.EquateEmpty()); diff != "" {
				t.Fatal(diff)
			}
		}
	})
}

func TestNoPoolIsRuledOutThatAPodSelects(t *testing.T) {
	ruledOut := 0
	rapid.Check(t, func(t *rapid.T) {
		pools, nodes := drawPools(t)
		pod := drawOwnAffinity(t)
		selected := pools.SelectedBy(pod)
		for _, node := range nodes {
			if selects(pod, node) && !selected.Has(pools.Of(node).Rank) {
				t.Fatalf("%v is selected, and its pool is not among %b", node.Labels, selected)
			}
		}
		if selected != pools.All() {
			ruledOut++
		}
	})
	if ruledOut == 0 {
		t.Error("no pool was ever ruled out")
	}
}

// A tenant can write the brackets too. What another webhook adds falls outside them.
func TestWhatOthersAddIsNotTakenOut(t *testing.T) {
	isolation := v1.NodeSelectorRequirement{Key: "tenant", Operator: "In", Values: []string{"a"}}
	key := names.AddedForPools
	for _, forged := range []requirements{{bracket(key)}, {bracket(key), bracket(key)}} {
		for _, all := range []requirements{append(requirements{isolation}, forged...), append(forged, isolation)} {
			pod := &v1.Pod{}
			pod.Spec.Affinity = WithNodeAffinity(pod, nil, []v1.NodeSelectorTerm{{MatchExpressions: all}})
			pod.Spec.Affinity = Without(key, pod)
			if selects(pod, labelled(nil)) {
				t.Errorf("%v has lost its isolation", all)
			}
		}
	}
}
