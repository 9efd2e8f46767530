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
func (f *forecast) assumptions(r *Report, stages Stages[*tally], given *config.Settings) (all []string) {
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

	today, later := r.changes()
	added, removed := today.added+later.added, today.removed+later.removed
	say(added+removed > 0, "A node autoscaler removes each node that is emptied, and no pool is sold out or at its "+
		"limit. Name any pool of fixed size with --fixed.")
	say(added > 0, "A new node is like the commonest one of its pool that suits the pod, in any zone of the cluster.")
	borrowing := f.poolsWithBorrowedNodes()
	say(len(borrowing) > 0, "These pools have no node now, and are taken to get nodes like the other pools': %s.",
		term.Some(borrowing))
	say(s.repacked > 0, "The autoscaler itself finishes emptying %s, by packing the last pods onto others of the pool.%s",
		term.Count(s.repacked, "node"), ifPriced(r, " If it does not, the saving is %s a month less.", s.repackedCost))
	say(s.emptiedInVain > 0, "Spillway would empty %s of fixed size, which saves nothing. List such pools first.",
		term.Count(s.emptiedInVain, "node"))
	underused, idle := f.besidesSpillway(stages)
	say(underused.Nodes > 0, "The saving includes %s under half full today%s. An autoscaler might free some of those "+
		"without Spillway.", term.Count(underused.Nodes, "node"), ifPriced(r, ", at %s a month", underused.cost))
	say(idle.Nodes > 0, "The forecast keeps %s with no pod today.%s", term.Count(idle.Nodes, "node"),
		ifPriced(r, " If an autoscaler removes those, the cluster costs %s a month less.", idle.cost))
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
		term.Count(s.uncreated, "pod"), ifPriced(r, " If they spill, the saving is %s a month less.", s.uncreatedCost))
	say(s.recreated > 0, "%s went to virtual nodes without Spillway. Such a pod moves only after its next rollout or "+
		"restart, which is taken to happen.", term.Count(s.recreated, "pod"))
	say(s.controllers > 0, "With no object at hand for %s, each is taken to have all its pods and the default strategy.",
		term.Count(s.controllers, "controller"))
	say(s.unsettled, "Pods were still moving after %d plans, so the cluster may settle elsewhere.", mostPlans)
	say(true, "Today's pods keep running, with the same requests.")
	return all
}

// ifPriced puts a cost by the month in a phrase, or returns "" if there is none.
func ifPriced(r *Report, phrase string, cost int64) string {
	if !r.Priced || cost == 0 {
		return ""
	}
	return fmt.Sprintf(phrase, perMonth(r.money(cost)))
}

// besidesSpillway sums the nodes that an autoscaler might remove by itself: those that the forecast removes, and those
// that it keeps.
func (f *forecast) besidesSpillway(stages Stages[*tally]) (underused, idle paid) {
	for _, n := range f.state.PoolNodes() {
		removable := n.Kept == "" && !f.isFixed(n.Name) && !n.InUse()
		if before := stages.Now.nodes[n.Name]; removable && before.idle {
			idle = idle.plus(before.paid)
		}
	}
	for name, n := range stages.Now.nodes {
		// That is Cluster Autoscaler's default threshold.
		if _, stays := stages.NewNodes.nodes[name]; !stays && n.percentFull < 50 {
			underused = underused.plus(n.paid)
		}
	}
	return underused, idle
}

// namespacesLeftOut names those that cannot opt in, and the others that have not.
func (f *forecast) namespacesLeftOut() (skipped, left []string) {
	for _, name := range sets.List(f.withPods) {
		namespace, _ := f.state.Namespaces.Get("", name)
		switch {
		case policy.OptedIn(namespace):
		case f.LeavesAlone(name):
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
