package template

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/spillway-k8s/spillway/internal/workload"
)

// HorizontalPodAutoscaler is the kind of an Autoscaler.
const HorizontalPodAutoscaler = "HorizontalPodAutoscaler"

// scalable has the API group of each kind of workload that an autoscaler can scale.
var scalable = map[string]string{
	Deployment: appsv1.GroupName, ReplicaSet: appsv1.GroupName, StatefulSet: appsv1.GroupName,
	ReplicationController: v1.GroupName,
}

// ScalableKinds returns the kinds of workload that an autoscaler can scale.
func ScalableKinds() []string { return slices.Sorted(maps.Keys(scalable)) }

// Scalable reports whether the workload is of one of them.
func (w *Spec) Scalable() bool {
	_, ok := scalable[w.Kind]
	return ok
}

// An Autoscaler is what a HorizontalPodAutoscaler does whatever its metrics say.
type Autoscaler struct {
	Namespace, Name string
	Min, Max        int
	target          autoscalingv2.CrossVersionObjectReference
}

// AutoscalerOf returns the autoscaler that an object is, or nil.
func AutoscalerOf(obj metav1.Object) *Autoscaler {
	a := &Autoscaler{Namespace: obj.GetNamespace(), Name: obj.GetName()}
	switch o := obj.(type) {
	case *autoscalingv2.HorizontalPodAutoscaler:
		a.Min, a.Max = oneIfNil(o.Spec.MinReplicas), int(o.Spec.MaxReplicas)
		a.target = o.Spec.ScaleTargetRef
	case *autoscalingv1.HorizontalPodAutoscaler:
		a.Min, a.Max = oneIfNil(o.Spec.MinReplicas), int(o.Spec.MaxReplicas)
		a.target = autoscalingv2.CrossVersionObjectReference(o.Spec.ScaleTargetRef)
	default:
		return nil
	}
	return a
}

// Scales reports whether a workload is the autoscaler's target.
func (a *Autoscaler) Scales(w *Spec) bool {
	return a.Target() == w.Workload && a.KnowsKind()
}

// Target names the workload that the autoscaler scales, which may not exist.
func (a *Autoscaler) Target() workload.Workload {
	return workload.Workload{Kind: a.target.Kind, Namespace: a.Namespace, Name: a.target.Name}
}

// KnowsKind reports whether the target is of one of the ScalableKinds, and not of a namesake in another API group.
func (a *Autoscaler) KnowsKind() bool {
	group, canScale := scalable[a.target.Kind]
	version, err := schema.ParseGroupVersion(a.target.APIVersion)
	return canScale && err == nil && version.Group == group
}

// Valid reports whether the API server accepts the autoscaler's bounds.
func (a *Autoscaler) Valid() bool { return a.Min >= 0 && a.Max >= max(a.Min, 1) }

// Bound returns what the autoscaler makes of so many replicas. It leaves a workload with none alone.
func (a *Autoscaler) Bound(replicas int) int {
	if replicas <= 0 {
		return replicas
	}
	return min(max(replicas, a.Min), a.Max)
}
