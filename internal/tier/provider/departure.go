package provider

import v1 "k8s.io/api/core/v1"

// Departure is what a node shows of being about to go.
type Departure uint8

// The departures, in the order of urgency.
const (
	Stays Departure = iota
	// Cordoned nodes may be drained, or may be kept.
	Cordoned
	// Removed nodes are to be drained by something that waits for its evictions.
	Removed
	// Taken nodes go soon, whatever becomes of their pods.
	Taken
)

// Going reports whether more than a cordon says so.
func (d Departure) Going() bool { return d >= Removed }

const karpenterDisrupted = "karpenter.sh/disrupted"

var departureTaints = map[string]Departure{
	karpenterDisrupted:               Removed,
	"ToBeDeletedByClusterAutoscaler": Removed,
	// These two may come days ahead, or be followed by nothing.
	"aws-node-termination-handler/scheduled-maintenance":     Removed,
	"aws-node-termination-handler/rebalance-recommendation":  Removed,
	"aws-node-termination-handler/spot-itn":                  Taken,
	"aws-node-termination-handler/asg-lifecycle-termination": Taken,
	"cloud.google.com/impending-node-termination":            Taken,
	"remediator.kubernetes.azure.com/unschedulable":          Taken,
	v1.TaintNodeOutOfService:                                 Taken,
}

// DepartureOf takes what the node's previous version showed.
func DepartureOf(node *v1.Node, last Departure) Departure {
	d, disrupted := Stays, false
	if node.Spec.Unschedulable {
		d = Cordoned
	}
	for _, t := range node.Spec.Taints {
		d, disrupted = max(d, departureTaints[t.Key]), disrupted || t.Key == karpenterDisrupted
	}
	if node.DeletionTimestamp == nil {
		return d
	}
	// Karpenter taints a node that it chooses to remove, and then deletes it. At an interruption it deletes it first.
	// Nothing else on the node tells the two apart, so a replica that starts later takes both for a removal.
	if last == Taken || !disrupted && node.Labels[karpenterCapacity] == "spot" {
		return Taken
	}
	return max(d, Removed)
}
