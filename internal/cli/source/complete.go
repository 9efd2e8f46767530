package source

import (
	"cmp"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/cli/builtin"
	"github.com/spillway-k8s/spillway/internal/cli/manifest"
)

// complete fills in what an API server would have, for snapshots that were
// written by hand or stripped of identifiers.
func complete(obj manifest.Object, id string) {
	if obj.GetUID() == "" {
		obj.SetUID(types.UID(id))
	}
	switch o := obj.(type) {
	case *v1.Node:
		if o.Status.Allocatable == nil {
			o.Status.Allocatable = o.Status.Capacity
		}
	case *v1.Pod:
		builtin.SetDefaults(o)
	}
}

// DefaultNamespace gives a namespace to an object that lacks one, and clears that of a cluster-wide object, as the
// API server does.
func DefaultNamespace(obj manifest.Object, namespace string) {
	switch obj.(type) {
	case *v1.Node, *v1.Namespace, *v1.PersistentVolume, *storagev1.StorageClass,
		*storagev1.CSINode, *storagev1.CSIDriver, *storagev1.VolumeAttachment,
		*schedulingv1.PriorityClass, *nodev1.RuntimeClass, *admissionv1.MutatingWebhookConfiguration,
		*manifest.NodePool:
		obj.SetNamespace("")
	default:
		obj.SetNamespace(cmp.Or(obj.GetNamespace(), namespace))
	}
}
