package policy

import (
	"cmp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/workload"
)

const (
	// ShadowPriority is the lowest that Cluster Autoscaler adds a node for, by default.
	ShadowPriority = -10
	// A shadow is named after its pod's UID, so no leader can give a pod a second one.
	shadowPrefix = "shadow-"
)

// Shadow is a pod in Spillway's namespace that asks for the real room that a spilled pod's replacement will need.
type Shadow struct {
	Key types.NamespacedName
	// Of is the spilled pod's UID, and Namespace its namespace.
	UID, Of   types.UID
	Namespace string
	Node      string
	Created   time.Time
	Resources fit.Resources
	// Ended is set if it has failed or is being deleted.
	Ended bool

	deleting     bool
	nodeSelector map[string]string
}

// ReadShadow returns nil for a pod that is no shadow.
func ReadShadow(pod *v1.Pod, ownNamespace string) *Shadow {
	if pod.Namespace != ownNamespace || pod.Labels[names.Shadow] == "" {
		return nil
	}
	deleting := pod.DeletionTimestamp != nil
	s := &Shadow{
		Key: workload.PodKey(pod), UID: pod.UID,
		Of: types.UID(strings.TrimPrefix(pod.Name, shadowPrefix)), Node: pod.Spec.NodeName,
		Created: pod.CreationTimestamp.Time, Resources: fit.Requests(pod), Ended: fit.Finished(pod) || deleting,
		deleting: deleting, nodeSelector: labels.Merge(pod.Spec.NodeSelector, nil),
	}
	s.Namespace, _, _ = strings.Cut(pod.Annotations[names.ShadowOf], "/")
	return s
}

// ShadowState is how far a shadow has come.
type ShadowState string

// The states.
const (
	ShadowIsPending ShadowState = "pending"
	ShadowIsBound   ShadowState = "bound"
)

// State returns the shadow's state.
func (s *Shadow) State() ShadowState {
	if s.bound() {
		return ShadowIsBound
	}
	return ShadowIsPending
}

func (s *Shadow) bound() bool   { return s != nil && s.Node != "" }
func (s *Shadow) pending() bool { return s != nil && s.Node == "" }

// ShadowTemplate is what all shadows share.
type ShadowTemplate struct {
	Namespace, ClassName string
	// Image is Spillway's own.
	Image       string
	PullSecrets []string
}

// class returns the shadows' class, or else what keeps any from being created.
func (t *ShadowTemplate) class(classes []*schedulingv1.PriorityClass) (_ *schedulingv1.PriorityClass, problem string) {
	i := slices.IndexFunc(classes, func(c *schedulingv1.PriorityClass) bool { return c.Name == t.ClassName })
	switch {
	case t.Image == "":
		return nil, "spillway serve was not given --image"
	case i < 0:
		return nil, "the PriorityClass " + t.ClassName +
			" is missing; the chart creates it when burst.scaleUp.mode is enforce"
	case classes[i].Value >= 0 || classes[i].PreemptionPolicy == nil || *classes[i].PreemptionPolicy != v1.PreemptNever:
		return nil, "the PriorityClass " + t.ClassName + " must be negative, and never preempt"
	}
	return classes[i], ""
}

// shadowOrder is what sets one pod's shadow apart.
type shadowOrder struct {
	pod, replacement *Pod
	owner            types.UID
	// siblings selects the pods of its workload.
	siblings *metav1.LabelSelector
	node     fit.NewNode
	// pools are terms of which that node must meet one, if the pod is on a real node already.
	pools []v1.NodeSelectorTerm
	// inPlace is set if the pod may be gone before its replacement comes.
	inPlace bool
}

