package policy

import (
	"fmt"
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

// Steer adds node affinity to a Spill's patch, which the API server allows only while the pod is being created.
// It prefers real nodes. If the tolerations open other virtual nodes, it also prefers the target to them, and
// rules out those where the pod must not land.
func (d *Decision) Steer(p *jsonpatch.Patch, pod *v1.Pod, fleet *Fleet) {
	terms := []v1.PreferredSchedulingTerm{fleet.realFirst}
	var others []string
	for _, v := range fleet.Nodes {
		if d.shared && v.Target != d.Target {
			others = append(others, v.Node.Name)
		}
	}
	if len(others) > 0 { // real nodes match this term too, so it takes nothing from their lead
		terms = append(terms, v1.PreferredSchedulingTerm{Weight: 50, Preference: v1.NodeSelectorTerm{MatchFields: notNamed(others)}})
	}
	addAffinity(p, pod, terms, d.avoid)
}

// Avoid returns a patch that keeps a pod which is being created off some nodes.
func Avoid(pod *v1.Pod, nodes []string) jsonpatch.Patch {
	var p jsonpatch.Patch
	if len(nodes) > 0 {
		addAffinity(&p, pod, nil, nodes)
	}
	return p
}

// notNamed needs a requirement for each name, since one on a field takes a single value.
func notNamed(nodes []string) []v1.NodeSelectorRequirement {
	var list []v1.NodeSelectorRequirement
	for _, name := range nodes {
		list = append(list, notIn(metav1.ObjectNameField, name))
	}
	return list
}

func addAffinity(p *jsonpatch.Patch, pod *v1.Pod, preferred []v1.PreferredSchedulingTerm, avoid []string) {
	const path, required = "/spec/affinity/nodeAffinity", "/requiredDuringSchedulingIgnoredDuringExecution"
	added := &v1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: preferred}
	if len(avoid) > 0 {
		added.RequiredDuringSchedulingIgnoredDuringExecution = &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchFields: notNamed(avoid)}}}
	}
	if pod.Spec.Affinity == nil {
		p.Add("/spec/affinity", &v1.Affinity{NodeAffinity: added})
		return
	}
	own := pod.Spec.Affinity.NodeAffinity
	if own == nil {
		p.Add(path, added)
		return
	}
	has := own.PreferredDuringSchedulingIgnoredDuringExecution
	jsonpatch.Append(p, path+"/preferredDuringSchedulingIgnoredDuringExecution", len(has), slices.DeleteFunc(preferred, func(t v1.PreferredSchedulingTerm) bool {
		return slices.ContainsFunc(has, func(o v1.PreferredSchedulingTerm) bool { return equality.Semantic.DeepEqual(o, t) })
	}))
	if own.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		if len(avoid) > 0 {
			p.Add(path+required, added.RequiredDuringSchedulingIgnoredDuringExecution)
		}
		return
	}
	// Terms are alternatives, so each must be narrowed. An empty one matches no node, and must stay so.
	for i, term := range own.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		if len(term.MatchExpressions)+len(term.MatchFields) > 0 {
			jsonpatch.Append(p, fmt.Sprintf("%s%s/nodeSelectorTerms/%d/matchFields", path, required, i), len(term.MatchFields), notNamed(avoid))
		}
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
