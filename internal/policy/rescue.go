package policy

import (
	"cmp"
	"slices"

	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
)

// Rescue is a pod that the scheduler found no node for, and how it stands.
type Rescue struct {
	Pod    *Pod
	Room   Room
	Timing Timing
}

// Step is the decision on one pod of a batch.
type Step struct {
	Rescue
	Decision
}

// QueueOrder puts the pod of higher priority first, and then the older one, as the scheduler's queue does.
func QueueOrder(a, b *Pod) int {
	return cmp.Or(cmp.Compare(corev1helpers.PodPriority(b.Object), corev1helpers.PodPriority(a.Object)),
		a.Created.Compare(b.Created), cmp.Compare(a.UID, b.UID))
}

// PlanRescues decides on a batch in QueueOrder. Each spill counts against caps and targets for the pods after it.
func PlanRescues(batch []Rescue, factsOf func(namespace string) Facts) []Step {
	plan := make([]Step, len(batch))
	for i := range batch {
		plan[i].Rescue = batch[i]
	}
	slices.SortFunc(plan, func(a, b Step) int { return QueueOrder(a.Pod, b.Pod) })
	// planned is nil until the first spill, since most batches hold only pods that must wait.
	var planned *Use
	for i := range plan {
		step := &plan[i]
		facts := factsOf(step.Pod.Key.Namespace)
		if planned != nil {
			facts.Use = planned
		}
		if step.Decision = Decide(step.Pod, &facts, step.Room, step.Timing); step.Action != Spill {
			continue
		}
		if planned == nil {
			planned = facts.Use.Copy()
		}
		if share, counts := ShareOf(step.Spilled(step.Pod), facts.Namespace, facts.Fleet); counts {
			planned.Set(step.Pod.UID, share)
		}
	}
	return plan
}
