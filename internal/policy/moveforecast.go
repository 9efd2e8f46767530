package policy

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
)

// Outlook is where a plan of moves leads, once every wait has passed and every batch has had its turn.
type Outlook struct {
	// Ready are the steps that there is room for, all together. Asking are those that need new nodes first.
	Ready, Asking []Step
	// Memory saves the next forecast from reading the same pods again.
	Memory *MoveMemory

	planning *planning
	room     *fit.Plan
}

// Step is some pods that move together, or not at all.
type Step struct {
	// Empties names the real node that they all leave, if that is why they move.
	Empties string
	Pods    []Relocation
}

// Relocation is one pod's part in a Step.
type Relocation struct {
	Pod, Replacement *Pod
	// Pools are those that the replacement may go to. Node is empty if it asks for a new one there.
	Pools fit.Pools
	Node  string
	// ByAutoscaler is set if it stays in its pool, where Spillway leaves it to a node autoscaler to move it.
	ByAutoscaler bool
}

// Forecast plans as Move does, for all pods at once. The facts must have every pod's owner, and no shadow.
func Forecast(f *MoveFacts, last *MoveMemory) *Outlook {
	all := *f
	all.Exhaustive = true
	p, room := survey(&all, last)
	o := &Outlook{Memory: p.MoveMemory, planning: p, room: room}
	for _, c := range p.candidates {
		if c.fits && p.surges(c) && p.evictionBlocker(c).Blocks() && p.fitsOnlyInPlace(c) {
			c.blocked = blocker.InOwnWay.Of()
		}
		if !c.blocked.Blocks() {
			o.add("", c)
		}
	}
	for _, m := range p.poolMoves {
		planned := func(c *candidate) bool { return c.targetNode != "" || slices.Contains(m.asking, c) }
		pods := slices.DeleteFunc(slices.Clone(m.pods), func(c *candidate) bool { return !planned(c) })
		switch {
		case m.node == nil: // each pod makes up a floor by itself
			for _, c := range pods {
				o.add("", c)
			}
		case len(pods) == len(m.pods):
			o.add(m.node.Name, pods...)
		}
	}
	return o
}

func (o *Outlook) add(empties string, pods ...*candidate) {
	step, asks := Step{Empties: empties, Pods: make([]Relocation, 0, len(pods))}, false
	for _, c := range pods {
		if c.targetNode == "" && o.planning.cannotAsk(c) {
			return
		}
		asks = asks || c.targetNode == ""
		r := Relocation{Pod: c.Pod, Replacement: c.replacement, Pools: cmp.Or(c.goal, c.usable), Node: c.targetNode}
		r.ByAutoscaler = c.stay.Kind == blocker.LeftToAutoscaler
		if !r.ByAutoscaler || !isBudget(c.blocked) { // an autoscaler keeps to budgets too
			step.Pods = append(step.Pods, r)
		}
	}
	if asks {
		o.Asking = append(o.Asking, step)
	} else {
		o.Ready = append(o.Ready, step)
	}
}

func isBudget(why blocker.Blocker) bool {
	return why.Kind.Reason() == blocker.DisruptionBudget.Reason()
}

// Stays returns what keeps each pod out of the earlier tiers, if none of the steps is taken. Of the pods on virtual
// nodes it has the spilled ones; WhyNotPlanned is for the rest.
func (o *Outlook) Stays() map[types.UID]blocker.Blocker {
	p := o.planning
	p.planShadows(o.room)
	reasons := p.whyInPools()
	for _, c := range p.inPools {
		if isBudget(c.blocked) {
			reasons[c.UID] = c.blocked
		}
	}
	for _, c := range p.candidates {
		reasons[c.UID] = cmp.Or(c.blocked, c.stay, blocker.NoRoomToMove.Of(""))
	}
	return reasons
}

// WhyNotPlanned is for a pod on a virtual node that no plan looks at.
func WhyNotPlanned(f *MoveFacts, pod *Pod) blocker.Blocker {
	switch {
	case !OptedIn(f.Namespace(pod.Key.Namespace)):
		return blocker.NamespaceLeft.Of()
	case pod.Object == nil:
		return pod.unmovable.Of(pod.Workload.Kind)
	}
	return WhyAway(f, NewMoveMemory(), pod)
}
