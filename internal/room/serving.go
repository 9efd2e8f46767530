package room

import (
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file answers for any bound pod what its eviction depends on, from the little that is kept of each.

// ReadyPod is a pod that is ready, and is not terminating.
type ReadyPod struct {
	Key types.NamespacedName
	UID types.UID
	// Workload is zero if it has no controller, or is released.
	Workload workload.Workload
	Node     string
	Labels   labels.Labels
}

func (r *record) isReady() bool { return r != nil && r.pending == nil && !r.ReadySince().IsZero() }

// ReadyPod reports false for any other pod.
func (x *Index) ReadyPod(key types.NamespacedName) (ReadyPod, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if r := x.pods[key]; r.isReady() {
		return ReadyPod{Key: key, UID: r.uid, Workload: r.Workload(), Node: r.Host().Name(), Labels: r.Labels()}, true
	}
	return ReadyPod{}, false
}

// NoteEviction says that a pod is about to terminate, so that it no longer counts as serving.
func (x *Index) NoteEviction(key types.NamespacedName, now time.Time) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if r := x.pods[key]; r != nil {
		r.NoteEviction(now)
	}
}

// OthersServing shows see the other pods that serve for a pod's workload, until it reports false. released names those
// that are of no revision just now.
func (x *Index) OthersServing(
	p *ReadyPod, released []types.NamespacedName, now time.Time, see func(node string, readySince time.Time) bool,
) {
	x.mu.Lock()
	defer x.mu.Unlock()
	own := x.pods[p.Key]
	goesOn := func(m *workload.Member) bool {
		return own != nil && m == &own.Member || !m.Serves(now) || see(m.Host().Name(), m.ReadySince())
	}
	for m := range x.rollouts.Bound(p.Workload) {
		if !goesOn(m) {
			return
		}
	}
	for _, key := range released {
		if r := x.pods[key]; r.isReady() && !goesOn(&r.Member) {
			return
		}
	}
}
