package source

import (
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// ControllerKinds are those that a plan of moves reads.
var ControllerKinds = []string{"Deployment", "ReplicaSet", "StatefulSet", "ReplicationController"}

// Controllers holds objects of the ControllerKinds.
type Controllers map[workload.OwnerKey]manifest.Object

// Add keeps an object, if it is a controller that may have pods. Most ReplicaSets are old revisions, and have none.
func (all Controllers) Add(obj manifest.Object) {
	switch o := obj.(type) {
	case *appsv1.ReplicaSet:
		if ptr.Deref(o.Spec.Replicas, 1) == 0 && o.Status.Replicas == 0 {
			return
		}
	case *appsv1.Deployment, *appsv1.StatefulSet, *v1.ReplicationController:
	default:
		return
	}
	obj.SetManagedFields(nil)
	delete(obj.GetAnnotations(), v1.LastAppliedConfigAnnotation)
	all[workload.OwnerKey{Namespace: obj.GetNamespace(), UID: obj.GetUID()}] = obj
}

// Find returns a controller, and its Deployment. Either may be nil.
func (all Controllers) Find(ref workload.OwnerRef) (controller manifest.Object, _ *appsv1.Deployment) {
	controller = all[ref.Key()]
	if controller == nil {
		return nil, nil
	}
	above := ptr.Deref(metav1.GetControllerOfNoCopy(controller), metav1.OwnerReference{})
	deployment, _ := all[workload.OwnerKey{Namespace: controller.GetNamespace(), UID: above.UID}].(*appsv1.Deployment)
	return controller, deployment
}
