package policy

import (
	"math"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Facts is what bears on placing a namespace's pods. Place only reads it.
type Facts struct {
	Now   time.Time
	Burst *config.Burst
	// Namespace is nil if it is not known.
	Namespace *v1.Namespace
	provider.Selectors
	Fleet    *tier.Fleet
	Failures Failures
	Misses   Misses
	Caps     *ledger.Caps
	// Follower is set unless this process may spill pods under caps now.
	Follower bool

	// These are zero in a scheduler, whose own filters check the room.
	Room   *room.Index
	Grants GrantFacts
	Terms  *workload.Register
	Ranges []*v1.LimitRange
	Closed ClosedNodes
}

func (f *Facts) enforcing() bool { return f.Burst.Mode == config.Enforce }

func (f *Facts) unboundClaim(p *Pod) (name string) {
	if f.Room != nil {
		name, _ = f.Room.Fit.UnboundClaim(p.Request)
	}
	return name
}

// Attempt says when a pod is being placed. The zero value is a dry run of its admission.
type Attempt struct {
	// Token is for the pod to carry, and names what is held for it at admission. With none, nothing is held.
	Token string
	// Passed is set if the leader may have held something under the token, and its answer was lost.
	Passed bool
	// Stale is set if the facts are too old to act on, and Exact if they cannot be behind, as on a copy of the cluster.
	Stale, Exact bool
	// SchedulerDown is set if the scheduler that pods are routed to is known not to run.
	SchedulerDown bool
	// SiblingMoves is set if a pod of its workload is released or leaving, so that it may be its replacement.
	SiblingMoves bool
	// NoRoomComes is set if the room that is on its way is taken never to come.
	NoRoomComes bool

	// Rescue is set once the scheduler has found no node for the pod.
	Rescue bool
	// How long the pod has waited for a node, how long its verdict has been Fits, and how long ago it spilled, if it has.
	PendingFor, FitsFor, SinceSpill time.Duration
}

// AfterEveryWait is a rescue that nothing is left to wait for.
func AfterEveryWait(p *Pod) Attempt {
	a := Attempt{Rescue: true, PendingFor: math.MaxInt64, FitsFor: math.MaxInt64, NoRoomComes: true}
	if p.Target != "" {
		a.SinceSpill = math.MaxInt64
	}
	return a
}

// OptedIn reports whether a namespace's pods may spill.
func OptedIn(namespace *v1.Namespace) bool {
	return namespace != nil && namespace.Labels[names.Burst] == names.Enabled
}

// Ineligible returns why a pod does not spill however full the real nodes are, if that is so.
func Ineligible(pod *v1.Pod, burst *config.Burst, namespace *v1.Namespace) blocker.Blocker {
	switch {
	case burst.Mode == config.Disabled:
		return blocker.SpillingOff.Of()
	case !OptedIn(namespace):
		return blocker.NotOptedIn.Of(pod.Namespace)
	case pod.Labels[names.Burst] == names.Disabled:
		return blocker.OptedOut.Of()
	case workload.IsDaemon(pod):
		return blocker.DaemonSetPod.Of()
	case workload.IsMirror(pod):
		return blocker.MirrorPod.Of()
	case pod.Spec.NodeName != "":
		return blocker.HasNode.Of()
	case fit.IsPlaceholder(pod):
		return blocker.Placeholder.Of()
	case len(pod.Spec.SchedulingGates) > 0:
		return blocker.Gated.Of()
	}
	return blocker.Blocker{}
}

func (f *Facts) ineligible(p *Pod) blocker.Blocker { return Ineligible(p.Object, f.Burst, f.Namespace) }

// mayEverSpill also holds for a pod that has only its scheduling gates in the way.
func (f *Facts) mayEverSpill(p *Pod) bool {
	kind := f.ineligible(p).Kind
	return kind == blocker.None || kind == blocker.Gated
}

// NeedsRescue reports whether the scheduler has found no node for a pod that may spill. If it could not bind one that
// has spilled, its target may have gone, and its next try may preempt.
func NeedsRescue(p *Pod, burst *config.Burst, namespace *v1.Namespace) bool {
	return p.Node == "" && p.Object.DeletionTimestamp == nil &&
		(fit.Unschedulable(p.Object) != nil || p.Target != "" && BindingFailed(p)) &&
		!Ineligible(p.Object, burst, namespace).Blocks()
}
