package capacity

import (
	"cmp"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/ledger"
)

// Charge is what a pod costs a ResourceQuota.
type Charge struct{ charge *ledger.Charge }

// NewCharge reads a pod.
func NewCharge(pod *v1.Pod) *Charge { return &Charge{ledger.NewCharge(pod)} }

// Excess says which of a quota's limits a pod would pass. Its String gives that in a line.
type Excess = ledger.Excess

// Ledger counts pods against ResourceQuotas, by the API server's rules. It is safe for concurrent use.
type Ledger struct {
	now func() time.Time
	// mu makes one step of a check and its hold.
	mu     sync.Mutex
	grants *ledger.Grants
}

// NewLedger returns an empty Ledger. If now is nil, the clock is time.Now.
func NewLedger(now func() time.Time) *Ledger {
	if now == nil {
		now = time.Now
	}
	return &Ledger{now: now, grants: ledger.NewGrants()}
}

// Set adds or updates a pod that exists.
func (l *Ledger) Set(c *Charge) { l.grants.Set(c.charge) }

// Delete removes a pod.
func (l *Ledger) Delete(namespace string, uid types.UID) { l.grants.Delete(namespace, uid) }

// Reserve returns the first limit that a pod would pass among the quotas that it falls under. If there is none it
// returns nil, and the pod counts from then on, for 5 s or until Set takes over. For a resize, before is the pod as it
// was, and only limits on what grows apply. Otherwise before is nil.
func (l *Ledger) Reserve(c, before *Charge, quotas []*v1.ResourceQuota) *Excess {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.now()
	l.grants.Expire(now)
	excess := l.grants.Check(c.charge, cmp.Or(before, &Charge{}).charge, quotas, now)
	if excess == nil {
		l.grants.Hold(c.charge, now)
	}
	return excess
}
