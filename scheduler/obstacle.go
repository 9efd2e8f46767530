package scheduler

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// unknownNamespace holds a pod until its namespace, and so its cap, has been seen.
const unknownNamespace policy.Reason = "UnknownNamespace"

// obstacle returns what keeps the pod off a virtual node in this attempt.
func (p *plugin) obstacle(c *cycle, v *policy.VirtualNode) policy.Obstacle {
	if p.settings.Burst.Mode != config.Enforce {
		return policy.Obstacle{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	obstacle, ok := c.obstacles[v]
	if ok {
		return obstacle
	}
	if capacity.IsPlaceholder(c.pod) && !p.asksForVirtual(c.pod) {
		obstacle = policy.Obstacle{Reason: policy.Placeholder, Detail: "a pod of negative priority is a placeholder, and does not spill"}
	} else {
		obstacle = p.bars(c.pod, v)
	}
	if c.obstacles == nil {
		c.obstacles = map[*policy.VirtualNode]policy.Obstacle{}
	}
	c.obstacles[v] = obstacle
	return obstacle
}

// asksForVirtual reports whether the pod selects nodes, and no real one.
func (p *plugin) asksForVirtual(pod *v1.Pod) bool {
	a := pod.Spec.Affinity
	if len(pod.Spec.NodeSelector) == 0 && (a == nil || a.NodeAffinity == nil || a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil) {
		return false
	}
	required := nodeaffinity.GetRequiredNodeAffinity(pod)
	return !slices.ContainsFunc(p.mirror.list, func(n *node) bool { return n.virtual == nil && selects(required, n.object) })
}

func selects(required nodeaffinity.RequiredNodeAffinity, node *v1.Node) bool {
	matches, _ := required.Match(node) // a term that cannot be parsed matches nothing, as in NodeAffinity
	return matches
}

// bars gathers the facts for policy.Bars. It does not read the mirror, so it can run outside a cycle.
func (p *plugin) bars(pod *v1.Pod, v *policy.VirtualNode) policy.Obstacle {
	spilled := policy.SpilledTo(pod) != ""
	if v.Preset.Foreign && !spilled {
		return policy.Obstacle{} // no cap counts such a node
	}
	facts := p.tally.state.Facts(pod.Namespace)
	var err error
	if facts.Namespace, err = p.namespaces.Get(pod.Namespace); err != nil {
		return policy.Obstacle{Reason: unknownNamespace, Detail: "its namespace has not been seen yet"}
	}
	if !spilled {
		return policy.Bars(pod, &facts, v)
	}
	facts.Policies, _ = p.policies.NetworkPolicies(pod.Namespace).List(labels.Everything()) // a cache does not fail
	slices.SortFunc(facts.Policies, func(a, b *networkingv1.NetworkPolicy) int { return cmp.Compare(a.Name, b.Name) })
	obstacle := policy.Bars(pod, &facts, v)
	if obstacle.Reason == policy.CapReached {
		// More pods have spilled than the cap now allows. Counting each other, none of them would ever start.
		facts.Use = p.tally.placed()
		obstacle = policy.Bars(pod, &facts, v)
	}
	return obstacle
}

// obstaclesChanged returns a test of whether something that held the pod in this attempt has changed, or nil.
func (p *plugin) obstaclesChanged(c *cycle, statuses fwk.NodeToStatusReader) func(*v1.Pod) bool {
	for name, n := range p.mirror.virtual {
		if statuses.Get(name).Code() == fwk.Unschedulable {
			p.obstacle(c, n.virtual) // Filter did not get this far, but preemption will
		}
	}
	held := map[*policy.VirtualNode]policy.Obstacle{}
	for v, obstacle := range c.obstacles {
		if obstacle.Reason != "" && obstacle.Reason != policy.Placeholder {
			held[v] = obstacle
		}
	}
	if len(held) == 0 {
		return nil
	}
	return func(pod *v1.Pod) bool {
		for v, obstacle := range held {
			if p.bars(pod, v) != obstacle {
				return true
			}
		}
		return false
	}
}
