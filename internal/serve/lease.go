package serve

import (
	"context"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const (
	leaseDuration, renewDeadline, retryPeriod = 15 * time.Second, 10 * time.Second, 2 * time.Second
	// sureFor runs from when a renewal was sent. Other replicas count leaseDuration from when they saw it, which is later.
	sureFor = 12 * time.Second
)

// lease is the election's lock. From the elector's calls it knows what the elector does not: a process that was
// frozen believes that it leads until its next renewals have failed.
type lease struct {
	resourcelock.Interface
	now func() time.Time

	mu        sync.Mutex
	renewedAt time.Time
	// unsettled is set while an earlier leader's spills may still be on their way. It is cleared by settle, or by a
	// leader that leaves the Lease with no holder.
	unsettled bool
	// lost, if set, is called when the Lease turns out not to be ours.
	lost func()
}

// identity names a replica in the Lease, with the address at which others reach it, if it has one.
func identity(host, address string) string {
	return strings.TrimSuffix(host+"_"+string(uuid.NewUUID())+"@"+address, "@")
}

func addressIn(identity string) string {
	_, address, _ := strings.Cut(identity, "@")
	return address
}

// held reports whether no other replica can have taken the Lease.
func (l *lease) held() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.now()
	// The monotonic clock stops while a machine is suspended, so the wall clock must agree.
	return now.Sub(l.renewedAt) < sureFor && now.Round(0).Sub(l.renewedAt) < sureFor
}

func (l *lease) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if err == nil && record.HolderIdentity != l.Identity() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.renewedAt, l.unsettled = time.Time{}, record.HolderIdentity != ""
		if l.lost != nil {
			l.lost()
		}
	}
	return record, raw, err
}

func (l *lease) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.renew(func() error { return l.Interface.Create(ctx, record) })
}

func (l *lease) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.renew(func() error { return l.Interface.Update(ctx, record) })
}

func (l *lease) renew(write func() error) error {
	sent := l.now()
	err := write()
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.renewedAt = sent
	}
	return err
}

// begin starts a term, which end must stop. It reports whether the predecessor has to be waited out.
func (l *lease) begin(end func()) (unsettled bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lost = end
	return l.unsettled
}

// settle records that the predecessor was waited out, unless that term is over.
func (l *lease) settle(term context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsettled = l.unsettled && term.Err() != nil
}

// release lets another replica lead at once. client-go can do this too, but after a failed renewal it tries
// that first, and the controllers would run on beyond the lease meanwhile.
//
// If spills may still be on their way, the Lease keeps its holder and expires in a second. The next leader then
// waits them out.
func (l *lease) release(ctx context.Context, unconfirmed bool) error {
	record, _, err := l.Get(ctx)
	if err != nil || record.HolderIdentity != l.Identity() {
		return err
	}
	l.mu.Lock()
	l.renewedAt, unconfirmed = time.Time{}, unconfirmed || l.unsettled
	l.mu.Unlock()
	if unconfirmed {
		record.LeaseDurationSeconds = 1
	} else {
		record.HolderIdentity = ""
	}
	return l.Interface.Update(ctx, *record)
}
