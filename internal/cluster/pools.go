package cluster

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/tier"
)

// This file keeps what moves between pools need to know of real nodes.

func (t *Tracker) tracksPools() bool { return t.room != nil && t.Fleet().Pools.Listed() }

// fileReal returns the rank of the node's pool.
func (t *Tracker) fileReal(node *v1.Node) int {
	pools, changed := t.Fleet().Pools.Seeing(node)
	if changed {
		t.fleet.Store(t.Fleet().WithPools(pools))
		t.log.all()
	}
	t.hasKarpenter = t.hasKarpenter || node.Labels[karpenterPool] != ""
	n := realNode{joined: node.CreationTimestamp.Time, ready: isReady(node), pool: pools.Of(node)}
	if t.tracksPools() {
		n.object = SlimNode(node)
	}
	if last := t.real[node.Name].object; last != nil && n.object != nil && keptBy(last) != keptBy(node) {
		t.log.other()
	}
	t.real[node.Name] = n
	return n.pool.Rank
}

// setPools sorts the real nodes again, if they are kept. Any others are in the last pool until they are fed again.
func (t *Tracker) setPools(pools tier.Pools) {
	tracked := t.tracksPools()
	t.fleet.Store(t.Fleet().WithPools(pools))
	for name, n := range t.real {
		if n.object != nil {
			t.file(n.object, nil, t.Fleet().List)
		} else {
			n.pool = pools.List[len(pools.List)-1]
			t.real[name] = n
		}
	}
	if !tracked && t.tracksPools() {
		signal(t.podsMissing)
	}
}

// noteOptIn has the pods fed again if a namespace has opted in since some of its own were trimmed.
func (t *Tracker) noteOptIn(namespaces ...*v1.Namespace) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, n := range namespaces {
		if policy.OptedIn(n) && t.trimmedIn.Has(n.Name) {
			t.trimmedIn.Delete(n.Name)
			signal(t.podsMissing)
		}
	}
}

// PoolOf returns a real node's pool, or nil.
func (t *Tracker) PoolOf(node string) *tier.Pool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.real[node].pool
}

// PoolNodes returns the real nodes with their pods, in no order. It returns none unless the settings list pools. It
// takes the lock for one node at a time, since reviews wait for that.
func (t *Tracker) PoolNodes() (nodes []policy.PoolNode) {
	t.mu.Lock()
	names := slices.AppendSeq(make([]string, 0, len(t.real)), maps.Keys(t.real))
	t.mu.Unlock()
	for _, name := range names {
		if n, kept := t.poolNode(name); kept {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func (t *Tracker) poolNode(name string) (_ policy.PoolNode, kept bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.real[name]
	if n.object == nil {
		return policy.PoolNode{}, false
	}
	pods := make([]*policy.Pod, 0, len(t.byNode[name]))
	for _, p := range t.byNode[name] {
		pods = append(pods, &p.Pod)
	}
	return policy.PoolNode{
		Name: name, Pool: n.pool, Allocatable: fit.NewResources(n.object.Status.Allocatable),
		Kept: t.whyKept(n.object), Pods: pods,
	}, true
}

// karpenterPool is a label on every node that Karpenter may remove.
const karpenterPool = "karpenter.sh/nodepool"

// whyKept says why no autoscaler would remove a node, if that is so. A cluster seldom has two.
func (t *Tracker) whyKept(node *v1.Node) string {
	if key := keptBy(node); key != "" {
		return "its node has the annotation " + key
	}
	if tier.IsControlPlane(node) {
		return "its node is part of the control plane"
	}
	if t.hasKarpenter && node.Labels[karpenterPool] == "" {
		return "its node is not one of Karpenter's, which adds and removes this cluster's nodes"
	}
	return ""
}

// keptBy returns the annotation by which autoscalers are asked not to remove a node, or "".
func keptBy(node *v1.Node) string {
	keys := [...]string{"cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"}
	for _, key := range keys {
		if node.Annotations[key] == "true" {
			return key
		}
	}
	return ""
}

func keepingAnnotations(node *v1.Node) map[string]string {
	if key := keptBy(node); key != "" {
		return map[string]string{key: "true"}
	}
	return nil
}
