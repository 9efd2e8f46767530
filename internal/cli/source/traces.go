package source

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// This file reads what Spillway has left on pods and in events, which is all that a tenant has to go by.

// VirtualNodes returns the nodes that the pods show to be virtual. A spilled pod may have got a real node after all,
// but the leader gives its lowest deletion cost only on a virtual one. If a pod has its own, having spilled must do.
func VirtualNodes(pods []*v1.Pod) sets.Set[string] {
	nodes := sets.New[string]()
	for _, pod := range pods {
		cost, has := pod.Annotations[v1.PodDeletionCost]
		if cost == names.DeletionCost || has && !policy.IsPoolsCost(cost) && policy.SpilledTo(pod) != "" {
			nodes.Insert(pod.Spec.NodeName)
		}
	}
	return nodes.Delete("")
}

// Events are by the UID of the object that they are about.
type Events map[types.UID][]*v1.Event

// Add adds an event.
func (e Events) Add(event *v1.Event) {
	e[event.InvolvedObject.UID] = append(e[event.InvolvedObject.UID], event)
}

// Last returns the latest event about an object that matches, or nil.
func (e Events) Last(uid types.UID, matches func(*v1.Event) bool) (last *v1.Event) {
	for _, event := range e[uid] {
		if matches(event) {
			last = Later(last, event)
		}
	}
	return last
}

// Blocker returns the event that last said why a pending pod has not spilled, or nil.
func (e Events) Blocker(pod *v1.Pod) *v1.Event {
	reasons := []string{events.WouldSpill.Reason(), events.RescueFailed.Reason(), events.Rescued.Reason()}
	last := e.Last(pod.UID, func(event *v1.Event) bool {
		return KindOf(event, blocker.Blocked, blocker.Wait) != blocker.None || slices.Contains(reasons, event.Reason)
	})
	if last == nil || last.Reason == events.Rescued.Reason() {
		return nil
	}
	return last
}

// KindOf returns that of the blocker which an event is about, if it has one of the actions.
func KindOf(event *v1.Event, actions ...blocker.Action) blocker.Kind {
	return blocker.Named(event.Annotations[names.Reason], actions...)
}

// Later returns e if it came after kept, which may be nil. Events' names end in the time, which tells apart those of
// one second.
func Later(kept, e *v1.Event) *v1.Event {
	if kept == nil || cmp.Or(lastHappened(e).Compare(lastHappened(kept)), cmp.Compare(e.Name, kept.Name)) > 0 {
		return e
	}
	return kept
}

func lastHappened(e *v1.Event) time.Time {
	if e.LastTimestamp.IsZero() {
		return e.EventTime.Time
	}
	return e.LastTimestamp.Time
}
