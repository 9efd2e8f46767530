package policy

import (
	"cmp"

	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/spillway-k8s/spillway/internal/turns"
)

// QueueOrder puts the pod of higher priority first, and then the older one, as the scheduler's queue does.
func QueueOrder(a, b *Pod) int {
	return cmp.Or(byPriority(a, b), byAge(a, b))
}

func byPriority(a, b *Pod) int {
	return cmp.Compare(corev1helpers.PodPriority(b.Object), corev1helpers.PodPriority(a.Object))
}

// NewRescueQueue orders unschedulable pods. Higher priorities go first. Within one, namespaces take turns, each with
// its oldest pod. The caller counts each spill before it decides on the next pod.
func NewRescueQueue[T any](podOf func(T) *Pod) *turns.Queue[T] {
	return &turns.Queue[T]{
		Ahead: func(a, b T) int { return byPriority(podOf(a), podOf(b)) },
		Order: func(a, b T) int { return QueueOrder(podOf(a), podOf(b)) },
	}
}
