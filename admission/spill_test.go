package admission

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/workload"
)

func cappedOptions(limit string, leads bool) Dependencies {
	settings := config.Default()
	settings.Burst.DefaultLimit = limit
	return podOptions(fixedView{true, true}, cluster.Options{Settings: settings, MayGrant: func() bool { return leads }})
}

// admitted returns the pod after a review, whose UID is the one given.
func admitted(t *testing.T, handler http.Handler, uid, pod string) string {
	t.Helper()
	review := strings.Replace(podReview(pod), `"uid":"u"`, `"uid":"`+uid+`"`, 1)
	return patched(t, pod, answerTo(t, handler, "/mutate/pods", review))
}

func hasSpilled(pod string) bool { return strings.Contains(pod, "virtual-kubelet.io/provider") }

func TestConcurrentReviewsTakeExactlyTheCap(t *testing.T) {
	handler := New(cappedOptions("pods=10", true))
	dryRun := strings.Replace(podReview(podAsking("2")), `"uid"`, `"dryRun":true,"uid"`, 1)
	if !hasSpilled(patched(t, podAsking("2"), answerTo(t, handler, "/mutate/pods", dryRun))) {
		t.Error("a dry run does not show the spill")
	}
	var spilled atomic.Int32
	var wg sync.WaitGroup
	for i := range 64 {
		wg.Go(func() {
			if hasSpilled(admitted(t, handler, fmt.Sprint(i), podAsking("2"))) {
				spilled.Add(1)
			}
		})
	}
	wg.Wait()
	if spilled.Load() != 10 {
		t.Errorf("%d pods spilled under a cap of 10", spilled.Load())
	}
}

func TestWarnModeQuotesThePrice(t *testing.T) {
	const target = "targets: [{name: t, preset: generic, price: cpu=0.04}]"
	const pools = "pools: [{name: a, nodeSelector: type=none}, {name: b, price: cpu=0.03}]"
	for name, tc := range map[string]struct{ burst, cpu, want string }{
		"a priced target": {"mode: warn, " + target, "2", "would spill this pod to the target t, for 0.08 an hour: no real"},
		"no price":        {"mode: warn", "2", "would spill this pod to the target generic: no real node"},
		"a pool":          {"mode: warn, " + pools, "1", "would send this pod to the pool b, for 0.03 an hour"},
		"past the pools":  {"mode: warn, " + pools + ", " + target, "2", "to the target t, for 0.08 an hour"},
		"only one pool":   {"mode: warn, pools: [{name: b, price: cpu=0.03}]", "1", ""},
		"enforce, a pool": {pools, "1", ""},
		"enforce, spills": {target, "2", ""},
	} {
		t.Run(name, func(t *testing.T) {
			settings, err := config.Parse([]byte("burst: {" + tc.burst + "}"))
			if err != nil {
				t.Fatal(err)
			}
			handler := New(podOptions(fixedView{true, true}, cluster.Options{Settings: settings}))
			wantGuardWarning(t, answerTo(t, handler, "/mutate/pods", podReview(podAsking(tc.cpu))), tc.want)
		})
	}
}

func TestASpillIsWithdrawnIfThePodHasChanged(t *testing.T) {
	for name, tc := range map[string]struct {
		from, to    string
		leads, want bool
	}{
		"unchanged":                {"", "", true, true},
		"grown within the cap":     {`"cpu":2`, `"cpu":3`, true, true},
		"grown beyond it":          {`"cpu":2`, `"cpu":4`, true, false},
		"gated":                    {`"containers"`, `"schedulingGates":[{"name":"queue"}],"containers"`, true, false},
		"put in a gang":            {`"containers"`, `"schedulingGroup":{},"containers"`, true, false},
		"with the leader now gone": {"", "", false, true}, // its binding checks the cap,
	} {
		handler := New(cappedOptions("cpu=3", true))
		first := admitted(t, handler, "first", podAsking("2"))
		if !tc.leads {
			handler = New(cappedOptions("cpu=3", false))
		}
		second := admitted(t, handler, "second", strings.Replace(first, tc.from, tc.to, 1))
		if !hasSpilled(first) || hasSpilled(second) != tc.want || strings.Contains(second, names.Spilled) != tc.want {
			t.Errorf("%s: got %s", name, second)
		}
	}
}

