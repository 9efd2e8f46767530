package sim

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/spillway-k8s/spillway/internal/testing/sim/apiserver"
)

// link is a replica's way to the API server, with all that can go wrong on it.
type link struct {
	host host
	next http.RoundTripper
	// connected is shut during a partition, and leaseAnswers while only calls about Leases hang.
	connected, leaseAnswers gate

	mu         sync.Mutex
	replyDelay time.Duration
	// watchLag is by resource.
	watchLag map[string]time.Duration
	// watches ends those that are open.
	watches      context.Context
	breakWatches context.CancelFunc
}

func (l *link) lag(resource string) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replyDelay + l.watchLag[resource]
}

// cross waits until something can pass. A frozen process notices no deadline, so what it was sending arrives late.
func (l *link) cross(ctx context.Context) error {
	if err := l.host.awake.pass(l.host.alive); err != nil {
		return err
	}
	return l.connected.pass(ctx)
}

func (l *link) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	if err := l.cross(ctx); err != nil {
		return nil, err
	}
	if strings.Contains(request.URL.Path, "/leases") {
		if err := l.leaseAnswers.pass(ctx); err != nil {
			return nil, err
		}
	}
	l.mu.Lock()
	delay, watches := l.replyDelay, l.watches
	l.mu.Unlock()
	response, err := l.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if request.URL.Query().Has("watch") {
		body := response.Body
		context.AfterFunc(watches, func() { _ = body.Close() }) // it cannot fail
		response.Body = &watchBody{body, l, ctx}
	}
	if err := apiserver.Sleep(ctx, delay); err != nil {
		return nil, err
	}
	if err := l.cross(ctx); err != nil {
		return nil, err
	}
	return response, nil
}

type watchBody struct {
	io.ReadCloser
	link *link
	ctx  context.Context
}

func (b *watchBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.link.cross(b.ctx) != nil {
		return 0, io.EOF
	}
	return n, err
}
