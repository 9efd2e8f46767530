// Package ledger counts pods against caps and against grants. It keeps running totals, so a check takes no longer with
// more pods, and holds places for the pods that are on their way.
package ledger

import (
	"fmt"
	"iter"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/hold"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// Grants counts the pods that it is given against ResourceQuotas. Unlike a quota's status, it needs no controller to
// have run. It has no clock, and is safe for concurrent use.
type Grants struct {
	mu sync.Mutex
	// accounts is by namespace, and holds no empty one.
	accounts map[string]*account
	holds    hold.Table[*Charge]
}

// NewGrants returns one that counts nothing.
func NewGrants() *Grants {
	g := &Grants{accounts: map[string]*account{}}
	g.holds.Ended = func(h *hold.Hold[*Charge]) {
		g.change(h.Keeps.namespace, h.Keeps.uid, func(e *entry) { e.held = nil })
	}
	return g
}

func ownerOf(namespace string, uid types.UID) hold.Owner { return hold.ForPod(namespace, string(uid)) }

// Set adds or updates a pod that exists.
func (g *Grants) Set(c *Charge) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.change(c.namespace, c.uid, func(e *entry) { e.seen = c })
	if c.finished {
		g.holds.End(ownerOf(c.namespace, c.uid))
	}
}

// Delete removes a pod.
func (g *Grants) Delete(namespace string, uid types.UID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.accounts[namespace] != nil {
		g.holds.End(ownerOf(namespace, uid))
		g.change(namespace, uid, func(e *entry) { e.seen = nil })
	}
}

// Replace makes these the only pods that exist. Holds stay.
func (g *Grants) Replace(charges iter.Seq[*Charge]) {
	fresh := NewGrants()
	for c := range charges {
		fresh.Set(c)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.accounts = fresh.accounts
	for h := range g.holds.All {
		g.change(h.Keeps.namespace, h.Keeps.uid, func(e *entry) { e.held = h.Keeps })
	}
}

// Hold counts a pod that has been admitted, or a resize of one, until the watch has had time to show it.
func (g *Grants) Hold(c *Charge, now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	owner := ownerOf(c.namespace, c.uid)
	g.holds.End(owner)
	g.holds.Add(owner, owner.ScopeFor(false), c, now.Add(timing.UnseenGrant))
	g.change(c.namespace, c.uid, func(e *entry) { e.held = c })
}

// Expire ends the holds whose time is up.
func (g *Grants) Expire(now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.holds.Expire(now)
}

// Excess says which of a quota's limits a pod would pass. Amounts are in the units of fit.Resources.
type Excess quantity.QuotaLimit

// String describes the excess for a message.
func (e *Excess) String() string {
	unit := quantity.ResourceOf(e.Name)
	return fmt.Sprintf("the quota %q limits %s to %s, %s is in use, and this pod needs %s", e.Quota, e.Name,
		quantity.Format(unit, e.Hard), quantity.Format(unit, e.Used), quantity.Format(unit, e.Needs))
}

// Check returns the first limit that the pod would pass among the quotas that it falls under, or nil. The pod counts
// once, whether it is known or not. For a resize, before is the pod as it was, and only limits on what grows apply.
// Otherwise before is nil.
func (g *Grants) Check(c, before *Charge, quotas []*v1.ResourceQuota, now time.Time) *Excess {
	g.mu.Lock()
	defer g.mu.Unlock()
	needs := func(quota *v1.ResourceQuota, name v1.ResourceName) int64 {
		if cost := c.Cost(name, now); c.Under(quota) && (before == nil || cost > before.Cost(name, now)) {
			return cost
		}
		return 0
	}
	used := func(quota *v1.ResourceQuota, name v1.ResourceName) int64 { return g.used(quota, name, c, now) }
	if room, limit := quantity.QuotaRoom(quotas, needs, used); room == 0 {
		return new(Excess(limit))
	}
	return nil
}

// UsedAt measures what the pods add to a quota's hard limits at a time.
func (g *Grants) UsedAt(now time.Time) quantity.Measure {
	return func(quota *v1.ResourceQuota, name v1.ResourceName) int64 {
		g.mu.Lock()
		defer g.mu.Unlock()
		return g.used(quota, name, nil, now)
	}
}

// SeenAt is UsedAt without the pods that have not appeared.
func (g *Grants) SeenAt(now time.Time) quantity.Measure {
	return func(quota *v1.ResourceQuota, name v1.ResourceName) int64 {
		g.mu.Lock()
		defer g.mu.Unlock()
		if a := g.accounts[quota.Namespace]; a != nil {
			return a.total(quota, name, now).seen.Value()
		}
		return 0
	}
}

func (g *Grants) used(quota *v1.ResourceQuota, name v1.ResourceName, except *Charge, now time.Time) int64 {
	a := g.accounts[quota.Namespace]
	if a == nil {
		return 0
	}
	t := a.total(quota, name, now)
	sum := t.sum
	if except != nil {
		sum.Add(-t.cost(a.pods[except.uid], a.asOf))
	}
	return sum.Value()
}

func (g *Grants) change(namespace string, uid types.UID, change func(*entry)) {
	a := g.accounts[namespace]
	if a == nil {
		a = &account{pods: map[types.UID]entry{}}
		g.accounts[namespace] = a
	}
	e := a.pods[uid]
	change(&e)
	a.set(uid, e)
	if len(a.pods) == 0 {
		delete(g.accounts, namespace)
	}
}
