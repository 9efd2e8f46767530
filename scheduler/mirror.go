package scheduler

import (
	"cmp"
	"maps"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/tier"
)

// mirror is the scheduler's snapshot in the engine's terms. Informers would lag the snapshot, and a pod that is
// retried for a node that the index still thinks full is not retried again.
type mirror struct {
	tierList tier.List
	tally    *tally
	// index holds the nodes of the first tier alone.
	index *fit.Index
	first *fit.Tier
	// spread is nil unless the plugin scores spreads.
	spread *spreadScorer

	// list and generations follow the snapshot's list. No two nodes share a generation, and none has zero.
	list        []*node
	generations []int64
	byName      map[string]*node
	// virtual holds the nodes that are not real, and tiers the same nodes grouped by rank, best first.
	virtual map[string]*node
	tiers   [][]*node
}

// node is one node of the snapshot.
type node struct {
	name       string
	info       fwk.NodeInfo
	generation int64
	object     *v1.Node
	// virtual is nil for a real node.
	virtual *tier.VirtualNode
	rank    int
	// pool is the rank of a real node's.
	pool int
	// lowest is the lowest priority of its pods.
	lowest int32
}

func newMirror(t *tally) *mirror {
	index := fit.New()
	return &mirror{
		tierList: t.tracker.Fleet().List, tally: t, index: index, first: index.Tier(tier.First),
		byName: map[string]*node{}, virtual: map[string]*node{},
	}
}

// sync reads the nodes whose generation has changed.
func (m *mirror) sync(infos []fwk.NodeInfo) {
	relisted, regroup := len(infos) != len(m.list), false
	if relisted {
		m.list, m.generations = make([]*node, len(infos)), make([]int64, len(infos))
	}
	for i := nextChanged(infos, m.generations, 0); i < len(infos); i = nextChanged(infos, m.generations, i+1) {
		info := infos[i]
		name, generation := info.Node().Name, info.GetGeneration()
		n := m.byName[name]
		if n == nil {
			n = &node{name: name}
			m.byName[name] = n
		}
		relisted = relisted || m.list[i] != n
		m.list[i], m.generations[i], n.info = n, generation, info
		if n.generation == generation {
			continue
		}
		n.generation = generation
		if n.object != info.Node() {
			regroup = m.readNode(n) || regroup
		}
		m.readPods(n)
		if m.spread != nil {
			m.spread.setNode(n.object)
			m.spread.setPods(name, info.GetPods())
		}
	}
	if relisted && len(m.byName) > len(m.list) {
		m.dropUnlisted()
		regroup = true
	}
	if regroup {
		m.regroup()
	}
}

// nextChanged returns the first node from i on that may have changed. The plugin spends most of its time here,
// waiting for memory. With no call in the loop, the processor fetches many nodes at once.
func nextChanged(infos []fwk.NodeInfo, generations []int64, i int) int {
	for ; i < len(infos); i++ {
		if info, ok := infos[i].(*framework.NodeInfo); !ok || info.Generation != generations[i] {
			break
		}
	}
	return i
}

// readNode reports whether the tiers have changed.
func (m *mirror) readNode(n *node) bool {
	rank, wasVirtual := n.rank, n.virtual != nil
	n.object = n.info.Node()
	n.virtual = m.tierList.Classify(n.object)
	n.rank = m.tierList.Preference(n.virtual)
	m.tally.tracker.SetNode(n.object)
	if n.virtual == nil {
		node := *n.object
		node.Status.DeclaredFeatures = nil // the profile may lack that filter, so the index must not narrow by it
		n.pool = m.tally.tracker.PoolOf(n.name).Rank
		m.first.SetNodeIn(n.pool, &node)
		delete(m.virtual, n.name)
	} else if !wasVirtual {
		m.index.DeleteNode(n.name)
		m.virtual[n.name] = n
		for _, p := range n.info.GetPods() {
			m.tally.refresh(p.GetPod()) // it was last read as a pod on a real node, or on an unknown one
		}
	}
	return n.rank != rank
}

func (m *mirror) readPods(n *node) {
	had := n.hasPlaceholders()
	n.lowest = math.MaxInt32
	if n.virtual != nil {
		return
	}
	var placeholders []*v1.Pod
	for _, p := range n.info.GetPods() {
		n.lowest = min(n.lowest, corev1helpers.PodPriority(p.GetPod()))
		if fit.IsPlaceholder(p.GetPod()) {
			placeholders = append(placeholders, p.GetPod())
		}
	}
	setUsage(m.index, n.info)
	if had || n.hasPlaceholders() {
		m.index.SetPlaceholders(n.name, placeholders)
	}
}

func (n *node) hasPlaceholders() bool { return n.lowest < 0 }

func setUsage(index *fit.Index, info fwk.NodeInfo) {
	requested := info.GetRequested()
	used := fit.Resources{
		MilliCPU: requested.GetMilliCPU(), Memory: requested.GetMemory(),
		EphemeralStorage: requested.GetEphemeralStorage(), Pods: int64(len(info.GetPods())),
	}
	for name, amount := range requested.GetScalarResources() {
		used.Set(name, amount)
	}
	var ports []fit.Port
	for ip, taken := range info.GetUsedPorts() {
		for port := range taken {
			ports = append(ports, fit.Port{IP: ip, Protocol: v1.Protocol(port.Protocol), Number: port.Port})
		}
	}
	index.SetUsage(info.Node().Name, used, ports)
}

func (m *mirror) dropUnlisted() {
	gone := maps.Clone(m.byName)
	for _, n := range m.list {
		delete(gone, n.name)
	}
	for name, n := range gone {
		delete(m.byName, name)
		delete(m.virtual, name)
		m.index.DeleteNode(name)
		m.tally.tracker.DeleteNode(n.object)
		if m.spread != nil {
			m.spread.deleteNode(name)
		}
	}
}

func (m *mirror) regroup() {
	m.tiers = nil
	byRank := slices.SortedFunc(maps.Values(m.virtual), func(a, b *node) int { return cmp.Compare(a.rank, b.rank) })
	for i, n := range byRank {
		if i == 0 || n.rank != byRank[i-1].rank {
			m.tiers = append(m.tiers, nil)
		}
		m.tiers[len(m.tiers)-1] = append(m.tiers[len(m.tiers)-1], n)
	}
}

func (m *mirror) named(names []string) []*node {
	nodes := make([]*node, len(names))
	for i, name := range names {
		nodes[i] = m.byName[name]
	}
	return nodes
}

func (m *mirror) realNodes(yield func(*v1.Node) bool) {
	for _, n := range m.list {
		if n.virtual == nil && !yield(n.object) {
			return
		}
	}
}

func (m *mirror) where(keep func(*node) bool) []*node {
	var nodes []*node
	for _, n := range m.list {
		if keep(n) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}
