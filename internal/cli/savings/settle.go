package savings

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

// This file carries out the planner's steps on the copy, until it has none left.

// mostPlans bounds a stage. One plan makes room for the next only across pools, so a few are enough.
const mostPlans = 8

// settle returns the plan that has nothing more to do. Given such a plan, it goes on from there, and adds nodes too.
func (f *forecast) settle(ctx context.Context, last *policy.Outlook) (*policy.Outlook, error) {
	defer f.removeEmptied()
	outlook, addsNodes := last, last != nil
	if outlook == nil {
		outlook = f.plan()
	}
	for range mostPlans {
		moved := 0
		for i := range outlook.Ready {
			moved += f.take(&outlook.Ready[i])
		}
		if moved == 0 && addsNodes {
			moved = f.autoscaler.serve(outlook.Asking)
		}
		if moved == 0 || ctx.Err() != nil {
			return outlook, ctx.Err()
		}
		outlook = f.plan()
	}
	f.supposed.unsettled = true
	return outlook, nil
}

func (f *forecast) plan() *policy.Outlook {
	f.Notices.Progress("planning moves: %d pods have moved so far", f.supposed.moved)
	facts := f.state.MoveFacts()
	facts.Owners = f.owners
	outlook := policy.Forecast(facts, f.memory)
	f.memory = outlook.Memory
	return outlook
}

// take moves the pods of a step that all have a node, and returns how many it moved.
func (f *forecast) take(step *policy.Step) (moved int) {
	for _, r := range step.Pods {
		if r.ByAutoscaler && f.isFixed(step.Empties) {
			continue
		}
		f.state.SupposeMoved(r.Pod.Key, r.Node)
		f.emptied[r.Pod.Node] = f.emptied[r.Pod.Node] || r.ByAutoscaler
		moved++
	}
	f.supposed.moved += moved
	return moved
}

// isFixed reports whether a real node is paid for, whatever becomes of its pods.
func (f *forecast) isFixed(node string) bool { return f.isFixedIn(f.state.PoolOf(node), f.nodes[node]) }

func (f *forecast) isFixedIn(pool *tier.Pool, node *v1.Node) bool {
	isOfKind := func(kind provider.Prepaid) bool { return kind.Has(node) }
	return slices.Contains(f.Fixed, pool.Name) || slices.ContainsFunc(provider.PrepaidKinds, isOfKind)
}

// removeEmptied comes last in a stage, since an autoscaler leaves an empty node for minutes, and pods may move there.
// A node that was empty all along stays: something that cannot be seen keeps it.
func (f *forecast) removeEmptied() {
	f.supposed.emptiedInVain = 0
	for _, n := range f.state.PoolNodes() {
		switch repacked, emptied := f.emptied[n.Name]; {
		case !emptied || n.InUse():
		case f.isFixed(n.Name) || n.Kept != "":
			f.supposed.emptiedInVain += min(n.Pool.Rank, 1) // in the first pool, only a floor takes pods away
		case repacked:
			f.supposed.repacked++
			f.supposed.repackedCost = quantity.Add(f.supposed.repackedCost, n.Pool.Cost(n.Allocatable))
			fallthrough
		default:
			f.state.DeleteNode(f.nodes[n.Name])
		}
	}
}
