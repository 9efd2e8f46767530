package serve

import (
	"context"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/cluster/watch"
)

// schedulerLease follows the Lease of the scheduler that pods are routed to.
type schedulerLease struct {
	now func() time.Time
	// expiry is nil until the Lease has been looked for.
	expiry atomic.Pointer[time.Time]
	// renewed is the last renewal, by the holder's clock. Only see uses it.
	renewed time.Time
}

func (r *replica) followScheduler(ctx context.Context) {
	if r.SchedulerLease != "" {
		key := types.NamespacedName{Namespace: r.Certs.Namespace, Name: r.SchedulerLease}
		watch.One(ctx, r.clients.watch.CoordinationV1().RESTClient(), "leases", key, &coordinationv1.Lease{}, r.scheduler.see)
	}
}

// see goes by this replica's clock. Only a Lease that it sees for the first time is dated by its holder's.
func (s *schedulerLease) see(lease *coordinationv1.Lease) {
	var expiry time.Time
	if lease != nil && ptr.Deref(lease.Spec.HolderIdentity, "") != "" && lease.Spec.RenewTime != nil {
		if lease.Spec.RenewTime.Time.Equal(s.renewed) { // it was only listed again
			return
		}
		s.renewed, expiry = lease.Spec.RenewTime.Time, s.now()
		if s.expiry.Load() == nil && s.renewed.Before(expiry) {
			expiry = s.renewed
		}
		expiry = expiry.Add(time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second)
	}
	s.expiry.Store(&expiry)
}

// down reports whether the scheduler is known not to run.
func (s *schedulerLease) down() bool {
	expiry := s.expiry.Load()
	return expiry != nil && !s.now().Before(*expiry)
}
