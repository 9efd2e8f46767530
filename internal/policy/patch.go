package policy

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/jsonpatch"
	"github.com/spillway-k8s/spillway/internal/names"
)

// Patch returns the changes that carry out a Spill, with why as the pod's reason. They only add.
func (d *Decision) Patch(pod *v1.Pod, why string) jsonpatch.Patch {
	var p jsonpatch.Patch
	jsonpatch.Append(&p, "/spec/tolerations", len(pod.Spec.Tolerations), d.Tolerations)
	p.SetKeys("/metadata/labels", pod.Labels, absent(pod.Labels, d.Target.labels)...)
	p.SetKeys("/metadata/annotations", pod.Annotations, append(absent(pod.Annotations, d.Target.annotations),
		jsonpatch.Entry{Key: names.Reason, Value: why}, jsonpatch.Entry{Key: names.Target, Value: d.Target.Name})...)
	return p
}

func absent(current map[string]string, entries []jsonpatch.Entry) []jsonpatch.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e jsonpatch.Entry) bool { _, ok := current[e.Key]; return ok })
}

// Prefer adds a preference for real nodes to a Spill's patch, and a lesser one for the target if its
// tolerations open other virtual nodes. The API server allows that only while the pod is being created.
func (d *Decision) Prefer(p *jsonpatch.Patch, pod *v1.Pod, fleet *Fleet) {
	terms := []v1.PreferredSchedulingTerm{fleet.realFirst}
	if d.shared {
		// Real nodes match this term too, so it takes nothing from their lead.
		term := v1.PreferredSchedulingTerm{Weight: 50}
		for _, v := range fleet.Nodes {
			if v.Target != d.Target {
				term.Preference.MatchFields = append(term.Preference.MatchFields, notIn(metav1.ObjectNameField, v.Node.Name))
			}
		}
		terms = append(terms, term)
	}
	added := &v1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: terms}
	switch a := pod.Spec.Affinity; {
	case a == nil:
		p.Add("/spec/affinity", &v1.Affinity{NodeAffinity: added})
	case a.NodeAffinity == nil:
		p.Add("/spec/affinity/nodeAffinity", added)
	default:
		own := a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
		terms = slices.DeleteFunc(terms, func(t v1.PreferredSchedulingTerm) bool {
			return slices.ContainsFunc(own, func(o v1.PreferredSchedulingTerm) bool { return equality.Semantic.DeepEqual(o, t) })
		})
		jsonpatch.Append(p, "/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution", len(own), terms)
	}
}

// SchedulerFor returns the scheduler that a pod being created is routed to, or "" to leave it with its own.
func SchedulerFor(pod *v1.Pod, f *Facts) string {
	reason := Ineligible(pod, f)
	if reason != "" && reason != Gated || pod.Spec.SchedulerName != "" && pod.Spec.SchedulerName != v1.DefaultSchedulerName ||
		pod.Spec.SchedulerName == f.Burst.SchedulerName {
		return ""
	}
	return f.Burst.SchedulerName
}
