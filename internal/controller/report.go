package controller

import (
	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// report is what has been said of a pod.
type report struct {
	kind        blocker.Kind
	words, note string
}

// report counts a decision and tells the pod's owner, once for each change of cause.
func (r *rescuer) report(d *policy.Placement, note *pendingPod) {
	p, kind, now := &note.pod.Pod, d.Why.Kind, r.State.Now()
	was, is := note.reported, report{kind, d.Blockers().String(), d.Note}
	event, enforcing := kind.Event(), r.State.Settings().Burst.Mode == config.Enforce
	if kind == blocker.OpensPools && !enforcing {
		event = blocker.Event{Kind: events.WouldOpenPools, Opening: "With burst.mode enforce the pod would go to "}
		is.words = d.Quote(p)
	}
	switch kind.Action() {
	case blocker.Spill:
		is.words = "" // they have figures, which change from one try to the next
	case blocker.Blocked:
		if !enforcing {
			event.Opening = "With burst.mode enforce the pod would be held: "
		}
		r.owners.report(p, event.Kind, event.Opening+is.words)
	}
	// Real room that appears and is then taken by another pod is not worth a word.
	if is == was && now.Sub(note.reportedAt) < timing.RepeatEvent || kind == blocker.SchedulerRetries {
		return
	}
	note.reported, note.reportedAt = is, now
	if is != was {
		r.Metrics.Decisions.WithLabelValues("rescue", string(kind.Action()), string(kind.Reason())).Inc()
	}
	if d.Note != "" && d.Note != was.note {
		events.BadAnnotation.Record(r.Events, reference(p), d.Note)
	}
	if event.Kind == events.WouldOpenPools {
		r.tell(p, event, kind, is.words)
	} else if event != (blocker.Event{}) {
		r.tell(p, event, kind, d.Blockers().WithFigures())
	}
	if kind.Action() == blocker.Spill && !enforcing {
		message := "Would spill to " + d.Quote(p) + ", but burst.mode is warn"
		events.WouldSpill.Record(r.Events, reference(p), message)
	}
}

// tell leaves a blocker's event on a pod.
func (c *Controller) tell(p *policy.Pod, event blocker.Event, kind blocker.Kind, words string) {
	event.RecordAnnotated(c.Events, reference(p), kind.Annotations(words), event.Opening+words)
}
