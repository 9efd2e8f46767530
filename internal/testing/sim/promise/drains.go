package promise

import (
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

var (
	// HeldNeedlessly is an eviction that Spillway holds, though its workload can spare the pod or cannot replace it first,
	// or its node is being taken.
	HeldNeedlessly = Rule{7, "an eviction is held that needs no help"}
	// HeldTooLong is an eviction that is still held after drain.maxWait.
	HeldTooLong = Rule{7, "an eviction is held too long"}
	// WentDown is an eviction of a Deployment's last ready pod that was never held.
	WentDown = Rule{5, "a drain takes a workload down"}
)

// retried is how long a pod whose eviction has passed may count as gone.
const retried = 6 * time.Second

func isHeldEviction(r *history.Request) bool {
	return r.Err != nil && r.Resource == "pods/eviction" && strings.Contains(r.Err.Error(), `"drain.`) &&
		strings.Contains(r.Err.Error(), "denied the request")
}

func (c *checker) checkHeldEviction(r *history.Request) {
	i := slices.IndexFunc(c.pods, func(p *pod) bool { return p.Namespace == r.Namespace && p.Name == r.Name })
	if i < 0 || r.Resource != "pods/eviction" {
		return
	}
	p := c.pods[i]
	if !isHeldEviction(r) || p.node == nil {
		p.letGoAt = c.now
		return
	}
	if p.heldAt.IsZero() || p.node.flippedAt.After(p.heldAt) {
		p.heldAt = c.now
	}
	if held := c.now.Sub(p.heldAt); held > time.Duration(c.settings.Drain.MaxWait)+lag && !c.anyFault(p.heldAt, anyKind) {
		c.report(violation(HeldTooLong, p.workload.Workload, "that of %s has been held for %v", p.Name, held))
	}

	w := p.workload
	spares := func(o *pod) bool {
		available := o.readyAt.Add(time.Duration(w.minReadySeconds) * time.Second)
		return o != p && o.ready() && o.node.ready() && c.now.Sub(o.node.changedAt) > lag && c.now.Sub(available) > lag &&
			c.now.Sub(o.letGoAt) > retried
	}
	strict := slices.ContainsFunc(c.budgets(p), func(b *policyv1.PodDisruptionBudget) bool {
		return int(b.Status.DesiredHealthy) >= w.replicas || b.Status.DisruptionsAllowed == 0 && w.rolling()
	})
	needless := !w.surges() || w.count(spares) > 0 && !strict || p.node.isTaken() && c.now.Sub(p.node.changedAt) > lag
	if needless && !c.mayBeBlind(c.now) && c.now.Sub(w.editedAt) > lag {
		c.report(violation(HeldNeedlessly, w.Workload, "%v", r.Err))
	}
}

func (c *checker) checkDrainedPod(change *history.Change) {
	before, _ := podChange(change)
	if change.Resource != "pods/eviction" || !beginsToEnd(change) || isEviction(change) {
		return
	}
	p := c.pod(before)
	w := p.workload
	// What has changed only just now, Spillway need not know.
	servedLately := func(o *pod) bool {
		return o != p && (o.ready() || c.now.Sub(o.unreadyAt) < lag && o.letGoAt.IsZero())
	}
	switch {
	case !p.ready() || !p.node.ready() || p.node.isTaken() || c.now.Sub(p.readyAt) < lag || !p.heldAt.IsZero():
	case !w.surges() || !c.maySpill(p) || c.settings.DrainMode() != config.Enforce || w.count(servedLately) > 0:
	case p.Annotations[names.Leaving] != "" || p.released(): // its replacement has had its chance
	case !c.anyFault(c.now.Add(-takeover), anyKind):
		c.report(violation(WentDown, w.Workload, "%s was its last ready pod", p.Name))
	}
}

func (w *workload) surges() bool {
	_, isDeployment := w.owner.(*appsv1.Deployment)
	return isDeployment && w.surge > 0 && w.replicas > 0
}

func (n *node) hasTaint(key string) bool {
	return slices.ContainsFunc(n.Spec.Taints, func(t v1.Taint) bool { return t.Key == key })
}

func (n *node) isTaken() bool { return n.hasTaint(sandbox.NoticeTaint) }

func (n *node) isClosed() bool {
	return n.Spec.Unschedulable || n.isTaken() || n.hasTaint(sandbox.RemovedTaint)
}

// hasToLeave reports whether a pod may be moved although that saves nothing.
func (p *pod) hasToLeave() bool { return !p.heldAt.IsZero() || p.node != nil && p.node.isClosed() }
