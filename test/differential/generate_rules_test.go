package differential

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/spillway-k8s/spillway/internal/testing/upstream"
)

// These generators keep resources and taints simple, so that spreads and affinities decide.

var namespaceNames = []string{"a", "b", "c"}

func stored(t *rapid.T, pod *v1.Pod) *v1.Pod {
	pod, err := upstream.Stored(t.Context(), pod)
	if err != nil {
		t.Fatal(err)
	}
	return pod
}

func drawTopologyNode(t *rapid.T, name string) *v1.Node {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: drawLabels(t, 1)}}
	node.Status.Allocatable = v1.ResourceList{v1.ResourcePods: resource.MustParse(oneOf(t, "110", "110", "2"))}
	node.Status.DeclaredFeatures = oneOf(t, []string{"Other"}, []string{"RestartAllContainersOnContainerExits"})
	node.Spec.Unschedulable = rarely(t, 10)
	if !rarely(t, 10) {
		node.Labels[v1.LabelHostname] = name
	}
	if rarely(t, 4) {
		node.Labels[virtualLabel] = "true"
	}
	if rarely(t, 4) {
		node.Spec.Taints = []v1.Taint{{Key: "a", Effect: drawEffect(t)}}
	}
	return node
}

func drawPodLabels(t *rapid.T) map[string]string {
	labels := map[string]string{"app": oneOf(t, "web", "web", "db")}
	if !rarely(t, 3) {
		labels["hash"] = oneOf(t, "1", "2", "")
	}
	return labels
}

func drawSelector(t *rapid.T) *metav1.LabelSelector {
	with := func(op metav1.LabelSelectorOperator, values ...string) *metav1.LabelSelector {
		app := metav1.LabelSelectorRequirement{Key: "app", Operator: op, Values: values}
		return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{app}}
	}
	web := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	emptyHash := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db", "hash": ""}}
	return oneOf(t, web, with(metav1.LabelSelectorOpIn, "web", "db", "web"), with(metav1.LabelSelectorOpNotIn, "web"),
		with(metav1.LabelSelectorOpExists), emptyHash, &metav1.LabelSelector{}, nil)
}

func drawTopologyKey(t *rapid.T) string { return oneOf(t, "zone", v1.LabelHostname, "size") }

func drawAffinityTerm(t *rapid.T) v1.PodAffinityTerm {
	term := v1.PodAffinityTerm{TopologyKey: drawTopologyKey(t), LabelSelector: drawSelector(t)}
	if rarely(t, 3) {
		term.Namespaces = several(t, 2, func(t *rapid.T) string { return oneOf(t, namespaceNames...) })
	}
	if rarely(t, 3) {
		term.NamespaceSelector = drawSelector(t)
	}
	switch oneOf(t, "", "", "match", "mismatch") {
	case "match":
		term.MatchLabelKeys = []string{"hash"}
	case "mismatch":
		term.MismatchLabelKeys = []string{"hash"}
	}
	return term
}

func drawSpread(t *rapid.T) v1.TopologySpreadConstraint {
	policy := func() *v1.NodeInclusionPolicy {
		return oneOf(t, nil, new(v1.NodeInclusionPolicyHonor), new(v1.NodeInclusionPolicyIgnore))
	}
	return v1.TopologySpreadConstraint{
		TopologyKey:        drawTopologyKey(t),
		MaxSkew:            oneOf[int32](t, 1, 1, 2),
		LabelSelector:      drawSelector(t),
		WhenUnsatisfiable:  oneOf(t, v1.DoNotSchedule, v1.DoNotSchedule, v1.ScheduleAnyway),
		MinDomains:         oneOf(t, nil, nil, new(int32(3))),
		NodeAffinityPolicy: policy(),
		NodeTaintsPolicy:   policy(),
		MatchLabelKeys:     oneOf(t, nil, nil, []string{"hash"}),
	}
}

// drawTopologyPod returns a pod as a webhook sees it.
func drawTopologyPod(t *rapid.T) *v1.Pod {
	namespace := oneOf(t, "a", "a", "a", "b", "c")
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "probe", Labels: drawPodLabels(t)}}
	spec := &pod.Spec
	spec.Containers, spec.Affinity, spec.NodeSelector = []v1.Container{{Name: "app"}}, &v1.Affinity{}, drawLabels(t, 8)
	if rarely(t, 2) {
		spec.Tolerations = []v1.Toleration{{Key: "a", Operator: v1.TolerationOpExists}}
	}
	if rarely(t, 2) {
		spec.TopologySpreadConstraints = append(several(t, 1, drawSpread), drawSpread(t))
	}
	if rarely(t, 4) {
		terms := several(t, 2, drawAffinityTerm)
		spec.Affinity.PodAffinity = &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}
	}
	if rarely(t, 3) {
		terms := several(t, 2, drawAffinityTerm)
		spec.Affinity.PodAntiAffinity = &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}
	}
	if rarely(t, 12) {
		restartAll := v1.ContainerRestartRule{Action: v1.ContainerRestartRuleActionRestartAllContainers}
		spec.Containers[0].RestartPolicyRules = []v1.ContainerRestartRule{restartAll}
	}
	return pod
}
