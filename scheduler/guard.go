package scheduler

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// retryAfter is the pause for a pod whose preferred node failed after all.
const retryAfter = time.Second

// PostFilter stops the preemption of a pod that has no grant for it, or that preempts in vain. For any other
// pod it restores the nodes that PreFilter left out, so that DefaultPreemption considers them.
func (p *plugin) PostFilter(
	ctx context.Context, state fwk.CycleState, pod *v1.Pod, statuses fwk.NodeToStatusReader,
) (*fwk.PostFilterResult, *fwk.Status) {
	writer, err := writerOf(statuses)
	err = errors.Join(err, p.tally.start(ctx))
	if err != nil {
		return nil, fwk.AsStatus(err)
	}
	c, err := cycleOf(state)
	if err != nil {
		// An earlier PreFilter ended the attempt.
		c = &cycle{pod: policy.NewPod(pod), state: state}
		p.waker.release(pod.UID)
	}
	c.preempting = true
	p.waker.hold(pod, p.blockersChanged(c, statuses))
	p.waker.hold(pod, p.nominationEnded(c))
	p.noteLoss(pod)
	inVain := p.preemptsInVain(pod)
	if c.deferred.Load() && (c.displaceable == nil || inVain) {
		// A feasible node was rejected in favour of one that then failed, so the pod needs a retry and no preemption.
		due := time.Now().Add(retryAfter)
		p.waker.hold(pod, func(*v1.Pod) bool { return time.Now().After(due) })
		return nil, refuse(Name + ": a better node fell through, and the pod will be tried again")
	}

	grant := p.checkGrantInCycle(c.pod)
	notes := p.restore(ctx, c, writer, !grant.Refuses && !fit.NeverPreempts(pod) && !inVain)
	refusal := p.enforce(pod, grant)
	if inVain {
		refusal = "preemption: stopped by " + Name +
			": another scheduler keeps taking the room that this pod clears; give it that scheduler"
	}
	if refusal != "" {
		// A nomination would keep room, and a share of the grant, for a pod that cannot clear it.
		return &fwk.PostFilterResult{NominatingInfo: &fwk.NominatingInfo{NominatingMode: fwk.ModeOverride}},
			refuse(strings.Join(append(notes, refusal), ", "))
	}
	if pod.Spec.PriorityClassName != "" {
		p.tally.expectNomination(pod)
	}
	return nil, fwk.NewStatus(fwk.Unschedulable, notes...)
}

// PodGroupPostFilter stops the preemption of a group in which a pod has no grant for it.
func (p *plugin) PodGroupPostFilter(
	ctx context.Context, _ fwk.PodGroupCycleState, group fwk.PodGroupInfo, _ fwk.PodGroupSchedulingFunc,
) (*fwk.PodGroupPostFilterResult, *fwk.Status) {
	if err := p.tally.start(ctx); err != nil {
		return nil, fwk.AsStatus(err)
	}
	for _, pod := range group.GetUnscheduledPods() {
		if refusal := p.enforce(pod, p.checkGrantInCycle(policy.NewPod(pod))); refusal != "" {
			return nil, refuse(refusal)
		}
	}
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

// enforce acts on a decision by the mode. It returns why the pod may not preempt, or "".
func (p *plugin) enforce(pod *v1.Pod, d policy.GrantDecision) string {
	switch {
	case d.Refuses:
		p.waker.hold(pod, func(pod *v1.Pod) bool { return p.checkGrant(policy.NewPod(pod)).Why.Kind != d.Why.Kind })
		return "preemption: not allowed by " + Name + ": " + d.Why.String()
	case !d.Allowed():
		p.handle.EventRecorder().Eventf(pod, nil, v1.EventTypeWarning, string(d.Why.Kind.Reason()), "Preempting",
			"With priority.mode enforce this pod would evict nobody: %s", d.Why.String())
	}
	return ""
}

// checkGrantInCycle first counts the nomination that an earlier attempt may have ended in, which the informer lags.
func (p *plugin) checkGrantInCycle(pod *policy.Pod) policy.GrantDecision {
	if pod.Object.Spec.PriorityClassName != "" {
		p.tally.settleNomination(func(uid types.UID) bool {
			isPod := func(o fwk.PodInfo) bool { return o.GetPod().UID == uid }
			return slices.ContainsFunc(p.mirror.list, func(n *node) bool {
				return slices.ContainsFunc(p.handle.NominatedPodsForNode(n.name), isPod)
			})
		})
	}
	return p.checkGrant(pod)
}

// checkGrant gathers the facts for policy.CheckGrant. It does not read the mirror, so it can run outside a cycle.
func (p *plugin) checkGrant(pod *policy.Pod) policy.GrantDecision {
	facts := policy.GrantFacts{
		Now: time.Now(), Priority: &p.settings.Priority, OwnNamespace: p.ownNamespace, Ledger: p.tally.ledger,
	}
	facts.Classes, _ = p.classes.List(labels.Everything()) // a cache does not fail
	facts.Quotas = sorted(p.quotas.ResourceQuotas(pod.Key.Namespace).List)
	return policy.CheckGrant(pod, &facts, policy.GrantRequest{})
}
