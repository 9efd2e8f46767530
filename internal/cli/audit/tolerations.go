package audit

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// BlanketToleration is a workload that a toleration with no key lets onto a virtual node.
type BlanketToleration struct {
	workload.Workload
	Node string `json:"node"`
}

func isBlanket(t v1.Toleration) bool { return t.Key == "" && t.Operator == v1.TolerationOpExists }

// hasBlanket leaves out a mirror pod, which is never scheduled.
func hasBlanket(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, isBlanket) && !workload.IsMirror(pod)
}

func (a *auditor) findBlanketTolerations() {
	fleet := a.state.Fleet()
	for key, pod := range a.blankets.all {
		p := policy.Replacement(pod, fleet)
		without := *p.Object
		without.Spec.Tolerations = slices.DeleteFunc(slices.Clone(without.Spec.Tolerations), isBlanket)
		if i := slices.IndexFunc(fleet.Nodes, func(v *tier.VirtualNode) bool {
			return v.ToleratedBy(p.Object) && p.Selects(v.Node) && !v.ToleratedBy(&without)
		}); i >= 0 {
			a.report.BlanketTolerations = append(a.report.BlanketTolerations, BlanketToleration{key, fleet.Nodes[i].Node.Name})
		}
	}
}
