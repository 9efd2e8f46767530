package provider

import v1 "k8s.io/api/core/v1"

// Spot is the name of the one preset for pools.
const Spot = "spot"

// The keys that a platform uses for both a label and a taint.
const (
	gkeSpot        = "cloud.google.com/gke-spot"
	gkePreemptible = "cloud.google.com/gke-preemptible"
	aksPriority    = "kubernetes.azure.com/scalesetpriority"
	okePreemptible = "oci.oraclecloud.com/oke-is-preemptible"
)

const karpenterCapacity = "karpenter.sh/capacity-type"

// SpotLabels has one that every spot node of the large clouds meets. Karpenter's is first, since it tries them in turn.
var SpotLabels = []v1.NodeSelectorRequirement{
	labelIn(karpenterCapacity, "spot"),
	labelIn("eks.amazonaws.com/capacityType", "SPOT"),
	labelIn(gkeSpot, "true"),
	labelIn(gkePreemptible, "true"),
	labelIn("kubernetes.azure.com/priority", "spot"),
	labelIn(aksPriority, "spot"),
	labelIn(okePreemptible, "true"),
	labelIn("node.alibabacloud.com/spot-strategy", "SpotAsPriceGo", "SpotWithPriceLimit"), // others have NoSpot
}

// Prepaid is a kind of node that is paid for whether it runs or not.
type Prepaid struct{ Name, Key, Value string }

// PrepaidKinds has a site's own machines on EKS, and capacity reservations under Karpenter.
var PrepaidKinds = []Prepaid{
	{"own", "eks.amazonaws.com/compute-type", "hybrid"},
	{"reserved", karpenterCapacity, "reserved"},
}

// Has reports whether a node is of the kind.
func (k Prepaid) Has(node *v1.Node) bool { return node.Labels[k.Key] == k.Value }

// SpotTolerations are for the taints that those clouds give them. Each key is among the labels'.
var SpotTolerations = []v1.Toleration{
	{Key: gkeSpot, Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoSchedule},
	{Key: gkePreemptible, Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoSchedule},
	{Key: aksPriority, Operator: v1.TolerationOpEqual, Value: "spot", Effect: v1.TaintEffectNoSchedule},
	{Key: okePreemptible, Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoSchedule},
}

func labelIn(key string, values ...string) v1.NodeSelectorRequirement {
	return v1.NodeSelectorRequirement{Key: key, Operator: v1.NodeSelectorOpIn, Values: values}
}
