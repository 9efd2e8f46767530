package cluster

import (
	"maps"
	"reflect"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/tier"
)

// SetSettings puts validated settings in force. If it reports that the tiers changed, the nodes must be fed
// again: real ones are not kept, and one of them may be in another tier now.
func (t *Tracker) SetSettings(settings *config.Settings) (tiersChanged bool) {
	defer t.log.all()
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.settings.Swap(settings)
	if settings.Burst.Mode != config.Warn {
		t.Caps.EndWarnMode()
	}
	samePools := reflect.DeepEqual(old.Burst.Pools, settings.Burst.Pools)
	if samePools && reflect.DeepEqual(old.Burst.Targets, settings.Burst.Targets) {
		return false
	}
	if !samePools {
		t.setPools(tier.NewPools(settings.Burst.Pools))
	}
	tiers := tier.NewList(&settings.Burst)
	for _, v := range slices.Collect(maps.Values(t.virtual)) {
		gone := t.gone.Has(v.Node.Name)
		t.file(v.Node, tiers.Classify(v.Node), tiers)
		if gone {
			t.deleteNode(v.Node.Name)
		}
	}
	t.regroup(tiers)
	return true
}

// SetNode adds or updates a node.
func (t *Tracker) SetNode(node *v1.Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	tiers := t.Fleet().List
	if t.setNode(node, tiers) {
		t.regroup(tiers)
	}
}

// DeleteNode removes a node.
func (t *Tracker) DeleteNode(node *v1.Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.setClosed(node.Name, policy.ClosedNode{})
	if t.deleteNode(node.Name) {
		t.regroup(t.Fleet().List)
	}
}

// ReplaceNodes makes these the only nodes.
func (t *Tracker) ReplaceNodes(nodes []*v1.Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	tiers := t.Fleet().List
	listed := make(map[string]bool, len(nodes))
	for _, node := range nodes {
		listed[node.Name] = true
		t.setNode(node, tiers)
	}
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(t.real)), maps.Keys(t.virtual)) {
		if !listed[name] {
			t.setClosed(name, policy.ClosedNode{})
			t.deleteNode(name)
		}
	}
	t.regroup(tiers)
}

// Joined returns when a real node was created, or zero.
func (t *Tracker) Joined(node string) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.real[node].joined
}

// Up reports whether a node exists and is ready.
func (t *Tracker) Up(node string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.up(node)
}

func (t *Tracker) up(node string) bool {
	if v := t.virtual[node]; v != nil {
		return isReady(v.Node)
	}
	return t.real[node].ready
}

// Closed returns the nodes that are cordoned or going.
func (t *Tracker) Closed() policy.ClosedNodes { return *t.closed.Load() }

func (t *Tracker) setClosed(name string, n policy.ClosedNode) {
	if last := t.Closed()[name]; last.IsOpen() && n.IsOpen() || equality.Semantic.DeepEqual(last, n) {
		return
	}
	closed := maps.Clone(t.Closed())
	closed[name] = n
	if n.IsOpen() {
		delete(closed, name)
	}
	if len(closed) != len(t.Closed()) { // a drain starts afresh
		maps.DeleteFunc(t.evictions, func(_ types.NamespacedName, e *eviction) bool { return e.node == name })
	}
	t.closed.Store(&closed)
	t.log.other()
}

type realNode struct {
	joined time.Time
	ready  bool
	// object is nil unless the pods on real nodes are tracked.
	object *v1.Node
	pool   *tier.Pool
}

func isReady(node *v1.Node) bool {
	ready := func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue }
	return slices.ContainsFunc(node.Status.Conditions, ready)
}

// setNode reports whether the fleet changed. A heartbeat does not change it.
func (t *Tracker) setNode(node *v1.Node, tiers tier.List) bool {
	t.setClosed(node.Name, policy.NewClosedNode(node, t.Closed()[node.Name]))
	was, is := t.virtual[node.Name], tiers.Classify(node)
	if was != nil && is != nil && !t.gone.Has(node.Name) && equality.Semantic.DeepEqual(was.Node, is.Node) {
		return false
	}
	t.file(node, is, tiers)
	return inFleet(was) || inFleet(is)
}

func inFleet(v *tier.VirtualNode) bool { return v != nil && !v.Preset.Foreign }

// file keeps a node as real, if v is nil, or else as virtual.
func (t *Tracker) file(node *v1.Node, v *tier.VirtualNode, tiers tier.List) {
	t.gone.Delete(node.Name)
	pool := 0
	if v == nil {
		pool = t.fileReal(node)
		delete(t.virtual, node.Name)
	} else {
		if _, wasReal := t.real[node.Name]; wasReal {
			t.deleteNode(node.Name)
			signal(t.podsMissing)
		}
		t.virtual[node.Name] = v
	}
	if t.room != nil {
		t.room.SetNodeIn(node, tiers.Rank(v), pool, t.Now())
	}
	if !t.tracks(node.Name, false) {
		for key, p := range t.byNode[node.Name] {
			if !p.moving {
				t.untrack(key)
			}
		}
	}
}

func (t *Tracker) deleteNode(name string) bool {
	was := t.virtual[name]
	if t.room != nil {
		t.room.DeleteNode(name)
	}
	delete(t.real, name)
	delete(t.virtual, name)
	t.gone.Delete(name)
	if inFleet(was) && len(t.byNode[name]) > 0 {
		t.virtual[name] = was.Deleted()
		t.gone.Insert(name)
	}
	return inFleet(was)
}

// forgetIfEmpty drops a virtual node that has been deleted, once its last pod has gone.
func (t *Tracker) forgetIfEmpty(node string) {
	if t.gone.Has(node) && len(t.byNode[node]) == 0 {
		t.deleteNode(node)
		t.regroup(t.Fleet().List)
	}
}

// regroup publishes a new fleet, and counts the tracked pods by it.
func (t *Tracker) regroup(tiers tier.List) {
	t.fleet.Store(tier.NewFleet(tiers, slices.Collect(maps.Values(t.virtual))).WithPools(t.Fleet().Pools))
	for _, p := range t.tracked {
		t.count(p, false)
	}
	t.log.all()
}

// SlimNode keeps what bears on which pods a node takes, and on whether it may be removed.
func SlimNode(n *v1.Node) *v1.Node {
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: n.Name, Labels: n.Labels, Annotations: keepingAnnotations(n),
			CreationTimestamp: n.CreationTimestamp, DeletionTimestamp: n.DeletionTimestamp,
		},
		Spec: n.Spec,
		Status: v1.NodeStatus{
			Allocatable: n.Status.Allocatable, Conditions: n.Status.Conditions, DeclaredFeatures: n.Status.DeclaredFeatures,
		},
	}
}
