package audit

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/template"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// examples holds a pod for each workload that has a trait. A template goes before a running pod, since it may be cured.
type examples struct {
	has func(*v1.Pod) bool
	// pods has nil for a workload whose template lacks the trait.
	pods map[workload.Workload]*v1.Pod
}

func newExamples(has func(*v1.Pod) bool) examples {
	return examples{has, map[workload.Workload]*v1.Pod{}}
}

func (e examples) add(obj manifest.Object) {
	if pod, ok := obj.(*v1.Pod); ok {
		key := workload.Of(pod)
		if _, known := e.pods[key]; !known && e.has(pod) && !fit.Finished(pod) {
			e.pods[key] = pod
		}
	} else if w := template.Of(obj); w != nil && (len(workload.Owners(obj)) == 0 || w.Kind == template.DaemonSet) {
		e.pods[w.Workload] = w.NewPod()
		if !e.has(e.pods[w.Workload]) {
			e.pods[w.Workload] = nil
		}
	}
}

func (e examples) all(yield func(workload.Workload, *v1.Pod) bool) {
	for _, key := range slices.SortedFunc(maps.Keys(e.pods), workload.Workload.Compare) {
		if pod := e.pods[key]; pod != nil && !yield(key, pod) {
			return
		}
	}
}
