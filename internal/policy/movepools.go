package policy

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// A real node costs the same however full it is. So pods move to an earlier pool only as all of a node's together,
// which lets an autoscaler remove it. They also move to make up a floor.

// PoolNode is a real node.
type PoolNode struct {
	Name        string
	Pool        *tier.Pool
	Allocatable fit.Resources
	// Kept says why no autoscaler would remove it, or is empty.
	Kept string
	// Pods are trimmed unless they may change pool.
	Pods []*Pod
}

// InUse reports whether a node autoscaler would have to move a pod before it removed the node.
func (n *PoolNode) InUse() bool {
	return slices.ContainsFunc(n.Pods, func(pod *Pod) bool { return pod.keepsNode })
}

// poolMove is the pods that move between pools together, or not at all.
type poolMove struct {
	*poolMoveNote
	// node is nil if they move to make up a floor.
	node *PoolNode
	pods []*candidate
	// asking are those that need a new node first. holdsFloor is set if a pod must stay off interruptible pools.
	asking     []*candidate
	holdsFloor bool
}

// poolMoveKey has a node, or the controller that lacks its floor.
type poolMoveKey struct {
	node  string
	owner workload.OwnerKey
}

// gatherPools finds the moves between pools that are worth trying.
func (p *planning) gatherPools() {
	p.floors, p.nodeStays = p.MoveFacts.floors(), map[string]blocker.Blocker{}
	if movingOff(p.Burst).Blocks() {
		return
	}
	for rank := range p.Fleet.Pools.List {
		p.staying[rank] = sets.New[string]()
	}
	for key, own := range p.floors {
		p.gatherFloor(key, own)
	}
	slices.SortFunc(p.poolMoves, func(a, b *poolMove) int { return byAge(a.pods[0].Pod, b.pods[0].Pod) })
	floors := len(p.poolMoves)
	for _, n := range p.nodesInTurn() {
		p.gatherNode(n)
	}
	p.orderNodes(p.poolMoves[floors:])

	for _, m := range p.poolMoves {
		if m.node != nil {
			p.setGoals(m)
		}
		for _, c := range m.pods {
			c.group.inPools = append(c.group.inPools, c)
			p.inPools = append(p.inPools, c)
		}
	}
}

// A plan looks at the nodes whose moves are under way, and in turn at about podsInTurn more pods. It takes up no more
// once those nodes have mostUnderWay.
const podsInTurn, mostUnderWay = 1024, 4096

// nodesInTurn bounds the work of a plan on a large cluster.
func (p *planning) nodesInTurn() (nodes []*PoolNode) {
	var others []*PoolNode
	underWay, hasShadow := 0, func(pod *Pod) bool { return p.shadowOf[pod.UID] != nil }
	for i := range p.Nodes {
		n := &p.Nodes[i]
		key := poolMoveKey{node: n.Name}
		note := p.last.poolMoveNotes[key]
		if note != nil {
			p.poolMoveNote(key) // it lasts as long as the node
		}
		started := note != nil && (note.hasRoom || p.Now.Sub(note.startedAt) < timing.Gone)
		switch {
		case p.Exhaustive || started || slices.ContainsFunc(n.Pods, hasShadow):
			nodes, underWay = append(nodes, n), underWay+len(n.Pods)
		case n.Pool.Rank > 0:
			others = append(others, n)
		}
	}

	slices.SortFunc(others, func(a, b *PoolNode) int {
		return cmp.Or(trueLast(a.Name <= p.last.lastInTurn, b.Name <= p.last.lastInTurn), cmp.Compare(a.Name, b.Name))
	})
	taken := 0
	for _, n := range others {
		if taken >= podsInTurn || underWay >= mostUnderWay {
			p.after(p.Now.Add(timing.NextTurn))
			break
		}
		nodes, taken, p.lastInTurn = append(nodes, n), taken+len(n.Pods), n.Name
	}
	return nodes
}

func (p *planning) poolMoveNote(key poolMoveKey) *poolMoveNote {
	if p.poolMoveNotes[key] == nil {
		p.poolMoveNotes[key] = new(ptr.Deref(p.last.poolMoveNotes[key], poolMoveNote{}))
	}
	return p.poolMoveNotes[key]
}

