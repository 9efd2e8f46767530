package source

import (
	v1 "k8s.io/api/core/v1"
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
