package explain

import (
	"cmp"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/fit"
)

// storage feeds volumes, and all that they depend on, to the index.
type storage struct {
	index *fit.Index
	// existing names the claims that the index has. allClaims is set if the cluster has no others.
	existing  sets.Set[types.NamespacedName]
	allClaims bool
}

func newStorage(index *fit.Index) *storage {
	return &storage{index: index, existing: sets.New[types.NamespacedName]()}
}

// see takes an object of the cluster, which has been fed.
func (s *storage) see(obj manifest.Object) {
	if o, ok := obj.(*v1.PersistentVolumeClaim); ok {
		s.existing.Insert(types.NamespacedName{Namespace: o.Namespace, Name: o.Name})
	}
}

// loaded takes the kinds of which every object is known.
func (s *storage) loaded(known sets.Set[string]) {
	s.allClaims = known.Has("PersistentVolumeClaim")
	source.NoteStorageRead(s.index, known)
}

// apply takes an object that is about to be applied. A claim that exists, or may exist, keeps its volume.
func (s *storage) apply(obj manifest.Object) {
	if o, ok := obj.(*v1.PersistentVolumeClaim); ok {
		if !s.allClaims || s.existing.Has(types.NamespacedName{Namespace: o.Namespace, Name: o.Name}) {
			return
		}
		o.Spec.StorageClassName = cmp.Or(o.Spec.StorageClassName, new(s.index.DefaultStorageClass()))
	}
	s.see(obj)
	s.index.SetStorage(obj)
}