// outlivesEmptying reports whether a node seems to be there to stay.
func (p *planning) outlivesEmptying(n *PoolNode) bool {
	note := p.poolMoveNote(poolMoveKey{node: n.Name})
	note.hasRoom = false             // until this plan finds that it has
	mayStay := func(pod *Pod) bool { // a released one may be put back
		return pod.keepsNode || pod.Object != nil && workload.ReleasedHash(pod.Object) != ""
	}
	if note.bought && !slices.ContainsFunc(n.Pods, mayStay) {
		note.bought, note.emptied = false, note.emptied+1
	}
	return note.emptied >= mostEmptied
}

func (p *planning) addPoolMove(key poolMoveKey, node *PoolNode, pods []*Pod) *poolMove {
	m := &poolMove{poolMoveNote: p.poolMoveNote(key), node: node}
	for _, pod := range pods {
		c := p.candidateOf(pod)
		c.optedIn, c.group, c.poolMove = true, p.groupOf(workload.OwnerOf(pod.Object)), key
		m.pods = append(m.pods, c)
	}
	p.poolMoves = append(p.poolMoves, m)
	return m
}

func (p *planning) gatherFloor(key workload.OwnerKey, own *floor) {
	if own.lacks() == 0 {
		return
	}
	mustStay := func(pod inPool) bool {
		return pod.Leaving != nil || workload.MustStay(pod.Object, p.Namespace(key.Namespace), p.Now).Blocks()
	}
	movable := slices.DeleteFunc(slices.Clone(own.interruptible), mustStay)
	slices.SortFunc(movable, lastToGo)
	var pods []*Pod
	for _, pod := range movable[:min(own.lacks(), len(movable))] {
		pods = append(pods, pod.Pod)
	}
	if pods == nil {
		return
	}
	for _, c := range p.addPoolMove(poolMoveKey{owner: key}, nil, pods).pods {
		c.goal = own.usable & p.Fleet.Pools.Stable()
	}
}

func (p *planning) gatherNode(n *PoolNode) {
	var pods []*Pod
	var stays blocker.Blocker
	if n.Kept != "" {
		stays = blocker.NodeIsKept.Of(n.Kept)
	} else if p.outlivesEmptying(n) {
		stays = blocker.NodeIsKept.Of("its node has been emptied before, and no autoscaler removed it")
	}
	if n.InUse() {
		p.staying[n.Pool.Rank].Insert(n.Name)
	}
	for _, pod := range n.Pods {
		switch {
		case pod.Object != nil && p.wasMoved(pod) && p.awaitsSuccessor(pod):
			p.addStopping(pod)
		case !pod.keepsNode, n.Pool.Rank == 0, stays.Blocks(), p.pods[pod.UID] != nil:
		case p.staysInPool(pod, n.Pool).Blocks():
			stays = blocker.NodeStays.Of(pod.Key.String())
		default:
			pods = append(pods, pod)
		}
	}
	if stays.Blocks() {
		p.nodeStays[n.Name] = stays
	} else if pods != nil {
		slices.SortFunc(pods, byAge)
		p.addPoolMove(poolMoveKey{node: n.Name}, n, pods)
	}
}

func (p *planning) wasMoved(pod *Pod) bool {
	note := p.last.pods[pod.UID]
	return note != nil && note.moved
}

// staysInPool returns what keeps a pod from the earlier pools for as long as it and its namespace stay as they are.
func (p *planning) staysInPool(pod *Pod, pool *tier.Pool) blocker.Blocker {
	namespace := p.Namespace(pod.Key.Namespace)
	switch {
	case !OptedIn(namespace):
		return blocker.NamespaceLeft.Of()
	case pod.Object == nil:
		return pod.unmovable.Of(pod.Workload.Kind)
	}
	why := workload.MustStay(pod.Object, namespace, p.Now)
	if own := p.floors[controllerOf(pod)]; !why.Blocks() && (own == nil || own.usable&fit.PoolsBefore(pool.Rank) == 0) {
		return blocker.ChoosesPool.Of()
	}
	return why
}

