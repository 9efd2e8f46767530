package policy

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// MostWrites bounds each list of a plan, so that its facts stay fresh while it is carried out.
const MostWrites = 64

// MoveFacts is what bears on moving pods. Move only reads it.
type MoveFacts struct {
	Now   time.Time
	Burst *config.Burst
	Fleet *tier.Fleet
	Room  *room.Index
	DrainFacts
	// Pods are those that are pending, released, leaving, or steered and not on a real node. Shadows are in no order.
	Pods    []*Pod
	Shadows []*Shadow
	// Nodes is empty unless the settings list pools.
	Nodes  []PoolNode
	Misses Misses
	// Exhaustive makes a plan look at all of those nodes, however many there are.
	Exhaustive bool
	// Owners has those that a plan has asked for.
	Owners   map[workload.OwnerKey]*workload.Owner
	Template ShadowTemplate

	Namespace func(name string) *v1.Namespace
	Grants    func(namespace string) GrantFacts
	Budgets   func(namespace string) []*policyv1.PodDisruptionBudget
	Ranges    func(namespace string) []*v1.LimitRange
	// Joined returns when a real node was created, and Up whether any node exists and is ready.
	Joined func(node string) time.Time
	Up     func(node string) bool
	// Busy holds the namespaces where a write of an earlier plan has not ended. Nothing more is planned there.
	Busy sets.Set[string]
}

// MovePlan is the effects of the next step. If it has owners to read, they may be read and the step planned again
// in its place.
type MovePlan struct {
	Read []workload.OwnerRef
	// Start moves pods. Evict and PutBack end the moves of released ones.
	Start   []Start
	Evict   []*Pod
	PutBack []PutBack
	// Drop goes before Create, which keeps the shadows within their limit.
	Drop   []*Shadow
	Create []NewShadow
	// Stays are the pods whose reason for staying is not the one that they carry.
	Stays []Staying
	Costs []Cost
	Marks []Mark
	// Next is when time alone may change the plan, or zero.
	Next time.Time
	// NoShadows says why no shadow can be made, though the settings ask for them and a pod could use one.
	NoShadows string
	// Memory is for the next plan, if this one is carried out.
	Memory *MoveMemory
}

// Start begins a pod's move, and deletes its shadow if it has one.
type Start struct {
	Pod    *Pod
	Owner  workload.OwnerKey
	Shadow *Shadow
	Move   workload.Move
	// Release is set if the replacement comes first. Otherwise the pod is evicted.
	Release bool
	// Deployment is the UID of the one that a released pod belongs to.
	Deployment types.UID
	// ShadowFirst is set if the replacement cannot displace a shadow. Otherwise the shadow goes last: if the leader dies
	// in between, no room stands empty for an autoscaler to consolidate.
	ShadowFirst bool

	// bought is set if a node was added for its shadow.
	poolMove poolMoveKey
	bought   bool
}

// NewShadow is a shadow to create.
type NewShadow struct {
	Of     *Pod
	Owner  workload.OwnerKey
	Object *v1.Pod
}

// PutBack is a released pod to return to its ReplicaSet, and the cause.
type PutBack struct {
	Pod   *Pod
	Cause string
}

// Staying is why a pod does not move.
type Staying struct {
	Pod *Pod
	Why blocker.Blocker
	// Again is set if the pod has been told this reason before.
	Again bool
}

// planning is one plan in the making.
type planning struct {
	*MoveMemory
	*MoveFacts
	MovePlan
	// The pending pods get real room first, and then the replacements of those that are stopping.
	pending, stopping []*candidate
	// candidates are the other spilled pods: the broken ones first, and then the oldest.
	candidates []*candidate
	all        []*group
	// inPools are the candidates on real nodes, which are those of poolMoves. nodeStays has the nodes that have none.
	// staying has, by pool, those that an ordinary pod runs on, until the plan finds that they could be emptied.
	inPools   []*candidate
	poolMoves []*poolMove
	floors    map[workload.OwnerKey]*floor
	nodeStays map[string]blocker.Blocker
	staying   [fit.MostPools]sets.Set[string]

	last     *MoveMemory
	shadowOf map[types.UID]*Shadow
	byOwner  map[workload.OwnerKey]*group
	// kept holds the shadows that are still of use, or that a Start deletes.
	kept map[*Shadow]bool
	// roomIsOpen is set while a new shadow could take the room of a replacement that would not displace it.
	roomIsOpen bool
}

