package scheduler

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

const (
	// PreFilter names the nodes that fit only if at most one in narrowBelow does. Beyond that it costs more than it saves.
	narrowBelow = 4
	// Up to fewNodes, filtering every node is fast enough.
	fewNodes = 100
)

// PreFilter leaves out the real nodes that cannot fit the pod, if that is most of them.
func (p *plugin) PreFilter(
	ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo,
) (*fwk.PreFilterResult, *fwk.Status) {
	p.mirror.sync(nodes) // first, so that the tally need not keep the pods of real nodes
	if err := p.tally.start(ctx); err != nil {
		return nil, fwk.AsStatus(err)
	}
	p.waker.release(pod.UID)
	c := &cycle{
		pod: policy.NewPod(pod), state: state, extenders: p.extendersFor(pod),
		nominated: p.tally.nominations.ahead(pod, p.mirror),
	}
	if p.tally.tracker.Fleet().Pools.Ordered() {
		c.order = policy.SchedulersOrder(c.pod, new(p.tally.tracker.FactsWith(pod.Namespace, provider.Selectors{})))
	}
	state.Write(cycleKey, c)
	plain := len(nodes) > 0 && p.profile.modelled && !namesNodes(pod)
	c.modelled = plain && p.checksAll(ctx, c, c.pod.Request.Resources().Other)
	if c.modelled {
		p.narrow(c)
	}
	switch {
	case c.kept != nil:
		return &fwk.PreFilterResult{NodeNames: c.kept}, nil
	case len(p.mirror.virtual)+len(c.nominated) == 0 && c.order == fit.Order{}:
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return nil, nil
}

func (*plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

func (p *plugin) narrow(c *cycle) {
	m := p.mirror
	limit := len(m.list) / narrowBelow
	if len(m.virtual) > max(limit, fewNodes) {
		return
	}
	candidates, few := m.first.Candidates(c.pod.Request, limit)
	if !few {
		return
	}
	c.candidates, c.kept = candidates, make(sets.Set[string], len(candidates)+len(m.virtual))
	c.kept.Insert(candidates...)
	for name := range m.virtual {
		c.kept.Insert(name)
	}
	if len(c.kept) == 0 {
		// An empty set would end the attempt before the other PreFilters, which preemption needs.
		c.kept.Insert(m.list[0].name)
	}
}

// namesNodes reports whether the pod asks for nodes by name, as a DaemonSet's does. Then NodeAffinity narrows.
func namesNodes(pod *v1.Pod) bool {
	if pod.Spec.NodeName != "" {
		return true
	}
	a := pod.Spec.Affinity
	if a == nil || a.NodeAffinity == nil || a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return false
	}
	return slices.ContainsFunc(a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms,
		func(t v1.NodeSelectorTerm) bool { return len(t.MatchFields) > 0 })
}

// checksAll reports whether NodeResourcesFit insists on each of these resources. It may be set to ignore one, or
// leave it to a DeviceClass. Its arguments are hidden from other plugins, so it is shown a node that has nothing.
func (p *plugin) checksAll(ctx context.Context, c *cycle, resources []fit.Amount) bool {
	if len(resources) == 0 {
		return true
	}
	bare := p.mirror.list[0].info.Snapshot()
	bare.SetNode(&v1.Node{})
	state := c.state.Clone()
	state.SetSkipFilterPlugins(p.profile.allButFit)
	status := p.handle.RunFilterPlugins(ctx, state, c.pod.Object, bare)
	return status.IsRejected() && !slices.ContainsFunc(resources, func(a fit.Amount) bool {
		return !slices.Contains(status.Reasons(), "Insufficient "+string(a.Name))
	})
}

// statusWriter is what restore needs of the statuses that PostFilter gets, which the framework offers read-only.
type statusWriter interface {
	Set(node string, status *fwk.Status)
}

func writerOf(statuses fwk.NodeToStatusReader) (statusWriter, error) {
	writer, ok := statuses.(statusWriter)
	if !ok {
		return nil, fmt.Errorf("%s cannot hand the nodes that it skips to preemption, "+
			"because this Kubernetes' %T has no method Set", Name, statuses)
	}
	return writer, nil
}

// restore gives the nodes that were left out the status that the filters would have given them, so that
// preemption considers them. Keeping them in PreFilter instead would slow every pod that outranks another.
// It returns a summary of the real nodes if some stay left out.
func (p *plugin) restore(ctx context.Context, c *cycle, writer statusWriter, mayPreempt bool) []string {
	if c.kept == nil {
		return nil
	}
	m, priority := p.mirror, corev1helpers.PodPriority(c.pod.Object)
	nodes := m.where(func(n *node) bool {
		return (len(m.list) <= fewNodes || mayPreempt && n.lowest < priority) && !c.kept.Has(n.name)
	})
	results := make([]*fwk.Status, len(nodes))
	p.handle.Parallelizer().Until(ctx, len(nodes), func(i int) {
		results[i] = p.handle.RunFilterPluginsWithNominatedPods(ctx, c.state, c.pod.Object, nodes[i].info)
	}, Name)
	for i, status := range results {
		if status.IsRejected() {
			writer.Set(nodes[i].name, status)
		}
	}
	if len(nodes)+len(c.kept) == len(m.list) {
		return nil
	}
	return []string{"real nodes: " + m.first.Explain(c.pod.Request).String()}
}
