package audit

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// BlockingBudget is a PodDisruptionBudget that blocks every drain of a workload's pods, and why Spillway cannot help.
type BlockingBudget struct {
	workload.Workload
	Budget string         `json:"budget"`
	Reason blocker.Reason `json:"reason"`
	Detail string         `json:"detail"`
}

// drainedPod is what budgets tell pods apart by, so a Deployment's replicas are one. Budgets may be read after pods.
type drainedPod struct {
	workload workload.Workload
	labels   string
}

// addDrained leaves out the pods that a drain does not evict.
func (a *auditor) addDrained(pod *v1.Pod) {
	if pod.Status.Phase == v1.PodRunning && !workload.IsDaemon(pod) && !workload.IsMirror(pod) {
		a.drained.Insert(drainedPod{workload.Of(pod), labels.Set(pod.Labels).String()})
	}
}

func (a *auditor) findBlockingBudgets() {
	found := sets.New[BlockingBudget]()
	for pod := range a.drained {
		set, _ := labels.ConvertSelectorToLabelsMap(pod.labels) // the API server has checked them
		f := a.state.EvictionFacts(room.ReadyPod{
			Key: types.NamespacedName{Namespace: pod.workload.Namespace}, Workload: pod.workload, Labels: set,
		})
		if why := policy.BlocksDrains(f); why.Blocks() {
			found.Insert(BlockingBudget{pod.workload, f.Budgets[0].Name, why.Kind.Reason(), why.String()})
		}
	}
	a.report.BlockingBudgets = slices.SortedFunc(maps.Keys(found), func(x, y BlockingBudget) int {
		return cmp.Or(x.Compare(y.Workload), cmp.Compare(x.Budget, y.Budget), cmp.Compare(x.Detail, y.Detail))
	})
}