// group is the pods of one controller that may move.
type group struct {
	*groupNote
	// owner is nil until it has been read.
	owner *workload.Owner
	// pods are on virtual nodes, and inPools on real ones. Those that are leaving may be on either.
	pods, inPools, leaving []*candidate
	released               []*Pod
	asked                  bool
	pendingShadows         bool
	// unsettled is set while its next move waits for pods of its own to be available.
	unsettled bool
}

type candidate struct {
	*Pod
	*podNote
	// group is nil if the pod has no controller, or its namespace has not opted in.
	group  *group
	shadow *Shadow
	// optedIn is read once, since the namespace may change during the plan.
	optedIn bool
	// broken is set if it has stopped serving, or its node has.
	broken bool
	// blocked keeps the pod from moving, whatever room there is. stay is the reason to report.
	blocked, stay blocker.Blocker
	// fits is set if real nodes have room for its replacement, and eligible once they have had it for long enough.
	fits, eligible bool
	// targetNode is the one that has that room, or that an autoscaler is expected to move the pod to.
	targetNode string
	// domains are where its replacement is to go, once it is in a batch and if it has a spread.
	domains map[string]string
	// poolMove is zero for a spilled pod. inFloor is set if its floor cannot spare it.
	poolMove poolMoveKey
	inFloor  bool
	// leaves is set if it only has to get off its node.
	leaves bool
}

// Move returns the next step in bringing pods to earlier tiers, or off their nodes: getting room, with a shadow if need
// be, starting their replacements, and evicting them. It changes neither the facts nor the memory.
func Move(f *MoveFacts, last *MoveMemory) *MovePlan { return &plan(f, last).MovePlan }

func plan(f *MoveFacts, last *MoveMemory) *planning {
	p, room := survey(f, last)
	p.startBatch()
	p.planShadows(room)
	p.report()
	p.planMarks()
	if p.Burst.Mode == config.Enforce {
		p.planCosts()
	}
	p.Memory = p.remember(&p.MovePlan, f.Now)
	return p
}

// survey is the first half of a plan: which pods may move, and where there is room for them.
func survey(f *MoveFacts, last *MoveMemory) (*planning, *fit.Plan) {
	p := &planning{
		MoveMemory: last.carriedOver(f.Now), MoveFacts: f, last: last, kept: map[*Shadow]bool{},
		shadowOf: map[types.UID]*Shadow{}, byOwner: map[workload.OwnerKey]*group{},
	}
	p.gather()
	p.gatherPools()
	for _, g := range p.all {
		p.follow(g)
		g.unsettled = g.move == nil && g.owner != nil && !p.settled(g)
	}
	for _, c := range slices.Concat(p.candidates, p.inPools) {
		p.block(c)
	}
	return p, p.findRoomInPools(p.findRoom())
}

// after reports whether a time has come, and otherwise sees to it that there is a plan then.
func (p *planning) after(at time.Time) bool {
	if p.Now.Before(at) {
		p.Next = timing.Sooner(p.Next, at)
		return false
	}
	return true
}

// groupOf returns nil for a pod with no controller.
func (p *planning) groupOf(ref workload.OwnerRef) *group {
	key := ref.Key()
	if p.byOwner[key] == nil && ref.Name != "" {
		p.groups[key] = new(ptr.Deref(p.last.groups[key], groupNote{ref: ref}))
		p.byOwner[key] = &group{groupNote: p.groups[key], owner: p.Owners[key]}
		p.all = append(p.all, p.byOwner[key])
	}
	return p.byOwner[key]
}

func (p *planning) candidateOf(pod *Pod) *candidate {
	p.pods[pod.UID] = new(ptr.Deref(p.last.pods[pod.UID], podNote{}))
	return &candidate{Pod: pod, podNote: p.pods[pod.UID], shadow: p.shadowOf[pod.UID]}
}

// awaitsSuccessor reports whether a pod is terminating, and is a StatefulSet's, which replaces it only afterwards.
func (p *planning) awaitsSuccessor(pod *Pod) bool {
	at := pod.Object.DeletionTimestamp
	return at != nil && pod.Workload.Kind == "StatefulSet" && !p.after(at.Add(timing.Gone))
}

