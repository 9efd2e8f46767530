package controller

import "k8s.io/apimachinery/pkg/util/sets"

// A step makes so many decisions and plans so many writes of each kind, before it takes the changes again.
const decisionsPerStep, writesPerStep = 1024, 64

// planner hands the pods that have changed to the controllers that follow them.
type planner struct {
	*Controller
	rescuer *rescuer
	marker  *marker
	spreads *spreadReporter
	started bool
}

func newPlanner(c *Controller) *planner {
	rescuer := newRescuer(c)
	return &planner{Controller: c, rescuer: rescuer, marker: newMarker(c), spreads: newSpreadReporter(c, rescuer.owners)}
}

// step takes the changes, and does some of the work that is due. It reports whether more could be done at once.
func (p *planner) step() (_ []*write, more bool) {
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
	rescues, moreRescues := p.rescuer.step(changes.Freed)
	marks := p.marker.step()
	return append(rescues, marks...), moreRescues || len(marks) == writesPerStep
}
