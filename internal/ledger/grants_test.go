package ledger_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/testing/fittest"
)

var pod, quota = fittest.Pod, fittest.Quota

func TestGrants(t *testing.T) {
	now := time.Unix(1000, 0)
	grants, grant := ledger.NewGrants(), quota("cpu=1")
	quotas := []*v1.ResourceQuota{grant}
	charge := func(name, requests string) *ledger.Charge { return ledger.NewCharge(pod(name, requests)) }
	check := func(c, before *ledger.Charge, quotas []*v1.ResourceQuota) *ledger.Excess {
		grants.Expire(now)
		return grants.Check(c, before, quotas, now)
	}
	admit := func(c, before *ledger.Charge) *ledger.Excess {
		excess := check(c, before, quotas)
		if excess == nil {
			grants.Hold(c, now)
		}
		return excess
	}
	step := func(what string, excess *ledger.Excess, refused bool, used int64) {
		t.Helper()
		if got := grants.UsedAt(now)(grant, "cpu"); (excess != nil) != refused || got != used {
			t.Fatalf("%s: got the excess %v and %dm used, want %v and %dm", what, excess, got, refused, used)
		}
	}
	a := charge("a", "cpu=600m")
	step("a check", check(a, nil, quotas), false, 0)
	step("a hold", admit(a, nil), false, 600)
	step("the same pod again", admit(a, nil), false, 600)
	step("one too many", admit(charge("b", "cpu=600m"), nil), true, 600)
	grants.Set(a)
	step("a pod that will not appear", admit(charge("c", "cpu=400m"), nil), false, 1000)
	step("a pod that needs none", check(charge("d", ""), nil, quotas), false, 1000)
	now = now.Add(5 * time.Second)
	step("growing too far", admit(charge("a", "cpu=1100m"), a), true, 600)
	step("growing", admit(charge("a", "cpu=900m"), a), false, 900)
	grants.Set(a)
	step("an old version seen late", nil, false, 900)
	smaller := []*v1.ResourceQuota{quota("cpu=100m")}
	step("shrinking under a smaller grant", check(charge("a", "cpu=500m"), a, smaller), false, 900)
	grants.Delete("shop", "a")
	step("a deletion", nil, false, 0)

	stuck := pod("stuck", "cpu=1")
	stuck.DeletionTimestamp, stuck.DeletionGracePeriodSeconds = &metav1.Time{Time: now}, new(int64(30))
	grants.Set(a)
	grants.Replace(slices.Values([]*ledger.Charge{ledger.NewCharge(stuck)}))
	step("a terminating pod", nil, false, 1000)
	now = now.Add(31 * time.Second)
	step("past its grace period", nil, false, 0)
}

func TestRunningTotalsEqualAFreshCount(t *testing.T) {
	now, random := time.Unix(1000, 0), rand.New(rand.NewPCG(1, 2))
	grants, charges := ledger.NewGrants(), map[types.UID]*ledger.Charge{}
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
		charges[p.UID] = ledger.NewCharge(p)
		grants.Set(charges[p.UID])
		if random.IntN(4) == 0 {
			delete(charges, p.UID)
			grants.Delete(p.Namespace, p.UID)
		}
		for _, q := range []*v1.ResourceQuota{quota(""), scoped} {
			var want int64
			for _, c := range charges {
				if c.Under(q) {
					want += c.Cost(v1.ResourceCPU, now)
				}
			}
			if got := grants.UsedAt(now)(q, v1.ResourceCPU); got != want {
				t.Fatalf("step %d, scopes %v: got %d, want %d", step, q.Spec.Scopes, got, want)
			}
		}
	}
}

func TestAbsurdChargesSaturate(t *testing.T) {
	for _, cpu := range []string{"1e999999999", "9223372036854775807", "8Ei", "9e15"} {
		p := pod("absurd", "memory=1e999999999 cpu="+cpu)
		p.Spec.Containers = append(p.Spec.Containers, p.Spec.Containers[0], pod("", "cpu=1n").Spec.Containers[0])
		if got := ledger.NewCharge(p).Cost("cpu", time.Unix(1000, 0)); got != math.MaxInt64 {
			t.Errorf("%s: the charge is %d", cpu, got)
		}
	}
}