func (p *planning) addStopping(pod *Pod) {
	c := p.candidateOf(pod)
	p.readReplacement(c)
	p.stopping = append(p.stopping, c)
	p.roomIsOpen = p.roomIsOpen || !c.replacement.Request.Displaces() || p.toleratesByItself(c)
}

// gather sorts the pods, and takes over what is remembered of those that are still there.
func (p *planning) gather() {
	for _, s := range p.Shadows {
		if !s.Ended && !p.Fleet.Away(s.Node) {
			p.shadowOf[s.Of] = s
		}
	}

	for _, pod := range p.podsByAge() {
		object := pod.Object
		switch {
		case pod.Node == "":
			if wantsRealRoom(pod) {
				p.pending = append(p.pending, p.candidateOf(pod))
			}
		case p.awaitsSuccessor(pod):
			p.addStopping(pod)
		case object.DeletionTimestamp != nil:
		case workload.ReleasedHash(object) != "":
			p.candidateOf(pod)
			if move, ok := workload.MoveOf(object); ok && move.At.Sub(p.Now) < timing.ClockSkew {
				p.groupOf(workload.OwnerOf(object)).addReleased(pod, &move)
			} else {
				p.putBack(pod, "its annotation "+names.Move+" cannot be read")
			}
		case p.triesToLeave(pod):
			c := p.candidateOf(pod)
			c.leaves, c.goal, c.group = true, 0, p.groupOf(workload.OwnerOf(object))
			c.group.leaving = append(c.group.leaving, c)
		case p.Fleet.Away(pod.Node) && pod.Steered() && !pod.Daemon:
			c := p.candidateOf(pod)
			p.candidates = append(p.candidates, c)
			c.broken = workload.LostReadiness(object) || !p.Up(pod.Node)
			c.optedIn = OptedIn(p.Namespace(pod.Key.Namespace))
			if c.optedIn {
				p.groupOf(workload.OwnerOf(object)).add(c)
			}
		}
	}
	brokenFirst := func(a, b *candidate) int { return trueLast(b.broken, a.broken) }
	slices.SortStableFunc(p.candidates, brokenFirst)
	for _, g := range p.all {
		slices.SortStableFunc(g.pods, brokenFirst)
	}
	for _, note := range p.last.groups {
		if note.move != nil { // its outcome shows only after its pods have gone
			p.groupOf(note.ref)
		}
	}
}

// podsByAge returns the pods to plan for. Moves that have begun are seen through, whatever the settings have become.
func (p *planning) podsByAge() []*Pod {
	pods := slices.Clone(p.Pods)
	if movingOff(p.Burst).Blocks() {
		pods = slices.DeleteFunc(pods, func(pod *Pod) bool {
			return workload.ReleasedHash(pod.Object) == "" && !p.triesToLeave(pod)
		})
	}
	slices.SortFunc(pods, byAge)
	return pods
}

func movingOff(burst *config.Burst) blocker.Blocker {
	switch {
	case !burst.MoveBack:
		return blocker.MovingOff.Of()
	case burst.Mode != config.Enforce:
		return blocker.NotEnforcing.Of(string(burst.Mode))
	}
	return blocker.Blocker{}
}

// wantsRealRoom reports whether a pending pod would take any that came. Others have a hold, or are not being scheduled.
func wantsRealRoom(p *Pod) bool {
	pod := p.Object
	return pod.DeletionTimestamp == nil && !fit.IsPlaceholder(pod) && pod.Status.NominatedNodeName == "" &&
		(p.Target != "" || fit.Unschedulable(pod) != nil) && !waitsForStorage(pod)
}

// add takes a nil group for that of a pod with no controller.
func (g *group) add(c *candidate) {
	if g != nil {
		c.group, g.pods, g.pendingShadows = g, append(g.pods, c), g.pendingShadows || c.shadow.pending()
	}
}

func (g *group) addReleased(pod *Pod, move *workload.Move) {
	g.released = append(g.released, pod)
	if g.move == nil || move.At.After(g.move.At) {
		g.move = move
	}
}

// runsSince is rounded up, since a timestamp is rounded down to the second.
func runsSince(pod *v1.Pod) time.Time {
	return timing.Later(pod.CreationTimestamp.Time, cmp.Or(pod.Status.StartTime, &metav1.Time{}).Time).Add(time.Second)
}
