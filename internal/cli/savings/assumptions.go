package savings

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// supposed counts what a forecast has taken for granted on its way.
type supposed struct {
	// Of the pods that were pending, started got a node, and spilled a virtual one.
	started, spilled, stillPending int
	spilledCost                    int64
	// recreated pods were on virtual nodes without Spillway's doing.
	recreated int
	// controllers were not at hand.
	controllers int
	// uncreated pods are wanted by their controllers. uncreatedCost is what they would cost beside spilled siblings.
	uncreated     int
	uncreatedCost int64
	// moved counts the pods that did. repacked counts the removed nodes whose last pods were left to an autoscaler.
	moved, repacked int
	repackedCost    int64
	// emptiedInVain counts nodes that are empty, and are paid for all the same.
	emptiedInVain int
	unsettled     bool
}

// assumptions returns those that bear on a report, as sentences.
func (f *forecast) assumptions(r *Report, given *config.Settings) (all []string) {
	say := func(holds bool, format string, args ...any) {
		if holds {
			all = append(all, fmt.Sprintf(format, args...))
		}
	}
	s, burst := f.supposed, &given.Burst
	skipped, left := f.namespacesLeftOut()
	say(f.AllNamespaces && len(skipped) == 0, "Every namespace opts in.")
	say(f.AllNamespaces && len(skipped) > 0, "Every namespace opts in, except those that Spillway leaves alone: %s.",
		term.Some(skipped))
	say(len(left) > 0, "No pod moves in the namespaces that have not opted in: %s. Add --all-namespaces to suppose that "+
		"they do.", term.Some(left))
	say(burst.Mode != config.Enforce, "burst.mode is %s. These figures are for enforce.", burst.Mode)
	say(burst.ScaleUp.Mode == config.Warn, "burst.scaleUp.mode is warn. These figures are for enforce.")
	say(!burst.ScaleUp.On(), "burst.scaleUp.mode is disabled, so no node is added.")
	say(len(burst.Pools) == 0, "The settings list no pools, so these were found from the nodes' labels.")

	added, removed := r.nodeChanges()
	say(added+removed > 0, "A node autoscaler removes each node that is emptied, and no pool is sold out or at its "+
		"limit. Name any pool of fixed size with --fixed.")
	say(added > 0, "A new node is like the commonest one of its pool that suits the pod, in any zone of the cluster.")
	borrowing := f.poolsWithBorrowedNodes()
	say(len(borrowing) > 0, "These pools have no node now, and are taken to get nodes like the other pools': %s.",
		term.Some(borrowing))
	say(s.repacked > 0, "The autoscaler itself finishes emptying %s, by packing the last pods onto others of the pool.%s",
		term.Count(s.repacked, "node"), lessBy(r, "If it does not", s.repackedCost))
	say(s.emptiedInVain > 0, "Spillway would empty %s of fixed size, which saves nothing. List such pools first.",
		term.Count(s.emptiedInVain, "node"))
	if r.Priced {
		say(r.Margin.PerHour > 0, "Pods may be packed otherwise: allow %s a month either way, for one node of each pool "+
			"that changes.", perMonth(r.Margin))
		say(len(r.Unpriced) > 0, "These have no price and do not change, so the totals leave them out: %s.",
			strings.Join(r.Unpriced, ", "))
		say(s.spilledCost > 0, "The saving is after %s a month for %s that would spill.",
			perMonth(r.money(s.spilledCost)), term.Count(s.spilled, "pending pod"))
	}

	say(s.started > 0, "%s would start, and count from then on.", term.Count(s.started, "pending pod"))
	say(s.stillPending > 0, "No node is counted for %s that would stay pending.", term.Count(s.stillPending, "pod"))
	say(s.uncreated > 0, "Controllers have yet to create %s, and those are not counted.%s",
		term.Count(s.uncreated, "pod"), lessBy(r, "If they spill", s.uncreatedCost))
	say(s.recreated > 0, "%s went to virtual nodes without Spillway. Such a pod moves only after its next rollout or "+
		"restart, which is taken to happen.", term.Count(s.recreated, "pod"))
	say(s.controllers > 0, "With no object at hand for %s, each is taken to have all its pods and the default strategy.",
		term.Count(s.controllers, "controller"))
	say(s.unsettled, "Pods were still moving after %d plans, so the cluster may settle elsewhere.", mostPlans)
	say(true, "Today's pods keep their requests. What an autoscaler saves by itself is not counted.")
	return all
}

func lessBy(r *Report, condition string, cost int64) string {
	if !r.Priced || cost == 0 {
		return ""
	}
	return " " + condition + ", the saving is " + perMonth(r.money(cost)) + " a month less."
}

// namespacesLeftOut names those that cannot opt in, and the others that have not.
func (f *forecast) namespacesLeftOut() (skipped, left []string) {
	for _, name := range sets.List(f.withPods) {
		namespace, _ := f.state.Namespaces.Get("", name)
		switch {
		case policy.OptedIn(namespace):
		case f.isSkipped(name):
			skipped = append(skipped, name)
		default:
			left = append(left, name)
		}
	}
	return skipped, left
}

func (f *forecast) poolsWithBorrowedNodes() []string {
	pools := sets.New[string]()
	for name, t := range f.added {
		if pool := f.state.PoolOf(name); pool != nil && t.relabelled {
			pools.Insert(pool.Name)
		}
	}
	return sets.List(pools)
}

// nodeChanges counts the nodes that come and go in all.
func (r *Report) nodeChanges() (added, removed int) {
	for _, pool := range r.Pools {
		for _, n := range pool.Nodes {
			if n.Now == nil {
				added++
			} else if n.NewNodes == nil {
				removed++
			}
		}
	}
	return added, removed
}
