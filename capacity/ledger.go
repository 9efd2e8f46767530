package capacity

import (
	"fmt"
	"iter"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// reservationLife covers the time between admitting a pod and seeing it. If something refuses the pod
// later on, this is how long it still counts.
const reservationLife = 5 * time.Second

// Ledger counts the pods that it is given against ResourceQuotas. Unlike a quota's status, it needs no
// controller to have run. It keeps running totals, so a check takes no longer with more pods. It is safe for
// concurrent use.
type Ledger struct {
	now func() time.Time
	mu  sync.Mutex
	// accounts is by namespace, and holds no empty one.
	accounts map[string]*account
	// due is in order of deadline. It may name reservations that have ended.
	due []reservation
}

type reservation struct {
	charge   *Charge
	deadline time.Time
}

// NewLedger returns an empty Ledger. If now is nil, the clock is time.Now.
func NewLedger(now func() time.Time) *Ledger {
	if now == nil {
		now = time.Now
	}
	return &Ledger{now: now, accounts: map[string]*account{}}
}

// Set adds or updates a pod that exists.
func (l *Ledger) Set(c *Charge) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.change(c.namespace, c.uid, func(e *entry) {
		if e.seen = c; c.finished {
			e.reserved = nil
		}
	})
}

// Delete removes a pod.
func (l *Ledger) Delete(namespace string, uid types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.change(namespace, uid, func(e *entry) { *e = entry{} })
}

// Replace makes these the only pods that exist. Reservations stay.
func (l *Ledger) Replace(charges iter.Seq[*Charge]) {
	fresh := NewLedger(l.now)
	for c := range charges {
		fresh.Set(c)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.due {
		if c := r.charge; l.isReserved(c) {
			fresh.change(c.namespace, c.uid, func(e *entry) { e.reserved = c })
		}
	}
	l.accounts = fresh.accounts
}

// Excess says which of a quota's limits a pod would pass. Amounts are in the units of Resources.
type Excess struct {
	Quota             string
	Name              v1.ResourceName
	Used, Needs, Hard int64
}

// String describes the excess for a message.
func (e *Excess) String() string {
	unit := ResourceOf(e.Name)
	return fmt.Sprintf("the quota %q limits %s to %s, %s is in use, and this pod needs %s", e.Quota, e.Name,
		quantity.Format(unit, e.Hard), quantity.Format(unit, e.Used), quantity.Format(unit, e.Needs))
}

// Check returns the first limit that the pod would pass among the quotas that it falls under, or nil. The pod
// counts once, whether the ledger holds it or not. For a resize, before is the pod as it was, and only limits
// on what grows apply. Otherwise before is nil.
func (l *Ledger) Check(c, before *Charge, quotas []*v1.ResourceQuota) *Excess {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.check(c, before, quotas, l.expire())
}

// Reserve is Check, but a pod that passes counts from then on, for 5 s or until Set takes over.
func (l *Ledger) Reserve(c, before *Charge, quotas []*v1.ResourceQuota) *Excess {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.expire()
	excess := l.check(c, before, quotas, now)
	if excess == nil {
		l.change(c.namespace, c.uid, func(e *entry) { e.reserved = c })
		l.due = append(l.due, reservation{c, now.Add(reservationLife)})
	}
	return excess
}

// Used returns what the ledger's pods add to one of a quota's hard limits.
func (l *Ledger) Used(quota *v1.ResourceQuota, name v1.ResourceName) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.used(quota, name, nil, l.expire())
}

func (l *Ledger) check(c, before *Charge, quotas []*v1.ResourceQuota, now time.Time) *Excess {
	needs := func(quota *v1.ResourceQuota, name v1.ResourceName) int64 {
		if cost := c.Cost(name, now); c.Under(quota) && (before == nil || cost > before.Cost(name, now)) {
			return cost
		}
		return 0
	}
	used := func(quota *v1.ResourceQuota, name v1.ResourceName) int64 { return l.used(quota, name, c, now) }
	if room, limit := quantity.QuotaRoom(quotas, needs, used); room == 0 {
		return new(Excess(limit))
	}
	return nil
}

func (l *Ledger) used(quota *v1.ResourceQuota, name v1.ResourceName, except *Charge, now time.Time) int64 {
	a := l.accounts[quota.Namespace]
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

func (l *Ledger) isReserved(c *Charge) bool {
	a := l.accounts[c.namespace]
	return a != nil && a.pods[c.uid].reserved == c
}

func (l *Ledger) change(namespace string, uid types.UID, change func(*entry)) {
	a := l.accounts[namespace]
	if a == nil {
		a = &account{pods: map[types.UID]entry{}}
	}
	e := a.pods[uid]
	change(&e)
	if a.set(uid, e); len(a.pods) == 0 {
		delete(l.accounts, namespace)
	} else {
		l.accounts[namespace] = a
	}
}

func (l *Ledger) expire() time.Time {
	now := l.now()
	for len(l.due) > 0 && !now.Before(l.due[0].deadline) {
		if c := l.due[0].charge; l.isReserved(c) {
			l.change(c.namespace, c.uid, func(e *entry) { e.reserved = nil })
		}
		l.due[0], l.due = reservation{}, l.due[1:]
	}
	return now
}
