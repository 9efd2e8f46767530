package promise

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

var (
	// Blocked is a write that fails at one of Spillway's webhooks, other than the creation of a pod that needs a grant,
	// a capped pod's way onto a virtual node, and an eviction that is held.
	Blocked = Rule{7, "an ordinary request is refused"}
	// Gated is a pod with a scheduling gate that its owner did not give it.
	Gated = Rule{7, "a pod gets a scheduling gate"}
)

func (c *checker) checkRefusal(request *history.Request) {
	if request.Err == nil || !strings.Contains(request.Err.Error(), `.spillway.dev"`) ||
		strings.Contains(request.Err.Error(), `.sandbox.spillway.dev"`) || isHeldEviction(request) {
		return
	}
	w := Workload{request.Namespace, request.Name}
	if refused, isPod := request.Refused.(*v1.Pod); isPod {
		if c.needsGrant(&pod{Pod: refused}) || c.isCappedOn(request.Namespace, refused.Spec.NodeName) {
			return
		}
		w = workloadOf(refused)
	}
	if binding, ok := request.Refused.(*v1.Binding); ok && c.isCappedOn(request.Namespace, binding.Target.Name) {
		return
	}
	c.report(violation(Blocked, w, "%s %s by %s: %v", request.Verb, request.Resource, request.User, request.Err))
}

// isCappedOn reports whether a node is virtual, and a cap has ever applied to a pod of the namespace there.
func (w *world) isCappedOn(namespace, name string) bool {
	i := slices.IndexFunc(w.nodes, func(n *node) bool { return n.Name == name && n.virtual })
	for _, p := range w.podsByUID {
		if i >= 0 && p.Namespace == namespace && len(w.limits(p, w.nodes[i], w.now)) > 0 {
			return true
		}
	}
	return i >= 0 && w.namespaceCap(namespace, w.now) != unlimited
}

func (c *checker) checkGates(change *history.Change) {
	before, after := podChange(change)
	if before != nil || after == nil {
		return
	}
	w := c.pod(after).workload
	if w.template != nil && len(after.Spec.SchedulingGates) > len(w.template.Spec.SchedulingGates) {
		c.report(violation(Gated, w.Workload, "%s has the gates %v", after.Name, after.Spec.SchedulingGates))
	}
}
