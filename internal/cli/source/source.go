// Package source streams a cluster's objects, from its API server or from a snapshot.
package source

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/term"
)

// snapshotCommand writes a snapshot of every kind that a command reads, but for Spillway's own ConfigMaps.
const snapshotCommand = "kubectl get nodes,namespaces,pods,priorityclasses,resourcequotas,limitranges,runtimeclasses," +
	"networkpolicies,services,persistentvolumes,persistentvolumeclaims,storageclasses,csinodes,csidrivers," +
	"volumeattachments,deployments,replicasets,replicationcontrollers,statefulsets,daemonsets,jobs,cronjobs," +
	"horizontalpodautoscalers,poddisruptionbudgets,events,mutatingwebhookconfigurations -A -o json"

// A Want is a kind of object that a command reads.
type Want struct {
	Kind string
	// Without says what is assumed if the kind is not at hand. If it is empty, nothing is said.
	Without string
	// Optional lets the command go on if the API server forbids the list.
	Optional bool
	// In, if it is not nil, has the only namespaces that matter. A snapshot may give objects of others too.
	In []string
}

// A Source is a cluster.
type Source interface {
	// Read calls visit for each object of the wanted kinds, in no particular
	// order, and returns the kinds that are at hand. A snapshot cannot tell a
	// kind that was left out from one that has no objects.
	Read(ctx context.Context, wants []Want, visit func(manifest.Object) error) (sets.Set[string], error)
}

// Snapshot is the output of kubectl get, in files.
type Snapshot struct {
	Paths   []string
	Reader  manifest.Reader
	Notices *term.Notices
	// Finder, if set, ends Read with ErrFound once it has found settings. The snapshot can then be read again.
	Finder *Finder
}

// readingGCPercent trades memory for time. Nearly all that decoding allocates is garbage at once, and each collection
// marks the whole state again.
const readingGCPercent = 400

// ErrFound means that the snapshot has the settings of an installed Spillway.
var ErrFound = errors.New("the snapshot has settings")

// Read implements Source. Of an object that comes twice, as when files overlap, the first counts.
func (s *Snapshot) Read(
	ctx context.Context, wants []Want, visit func(manifest.Object) error,
) (sets.Set[string], error) {
	defer s.Notices.Done()
	if os.Getenv("GOGC") == "" {
		defer debug.SetGCPercent(debug.SetGCPercent(readingGCPercent))
	}
	found, seen := sets.New[string](), sets.New[string]()
	snapshotChecks := snapshotChecks{known: sets.New[string](), used: sets.New[string](), podsIn: sets.New[string]()}
	wanted := sets.New[string]()
	for _, w := range wants {
		wanted.Insert(w.Kind)
	}
	s.Reader.Kinds = wanted.Clone().Insert("Namespace")
	if s.Finder != nil {
		s.Reader.Kinds.Insert("ConfigMap", "MutatingWebhookConfiguration")
		s.Reader.Pipes = map[string][]byte{}
	}
	err := s.Reader.Read(ctx, s.Paths, func(obj manifest.Object) error {
		kind := obj.GetObjectKind().GroupVersionKind().Kind
		if s.Finder != nil && isOurs(obj) {
			s.Finder.see(obj)
			if s.Finder.Found() != nil {
				return ErrFound
			}
		}
		snapshotChecks.hasNamespaces = snapshotChecks.hasNamespaces || kind == "Namespace"
		if !wanted.Has(kind) {
			return nil
		}
		if obj.GetName() == "" {
			return fmt.Errorf("a %s has no metadata.name", kind)
		}
		DefaultNamespace(obj, v1.NamespaceDefault)
		id := kind + "/" + obj.GetNamespace() + "/" + obj.GetName()
		if seen.Has(id) {
			snapshotChecks.repeats++
			return nil
		}
		found.Insert(kind)
		seen.Insert(id)
		complete(obj, id)
		snapshotChecks.see(obj)
		return visit(obj)
	})
	if err != nil {
		return nil, err
	}
	paths := strings.Join(s.Paths, ", ")
	if !found.Has("Node") {
		return nil, errors.New(paths + ": the snapshot has no nodes; write one with: " + snapshotCommand)
	}
	if len(snapshotChecks.known) == len(snapshotChecks.noAllocatable) {
		return nil, errors.New(paths + ": no node of the snapshot has status.allocatable; write one with: " + snapshotCommand)
	}
	snapshotChecks.report(s.Notices)
	for _, w := range wants {
		if w.Without != "" && !found.Has(w.Kind) {
			s.Notices.Note("the snapshot has no " + w.Kind + ": " + w.Without)
		}
	}
	return found, nil
}
