package policy

import "time"

// Retry says what could change a decision on a rescue. A change to the pod, its namespace, the virtual nodes or the
// settings always could.
type Retry struct {
	On Causes
	// Among is empty, or stands for the workload or the labels of the pods that the causes treat as they do this one.
	Among string
	// After is when the pod's own time runs out, or zero.
	After time.Duration
}

// Causes is a set of changes. What one of them does for a pod, it does for all that have its shape, its decision
// and its Retry.Among.
type Causes uint8

// The causes.
const (
	OwnPodLeaves Causes = 1 << iota // a pod of its namespace counts for less against caps
	AnyPodLeaves                    // a pod of any namespace does
	IndexChanges                    // a node, a volume, or where a pod is
	TimePasses
)

// soon is for the short waits on what the scheduler or a workload is about to do.
var soon = Retry{After: 250 * time.Millisecond}

// causes returns what could lift an obstacle.
func (o Obstacle) causes(fleet *Fleet) Causes {
	switch {
	case o.Reason == TargetFull, o.Reason == CapReached && fleet.capped():
		return AnyPodLeaves
	case o.Reason == CapReached:
		return OwnPodLeaves
	case o.Reason == Constrained:
		return IndexChanges
	case o.Reason == ProviderFailing:
		return TimePasses
	}
	return 0
}
