package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/spillway-k8s/spillway/internal/cluster"
)

const tlsClients = 64

// readAndAllow is the least that any webhook could do.
func readAndAllow(w http.ResponseWriter, r *http.Request) {
	if _, err := io.ReadAll(r.Body); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	const allowed = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview",` +
		`"response":{"uid":"705ab4f5-6393-11e8-b7cc-42010a800002","allowed":true}}`
	_, _ = io.WriteString(w, allowed) // the client checks
}

// churn binds and deletes small pods, a thousand events a second, until ctx ends.
func churn(ctx context.Context, state *cluster.State) {
	pods := make([]*v1.Pod, 500)
	for i := range pods {
		pods[i] = realisticPod(1_000_000+i, nameOfNode(i*7%largestCluster), 101, 65)
	}
	sent, start := 0, time.Now()
	wait.UntilWithContext(ctx, func(context.Context) {
		for ; sent < int(time.Since(start).Milliseconds()); sent += 2 {
			state.SetPod(pods[sent/2%len(pods)])
			state.DeletePod(pods[(sent/2+len(pods)/2)%len(pods)])
		}
	}, 10*time.Millisecond)
}

// BenchmarkWebhookTLS serves 64 clients over HTTP/1.1 and TLS on loopback, while pods churn. The clients share
// the server's cores. The peer only reads the body and allows.
func BenchmarkWebhookTLS(b *testing.B) {
	reviews := newReviews(b)
	for _, c := range webhookCases {
		state := sync.OnceValue(func() *cluster.State { return webhookState(c.fill, c.limit) })
		for _, impl := range []string{"spillway", "upstream"} {
			b.Run(fmt.Sprintf("case=%s/impl=%s", c.name, impl), func(b *testing.B) {
				handler, want := ourWebhook(state()), patchMember
				if impl == "upstream" {
					handler, want = http.HandlerFunc(readAndAllow), []byte(`"allowed":true`)
				}
				server := httptest.NewTLSServer(handler)
				defer server.Close()
				ctx, stop := context.WithCancel(b.Context())
				var churning sync.WaitGroup
				churning.Go(func() { churn(ctx, state()) })
				defer churning.Wait()
				defer stop()
				if last := hammer(b, server, reviews, want); impl == "spillway" {
					reviews[0].verify(b, last, c.mark)
				}
			})
		}
	}
}

// hammer sends b.N reviews, and reports their latency. It returns one more answer, to the first review.
func hammer(b *testing.B, server *httptest.Server, reviews []review, want []byte) []byte {
	b.Helper()
	base, ok := server.Client().Transport.(*http.Transport)
	if !ok {
		b.Fatal("the server's client has an unknown transport")
	}
	posts := make([]func(*review) []byte, tlsClients)
	for i := range posts {
		client, answer := &http.Client{Transport: base.Clone()}, &bytes.Buffer{}
		b.Cleanup(client.CloseIdleConnections)
		posts[i] = func(r *review) []byte {
			answer.Reset()
			response, err := client.Post(server.URL+spillRoute, "application/json", bytes.NewReader(r.body))
			if err == nil {
				_, err = answer.ReadFrom(response.Body)
				err = errors.Join(err, response.Body.Close())
			}
			if err != nil || !bytes.Contains(answer.Bytes(), want) {
				b.Errorf("got %s: %v", answer, err)
			}
			return answer.Bytes()
		}
		posts[i](&reviews[0]) // the handshake is not timed
	}
	latencies := make([]time.Duration, b.N)
	var next atomic.Int64
	var wg sync.WaitGroup
	b.ResetTimer()
	for _, post := range posts {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < b.N && !b.Failed(); i = int(next.Add(1)) - 1 {
				start := time.Now()
				post(&reviews[i%len(reviews)])
				latencies[i] = time.Since(start)
			}
		})
	}
	wg.Wait()
	b.StopTimer()
	slices.Sort(latencies)
	b.ReportMetric(latencies[b.N/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(latencies[b.N*99/100].Seconds()*1000, "p99-ms")
	return posts[0](&reviews[0])
}
