package source

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/term"
)

// snapshotChecks collects the signs that a snapshot is not a true picture of its cluster.
type snapshotChecks struct {
	repeats, namespaces int
	// noAllocatable names the nodes that have no allocatable resources.
	noAllocatable []string
	// podsIn has the namespaces of its pods, up to three. hasNamespaces is set if it has any Namespace, wanted or not.
	podsIn        sets.Set[string]
	hasNamespaces bool
	// known and used name the nodes that it holds, and those that its pods are bound to.
	known, used sets.Set[string]
}

func (d *snapshotChecks) see(obj manifest.Object) {
	switch o := obj.(type) {
	case *v1.Node:
		d.known.Insert(o.Name)
		if len(o.Status.Allocatable) == 0 {
			d.noAllocatable = append(d.noAllocatable, o.Name)
		}
	case *v1.Namespace:
		d.namespaces++
	case *v1.Pod:
		if len(d.podsIn) < 3 {
			d.podsIn.Insert(o.Namespace)
		}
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
	switch in := strings.Join(sets.List(d.podsIn), " and "); {
	case len(d.podsIn) == 1 && d.namespaces > 1:
		notices.Note("every pod of the snapshot is in the namespace " + in +
			": if it was written without -A, the nodes seem emptier than they are")
	case len(d.podsIn) < 3 && d.podsIn.Has(metav1.NamespaceSystem) && !d.hasNamespaces:
		notices.Note("warning: the snapshot has pods of " + in + " alone, " +
			"as \"kubectl cluster-info dump\" writes by default. " +
			"Other namespaces are not audited, and the nodes seem emptier than they are: dump with --all-namespaces")
	}
}
