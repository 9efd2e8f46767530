package audit

import (
	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// DistortedSpread is a workload whose required spread counts a virtual node as a domain of its own.
type DistortedSpread struct {
	workload.Workload
	TopologyKey string `json:"topologyKey"`
	Node        string `json:"node"`
}

// hasSpread leaves out a DaemonSet's pod, which has its node.
func hasSpread(pod *v1.Pod) bool {
	return len(pod.Spec.TopologySpreadConstraints) > 0 && !workload.IsDaemon(pod)
}

func (a *auditor) findDistortedSpreads() {
	for key, pod := range a.spreads.all {
		if d, ok := a.state.Room.First.Distortion(policy.Replacement(pod, a.state.Fleet()).Request); ok {
			a.report.DistortedSpreads = append(a.report.DistortedSpreads, DistortedSpread{key, d.TopologyKey, d.Node})
		}
	}
}
