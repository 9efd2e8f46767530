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
// controller to have run. It is safe for concurrent use.
type Ledger struct {
	now func() time.Time
	mu  sync.Mutex
	// A pod is in seen, in reserved or in both. Then it costs the larger of the two, as while it is resized.
	seen, reserved chargesByNamespace
	// due is in order of deadline. It may name reservations that have ended.
	due []reservation
}

// chargesByNamespace holds charges by namespace and UID. It keeps no empty namespace.
type chargesByNamespace map[string]map[types.UID]*Charge

type reservation struct {
	charge   *Charge
	deadline time.Time
}

func (b chargesByNamespace) put(c *Charge) {
	if b[c.namespace] == nil {
		b[c.namespace] = map[types.UID]*Charge{}
	}
	b[c.namespace][c.uid] = c
}

func (b chargesByNamespace) remove(namespace string, uid types.UID) {
	if delete(b[namespace], uid); len(b[namespace]) == 0 {
		delete(b, namespace)
	}
}

// NewLedger returns an empty Ledger. If now is nil, the clock is time.Now.
func NewLedger(now func() time.Time) *Ledger {
	if now == nil {
		now = time.Now
	}
	return &Ledger{now: now, seen: chargesByNamespace{}, reserved: chargesByNamespace{}}
}

// Set adds or updates a pod that exists.
func (l *Ledger) Set(c *Charge) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seen.put(c)
	if c.finished {
		l.reserved.remove(c.namespace, c.uid)
	}
}

// Delete removes a pod.
func (l *Ledger) Delete(namespace string, uid types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seen.remove(namespace, uid)
	l.reserved.remove(namespace, uid)
}

// Replace makes these the only pods that exist. Reservations stay.
func (l *Ledger) Replace(charges iter.Seq[*Charge]) {
	seen := chargesByNamespace{}
	for c := range charges {
		seen.put(c)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seen = seen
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
		l.reserved.put(c)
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
	cost := func(c *Charge) int64 {
		if c == nil || except != nil && c.uid == except.uid || !c.Under(quota) {
			return 0
		}
		return c.Cost(name, now)
	}
	seen, reserved := l.seen[quota.Namespace], l.reserved[quota.Namespace]
	var sum int64
	for _, c := range seen {
		sum = quantity.Add(sum, cost(c))
	}
	for uid, c := range reserved {
		sum = quantity.Add(sum, max(cost(c)-cost(seen[uid]), 0))
	}
	return sum
}

func (l *Ledger) expire() time.Time {
	now := l.now()
	for len(l.due) > 0 && !now.Before(l.due[0].deadline) {
		if c := l.due[0].charge; l.reserved[c.namespace][c.uid] == c {
			l.reserved.remove(c.namespace, c.uid)
		}
		l.due[0], l.due = reservation{}, l.due[1:]
	}
	return now
}
