package policy

import (
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file decides which pods get their replacement before they leave a node. moveleaving.go moves them.

// EvictionFacts is what bears on the eviction of a ready pod.
type EvictionFacts struct {
	Now       time.Time
	Settings  *config.Settings
	Namespace *v1.Namespace
	Pod       room.ReadyPod
	Terms     workload.Terms
	// Budgets are those that select the pod.
	Budgets []*policyv1.PodDisruptionBudget
	// SharesVolumes is set if a pod on another node could use its volumes too.
	SharesVolumes bool
	Others        Others

	// These are about its node.
	Departure         provider.Departure
	Up, RevertsLabels bool

	// HeldAt is when its eviction was first held, and ReleasedAt when its replacement was asked for. Either may be zero.
	HeldAt, ReleasedAt time.Time
	// Failed says why it has not been replaced, or is empty. Stalled is set if there is no leader, or that has failed to
	// mark the pod.
	Failed  string
	Stalled bool
	// OutOfTurn is set if a descheduler asks, while another pod is leaving the node.
	OutOfTurn bool
}

// Others says what its workload has besides a pod, on nodes that are ready.
type Others struct {
	Ready, Available bool
	// Staying is set if a ready one is on a node that is not going, or one is being replaced for that.
	Staying bool
}

// Evict says why an eviction is held, with the action Wait, or why it passes. Warn mode decides as enforce mode does.
func Evict(f *EvictionFacts) blocker.Blocker {
	// A replacement has the time to prove itself that its owner asks for.
	why := needsReplacement(f, f.Others.Available || f.Others.Ready && f.ReleasedAt.IsZero())
	if why.Kind.Action() != blocker.Wait {
		return why
	}

	released, maxWait := !f.ReleasedAt.IsZero(), time.Duration(f.Settings.Drain.MaxWait)
	waited := f.Now.Sub(timing.Sooner(timing.Sooner(f.Now, f.HeldAt), f.ReleasedAt))
	switch {
	case f.Departure == provider.Taken:
		return blocker.TakenByForce.Of()
	case f.Failed != "" && !released:
		return blocker.ReplacementFailed.Of(f.Failed)
	case waited >= maxWait:
		return blocker.HeldTooLong.Of(maxWait.String())
	case waited >= timing.MoveBegins && !released && f.Stalled:
		return blocker.MoveNotBegun.Of(timing.MoveBegins.String())
	case f.OutOfTurn && f.HeldAt.IsZero(): // it does not count an eviction that is held, and would ask for every pod
		return blocker.OneAtATime.Of()
	}
	return why
}

// LeavesEarly returns why a pod is replaced before anyone evicts it, if that is so.
func LeavesEarly(f *EvictionFacts) blocker.Blocker {
	why := needsReplacement(f, f.Others.Staying)
	if !f.Departure.Going() || f.Settings.DrainMode() != config.Enforce || why.Kind.Action() != blocker.Wait {
		return blocker.Blocker{}
	}
	return why
}

// needsReplacement takes whether the workload can do without the pod.
func needsReplacement(f *EvictionFacts, spared bool) blocker.Blocker {
	switch why := cannotLeaveLast(f); {
	case f.Settings.DrainMode() == config.Disabled:
		return blocker.DrainsOff.Of()
	case !f.Up:
		return blocker.NotServing.Of()
	case why.Blocks():
		return why
	case f.neverAllowed():
		return blocker.BudgetNeverAllows.Of(f.Budgets[0].Name)
	case !spared:
		return blocker.LastReady.Of(f.Pod.Workload.String())
	}
	return blocker.Spared.Of()
}

// cannotLeaveLast returns why it is of no use to start a pod's replacement first, if that is so.
func cannotLeaveLast(f *EvictionFacts) blocker.Blocker {
	switch {
	case len(f.Budgets) > 1:
		return blocker.UnderTwoBudgets.Of(f.Budgets[0].Name, f.Budgets[1].Name)
	case f.neverAllowed() && f.Budgets[0].Status.DesiredHealthy > max(f.Budgets[0].Status.ExpectedPods, f.Terms.Wanted):
		return blocker.BudgetTooHigh.Of(f.Budgets[0].Name)
	case !f.Terms.Surges:
		return blocker.NoSurge.Of()
	case !f.SharesVolumes:
		return blocker.SingleWriter.Of()
	case f.RevertsLabels:
		return blocker.LabelsReverted.Of()
	case !OptedIn(f.Namespace):
		return blocker.NotOptedIn.Of(f.Pod.Key.Namespace)
	case f.Pod.Labels.Get(names.Burst) == names.Disabled:
		return blocker.OptedOut.Of()
	}
	return blocker.Blocker{}
}

func (f *EvictionFacts) neverAllowed() bool {
	return len(f.Budgets) == 1 && workload.NeverAllows(f.Budgets[0], f.Terms.Wanted)
}

// BudgetsAllow reports whether the Eviction API would let the pod go.
func (f *EvictionFacts) BudgetsAllow() bool {
	return len(f.Budgets) == 0 || len(f.Budgets) == 1 && workload.AllowsEviction(f.Budgets[0], true)
}

// BlocksDrains returns why a pod's budgets refuse its eviction for good although Spillway runs, if that is so.
func BlocksDrains(f *EvictionFacts) blocker.Blocker {
	switch why := cannotLeaveLast(f); {
	case len(f.Budgets) < 2 && !f.neverAllowed():
	case why.Blocks():
		return why
	case f.Settings.DrainMode() != config.Enforce:
		return blocker.DrainsOff.Of()
	}
	return blocker.Blocker{}
}
