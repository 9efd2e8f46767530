package source

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/term"
)

// snapshotChecks collects the signs that a snapshot is not a true picture of its cluster.
type snapshotChecks struct {
	repeats, namespaces int
	// noAllocatable names the nodes that have no allocatable resources.
	noAllocatable []string
	// podsIn is the namespace of the last pod, and spread is set once two have differed.
	podsIn string
	spread bool
	// known and used name the nodes that it holds, and those that its pods are bound to.
	known, used sets.Set[string]
}

func (d *snapshotChecks) see(obj manifest.Object) {
	switch o := obj.(type) {
	case *v1.Node:
		if d.known.Insert(o.Name); len(o.Status.Allocatable) == 0 {
			d.noAllocatable = append(d.noAllocatable, o.Name)
		}
	case *v1.Namespace:
		d.namespaces++
	case *v1.Pod:
		d.spread = d.spread || d.podsIn != "" && d.podsIn != o.Namespace
		d.podsIn = o.Namespace
		d.used.Insert(o.Spec.NodeName)
	}
}

func (d *snapshotChecks) report(notices *term.Notices) {
	if d.repeats > 0 {
		notices.Note("the snapshot repeats " + term.Count(d.repeats, "object") + ": the first of each is used")
	}
	if len(d.noAllocatable) > 0 {
		notices.Note("these nodes have no status.allocatable, and take no pod: " + term.Some(d.noAllocatable))
	}
	if missing := d.used.Difference(d.known).Delete(""); len(missing) > 0 {
		notices.Note("the snapshot has pods on nodes that it lacks: " + term.Some(sets.List(missing)))
	}
	if d.podsIn != "" && !d.spread && d.namespaces > 1 {
		notices.Note("every pod of the snapshot is in the namespace " + d.podsIn + ": if it was written without -A, the nodes seem emptier than they are")
	}
}
