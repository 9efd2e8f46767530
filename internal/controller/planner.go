package controller

import "k8s.io/apimachinery/pkg/util/sets"

// planner hands the pods that have changed to the controllers that follow them.
type planner struct {
	*Options
	rescuer *rescuer
	marker  *marker
	spreads *spreadReporter
	started bool
}

func newPlanner(o *Options) *planner {
	rescuer := newRescuer(o)
	return &planner{Options: o, rescuer: rescuer, marker: newMarker(o), spreads: newSpreadReporter(o, rescuer.owners)}
}

func (p *planner) idle() bool { return p.rescuer.due.Len()+p.marker.due.Len() == 0 }

// step takes the changes, and does some of the work that is due.
func (p *planner) step() []write {
	changes := p.State.TakeChanges()
	changes.All, p.started = changes.All || !p.started, true
	changed := changes.Pods
	if changes.All {
		changed = sets.KeySet(p.rescuer.pods).Union(sets.KeySet(p.marker.pods)).Union(sets.KeySet(p.spreads.reported))
	}
	if changes.All || len(changes.Namespaces) > 0 {
		for _, pod := range p.State.Pods() {
			if changes.All || changes.Namespaces.Has(pod.Key.Namespace) {
				changed.Insert(pod.Key)
			}
		}
	}
	for key := range changed {
		pod := p.State.Pod(key)
		p.rescuer.see(key, pod)
		p.marker.see(key, pod)
		p.spreads.see(key, pod)
	}
	return append(p.rescuer.step(changes.Freed), p.marker.step()...)
}
