package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

const healthyWrite = 10 * time.Millisecond

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func succeed(context.Context) error {
	time.Sleep(healthyWrite)
	return nil
}

// flood adds so many writes of a namespace, and returns once they have gone as far as they can.
func flood(ctx context.Context, q *queue, namespace string, n int, send func(context.Context) error) (all []*write) {
	for range n {
		all = append(all, newWrite(namespace, send))
	}
	q.add(ctx, all...)
	synctest.Wait()
	return all
}

// withQueue runs a test in simulated time, and then ends the term.
func withQueue(t *testing.T, test func(ctx context.Context, t *testing.T, q *queue)) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue()
		t.Cleanup(q.senders.Wait)
		test(t.Context(), t, q)
	})
}

func TestNamespacesTakeTurnsToWrite(t *testing.T) {
	withQueue(t, func(ctx context.Context, t *testing.T, q *queue) {
		var mu sync.Mutex
		sent, underWay := map[string]int{}, map[string]int{}
		namespaces := []string{"a", "b", "c", "d"}
		// If writes ended in one instant, Go's scheduler would decide who asks for their slots first.
		var stagger atomic.Int64
		for _, namespace := range namespaces {
			note := func(change int) {
				mu.Lock()
				defer mu.Unlock()
				sent[namespace] += max(change, 0)
				underWay[namespace] += change
				underWay["all"] += change
				if underWay[namespace] > writersPerNamespace || underWay["all"] > writers {
					t.Errorf("under way: %v", underWay)
				}
			}
			flood(ctx, q, namespace, 1000, func(ctx context.Context) error {
				note(1)
				defer note(-1)
				time.Sleep(time.Duration(stagger.Add(1)))
				return succeed(ctx)
			})
		}
		time.Sleep(50 * healthyWrite)
		synctest.Wait()
		mu.Lock()
		defer mu.Unlock()
		const fairShare = 50 * writers / 4
		for _, namespace := range namespaces {
			if sent[namespace] < fairShare*9/10 {
				t.Errorf("%s has less than its share of %v", namespace, sent)
			}
		}
	})
}

func TestWritesThatHangDelayAnotherNamespaceByASecondAtMost(t *testing.T) {
	for _, hanging := range []int{1, 2, 5, writers - 1} {
		withQueue(t, func(ctx context.Context, t *testing.T, q *queue) {
			for i := range hanging {
				flood(ctx, q, fmt.Sprint("hanging-", i), 100, hang)
			}
			// These meet the first writes that hang, and those that follow each timeout.
			for began := time.Now(); time.Since(began) < 3*timing.Request; time.Sleep(300 * time.Millisecond) {
				asked := time.Now()
				w := flood(ctx, q, "healthy", 1, succeed)[0]
				<-w.ended
				if took := time.Since(asked); w.err != nil || took > timing.SlowWrite+healthyWrite {
					t.Fatalf("beside %d namespaces that hang: %v after %s", hanging, w.err, took)
				}
			}
		})
	}
}

func TestAWriteThatHangsTimesOut(t *testing.T) {
	withQueue(t, func(ctx context.Context, t *testing.T, q *queue) {
		began, w := time.Now(), flood(ctx, q, "shop", 1, hang)[0]
		<-w.ended
		want(t, "the wait", time.Since(began), timing.Request)
		want(t, "the error", w.err, context.DeadlineExceeded)
	})
}

func TestEveryWriteEndsWithTheTerm(t *testing.T) {
	withQueue(t, func(ctx context.Context, t *testing.T, q *queue) {
		term, end := context.WithCancel(ctx)
		var sent atomic.Int32
		send := func(ctx context.Context) error {
			sent.Add(1)
			return hang(ctx)
		}
		var all []*write
		for i := range 5 {
			all = append(all, flood(term, q, fmt.Sprint(i), 100, send)...)
		}
		endedAt := time.Now()
		end()
		all = append(all, flood(term, q, "late", 100, send)...)
		q.senders.Wait()
		goesOn := func(w *write) bool { return !w.hasEnded() || !errors.Is(w.err, context.Canceled) }
		want(t, "a write that was not cancelled", slices.IndexFunc(all, goesOn), -1)
		want(t, "the wait", time.Since(endedAt), 0)
		want(t, "writes sent, all within the term", sent.Load(), writers)
		want(t, "lanes and slots in use", len(q.lanes)+len(q.slots), 0)
	})
}

func TestANamespaceWithABacklogIsNotPlannedForUntilThatShrinks(t *testing.T) {
	withQueue(t, func(ctx context.Context, t *testing.T, q *queue) {
		flood(ctx, q, "shop", writersPerNamespace+mostWaiting, hang)
		want(t, "takes its writes", q.takes("shop"), false)
		want(t, "takes a neighbour's", q.takes("other"), true)
		<-q.drained
		want(t, "takes its writes once it has drained", q.takes("shop"), true)
	})
}

