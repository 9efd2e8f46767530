package watch

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	clientfeatures "k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	check := func(context.Context) (bool, error) { return holds(), nil }
	err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, check)
	if err != nil {
		t.Fatalf("gave up waiting until %s", what)
	}
}

func TestHowFarBehindAFeedIs(t *testing.T) {
	clock := clocktesting.NewFakeClock(time.Unix(1, 0))
	h := &health{now: clock.Now, lastCurrent: clock.Now()}
	open, end := func() { h.watchOpened = clock.Now() }, func() { h.watchOpened = time.Time{} }
	for _, step := range []struct {
		what        string
		change      func()
		after, want time.Duration
	}{
		{"no watch yet", func() {}, 5 * time.Second, 5 * time.Second},
		{"a new watch proves nothing", open, watchProven / 2, 5*time.Second + watchProven/2},
		{"one that lasts does", func() {}, watchProven / 2, 0},
		{"a quiet hour", func() {}, time.Hour, 0},
		{"the watch ends", end, 3 * time.Second, 3 * time.Second},
		{"a list is streaming in", func() { open(); h.listing = true }, time.Minute, 63 * time.Second},
	} {
		h.note(step.change)
		clock.Step(step.after)
		if h.behind() != step.want {
			t.Errorf("%s: %v behind, want %v", step.what, h.behind(), step.want)
		}
	}
}

func TestWatcherFollowsTheAPIServer(t *testing.T) {
	c, err := sandbox.Start(t.Context(), sandbox.Options{InertNodes: true})
	must(t, err)
	t.Cleanup(func() { must(t, c.Stop()) })
	must(t, c.AddNodes(t.Context(), sandbox.Node("node", "")))
	must(t, c.AddNamespace(t.Context(), sandbox.BurstNamespace("shop")))
	pods := c.Client.CoreV1().Pods("shop")
	create := func(name, node string) {
		pod := sandbox.Pod("shop", name, "cpu=1")
		pod.Spec.NodeName, pod.Spec.SchedulerName = node, "nobody"
		_, err := pods.Create(t.Context(), pod, metav1.CreateOptions{})
		must(t, err)
	}
	create("bound", "node")

	for _, streams := range []bool{true, false} {
		t.Run(fmt.Sprint("streamed lists ", streams), func(t *testing.T) {
			featuretesting.SetFeatureDuringTest(t, clientfeatures.WatchListClient, streams)
			clock := clocktesting.NewFakeClock(time.Now())
			state := cluster.New(cluster.Options{Settings: config.Default(), Now: clock.Now})
			w := New(c.Client, state)
			if w.Synced() || w.Current() {
				t.Error("it is synced before it has run")
			}
			ctx, cancel := context.WithCancel(t.Context())
			var running sync.WaitGroup
			running.Go(func() { w.Run(ctx) })
			defer running.Wait()
			defer cancel()
			eventually(t, "it has synced", w.Synced)
			_, known := state.Namespaces.Get("", "shop")
			bound, _ := state.Room.Counts()
			if !known || !w.Current() || bound != 1 || len(state.Pods()) != 0 {
				t.Fatalf("once synced: %d pods are bound, and %d tracked", bound, len(state.Pods()))
			}

			create("pending", "")
			must(t, w.CatchUp(ctx))
			if n := len(state.Pods()); n != 1 {
				t.Errorf("after catching up: %d pods are tracked, want the pending one", n)
			}
			must(t, pods.Delete(ctx, "pending", metav1.DeleteOptions{}))
			eventually(t, "the deletion arrives", func() bool { return len(state.Pods()) == 0 })

			// Neither the node nor its pod was kept, so both must be listed again.
			settings := config.Default()
			settings.Burst.Targets = []config.Target{{Name: "mine", NodeSelector: v1.LabelHostname + "=node"}}
			state.SetSettings(settings)
			w.RelistNodes()
			counts := func() bool { return state.Caps.Used(ledger.OfTarget("mine"), v1.ResourcePods)[ledger.Placed] == 1 }
			eventually(t, "the pod counts on the new target", counts)

			cancel()
			running.Wait()
			clock.Step(staleAfter - time.Second)
			if !w.Current() {
				t.Errorf("stale after %v without a watch", w.Staleness())
			}
			clock.Step(time.Second)
			if w.Current() {
				t.Errorf("current after %v without a watch", w.Staleness())
			}
		})
	}
}
