package explain

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// landed counts what a pod costs if it is on a virtual node, and notes what that node's provider makes of it.
func (r *run) landed(pod *v1.Pod) {
	v := r.state.Fleet().Node(pod.Spec.NodeName)
	if v == nil || workload.IsDaemon(pod) {
		return
	}
	if v.Priced() {
		r.priced, r.cost = r.priced+1, quantity.Add(r.cost, policy.NewPod(pod).CostOn(v))
	}
	if slices.Contains(r.noted, v) {
		return
	}
	r.noted = append(r.noted, v)
	for _, note := range policy.ProviderNotes(policy.NewPod(pod), new(r.state.Facts(pod.Namespace)), v) {
		r.note("the provider (%s) %s", v.Preset.Name, note)
	}
	if slices.Contains(v.Limits.Denied, provider.Service) && !r.knownKinds.Has("Service") {
		r.note("uncertain: the cluster's Services are not at hand, and one that selects it would keep it off %s",
			v.Preset.Name)
	}
}

func (r *run) finishCost() {
	if r.priced == 0 {
		return
	}
	r.result.CostPerHour = new(quantity.Money(r.cost))
	if n := r.result.Virtual - r.priced; n > 0 {
		r.note("the cost leaves out %s on virtual nodes with no price", term.Count(n, "replica"))
	}
}
