package controller

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// spreadReporter tells the owner of a pod that spilled or is stranded, if a virtual node distorts its spread.
type spreadReporter struct {
	*Controller
	owners   *ownerReporter
	reported map[types.NamespacedName]types.UID
}

func newSpreadReporter(c *Controller, owners *ownerReporter) *spreadReporter {
	return &spreadReporter{Controller: c, owners: owners, reported: map[types.NamespacedName]types.UID{}}
}

func (s *spreadReporter) see(key types.NamespacedName, p *cluster.Pod) {
	if p == nil {
		delete(s.reported, key)
		return
	}
	if p.Object == nil || len(p.Object.Spec.TopologySpreadConstraints) == 0 || s.reported[key] == p.UID {
		return
	}
	facts := s.State.Facts(key.Namespace)
	spilled := p.Target != "" && policy.OptedIn(facts.Namespace) && facts.Now.Sub(p.Created) < timing.JustSpilled
	if !spilled && !s.State.NeedsRescue(p) {
		return
	}
	if distortion, ok := s.State.Room.First.Distortion(policy.Replacement(p.Object, facts.Fleet).Request); ok {
		s.reported[key] = p.UID
		message := "Its spread can keep pods off real nodes that have room: " + distortion.String()
		events.SpreadDistorted.Record(s.Events, reference(&p.Pod), message)
		s.owners.report(&p.Pod, events.SpreadDistorted, message)
	}
}
