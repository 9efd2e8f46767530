package scheduler

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

// blockerOn returns what keeps the pod off a virtual node in this attempt.
func (p *plugin) blockerOn(c *cycle, v *tier.VirtualNode) blocker.Blocker {
	if p.settings.Burst.Mode != config.Enforce {
		return blocker.Blocker{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	why, ok := c.blockers[v]
	if ok {
		return why
	}
	why = policy.CheckPlaceholder(c.pod, p.mirror.realNodes)
	if !why.Blocks() {
		why = p.checkVirtualNode(c.pod, v)
	}
	if c.blockers == nil {
		c.blockers = map[*tier.VirtualNode]blocker.Blocker{}
	}
	c.blockers[v] = why
	return why
}

// checkVirtualNode gathers the facts for policy.CheckNode. It does not read the mirror, so it can run outside a cycle.
func (p *plugin) checkVirtualNode(pod *policy.Pod, v *tier.VirtualNode) blocker.Blocker {
	policies := sorted(p.policies.NetworkPolicies(pod.Key.Namespace).List)
	services := sorted(p.services.Services(pod.Key.Namespace).List)
	facts := p.tally.tracker.FactsWith(pod.Key.Namespace, provider.Selectors{Policies: policies, Services: services})
	if facts.Namespace == nil {
		return blocker.UnknownNamespace.Of() // it may have a cap
	}
	return policy.CheckNode(pod, &facts, v)
}

func sorted[T metav1.Object](list func(labels.Selector) ([]T, error)) []T {
	objects, _ := list(labels.Everything()) // a cache does not fail
	slices.SortFunc(objects, func(a, b T) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return objects
}

// blockersChanged returns a test of whether something that held the pod in this attempt has changed, or nil.
func (p *plugin) blockersChanged(c *cycle, statuses fwk.NodeToStatusReader) func(*v1.Pod) bool {
	for name, n := range p.mirror.virtual {
		if statuses.Get(name).Code() == fwk.Unschedulable {
			p.blockerOn(c, n.virtual) // Filter did not get this far, but preemption will
		}
	}
	held := map[*tier.VirtualNode]blocker.Blocker{}
	for v, why := range c.blockers {
		if why.Blocks() && why.Kind != blocker.Placeholder {
			held[v] = why
		}
	}
	if len(held) == 0 {
		return nil
	}
	return func(pod *v1.Pod) bool {
		read := policy.NewPod(pod)
		for v, why := range held {
			if p.checkVirtualNode(read, v) != why {
				return true
			}
		}
		return false
	}
}
