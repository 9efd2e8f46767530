package policy

import (
	"cmp"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/hold"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Pod is a pod, read once. It never changes, and neither may the object that it was read from.
type Pod struct {
	Key      types.NamespacedName
	UID      types.UID
	Created  time.Time
	Workload workload.Workload
	// Node is empty while the pod is pending. Target is where it was spilled to, or empty.
	Node, Target string
	// PrefersReal is set if it tolerated a target by itself, and was given the preference for real nodes.
	Daemon, PrefersReal bool

	// Leaving is nil unless it is to get off its node.
	Leaving *workload.Leaving

	// unstarted is set for a Job's pod that has run no container.
	unstarted bool
	// keepsNode is set unless it goes with its node, is leaving it, or only holds room.
	keepsNode bool
	// unmovable says why it could not change pool even in a namespace that has opted in.
	unmovable blocker.Kind
	requests  fit.Resources
	size      provider.Size

	// Trimmed drops the rest.

	Object *v1.Pod
	// controller is empty if none would replace it.
	controller types.UID
	// Request is part of Room. A tracked pod has neither once it is bound: only its replacement asks for room.
	Room    *room.Request
	Request *fit.Request
	// affinity is set for a pending pod, and charge for one with a priority class.
	affinity nodeaffinity.RequiredNodeAffinity
	charge   *ledger.Charge
}

// NewPod reads a pod.
func NewPod(pod *v1.Pod) *Pod {
	p := &Pod{
		Key: workload.PodKey(pod), UID: pod.UID,
		Created: pod.CreationTimestamp.Time, Workload: workload.Of(pod), Node: pod.Spec.NodeName,
		Target: SpilledTo(pod), Daemon: workload.IsDaemon(pod), PrefersReal: pod.Annotations[names.PrefersReal] == "true",
		Object: pod, Room: new(room.NewRequest(pod)), Leaving: workload.LeavingOf(pod),
	}
	p.Request = &p.Room.Fit
	p.requests = p.Request.Resources()
	p.size = provider.SizeOf(pod, p.requests.MilliCPU, p.requests.Memory)
	if ref := workload.ControllerOf(pod); ref != nil {
		p.controller = ref.UID
	}
	if _, isJobs := workload.JobOf(pod); isJobs {
		p.unstarted = !provider.Started(pod)
	}
	p.keepsNode = !p.Daemon && !workload.IsMirror(pod) && !fit.IsPlaceholder(pod) && p.keepsRunning() &&
		(p.Leaving == nil || p.Leaving.Failed != "")
	p.unmovable = cmp.Or(workload.NotReplaced(pod).Kind, blocker.OptedOut)
	if p.Node == "" {
		p.affinity = nodeaffinity.GetRequiredNodeAffinity(pod)
	}
	if pod.Spec.PriorityClassName != "" {
		p.charge = ledger.NewCharge(pod)
	}
	return p
}

// Owner is whom the pod counts as against caps, once it exists.
func (p *Pod) Owner() hold.Owner { return hold.ForPod(p.Key.Namespace, string(p.UID)) }

// Steered reports whether the pod is on a virtual node, if at all, only for want of real room. Such a pod may be moved
// back, and moved on if it fails there.
func (p *Pod) Steered() bool { return p.Target != "" || p.PrefersReal }

// keepsRunning is false for a pod that is terminating or released.
func (p *Pod) keepsRunning() bool {
	return p.Object.DeletionTimestamp == nil && workload.ReleasedHash(p.Object) == ""
}

// Trimmed returns just enough of a bound pod to count it. It keeps no part of the object alive.
func (p *Pod) Trimmed() *Pod {
	small := *p
	small.Object, small.Room, small.Request, small.charge = nil, nil, nil, nil
	small.controller = ""
	small.Target, small.PrefersReal = "", false // a steered pod has its object
	return &small
}

// Charge returns what the pod costs a quota. Quotas count limits too, and most pods never meet one, so it is
// worked out in advance only for a pod that may need a grant.
func (p *Pod) Charge() *ledger.Charge {
	if p.charge != nil {
		return p.charge
	}
	return ledger.NewCharge(p.Object)
}

// Selects reports whether a pending pod's node selector and required affinity allow a node.
func (p *Pod) Selects(node *v1.Node) bool {
	matches, _ := p.affinity.Match(node) // a term that cannot be parsed matches nothing, as in the scheduler
	return matches
}

// narrowed returns a new pod with more node affinity, as for tier.WithNodeAffinity.
func (p *Pod) narrowed(prefer []v1.PreferredSchedulingTerm, require []v1.NodeSelectorTerm) *Pod {
	if len(prefer)+len(require) == 0 {
		return p
	}
	return p.withAffinity(tier.WithNodeAffinity(p.Object, prefer, require))
}

func (p *Pod) withAffinity(affinity *v1.Affinity) *Pod {
	pod := *p.Object
	pod.Spec.Affinity = affinity
	return NewPod(&pod)
}

// Requests returns what the pod takes from its node.
func (p *Pod) Requests() fit.Resources { return p.requests }

func byAge(a, b *Pod) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.UID, b.UID)) }

// SpilledTo returns the name of the target that a pod was spilled to, or "".
func SpilledTo(pod *v1.Pod) string { return pod.Annotations[names.Target] }
