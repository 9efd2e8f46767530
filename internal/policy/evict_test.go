package policy

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
	"github.com/spillway-k8s/spillway/internal/workload"
)

func TestEvict(t *testing.T) {
	at := time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)
	type change = func(*EvictionFacts)
	others := func(o Others) change { return func(f *EvictionFacts) { f.Others = o } }
	spare := others(Others{Ready: true, Available: true, Staying: true})
	// budget asks for so many healthy pods of those that it expects, and allows so many evictions now.
	budget := func(desired, expected, allowed int32) change {
		return func(f *EvictionFacts) {
			f.Terms.Wanted, f.Budgets = 3, append(f.Budgets, &policyv1.PodDisruptionBudget{
				Status: policyv1.PodDisruptionBudgetStatus{
					DesiredHealthy: desired, ExpectedPods: expected, DisruptionsAllowed: allowed,
				},
			})
		}
	}
	node := func(d provider.Departure) change { return func(f *EvictionFacts) { f.Departure = d } }
	held := func(ago time.Duration) change { return func(f *EvictionFacts) { f.HeldAt = at.Add(-ago) } }
	released := func(ago time.Duration) change { return func(f *EvictionFacts) { f.ReleasedAt = at.Add(-ago) } }
	failed := func(f *EvictionFacts) { f.Failed = "no quota" }
	stalled := func(f *EvictionFacts) { f.Stalled = true }
	outOfTurn := func(f *EvictionFacts) { f.OutOfTurn = true }

	for name, tc := range map[string]struct {
		changes []change
		want    blocker.Kind
		// early is set if it is replaced before any eviction, and blocks if audit lists its budget.
		early, blocks bool
	}{
		"the only pod":              {want: blocker.LastReady},
		"one of two":                {changes: []change{spare}, want: blocker.Spared},
		"beside one that is new":    {changes: []change{others(Others{Ready: true})}, want: blocker.Spared},
		"beside its new successor":  {changes: []change{others(Others{Ready: true}), released(0)}, want: blocker.LastReady},
		"beside a proven successor": {changes: []change{spare, released(0)}, want: blocker.Spared},

		"a budget that allows none":   {changes: []change{spare, budget(3, 3, 0)}, want: blocker.BudgetNeverAllows},
		"the same, beside a dead pod": {changes: []change{spare, budget(3, 4, 0)}, want: blocker.BudgetNeverAllows},
		"the same, after a surge":     {changes: []change{spare, budget(3, 3, 1)}, want: blocker.Spared},
		"a budget that is used up":    {changes: []change{spare, budget(2, 3, 0)}, want: blocker.Spared},
		"a budget with no status":     {changes: []change{spare, budget(0, 0, 0)}, want: blocker.Spared},
		"a budget beyond its pods":    {changes: []change{budget(4, 3, 0)}, want: blocker.BudgetTooHigh, blocks: true},
		"two budgets": {
			changes: []change{budget(1, 3, 2), budget(1, 3, 2)}, want: blocker.UnderTwoBudgets, blocks: true},
		"no surge, under a budget": {
			changes: []change{budget(3, 3, 0), func(f *EvictionFacts) { f.Terms.Surges = false }},
			want:    blocker.NoSurge, blocks: true},
		"warn mode, under a budget": {
			changes: []change{
				budget(3, 3, 0), node(provider.Removed), func(f *EvictionFacts) { f.Settings.Burst.Mode = config.Warn }},
			want: blocker.BudgetNeverAllows, blocks: true},

		"a volume for one node": {
			changes: []change{func(f *EvictionFacts) { f.SharesVolumes = false }}, want: blocker.SingleWriter},
		"a provider that reverts labels": {
			changes: []change{func(f *EvictionFacts) { f.RevertsLabels = true }}, want: blocker.LabelsReverted},
		"another namespace": {changes: []change{func(f *EvictionFacts) { f.Namespace = nil }}, want: blocker.NotOptedIn},
		"turned off": {
			changes: []change{func(f *EvictionFacts) { f.Settings.Drain.Mode = config.Disabled }}, want: blocker.DrainsOff},

		"a node that is down":  {changes: []change{func(f *EvictionFacts) { f.Up = false }}, want: blocker.NotServing},
		"a cordon":             {changes: []change{node(provider.Cordoned)}, want: blocker.LastReady},
		"an autoscaler's node": {changes: []change{node(provider.Removed)}, want: blocker.LastReady, early: true},
		"a notice":             {changes: []change{node(provider.Taken)}, want: blocker.TakenByForce, early: true},
		"a notice for one":     {changes: []change{node(provider.Taken), spare}, want: blocker.Spared},
		"a notice for all": {
			changes: []change{node(provider.Taken), others(Others{Ready: true})}, want: blocker.Spared, early: true},

		"just within maxWait":      {changes: []change{held(299 * time.Second)}, want: blocker.LastReady},
		"at maxWait":               {changes: []change{held(5 * time.Minute)}, want: blocker.HeldTooLong},
		"released that long ago":   {changes: []change{released(5 * time.Minute)}, want: blocker.HeldTooLong},
		"a failure":                {changes: []change{failed}, want: blocker.ReplacementFailed},
		"a new try after one":      {changes: []change{failed, released(0)}, want: blocker.LastReady},
		"no leader, for a moment":  {changes: []change{stalled, held(44 * time.Second)}, want: blocker.LastReady},
		"no leader, for long":      {changes: []change{stalled, held(45 * time.Second)}, want: blocker.MoveNotBegun},
		"no leader, in mid-move":   {changes: []change{stalled, released(time.Minute)}, want: blocker.LastReady},
		"a descheduler's second":   {changes: []change{outOfTurn}, want: blocker.OneAtATime},
		"its first, once more":     {changes: []change{outOfTurn, held(time.Minute)}, want: blocker.LastReady},
		"its second, with no need": {changes: []change{outOfTurn, spare}, want: blocker.Spared},
	} {
		f := &EvictionFacts{
			Now: at, Settings: config.Default(), Pod: room.ReadyPod{Labels: labels.Set{}}, Up: true, SharesVolumes: true,
			Namespace: &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Labels: labels.Set{names.Burst: names.Enabled}}},
			Terms:     workload.Terms{Wanted: 1, Surges: true},
		}
		for _, change := range tc.changes {
			change(f)
		}
		got, early, blocks := Evict(f), LeavesEarly(f).Blocks(), BlocksDrains(f).Blocks()
		if got.Kind != tc.want || early != tc.early || blocks != tc.blocks {
			t.Errorf("%s: got %q, early %t, and blocks %t", name, got, early, blocks)
		}
	}
}
