package promise

import (
	"cmp"
	"math"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// CapExceeded is a pod that is bound to a virtual node beyond a cap. Of a cap that has changed since the pods that it
// counts were spilled, the largest counts.
var CapExceeded = Rule{4, "a cap is exceeded"}

// VirtualNodeChanged is its circumstance.
const VirtualNodeChanged Circumstance = "a virtual node was cordoned, lost or deleted"

// A limit is one cap that applies to a pod on a node.
type limit struct {
	of   string
	most amount
	// covers reports whether it would count a pod that has spilled.
	covers func(*pod) bool
}

var unlimited = amount{math.MaxInt64, math.MaxInt64, math.MaxInt64}

func parseCap(text string) amount {
	most := unlimited
	for name, quantity := range sandbox.Resources(text) {
		switch name {
		case v1.ResourcePods:
			most.pods = quantity.Value()
		case v1.ResourceCPU:
			most.milliCPU = quantity.MilliValue()
		case v1.ResourceMemory:
			most.memory = quantity.Value()
		}
	}
	return most
}

// namespaceCap returns the most that a namespace was allowed at any time since then.
func (w *world) namespaceCap(name string, since time.Time) (most amount) {
	for _, version := range slices.Backward(w.namespaces[name].versions) {
		allowed := parseCap(cmp.Or(version.Annotations[names.BurstLimit], w.settings.Burst.DefaultLimit))
		most = amount{max(most.pods, allowed.pods), max(most.milliCPU, allowed.milliCPU), max(most.memory, allowed.memory)}
		if !version.since.After(since) {
			break
		}
	}
	return most
}

func (w *world) limits(p *pod, n *node, since time.Time) []limit {
	limits := []limit{
		{"its namespace", w.namespaceCap(p.Namespace, since), func(o *pod) bool { return o.Namespace == p.Namespace }},
		{"its workload", parseCap(p.Annotations[names.BurstLimit]), func(o *pod) bool { return o.workload == p.workload }},
	}
	for _, target := range w.settings.Burst.Targets {
		selector, _ := labels.Parse(target.NodeSelector) // it was validated
		if selector.Matches(labels.Set(n.Labels)) {
			onTarget := func(o *pod) bool { return o.node == nil || selector.Matches(labels.Set(o.node.Labels)) }
			limits = append(limits, limit{"the target " + target.Name, parseCap(target.Limit), onTarget})
			break
		}
	}
	return slices.DeleteFunc(limits, func(l limit) bool { return l.most == unlimited })
}

// use adds p to the other pods that a limit covers and that count.
func (w *world) use(l limit, p *pod, counts func(*pod) bool) amount {
	used := p.request
	for _, other := range w.pods {
		if other != p && counts(other) && l.covers(other) {
			used = used.plus(other.request)
		}
	}
	return used
}

// capsAllow reports whether p fits every cap even if all pods that have spilled are bound first.
func (w *world) capsAllow(p *pod, n *node) bool {
	mayBeBilled := func(o *pod) bool { return o.onVirtual() || o.node == nil && !o.spilledAt.IsZero() }
	return !slices.ContainsFunc(w.limits(p, n, w.now), func(l limit) bool {
		return !w.use(l, p, mayBeBilled).within(l.most)
	})
}

func (w *world) isCapped(p *pod) bool {
	return w.findNode(true, func(n *node) bool { return len(w.limits(p, n, w.now)) > 0 }) != nil
}

func (c *checker) checkCaps(change *history.Change) {
	before, after := podChange(change)
	if after == nil || after.Spec.NodeName == "" || before != nil && before.Spec.NodeName != "" {
		return
	}
	p, n := c.pod(after), c.node(after.Spec.NodeName)
	if !n.virtual {
		return
	}
	decidedAt := cmp.Or(p.spilledAt, c.now).Add(-lag)
	for _, fault := range c.history.Faults {
		if fault.Kind != history.WritesFail && fault.From.Before(decidedAt) && fault.To.Add(recovery).After(decidedAt) {
			decidedAt = fault.From
		}
	}
	for _, l := range c.limits(p, n, decidedAt) {
		used := c.use(l, p, (*pod).onVirtual)
		if used.within(l.most) {
			continue
		}
		covered := slices.DeleteFunc(slices.Clone(c.pods), func(o *pod) bool {
			return o != p && (!o.onVirtual() || !l.covers(o))
		})
		nodeChanged := func(n *node) bool {
			return n.virtual && slices.ContainsFunc(covered, func(o *pod) bool { return n.changedAt.After(o.createdAt) })
		}
		c.report(violation(CapExceeded, p.workload.Workload, "with %s, the cap of %s has %d pods and %dm of CPU",
			p.Name, l.of, used.pods, used.milliCPU).
			with(OwnToleration, slices.ContainsFunc(covered, func(o *pod) bool { return o.workload.tolerates() })).
			with(VirtualNodeChanged, slices.ContainsFunc(c.nodes, nodeChanged)))
	}
}
