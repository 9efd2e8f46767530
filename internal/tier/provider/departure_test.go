package provider

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestDepartureOf(t *testing.T) {
	// Each word is a change to the node, in order. Any but the first three is a taint.
	for changes, want := range map[string]Departure{
		"cordon":                                                Cordoned,
		"DeletionCandidateOfClusterAutoscaler":                  Stays,
		"ToBeDeletedByClusterAutoscaler cordon":                 Removed,
		"aws-node-termination-handler/rebalance-recommendation": Removed,
		"cordon aws-node-termination-handler/spot-itn":          Taken,
		"cloud.google.com/impending-node-termination":           Taken,
		"remediator.kubernetes.azure.com/unschedulable":         Taken,
		"spot karpenter.sh/disrupted delete":                    Removed,
		"spot delete karpenter.sh/disrupted":                    Taken,
		"delete karpenter.sh/disrupted":                         Removed,
	} {
		node, got := &v1.Node{}, Stays
		for change := range strings.FieldsSeq(changes) {
			switch change {
			case "cordon":
				node.Spec.Unschedulable = true
			case "spot":
				node.Labels = map[string]string{karpenterCapacity: "spot"}
			case "delete":
				node.DeletionTimestamp = &metav1.Time{}
			default:
				node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: change})
			}
			got = DepartureOf(node, got)
		}
		if got != want {
			t.Errorf("%s: got %d, want %d", changes, got, want)
		}
	}
}