// pod builds a shadow. Its class owns it, so it goes when the chart removes that.
func (t *ShadowTemplate) pod(o *shadowOrder, class *schedulingv1.PriorityClass, fleet *tier.Fleet) *v1.Pod {
	spec := &o.replacement.Object.Spec
	// "kubectl drain" refuses a pod with no controller.
	owner := metav1.OwnerReference{
		APIVersion: "scheduling.k8s.io/v1", Kind: "PriorityClass", Name: class.Name, UID: class.UID, Controller: new(true),
	}
	container := v1.Container{
		Name: "shadow", Image: t.Image, ImagePullPolicy: v1.PullIfNotPresent, Command: []string{"/spillway", "shadow"},
		Resources: requirements(o.replacement.requests),
		SecurityContext: &v1.SecurityContext{
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities: &v1.Capabilities{Drop: []v1.Capability{"ALL"}},
		},
	}
	seccomp := &v1.SeccompProfile{Type: v1.SeccompProfileTypeRuntimeDefault}
	shadow := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: t.Namespace, Name: shadowPrefix + string(o.pod.UID), OwnerReferences: []metav1.OwnerReference{owner},
			Labels:      labels.Merge(noInjectionLabels, labels.Set{names.Shadow: string(o.owner)}),
			Annotations: labels.Merge(noInjectionAnnotations, labels.Set{names.ShadowOf: o.pod.Key.String()}),
		},
		Spec: v1.PodSpec{
			PriorityClassName: class.Name, TerminationGracePeriodSeconds: new(int64(0)),
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			NodeSelector: labels.Merge(o.node.Labels, spec.NodeSelector), Tolerations: spec.Tolerations,
			Affinity: o.affinity(), Containers: []v1.Container{container},
			SecurityContext: &v1.PodSecurityContext{RunAsNonRoot: new(true), SeccompProfile: seccomp},
		},
	}
	for _, name := range t.PullSecrets {
		shadow.Spec.ImagePullSecrets = append(shadow.Spec.ImagePullSecrets, v1.LocalObjectReference{Name: name})
	}
	shadow.Spec.Affinity = tier.WithNodeAffinity(shadow, nil, o.pools)
	for _, terms := range o.node.Affinities {
		shadow.Spec.Affinity = tier.WithNodeAffinity(shadow, nil, terms)
	}
	// A taint is not enough, since Tencent gives its toleration to any pending pod. But a node with no label must be
	// named, for which Karpenter ignores the shadow.
	leftToItsTaint := func(v *tier.VirtualNode) bool { return !v.Labelled() && !o.replacement.reaches(v, nil) }
	avoided := slices.DeleteFunc(slices.Clone(fleet.Nodes), leftToItsTaint)
	shadow.Spec.Affinity = tier.WithNodeAffinity(shadow, nil, tier.RuleOut(avoided, nil))
	return shadow
}

// affinity restates the replacement's for a pod in another namespace, with none of its labels.
func (o *shadowOrder) affinity() *v1.Affinity {
	pod := o.replacement.Object
	apartFromShadows := func(key string) v1.PodAffinityTerm {
		shadows := &metav1.LabelSelector{MatchLabels: map[string]string{names.Shadow: string(o.owner)}}
		return v1.PodAffinityTerm{TopologyKey: key, LabelSelector: shadows}
	}
	own := cmp.Or(pod.Spec.Affinity, &v1.Affinity{})
	var near, apart []v1.PodAffinityTerm
	if own.PodAffinity != nil {
		near = restated(own.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, pod.Namespace)
	}
	if own.PodAntiAffinity != nil {
		apart = restated(own.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, pod.Namespace)
	}
	if o.node.Alone {
		apart = append(apart, v1.PodAffinityTerm{
			TopologyKey: v1.LabelHostname, Namespaces: []string{pod.Namespace}, LabelSelector: o.siblings,
		})
	}
	var keys []string
	for _, term := range apart {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		inNamespace := term.NamespaceSelector != nil || slices.Contains(term.Namespaces, pod.Namespace)
		if err != nil || !inNamespace || !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		// The pod that is to go must not keep its own shadow out of its zone.
		keys = append(keys, term.TopologyKey)
		if o.inPlace && term.TopologyKey != v1.LabelHostname {
			term.LabelSelector.MatchExpressions = append(term.LabelSelector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: names.Spilled, Operator: metav1.LabelSelectorOpDoesNotExist})
		}
	}
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		apart = append(apart, apartFromShadows(key))
	}
	affinity := &v1.Affinity{NodeAffinity: own.NodeAffinity}
	if len(near) > 0 {
		affinity.PodAffinity = &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: near}
	}
	if len(apart) > 0 {
		affinity.PodAntiAffinity = &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: apart}
	}
	return affinity
}

// restated returns copies of a stored pod's terms that mean the same on any pod. Their label keys have been merged into
// their selectors.
func restated(terms []v1.PodAffinityTerm, namespace string) (copies []v1.PodAffinityTerm) {
	for i := range terms {
		term := terms[i].DeepCopy()
		term.MatchLabelKeys, term.MismatchLabelKeys = nil, nil
		if len(term.Namespaces) == 0 && term.NamespaceSelector == nil {
			term.Namespaces = []string{namespace}
		}
		copies = append(copies, *term)
	}
	return copies
}