func TestAPodThatAQuotaWillRefuseHoldsNothing(t *testing.T) {
	opts := cappedOptions("pods=1", true)
	quota := &v1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop"},
		Spec:       v1.ResourceQuotaSpec{Hard: v1.ResourceList{"cpu": resource.MustParse("2")}},
	}
	opts.State.Quotas.Set(quota)
	handler := New(opts)
	large, small := admitted(t, handler, "large", podAsking("3")), admitted(t, handler, "small", podAsking("2"))
	if hasSpilled(large) || !hasSpilled(small) {
		t.Error("the cap did not go to the pod that the quota admits")
	}
}

func TestWhichReviewsAFollowerPassesOn(t *testing.T) {
	for name, tc := range map[string]struct {
		limit, cpu     string
		answers        bool
		passed, spills bool
	}{
		"no cap":             {"", "2", true, false, true},
		"a cap":              {"pods=1", "2", true, true, true},
		"a cap, and it fits": {"pods=1", "1", true, true, false},
		"no answer":          {"pods=1", "2", false, true, false},
	} {
		leader, follower, passed := New(cappedOptions(tc.limit, true)), cappedOptions(tc.limit, false), false
		follower.PassToLeader = func(ctx context.Context, _ string, review []byte) []byte {
			if deadline, ok := ctx.Deadline(); !ok || time.Until(deadline) > 200*time.Second {
				t.Errorf("%s: the leader gets more than a third of the time", name)
			}
			passed = true
			if !tc.answers {
				return nil
			}
			return post(leader, "/mutate/pods", bytes.NewReader(review)).Body.Bytes()
		}
		answer := answerTo(t, New(follower), "/mutate/pods?timeout=600s", podReview(podAsking(tc.cpu)))
		pod := patched(t, podAsking(tc.cpu), answer)
		if passed != tc.passed || hasSpilled(pod) != tc.spills {
			t.Errorf("%s: passed is %t, and the pod is %s", name, passed, pod)
		}
	}
}

// A controller can see a pod terminate, and have its replacement reviewed, before our own watch brings the news.
func TestAReplacementThatOvertakesTheWatchDoesNotSpill(t *testing.T) {
	replica := func(name, node string) *v1.Pod {
		pod := sandbox.Pod("shop", name, "cpu=1")
		pod.UID, pod.Spec.NodeName = types.UID(name), node
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "web", Controller: new(true)}}
		return pod
	}
	terminating, spilled := replica("old", "real"), replica("spilled", "")
	terminating.DeletionTimestamp, spilled.Annotations = &metav1.Time{}, map[string]string{names.Target: "generic"}
	for name, tc := range map[string]struct {
		// The pod "old" runs on this node, and before is seen so long before the review. wanted is zero if it is not known.
		node   string
		before *v1.Pod
		ago    time.Duration
		wanted int32
		spills bool
	}{
		"a replacement":                   {node: "real", wanted: 1},
		"one that comes after the news":   {node: "real", wanted: 1, before: terminating},
		"a scale-up":                      {node: "real", wanted: 2, spills: true},
		"either, of an unknown kind":      {node: "real"},
		"the next after one that spilled": {node: "real", before: spilled, spills: true},
		"a while after that one":          {node: "real", before: spilled, ago: time.Second},
		"a workload with no real room":    {node: "virtual-kubelet", wanted: 1, spills: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				opts := cappedOptions("pods=10", true)
				opts.State.SetPod(replica("old", tc.node))
				if tc.wanted > 0 {
					opts.State.SetTerms(workload.Terms{Of: workload.Of(terminating), Wanted: tc.wanted})
				}
				if tc.node != "real" {
					other := replica("other", "real")
					other.OwnerReferences = nil
					opts.State.SetPod(other)
				}
				if tc.before != nil {
					opts.State.SetPod(tc.before)
				}
				time.Sleep(tc.ago)
				pod, err := json.Marshal(replica("new", ""))
				if err != nil {
					t.Fatal(err)
				}
				start := time.Now()
				spills := hasSpilled(admitted(t, New(opts), "u", string(pod)))
				if took := time.Since(start); spills != tc.spills || took > 0 {
					t.Errorf("spilled is %t after %s", spills, took)
				}
			})
		})
	}
}
