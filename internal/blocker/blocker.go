// Package blocker says why a pod cannot go to a tier, as data: a kind, its subject, and what would clear it. Every
// event, annotation, metric label and line of explain about that is derived here, from the table in kinds.go.
package blocker

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/names"
)

// Blocker is one cause. The zero value is none.
type Blocker struct {
	Kind Kind
	// Subject fills in the kind's sentence. It stays the same for as long as the cause does.
	Subject [3]string
	// Figures adds how things stand just now, if that helps.
	Figures string
	// Target is the one that the pod is kept from, if it was tried. Opens is a node of another target that is the real
	// cause, since the same tolerations would let the pod onto it.
	Target, Opens string
	// Among is empty if the blocker holds for all pods of one namespace and shape. Otherwise it tells those apart.
	Among string
}

// Of returns a blocker of this kind.
func (k Kind) Of(subject ...string) Blocker {
	b := Blocker{Kind: k}
	copy(b.Subject[:], subject)
	return b
}

// Blocks reports whether there is a cause.
func (b Blocker) Blocks() bool { return b.Kind != None }

// Reason is the word for a kind in metrics and annotations. Several kinds may share one.
type Reason string

// Reason returns the kind's word.
func (k Kind) Reason() Reason { return kinds[k].reason }

// Action is what becomes of a pod. The first four are values of a metric's label.
type Action string

// The actions.
const (
	Stay    Action = "stay"  // there is nothing to do
	Spill   Action = "spill" // it gets a target's tolerations
	Wait    Action = "wait"  // a rescue will decide, or decide again
	Blocked Action = "hold"  // it would spill but cannot, and its owner should hear why
	NoMove  Action = "stays" // it remains on its virtual node
	Refuse  Action = "refuse"
)

// Action returns what becomes of a pod that this kind is the last word on.
func (k Kind) Action() Action { return kinds[k].action }

// Cure says what would clear the blocker, unless its sentence does.
func (k Kind) Cure() string { return kinds[k].cure }

// Changes is a set of things that may happen in a cluster.
type Changes uint8

// The changes. One to the pod itself, its namespace, the virtual nodes or the settings may clear any blocker.
const (
	OwnPodLeaves Changes = 1 << iota // a pod of its namespace counts for less against caps
	AnyPodLeaves                     // a pod of any namespace does
	IndexChanges                     // a node, a volume, a hold, or where a pod is
	TimePasses
)

// ClearedBy returns the changes after which a pod is worth another look.
func (k Kind) ClearedBy() Changes { return kinds[k].clearedBy }

// String returns the blocker in words, without its figures.
func (b Blocker) String() string {
	text := kinds[b.Kind].says
	if n := strings.Count(text, "%s"); n > 0 {
		subject := [...]any{b.Subject[0], b.Subject[1], b.Subject[2]}
		text = fmt.Sprintf(text, subject[:n]...)
	}
	if b.Opens != "" {
		text = "its tolerations also open the node " + b.Opens + ", and " + text + ownTaint
	}
	if b.Target != "" {
		text = "target " + b.Target + ": " + text
	}
	return text
}

// List has a blocker for each target that was tried, in their order.
type List []Blocker

// Chief returns the one that stands for all: a cap, which the pod's owner can most readily act on, or else the last.
func (l List) Chief() Blocker {
	if i := slices.IndexFunc(l, func(b Blocker) bool { return b.Kind.Reason() == OwnCapReached.Reason() }); i >= 0 {
		return l[i]
	}
	return l[len(l)-1]
}

// String returns all the blockers in words, without their figures.
func (l List) String() string {
	sentences := make([]string, len(l))
	for i, b := range l {
		sentences[i] = b.String()
	}
	return strings.Join(sentences, "; ")
}

// WithFigures is String, with the first figures that there are.
func (l List) WithFigures() string {
	if i := slices.IndexFunc(l, func(b Blocker) bool { return b.Figures != "" }); i >= 0 {
		return l.String() + " (" + l[i].Figures + ")"
	}
	return l.String()
}

// Event is how a pod's owner hears of a blocker. The zero value is for those that are not worth one.
type Event struct {
	events.Kind
	// Opening comes before the blocker's words in the message.
	Opening string
}

const staysOpening = "Stays on its virtual node: "

var (
	spillHeld        = Event{events.SpillHeld, "Cannot spill: "}
	spillDelayed     = Event{events.SpillDelayed, "Not spilled yet: "}
	moveBlocked      = Event{events.MoveBackBlocked, staysOpening}
	movePaused       = Event{events.MoveBackPaused, staysOpening}
	scaleUpRequested = Event{events.ScaleUpRequested, staysOpening}
	wouldScaleUp     = Event{events.WouldScaleUp, staysOpening}
	scaleUpFailed    = Event{events.ScaleUpFailed, staysOpening}
	evictionHeld     = Event{events.EvictionHeld, ""}
	evictionNotHeld  = Event{events.EvictionNotHeld, ""}
)

// Event returns the kind's event: its own, or else that of its action.
func (k Kind) Event() Event {
	switch row := &kinds[k]; {
	case row.event != nil:
		return *row.event
	case row.action == Blocked:
		return spillHeld
	case row.action == NoMove:
		return moveBlocked
	}
	return Event{}
}

// Annotations returns those of an event about a blocker of this kind, which are what the commands read of it.
func (k Kind) Annotations(words string) map[string]string {
	return map[string]string{names.Reason: string(k.Reason()), names.Detail: words}
}

// Reasons lists the words of the kinds that have an action.
func Reasons(action Action) (reasons []Reason) {
	for _, row := range kinds {
		if row.action == action && !slices.Contains(reasons, row.reason) {
			reasons = append(reasons, row.reason)
		}
	}
	return reasons
}

// Named returns the first kind with a word and one of the actions, or None.
func Named(word string, actions ...Action) Kind {
	for k, row := range kinds {
		if word != "" && string(row.reason) == word && slices.Contains(actions, row.action) {
			return Kind(k)
		}
	}
	return None
}

// LastStay returns the kind of the reason that a pod was last given for not moving, or None.
func LastStay(pod *v1.Pod) Kind { return Named(pod.Annotations[names.Stays], NoMove) }