func TestEvictionsDoNotPileUpBehindWritesThatHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, "burst: {failureTimeout: 20s}")
		t.Cleanup(s.writes.senders.Wait)
		s.add("failed", "cpu=1", onVirtual, failing)
		s.clock.Step(time.Minute)
		flood(t.Context(), s.writes, "shop", writersPerNamespace+mostWaiting, hang)
		f := newFailureEvictor(s.Controller)
		want(t, "due behind a backlog", namesOf(f.due()), "")
		<-s.writes.drained
		want(t, "due once it has drained", namesOf(f.due()), "failed")
	})
}

// roundTripper answers a client's requests with no network.
type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// clientOf returns a client whose requests get the status that answer returns, and an empty object.
func clientOf(t *testing.T, answer func(*http.Request) int) kubernetes.Interface {
	server := roundTripper(func(r *http.Request) (*http.Response, error) {
		response := httptest.NewRecorder()
		response.Header().Set("Content-Type", "application/json")
		response.WriteHeader(answer(r))
		response.Body.WriteString("{}")
		return response.Result(), nil
	})
	client, err := kubernetes.NewForConfig(&rest.Config{Host: "http://127.0.0.1", Transport: server, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestAMoveThatWaitedForItsTurnUntilItsFactsWereOldIsNotSent(t *testing.T) {
	for waited, sends := range map[time.Duration]bool{timing.OwnerFresh: true, timing.OwnerFresh + time.Second: false} {
		synctest.Test(t, func(t *testing.T) {
			s := newMoveScene(t, moveBack)
			var sent atomic.Int32
			s.Client = clientOf(t, func(*http.Request) int {
				sent.Add(1)
				return http.StatusOK
			})
			s.spill(web(2, "cpu=1"))
			flood(t.Context(), s.writes, "shop", writersPerNamespace, hang)
			s.mover.carryOut(t.Context(), &policy.MovePlan{
				Start: []policy.Start{{Pod: &s.State.Pod(s.key("web-0")).Pod}},
				Evict: []*policy.Pod{&s.State.Pod(s.key("web-1")).Pod},
			})
			s.clock.Step(waited)
			s.writes.senders.Wait()
			want(t, fmt.Sprint("sent after ", waited), sent.Load() > 0, sends)
		})
	}
}

func TestANamespaceWhoseMoveHangsIsLeftOutAndTakenUpAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newMoveScene(t, "burst: {moveBack: true, moveBackAfter: 0s}")
		t.Cleanup(s.writes.senders.Wait)
		patched := make(chan string, 1000)
		webhookIsDown, bringBack := context.WithCancel(t.Context())
		client := clientOf(t, func(r *http.Request) int {
			if r.Method != http.MethodPatch {
				return http.StatusMethodNotAllowed
			}
			patched <- path.Base(r.URL.Path)
			if !strings.Contains(r.URL.Path, "/namespaces/shop/") || webhookIsDown.Err() != nil {
				return http.StatusOK
			}
			select {
			case <-webhookIsDown.Done():
			case <-r.Context().Done():
			}
			return http.StatusInternalServerError
		})
		s.Client, s.mover.stored = client, &policy.Stored{}
		s.Memory = &MemoryStore{Client: client.CoreV1().ConfigMaps(sandbox.Namespace), Name: "state"}
		// sweep returns the pods that are patched in the sweeps of some seconds. The scene stands in for the reads.
		sweep := func(seconds int) string {
			for range seconds {
				s.clock.Step(time.Second)
				s.mover.collect()
				for _, d := range s.deployments {
					s.read(workload.OwnerOf(s.pods[d.Name+"-0"]))
				}
				s.mover.sweep(t.Context())
			}
			var pods []string
			for len(patched) > 0 {
				pods = append(pods, <-patched)
			}
			return strings.Join(pods, " ")
		}

		s.spill(web(1, "cpu=1"))
		began := time.Now()
		want(t, "at first", sweep(1), "web-0")
		want(t, "the sweep's wait", time.Since(began), timing.WritesEnd)

		s.State.Namespaces.Set(sandbox.BurstNamespace("other"))
		s.spill(sandbox.Deployment("other", "api", 1, "cpu=1"))
		want(t, "a neighbour meanwhile", sweep(2), "api-0")
		s.change("api-0", func(p *v1.Pod) { p.Spec.NodeName = "real" })
		want(t, "while it hangs, for longer than a move may take", sweep(60), "")

		bringBack()
		synctest.Wait()
		want(t, "once it has failed", sweep(5), "web-0")
	})
}
