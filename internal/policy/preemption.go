package policy

import (
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// A victim's status, which no tenant can write, says that it was preempted. Who did it is only in the scheduler's
// event. A kubelet names nobody, but preempts only for a critical pod that has just come to its node.

// CriticalPriority is the lowest of the system classes, which no other class may reach. A kubelet preempts for these.
const CriticalPriority = 2_000_000_000

// Preemptor is a pod that evicted another. It is zero if it is not known.
type Preemptor struct{ Namespace, Class string }

// Preemption is the eviction of one pod.
type Preemption struct {
	Victim    metav1.ObjectMeta
	Node      string
	ByKubelet bool
	By        Preemptor

	priority int32
	seen     time.Time
}

// String is for the victim's owner. Like the scheduler's own event, it names no other tenant.
func (p *Preemption) String() string {
	by := "a pod of higher priority"
	if p.By.Namespace == p.Victim.Namespace {
		by = fmt.Sprintf("a pod of the priority class %q in this namespace", p.By.Class)
	} else if p.By.Namespace != "" {
		by = fmt.Sprintf("a pod of the priority class %q in another namespace", p.By.Class)
	}
	return fmt.Sprintf("Pod %s was evicted from the node %s to make room for %s", p.Victim.Name, p.Node, by)
}

// contender is a pod with a class that has not started, and so may preempt.
type contender struct {
	Preemptor
	node     string
	priority int32
	seen     time.Time
}

// Preemptions finds who preempted whom, from the pods that it is shown. Placeholders are there to be evicted, and do
// not count.
type Preemptions struct {
	since      time.Time
	contenders map[types.UID]contender
	// victims has when each was first seen. open has those that have not been taken.
	victims map[types.UID]time.Time
	open    []*Preemption
}

// NewPreemptions leaves the preemptions before a time to whoever was counting then.
func NewPreemptions(since time.Time) *Preemptions {
	return &Preemptions{
		since: since.Truncate(time.Second), contenders: map[types.UID]contender{}, victims: map[types.UID]time.Time{},
	}
}

// See takes a version of a pod.
func (ps *Preemptions) See(pod *v1.Pod, now time.Time) {
	priority := corev1helpers.PodPriority(pod)
	if pod.Status.Phase == v1.PodPending && pod.Spec.PriorityClassName != "" && !fit.NeverPreempts(pod) {
		preemptor := Preemptor{pod.Namespace, pod.Spec.PriorityClassName}
		ps.contenders[pod.UID] = contender{preemptor, pod.Spec.NodeName, priority, now}
	}
	c := PreemptedCondition(pod)
	_, known := ps.victims[pod.UID]
	oldest := timing.Later(ps.since, now.Add(-timing.RecentPreemption))
	if c == nil || known || fit.IsPlaceholder(pod) || c.LastTransitionTime.Time.Before(oldest) {
		return
	}
	ps.victims[pod.UID] = now
	victim := metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, OwnerReferences: pod.OwnerReferences,
	}
	byKubelet := c.Reason == v1.PodReasonTerminationByKubelet
	ps.open = append(ps.open, &Preemption{
		Victim: victim, Node: pod.Spec.NodeName, ByKubelet: byKubelet, priority: priority, seen: now,
	})
}

// PreemptedCondition returns the condition by which a scheduler or a kubelet says that it preempted a pod, or nil.
func PreemptedCondition(pod *v1.Pod) *v1.PodCondition {
	for i := range pod.Status.Conditions {
		c := &pod.Status.Conditions[i]
		byScheduler := c.Reason == v1.PodReasonPreemptionByScheduler
		byKubelet := c.Reason == v1.PodReasonTerminationByKubelet && pod.Status.Reason == "Preempting"
		if c.Type == v1.DisruptionTarget && c.Status == v1.ConditionTrue && (byScheduler || byKubelet) {
			return c
		}
	}
	return nil
}

// BlamedBy returns the UID of the preemptor that a scheduler's event names, or "". Kubernetes 1.37 leaves Related
// empty.
func BlamedBy(e *v1.Event) (uid types.UID) {
	_, _ = fmt.Sscanf(e.Message, "Preempted by pod %s on node", &uid) // another message names nobody
	return uid
}

// Unread returns the namespaces whose Preempted events would tell more.
func (ps *Preemptions) Unread() (namespaces []string) {
	for _, p := range ps.open {
		if !p.ByKubelet {
			namespaces = append(namespaces, p.Victim.Namespace)
		}
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}

// Take returns the preemptions that there is no more to learn about, given those events, and forgets what is old.
func (ps *Preemptions) Take(events []v1.Event, now time.Time) (done []*Preemption) {
	blamed := map[types.UID]types.UID{}
	for i := range events {
		if by := BlamedBy(&events[i]); by != "" {
			blamed[events[i].InvolvedObject.UID] = by
		}
	}
	ps.open = slices.DeleteFunc(ps.open, func(p *Preemption) bool {
		by, found := ps.contenders[blamed[p.Victim.UID]]
		if p.ByKubelet {
			by, found = ps.latestCriticalOn(p.Node)
		}
		found = found && by.priority > p.priority
		if found {
			p.By = by.Preemptor
		} else if now.Sub(p.seen) < timing.PreemptorKnown {
			return false
		}
		done = append(done, p)
		return true
	})
	oldest := now.Add(-2 * timing.RecentPreemption)
	maps.DeleteFunc(ps.contenders, func(_ types.UID, c contender) bool { return c.seen.Before(oldest) })
	maps.DeleteFunc(ps.victims, func(_ types.UID, seen time.Time) bool { return seen.Before(oldest) })
	return done
}

func (ps *Preemptions) latestCriticalOn(node string) (latest contender, found bool) {
	for _, c := range ps.contenders {
		if c.node == node && c.priority >= CriticalPriority && c.seen.After(latest.seen) {
			latest, found = c, true
		}
	}
	return latest, found
}
