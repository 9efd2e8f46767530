package scheduler

import (
	"context"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// retryAfter is the pause for a pod whose better node fell through.
const retryAfter = time.Second

// PostFilter stops the preemption of a pod that has no grant for it. For any other pod it prepares the ground.
func (p *plugin) PostFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	c, err := cycleOf(state)
	if err != nil {
		// An earlier PreFilter ended the attempt.
		c = &cycle{pod: pod, state: state}
		p.waker.release(pod.UID)
	}
	c.preempting = true
	p.waker.hold(pod, p.obstaclesChanged(c, statuses))
	if c.deferred.Load() && c.yielding == nil {
		// A node that passed everything was turned down for one that then failed. Nobody need be evicted.
		due := time.Now().Add(retryAfter)
		p.waker.hold(pod, func(*v1.Pod) bool { return time.Now().After(due) })
		return nil, refuse(Name + ": a better node fell through, and the pod will be tried again")
	}

	ruling := p.ruleInCycle(pod)
	notes := p.restore(ctx, c, statuses, !p.refuses(ruling) && !neverPreempts(pod))
	if refusal := p.enforce(pod, ruling); refusal != "" {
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
func (p *plugin) PodGroupPostFilter(_ context.Context, _ fwk.PodGroupCycleState, group fwk.PodGroupInfo, _ fwk.PodGroupSchedulingFunc) (*fwk.PodGroupPostFilterResult, *fwk.Status) {
	for _, pod := range group.GetUnscheduledPods() {
		if refusal := p.enforce(pod, p.ruleInCycle(pod)); refusal != "" {
			return nil, refuse(refusal)
		}
	}
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

func (p *plugin) refuses(r policy.Ruling) bool {
	return !r.Allowed() && p.settings.Priority.Mode == config.Enforce
}

// enforce acts on a ruling by the mode. It returns why the pod may not preempt, or "".
func (p *plugin) enforce(pod *v1.Pod, r policy.Ruling) string {
	switch {
	case p.refuses(r):
		p.waker.hold(pod, func(pod *v1.Pod) bool { return p.rule(pod).Reason != r.Reason })
		return "preemption: not allowed by " + Name + ": " + r.Detail
	case !r.Allowed():
		p.handle.EventRecorder().Eventf(pod, nil, v1.EventTypeWarning, string(r.Reason), "Preempting",
			"With priority.mode enforce this pod would evict nobody: %s", r.Detail)
	}
	return ""
}

// ruleInCycle first counts the nomination that an earlier attempt may have ended in, which the informer lags.
func (p *plugin) ruleInCycle(pod *v1.Pod) policy.Ruling {
	if pod.Spec.PriorityClassName != "" {
		p.tally.settleNomination(func(uid types.UID) bool {
			return slices.ContainsFunc(p.mirror.list, func(n *node) bool {
				return slices.ContainsFunc(p.handle.NominatedPodsForNode(n.name), func(o fwk.PodInfo) bool { return o.GetPod().UID == uid })
			})
		})
	}
	return p.rule(pod)
}

// rule gathers the facts for policy.Rule. It does not read the mirror, so it can run outside a cycle.
func (p *plugin) rule(pod *v1.Pod) policy.Ruling {
	facts := p.tally.state.PriorityFacts(pod.Namespace)
	classes, _ := p.classes.List(labels.Everything()) // a cache does not fail
	facts.Threshold, facts.Ledger = policy.Threshold(facts.Priority, classes), p.tally.ledger
	facts.Quotas, _ = p.quotas.ResourceQuotas(pod.Namespace).List(labels.Everything())
	slices.SortFunc(facts.Quotas, func(a, b *v1.ResourceQuota) int { return strings.Compare(a.Name, b.Name) })
	return policy.Rule(pod, &facts, policy.Attempt{})
}
