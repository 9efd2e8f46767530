package audit

import (
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// LowPlaceholder is a workload whose priority is below Cluster Autoscaler's default cutoff, so it gets no node added.
type LowPlaceholder struct {
	workload.Workload
	Class    string `json:"priorityClassName"`
	Priority int32  `json:"priority"`
}

// findAutoscalerTraps finds what keeps Cluster Autoscaler from adding nodes.
func (a *auditor) findAutoscalerTraps(users []*user) {
	// It leaves a node out of its limits on cores and memory by this label alone.
	for _, v := range a.state.Fleet().Nodes {
		if v.Node.Labels["type"] != "virtual-kubelet" {
			a.report.CountedVirtualNodes = append(a.report.CountedVirtualNodes, v.Node.Name)
		}
	}
	for _, u := range users {
		if priority := *u.pod.Spec.Priority; priority < policy.ShadowPriority {
			a.report.LowPlaceholders = append(a.report.LowPlaceholders, LowPlaceholder{u.Workload, u.class, priority})
		}
	}
}
