package admission

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
)

// reviewOf has a pod with so many variables, each of about 40 bytes.
func reviewOf(namespace string, priority, variables int) string {
	env := strings.Repeat(`{"name":"A_VARIABLE","value":"its value"},`, variables)
	pod := fmt.Sprintf(`{"spec":{"priority":%d,"containers":[{"env":[%s{}]}]}}`, priority, env)
	return strings.Replace(podReview(pod), `"shop"`, `"`+namespace+`"`, 1)
}

func TestAFloodLeavesRoomForANeighbour(t *testing.T) {
	for name, tc := range map[string]struct{ namespaces, clients, variables int }{
		"large reviews of one namespace":            {1, 64, 25_000},
		"large reviews of many":                     {64, 64, 25_000},
		"reviews of the neighbour's size, from one": {1, 900, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			handler, turnedAway := podHandler(fixedView{true, true}), 0
			var wg sync.WaitGroup
			t.Cleanup(wg.Wait)
			for i := range tc.clients {
				review := reviewOf(fmt.Sprint("flood-", i%tc.namespaces), 0, tc.variables)
				reader, writer := io.Pipe()
				t.Cleanup(func() { writer.CloseWithError(io.ErrUnexpectedEOF) })
				request := httptest.NewRequest(http.MethodPost, "/validate/pods", reader)
				request.ContentLength = int64(len(review))
				wg.Go(func() {
					handler.ServeHTTP(httptest.NewRecorder(), request)
					reader.CloseWithError(io.ErrClosedPipe)
				})
				if _, err := io.WriteString(writer, review[:len(review)-1]); err != nil {
					turnedAway++
				}
			}
			if got := answerTo(t, handler, "/validate/pods", reviewOf("neighbour", 0, 1000)); !got.Allowed || turnedAway == 0 {
				t.Errorf("got %+v, after %d of the flood were turned away", got, turnedAway)
			}
		})
	}
}

func TestASmallReviewDoesNotWaitBehindALargeOne(t *testing.T) {
	p, taken := newPool(100), make(chan bool)
	if !p.wait(t.Context(), "a", 75) || p.try("a", 1, 1) {
		t.Fatal("a namespace must get three quarters, and no more")
	}
	go func() { taken <- p.wait(t.Context(), "b", 50) }()
	for waits := false; !waits; runtime.Gosched() {
		p.mu.Lock()
		waits = p.freed != nil
		p.mu.Unlock()
	}
	if !p.wait(t.Context(), "c", 10) {
		t.Fatal("the small one got nothing")
	}
	p.release("a", 75)
	if !<-taken {
		t.Fatal("the large one got nothing")
	}
	gone, leave := context.WithCancel(t.Context())
	leave()
	if p.wait(gone, "a", 75) {
		t.Fatal("the pool is overdrawn")
	}
	p.release("b", 50)
	p.release("c", 10)
	if p.used != 0 || len(p.held) != 0 {
		t.Errorf("%d bytes are still held, by %v", p.used, p.held)
	}
}

func TestNoDecodingBudgetIsHeldWhileWaiting(t *testing.T) {
	const variables = 10
	owned := `"metadata":{"ownerReferences":[{"apiVersion":"apps/v1","kind":"Deployment","name":"web",` +
		`"controller":true}]},"spec":{"template":{"spec":`
	toReplicaSet := strings.NewReplacer(`"Pod"`, `"ReplicaSet"`, `"spec":`, owned, `{}]}]}`, `{}]}]}}}`)
	replicaSet := toReplicaSet.Replace(reviewOf("shop", 0, variables))
	for name, tc := range map[string]struct{ path, review string }{
		"for a grant":      {"/validate/pods", reviewOf("shop", 1, variables)},
		"for a Deployment": {"/validate/replicasets", replicaSet},
		"for the leader":   {"/mutate/pods", reviewOf("shop", 0, variables)},
	} {
		t.Run(name, func(t *testing.T) {
			settings := config.Default()
			settings.Burst.DefaultLimit = "pods=1"
			follower := cluster.Options{Settings: settings, MayGrant: func() bool { return false }}
			opts := podOptions(fixedView{true, true}, follower)
			held := make(chan int64, 2)
			var s *server
			note := func() {
				s.budget.decode.mu.Lock()
				defer s.budget.decode.mu.Unlock()
				held <- s.budget.decode.used
			}
			api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				note()
				http.NotFound(w, r)
			}))
			defer api.Close()
			opts.Client = kubernetes.NewForConfigOrDie(&rest.Config{Host: api.URL})
			opts.PassToLeader = func(context.Context, string, []byte) []byte { note(); return nil }
			s = newServer(opts)
			got := answerTo(t, s.mux, tc.path, tc.review)
			if len(held) == 0 || <-held != 0 || got.Allowed == (tc.path == "/validate/pods") {
				t.Errorf("it did not wait, held budget while it did, or answered wrongly: %+v", got)
			}
		})
	}
}
