package provider

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Subject is a pod with the surroundings that bear on where it can run.
type Subject struct {
	Pod *v1.Pod
	// Namespace is nil if it is not known.
	Namespace *v1.Namespace
	Selectors
	Size Size
	// UnboundClaim names a volume claim of the pod that is not known to be bound, or is empty.
	UnboundClaim string
}

// Selectors are the objects of a namespace that select pods, each list sorted by name.
type Selectors struct {
	Policies []*networkingv1.NetworkPolicy
	Services []*v1.Service
	// ServicesUnknown is set until Services have been listed.
	ServicesUnknown bool
}

func selectingPolicy(s *Subject) string {
	for _, policy := range s.Policies {
		// A selector that cannot be read is taken to select the pod: isolation must not be lost by mistake.
		selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
		selects := err != nil || selector.Matches(labels.Set(s.Pod.Labels))
		if selects {
			return fmt.Sprintf("metadata.labels, which the NetworkPolicy %q selects", policy.Name)
		}
	}
	return ""
}

func selectingService(s *Subject) string {
	if s.ServicesUnknown {
		return "a pod that a Service may select, since Spillway has not been able to list Services"
	}
	for _, service := range s.Services {
		selector := service.Spec.Selector
		selects := len(selector) > 0 && labels.ValidatedSetSelector(selector).Matches(labels.Set(s.Pod.Labels))
		if selects {
			return fmt.Sprintf("metadata.labels, which the Service %q selects", service.Name)
		}
	}
	return ""
}

// unboundClaim matters because the scheduler pins such a claim to the node that it picks. If nothing provisions there,
// the pod can never start, on any node. No object says what a virtual node provisions, so every preset denies it.
func unboundClaim(s *Subject) string {
	if s.UnboundClaim == "" {
		return ""
	}
	return fmt.Sprintf("a pod whose claim %q is not bound to a volume with known nodes", s.UnboundClaim)
}

// offloadedLabel is set by Liqo on a namespace whose pods may run on its virtual nodes.
const offloadedLabel = "liqo.io/scheduling-enabled"

func notOffloaded(s *Subject) string {
	if s.Namespace != nil && s.Namespace.Labels[offloadedLabel] == "true" {
		return ""
	}
	return "metadata.namespace, which lacks the label " + offloadedLabel + "=true"
}
