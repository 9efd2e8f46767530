package capacity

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

// account is one namespace's part of a Ledger.
type account struct {
	pods map[types.UID]entry
	// totals are those that have been asked for, with each pod's cost at asOf. They hold until a terminating pod stops
	// counting, at goodUntil in Unix seconds. That is zero if none will.
	totals    []*total
	asOf      time.Time
	goodUntil int64
}

// entry is a pod that is seen, reserved or both. Then it costs the larger of the two, as while it is resized.
type entry struct{ seen, reserved *Charge }

// total is the use of one limit, in the scopes of a quota.
type total struct {
	scopes v1.ResourceQuota
	name   v1.ResourceName
	sum    quantity.Total
}

func (t *total) cost(e entry, now time.Time) (cost int64) {
	for _, c := range [...]*Charge{e.seen, e.reserved} {
		if c != nil && c.Under(&t.scopes) {
			cost = max(cost, c.Cost(t.name, now))
		}
	}
	return cost
}

func (a *account) set(uid types.UID, e entry) {
	for _, t := range a.totals {
		t.sum.Add(-t.cost(a.pods[uid], a.asOf))
		t.sum.Add(t.cost(e, a.asOf))
	}
	if a.noteEnd(e); e == (entry{}) {
		delete(a.pods, uid)
	} else {
		a.pods[uid] = e
	}
}

func (a *account) noteEnd(e entry) {
	for _, c := range [...]*Charge{e.seen, e.reserved} {
		if c != nil && c.countsUntil != 0 && !a.asOf.After(time.Unix(c.countsUntil, 0)) && (a.goodUntil == 0 || c.countsUntil < a.goodUntil) {
			a.goodUntil = c.countsUntil
		}
	}
}

func (a *account) total(quota *v1.ResourceQuota, name v1.ResourceName, now time.Time) *total {
	if len(a.totals) == 0 || len(a.totals) > mostTotals || now.Before(a.asOf) || a.goodUntil != 0 && now.After(time.Unix(a.goodUntil, 0)) {
		a.totals, a.asOf, a.goodUntil = nil, now, 0
	}
	for _, t := range a.totals {
		if s := &t.scopes.Spec; t.name == name && slices.Equal(s.Scopes, quota.Spec.Scopes) && reflect.DeepEqual(s.ScopeSelector, quota.Spec.ScopeSelector) {
			return t
		}
	}
	t := &total{name: name}
	t.scopes.Namespace, t.scopes.Spec.Scopes, t.scopes.Spec.ScopeSelector = quota.Namespace, slices.Clone(quota.Spec.Scopes), quota.Spec.ScopeSelector.DeepCopy()
	for _, e := range a.pods {
		t.sum.Add(t.cost(e, a.asOf))
		a.noteEnd(e)
	}
	a.totals = append(a.totals, t)
	return t
}
