package serve

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestADrainEndsOnceRequestsHaveStopped(t *testing.T) {
	const s = time.Second
	for _, c := range []struct {
		name     string
		delay    time.Duration
		requests []time.Duration
		want     time.Duration
	}{
		{"none comes", 5 * s, nil, 5 * s},
		{"one comes late in the delay", 5 * s, []time.Duration{4 * s}, 10 * s},
		{"they outlast the delay", 2 * s, []time.Duration{1 * s, 3 * s, 5 * s}, 8 * s},
		{"they never stop", 4 * s, []time.Duration{1 * s, 5 * s, 9 * s, 13 * s}, 14 * s},
		{"there is no delay", 0, []time.Duration{0}, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := &replica{Options: Options{ShutdownDelay: c.delay}}
				server, began := newServer(r.closeWhenDraining(http.NotFoundHandler())), time.Now()
				get(server.Handler, "/") // not yet draining, so it counts for nothing
				r.draining.Store(true)
				for _, after := range c.requests {
					time.AfterFunc(after, func() { get(server.Handler, "/") })
				}
				synctest.Wait()
				must(t, r.drain(t.Context(), server))
				if took := time.Since(began); took != c.want {
					t.Errorf("the drain took %v, want %v", took, c.want)
				}
			})
		})
	}
}
