package capacity_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/capacity"
)

func TestLedger(t *testing.T) {
	now := time.Unix(1000, 0)
	ledger, grant := capacity.NewLedger(func() time.Time { return now }), quota("cpu=1")
	quotas := []*v1.ResourceQuota{grant}
	charge := func(name, requests string) *capacity.Charge { return capacity.NewCharge(pod(name, requests)) }
	step := func(what string, excess *capacity.Excess, refused bool, used int64) {
		t.Helper()
		if got := ledger.Used(grant, "cpu"); (excess != nil) != refused || got != used {
			t.Fatalf("%s: got the excess %v and %dm used, want %v and %dm", what, excess, got, refused, used)
		}
	}
	a := charge("a", "cpu=600m")
	step("a check", ledger.Check(a, nil, quotas), false, 0)
	step("a reservation", ledger.Reserve(a, nil, quotas), false, 600)
	step("the same pod again", ledger.Reserve(a, nil, quotas), false, 600)
	step("one too many", ledger.Reserve(charge("b", "cpu=600m"), nil, quotas), true, 600)
	ledger.Set(a)
	step("a pod that will not appear", ledger.Reserve(charge("c", "cpu=400m"), nil, quotas), false, 1000)
	step("a pod that needs none", ledger.Check(charge("d", ""), nil, quotas), false, 1000)
	now = now.Add(5 * time.Second)
	step("growing too far", ledger.Reserve(charge("a", "cpu=1100m"), a, quotas), true, 600)
	step("growing", ledger.Reserve(charge("a", "cpu=900m"), a, quotas), false, 900)
	ledger.Set(a)
	step("an old version seen late", nil, false, 900)
	step("shrinking under a smaller grant", ledger.Check(charge("a", "cpu=500m"), a, []*v1.ResourceQuota{quota("cpu=100m")}), false, 900)
	ledger.Delete("shop", "a")
	step("a deletion", nil, false, 0)

	stuck := pod("stuck", "cpu=1")
	stuck.DeletionTimestamp, stuck.DeletionGracePeriodSeconds = &metav1.Time{Time: now}, new(int64(30))
	ledger.Set(a)
	ledger.Replace(slices.Values([]*capacity.Charge{capacity.NewCharge(stuck)}))
	step("a terminating pod", nil, false, 1000)
	now = now.Add(31 * time.Second)
	step("past its grace period", nil, false, 0)
}

func TestConcurrentReservationsFillTheQuotaExactly(t *testing.T) {
	ledger, quotas := capacity.NewLedger(func() time.Time { return time.Time{} }), []*v1.ResourceQuota{quota("pods=10")}
	var admitted atomic.Int32
	var wg sync.WaitGroup
	for i := range 64 {
		wg.Go(func() {
			if charge := capacity.NewCharge(pod(fmt.Sprint(i), "")); ledger.Reserve(charge, nil, quotas) == nil {
				admitted.Add(1)
				ledger.Set(charge)
			}
		})
	}
	wg.Wait()
	if admitted.Load() != 10 {
		t.Errorf("%d were admitted", admitted.Load())
	}
}

func TestRunningTotalsEqualAFreshCount(t *testing.T) {
	now, random := time.Unix(1000, 0), rand.New(rand.NewPCG(1, 2))
	clock := func() time.Time { return now }
	ledger, charges := capacity.NewLedger(clock), map[types.UID]*capacity.Charge{}
	scoped := quota("")
	scoped.Spec.Scopes = []v1.ResourceQuotaScope{v1.ResourceQuotaScopeTerminating}
	for step := range 2000 {
		p := pod(fmt.Sprint(random.IntN(20)), fmt.Sprint("cpu=", 1+random.IntN(3)))
		switch random.IntN(6) {
		case 0:
			p.DeletionTimestamp, p.DeletionGracePeriodSeconds = &metav1.Time{Time: now}, new(random.Int64N(5))
		case 1:
			p.Spec.ActiveDeadlineSeconds = new(int64(1))
		case 2:
			now = now.Add(700 * time.Millisecond)
		}
		charges[p.UID] = capacity.NewCharge(p)
		if ledger.Set(charges[p.UID]); random.IntN(4) == 0 {
			delete(charges, p.UID)
			ledger.Delete(p.Namespace, p.UID)
		}
		for _, q := range []*v1.ResourceQuota{quota(""), scoped} {
			var want int64
			for _, c := range charges {
				if c.Under(q) {
					want += c.Cost(v1.ResourceCPU, now)
				}
			}
			if got := ledger.Used(q, v1.ResourceCPU); got != want {
				t.Fatalf("step %d, scopes %v: got %d, want %d", step, q.Spec.Scopes, got, want)
			}
		}
	}
}
