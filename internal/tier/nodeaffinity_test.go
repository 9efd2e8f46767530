package tier

import (
	"slices"
	"strconv"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// Every way to label three virtual nodes and to avoid some of them is tried, against the scheduler's own matching.
func TestRulingOutNodesChangesNothingForTheRest(t *testing.T) {
	list := listOf(t, "{name: a, nodeSelector: 'edge,pool'}, {name: b, preset: generic}, {name: c, preset: liqo}")
	kinds := []string{anyKubelet, anyKubelet + ",pool=a", anyKubelet + ",pool=b", liqoNode + ",pool=a", "edge=1,pool=a"}
	realNodes := []*v1.Node{readyNode(t, "bare", ""), readyNode(t, "alike", "pool=a"), readyNode(t, "old", "old=1")}
	own := &v1.Pod{Spec: v1.PodSpec{Affinity: &v1.Affinity{NodeAffinity: &v1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{
			{MatchExpressions: []v1.NodeSelectorRequirement{{Key: "old", Operator: v1.NodeSelectorOpDoesNotExist}}}, {},
		}},
	}}}}
	n := len(kinds)
	for labelling := range n * n * n {
		chosen := []string{kinds[labelling%n], kinds[labelling/n%n], kinds[labelling/n/n]}
		var nodes []*VirtualNode
		for i, kind := range chosen {
			nodes = append(nodes, list.Classify(readyNode(t, "v"+strconv.Itoa(i), kind)))
		}
		fleet := NewFleet(list, nodes)
		for avoided := range len(nodes) + 1 {
			for _, pod := range []*v1.Pod{{}, own} {
				spilled := pod.DeepCopy()
				spilled.Spec.Affinity = WithNodeAffinity(pod, nil, RuleOut(nodes[:avoided], nodes[avoided:]))
				for i, v := range nodes {
					if allows(t, spilled, v.Node) != (i >= avoided) {
						t.Fatalf("%q, avoiding %d: wrong for node %d: %v", chosen, avoided, i, spilled.Spec.Affinity)
					}
				}
				replacement := &v1.Pod{Spec: v1.PodSpec{Affinity: fleet.OwnAffinity(spilled)}}
				changed := func(node *v1.Node) bool {
					before := allows(t, pod, node)
					return allows(t, spilled, node) != before || allows(t, replacement, node) != before
				}
				if i := slices.IndexFunc(realNodes, changed); i >= 0 {
					t.Fatalf("%q, avoiding %d: wrong for the real node %s: %v, and then %v", chosen, avoided,
						realNodes[i].Name, spilled.Spec.Affinity, replacement.Spec.Affinity)
				}
			}
		}
	}
}

func allows(t *testing.T, pod *v1.Pod, node *v1.Node) bool {
	t.Helper()
	matches, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	if err != nil {
		t.Fatal(err)
	}
	return matches
}
