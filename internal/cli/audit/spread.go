package audit

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/workload"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// DistortedSpread is a workload whose required spread counts a virtual node as a domain of its own.
type DistortedSpread struct {
	policy.Workload
	TopologyKey string `json:"topologyKey"`
	Node        string `json:"node"`
}

// spreads holds a pod for each workload that has a spread. A template goes before a running pod, since it may be cured.
type spreads map[policy.Workload]*v1.Pod

func (s spreads) add(obj manifest.Object) {
	if pod, ok := obj.(*v1.Pod); ok {
		key := policy.WorkloadOf(pod)
		if _, known := s[key]; !known && len(pod.Spec.TopologySpreadConstraints) > 0 && !capacity.Finished(pod) && !policy.IsDaemon(pod) {
			s[key] = pod
		}
	} else if w := workload.Of(obj); w != nil && w.Kind != workload.DaemonSet && len(policy.Owners(obj)) == 0 {
		if s[w.Workload] = w.NewPod(); len(s[w.Workload].Spec.TopologySpreadConstraints) == 0 {
			s[w.Workload] = nil
		}
	}
}

func (a *auditor) findDistortedSpreads() {
	for _, key := range slices.SortedFunc(maps.Keys(a.spreads), policy.Workload.Compare) {
		if pod := a.spreads[key]; pod != nil {
			if d, ok := a.state.Index.Distortion(policy.Replacement(pod, a.state.Fleet()).Request); ok {
				a.report.DistortedSpreads = append(a.report.DistortedSpreads, DistortedSpread{key, d.TopologyKey, d.Node})
			}
		}
	}
}
