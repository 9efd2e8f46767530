package capacity_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/capacity"
)

func TestConcurrentReservationsFillTheQuotaExactly(t *testing.T) {
	grants := capacity.NewLedger(func() time.Time { return time.Time{} })
	quotas := []*v1.ResourceQuota{quota("pods=10")}
	var admitted atomic.Int32
	var wg sync.WaitGroup
	for i := range 64 {
		wg.Go(func() {
			charge := capacity.NewCharge(pod(fmt.Sprint(i), ""))
			excess := grants.Reserve(charge, nil, quotas)
			if excess == nil {
				admitted.Add(1)
				grants.Set(charge)
			}
		})
	}
	wg.Wait()
	if admitted.Load() != 10 {
		t.Errorf("%d were admitted", admitted.Load())
	}
}

func TestLedger(t *testing.T) {
	now := time.Unix(1000, 0)
	grants := capacity.NewLedger(func() time.Time { return now })
	charge := func(name, requests string) *capacity.Charge { return capacity.NewCharge(pod(name, requests)) }
	reserve := func(c, before *capacity.Charge, hard string, want *capacity.Excess) {
		t.Helper()
		got := grants.Reserve(c, before, []*v1.ResourceQuota{quota(hard)})
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
	full := &capacity.Excess{Quota: "grant", Name: "cpu", Hard: 1000, Used: 1000, Needs: 1000}
	a, b := charge("a", "cpu=1"), charge("b", "cpu=1")
	reserve(a, nil, "cpu=1", nil)
	reserve(b, nil, "cpu=1", full)
	now = now.Add(5 * time.Second)
	reserve(b, nil, "cpu=1", nil)
	grants.Set(b)
	now = now.Add(time.Hour)
	reserve(a, nil, "cpu=1", full)
	reserve(charge("b", "cpu=500m"), b, "cpu=100m", nil)
	grants.Delete("shop", "b")
	reserve(a, nil, "cpu=1", nil)
}