// orderNodes puts the dearest first, then those that are partly emptied, and then those that are easiest to empty. The
// last are left with the floors. That suits a node that is stuck, and pods that were sent to stable pools, since no
// autoscaler takes those elsewhere. A pending shadow must not change the order, or two nodes would take it from each
// other for ever.
func (p *planning) orderNodes(moves []*poolMove) {
	type standing struct {
		stuck, hasShadow   bool
		sentToStable, load int64
	}
	of := map[*poolMove]standing{}
	for _, m := range moves {
		var s standing
		for _, c := range m.pods {
			s.stuck = s.stuck || c.inOwnWay || !c.blockedSince.IsZero() && p.after(c.blockedSince.Add(timing.LastingBlocker))
			s.hasShadow, s.load = s.hasShadow || c.shadow.bound(), s.load+c.requests.MilliCPU
			if c.sentToStable() {
				s.sentToStable++
			}
		}
		of[m] = s
	}
	slices.SortFunc(moves, func(a, b *poolMove) int {
		x, y := of[a], of[b]
		return cmp.Or(trueLast(x.stuck, y.stuck), b.node.Pool.Rank-a.node.Pool.Rank,
			trueLast(a.startedAt.IsZero(), b.startedAt.IsZero()), cmp.Compare(x.sentToStable, y.sentToStable),
			trueLast(!x.hasShadow, !y.hasShadow), cmp.Compare(x.load, y.load), cmp.Compare(a.node.Name, b.node.Name))
	})
}

// setGoals gives a node's pods the earlier pools that they may go to. Those that their floors cannot spare may go only
// to stable ones, of which there may be none.
func (p *planning) setGoals(m *poolMove) {
	for _, c := range m.pods {
		own := p.floors[controllerOf(c.Pod)]
		c.goal = own.usable & fit.PoolsBefore(m.node.Pool.Rank)
		switch {
		case m.node.Pool.Interruptible:
		case own.spare > 0:
			own.spare--
		default:
			c.goal, c.inFloor, m.holdsFloor = c.goal&p.Fleet.Pools.Stable(), true, true
		}
	}
}

// among returns a test of whether a node is in some pools.
func (p *planning) among(pools fit.Pools) func(node string) bool {
	return func(node string) bool {
		rank, isReal := p.Room.First.PoolOf(node)
		return isReal && pools.Has(rank)
	}
}

// toward returns a controller as a move to the named pools sees it. With none, the move is to any real node.
func (p *planning) toward(o *workload.Owner, pools []string) *workload.Owner {
	if pools == nil {
		return o
	}
	return o.Toward(p.among(p.Fleet.Pools.Named(pools)))
}

// blockInPools adds what keeps a pod from another pool to what keeps any from moving.
func (p *planning) blockInPools(c *candidate) blocker.Blocker {
	if request := c.replacement.Request; c.poolMove != (poolMoveKey{}) && !p.Room.First.Modelled(request) {
		return blocker.UnknownMove.Of(p.Room.First.Explain(request).Unmodelled)
	}
	if c.goal == 0 {
		return blocker.Blocker{}
	}
	facts := Facts{Now: p.Now, Burst: p.Burst, Fleet: p.Fleet, Misses: p.Misses}
	why := unsteerable(c.replacement, c.goal, &facts, p.Room.Fit.SpreadsIgnoreSelection(c.replacement.Request))
	goesFirst := c.group.owner != nil && !p.surges(c) && !usesPlugin(c.replacement, &facts)
	if why == "" && goesFirst && p.Room.First.Preempts(p.request(c)) {
		why = "it could then evict pods of lower priority"
	}
	if why != "" {
		return blocker.Unsteerable.Of(why)
	}
	if c.group.owner != nil && p.surges(c) && p.fitsOnlyInPlace(c) {
		return blocker.InOwnWay.Of()
	}
	return blocker.Blocker{}
}

// fitsOnlyInPlace reports whether nothing but a pod itself keeps its replacement from a node.
func (p *planning) fitsOnlyInPlace(c *candidate) bool {
	fits := func(move fit.Move) bool {
		_, verdict := p.Room.First.Plan().TryMove(p.request(c), move)
		return verdict == fit.Fits
	}
	return c.replacement.Request.DependsOnPods() && !fits(p.replacementFirst(c)) && fits(p.inPlace(c))
}
