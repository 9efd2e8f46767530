package scheduler

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/spillway-k8s/spillway/internal/fit"
)

// displaceableNodes is as many nodes as DefaultPreemption weighs by default.
const displaceableNodes = 100

// displaceable returns real nodes that would take the pod once their placeholders were evicted, or nil.
func (p *plugin) displaceable(ctx context.Context, c *cycle) sets.Set[string] {
	// An extender might veto the evictions, and the pod would wait for ever.
	if !p.profile.preempts || len(c.extenders) > 0 || !c.pod.Request.Displaces() || p.preemptsInVain(c.pod.Object) {
		return nil
	}
	m := p.mirror
	var nodes []*node
	if c.modelled {
		nodes = m.named(m.first.Displaceable(c.pod.Request))
	} else {
		nodes = m.where((*node).hasPlaceholders)
	}
	if len(nodes) == 0 || p.checkGrantInCycle(c.pod).Refuses {
		return nil
	}
	var names sets.Set[string]
	fits := func(n *node) bool { return p.fitsWithoutPlaceholders(ctx, c, n) }
	for _, info := range p.find(ctx, nodes, displaceableNodes, fits) {
		if names == nil {
			names = sets.New[string]()
		}
		names.Insert(info.Node().Name)
	}
	return names
}

// fitsWithoutPlaceholders also tries the node with every pod of lower priority gone, since DefaultPreemption starts
// from there. A pod with affinity to one of those would otherwise wait for a preemption that never comes.
func (p *plugin) fitsWithoutPlaceholders(ctx context.Context, c *cycle, n *node) bool {
	info, state := n.info.Snapshot(), c.state.Clone()
	passesWithout := func(goes func(*v1.Pod) bool) bool {
		for _, other := range slices.Clone(info.GetPods()) {
			if goes(other.GetPod()) && (info.RemovePod(klog.FromContext(ctx), other.GetPod()) != nil ||
				!p.handle.RunPreFilterExtensionRemovePod(ctx, state, c.pod.Object, other, info).IsSuccess()) {
				return false
			}
		}
		return p.handle.RunFilterPluginsWithNominatedPods(ctx, state, c.pod.Object, info).IsSuccess()
	}
	return passesWithout(fit.IsPlaceholder) &&
		passesWithout(func(other *v1.Pod) bool {
			return corev1helpers.PodPriority(other) < corev1helpers.PodPriority(c.pod.Object)
		})
}

// evictsOnlyPlaceholders is Filter for a preemption's what-if. DefaultPreemption spares pods under a disruption budget
// first, so it could keep a placeholder and evict an ordinary pod. A placeholder may therefore stay only if the pod
// would fit with every ordinary one back as well.
func (p *plugin) evictsOnlyPlaceholders(
	ctx context.Context, c *cycle, state fwk.CycleState, info fwk.NodeInfo,
) *fwk.Status {
	if c.displaceable == nil {
		return nil
	}
	name := info.Node().Name
	if !c.displaceable.Has(name) {
		return refuse("node(s) have no placeholders that make enough room")
	}
	present := sets.New[types.UID]()
	for _, other := range info.GetPods() {
		present.Insert(other.GetPod().UID)
	}
	info, state = info.Snapshot(), state.Clone()
	for _, n := range p.mirror.named([]string{name}) {
		for _, other := range n.info.GetPods() {
			if fit.IsPlaceholder(other.GetPod()) || present.Has(other.GetPod().UID) {
				continue
			}
			info.AddPodInfo(other)
			if status := p.handle.RunPreFilterExtensionAddPod(ctx, state, c.pod.Object, other, info); !status.IsSuccess() {
				return status
			}
		}
	}
	return p.handle.RunFilterPlugins(context.WithValue(ctx, probing{}, true), state, c.pod.Object, info)
}
