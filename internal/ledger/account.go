package ledger

import (
	"reflect"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// mostTotals bounds what quotas that have been changed or deleted leave behind.
const mostTotals = 64

// account is one namespace's part of Grants.
type account struct {
	pods map[types.UID]entry
	// totals are those that have been asked for, with each pod's cost at asOf. They hold until a terminating pod stops
	// counting, at goodUntil in Unix seconds. That is zero if none will.
	totals    []*total
	asOf      time.Time
	goodUntil int64
}

// entry is a pod that is seen, held or both. Then it costs the larger of the two, as while it is resized.
type entry struct{ seen, held *Charge }

// total is the use of one limit, in the scopes of a quota.
type total struct {
	scopes v1.ResourceQuota
	name   v1.ResourceName
	// seen leaves the holds out of sum.
	sum, seen quantity.Total
}

func (t *total) add(sign int64, e entry, now time.Time) {
	t.sum.Add(sign * t.cost(e, now))
	t.seen.Add(sign * t.cost(entry{seen: e.seen}, now))
}

func (t *total) cost(e entry, now time.Time) (cost int64) {
	for _, c := range [...]*Charge{e.seen, e.held} {
		if c != nil && c.Under(&t.scopes) {
			cost = max(cost, c.Cost(t.name, now))
		}
	}
	return cost
}

func (a *account) set(uid types.UID, e entry) {
	for _, t := range a.totals {
		t.add(-1, a.pods[uid], a.asOf)
		t.add(1, e, a.asOf)
	}
	a.noteEnd(e)
	if e == (entry{}) {
		delete(a.pods, uid)
	} else {
		a.pods[uid] = e
	}
}

func (a *account) noteEnd(e entry) {
	for _, c := range [...]*Charge{e.seen, e.held} {
		if c == nil || c.countsUntil == 0 || a.asOf.After(time.Unix(c.countsUntil, 0)) {
			continue
		}
		if a.goodUntil == 0 || c.countsUntil < a.goodUntil {
			a.goodUntil = c.countsUntil
		}
	}
}

func (a *account) total(quota *v1.ResourceQuota, name v1.ResourceName, now time.Time) *total {
	outdated := now.Before(a.asOf) || a.goodUntil != 0 && now.After(time.Unix(a.goodUntil, 0))
	if outdated || len(a.totals) == 0 || len(a.totals) > mostTotals {
		a.totals, a.asOf, a.goodUntil = nil, now, 0
	}
	for _, t := range a.totals {
		if t.name == name && sameScopes(&t.scopes.Spec, &quota.Spec) {
			return t
		}
	}
	t := &total{name: name}
	t.scopes.Namespace = quota.Namespace
	t.scopes.Spec.Scopes = slices.Clone(quota.Spec.Scopes)
	t.scopes.Spec.ScopeSelector = quota.Spec.ScopeSelector.DeepCopy()
	for _, e := range a.pods {
		t.add(1, e, a.asOf)
		a.noteEnd(e)
	}
	a.totals = append(a.totals, t)
	return t
}

func sameScopes(a, b *v1.ResourceQuotaSpec) bool {
	return slices.Equal(a.Scopes, b.Scopes) && reflect.DeepEqual(a.ScopeSelector, b.ScopeSelector)
}
