package explain

import (
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/fit"
)

// storage feeds volumes, their claims and their classes to the index.
type storage struct {
	index   *fit.Index
	volumes []fit.Volume
	// existing names the claims that the index has. allClaims is set if the cluster has no others.
	existing     sets.Set[types.NamespacedName]
	allClaims    bool
	defaultClass *storagev1.StorageClass
}

func newStorage(index *fit.Index) *storage {
	return &storage{index: index, existing: sets.New[types.NamespacedName]()}
}

// add takes an object of the cluster.
func (s *storage) add(obj manifest.Object) {
	switch o := obj.(type) {
	case *v1.PersistentVolume:
		s.volumes = append(s.volumes, fit.NewVolume(o))
	case *v1.PersistentVolumeClaim:
		s.existing.Insert(types.NamespacedName{Namespace: o.Namespace, Name: o.Name})
		s.index.SetVolumeClaim(fit.NewVolumeClaim(o))
	case *storagev1.StorageClass:
		s.index.SetStorageClass(o)
		// Of several defaults, the API server takes the newest.
		if o.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" &&
			(s.defaultClass == nil || s.defaultClass.CreationTimestamp.Before(&o.CreationTimestamp)) {
			s.defaultClass = o
		}
	}
}

// loaded takes the kinds of which every object is known.
func (s *storage) loaded(known sets.Set[string]) {
	s.allClaims = known.Has("PersistentVolumeClaim")
	if known.Has("PersistentVolume") {
		s.index.ReplaceVolumes(s.volumes)
	}
	s.volumes = nil
}

// apply takes an object that is about to be applied. A claim that exists, or may exist, keeps its volume.
func (s *storage) apply(obj manifest.Object) {
	switch o := obj.(type) {
	case *v1.PersistentVolume:
		s.index.SetVolume(fit.NewVolume(o))
	case *v1.PersistentVolumeClaim:
		if !s.allClaims || s.existing.Has(types.NamespacedName{Namespace: o.Namespace, Name: o.Name}) {
			return
		}
		if o.Spec.StorageClassName == nil && s.defaultClass != nil {
			o.Spec.StorageClassName = &s.defaultClass.Name
		}
		s.add(o)
	default:
		s.add(o)
	}
}
