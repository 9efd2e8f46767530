package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/term"
)

// This file says what burst.mode enforce would make of a prediction in warn mode. Warn mode's own decisions cannot be
// added up for that: its pods never go where they would be sent, so the first pool would seem to have room for all.

// Enforced is the prediction for burst.mode enforce. Its fields are those of a Result.
type Enforced struct {
	Real        int      `json:"real"`
	Virtual     int      `json:"virtual"`
	Pending     int      `json:"pending"`
	Refused     int      `json:"refused"`
	CostPerHour *float64 `json:"costPerHour,omitzero"`
	Pools       []InPool `json:"pools,omitempty"`
}

// newWorldToPredict returns a world that, in warn mode, passes all that it is told on to a twin in enforce mode.
func newWorldToPredict(c *source.Cluster, opts Options) *world {
	w := newWorld(c, opts)
	if c.Settings.Burst.Mode == config.Warn {
		enforcing, settings := *c, *c.Settings
		settings.Burst.Mode, enforcing.Settings = config.Enforce, &settings
		w.twin = newWorld(&enforcing, opts)
	}
	return w
}

func copyOf(obj manifest.Object) manifest.Object {
	copied, _ := obj.DeepCopyObject().(manifest.Object) // a copy has the type of its original
	return copied
}

// compare adds what enforce mode gives, and says so in a reason if any replica would run elsewhere.
func (r *Result) compare(e *Result) {
	r.Enforced = &Enforced{e.Real, e.Virtual, e.Pending, e.Refused, e.CostPerHour, e.Pools}
	sameCount := func(a, b InPool) bool { return a.Pool == b.Pool && a.Replicas == b.Replicas }
	if e.Real == r.Real && e.Virtual == r.Virtual && slices.EqualFunc(e.Pools, r.Pools, sameCount) {
		return
	}
	var places []string
	add := func(replicas int, where string, cost *float64) {
		if cost != nil {
			where += " for " + term.Money(*cost) + " an hour"
		}
		if replicas > 0 {
			places = append(places, fmt.Sprint(replicas, " ", where))
		}
	}
	for _, in := range e.Pools {
		add(in.Replicas, "in the pool "+in.Pool, in.CostPerHour)
	}
	if len(e.Pools) == 0 {
		add(e.Real, "on real nodes", nil)
	}
	add(e.Virtual, "on virtual nodes", e.CostPerHour)
	add(e.Pending, "pending", nil)
	add(e.Refused, "refused", nil)
	r.Reasons = append(r.Reasons, "with burst.mode enforce there would be "+strings.Join(places, ", "))
}

// printEnforcedCost sums the cost on targets and in pools, if any has a price.
func printEnforcedCost(p *term.Printer, results []Result) {
	total, priced := 0.0, false
	add := func(cost *float64) {
		if cost != nil {
			total, priced = total+*cost, true
		}
	}
	for _, r := range results {
		if r.Enforced == nil {
			continue
		}
		add(r.Enforced.CostPerHour)
		for _, in := range r.Enforced.Pools {
			add(in.CostPerHour)
		}
	}
	if priced {
		p.Blank()
		p.Line(term.Plain, "With burst.mode enforce, the replicas that have a price would cost %s an hour.",
			term.Money(total))
	}
}
