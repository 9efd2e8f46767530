package controller

import (
	"context"
	"sync"
	"time"

	"github.com/spillway-k8s/spillway/internal/timing"
)

const (
	// One namespace has at most half of the writes that are under way.
	writers, writersPerNamespace = 16, 8
	// A namespace with mostWaiting writes is not planned for, so that their facts stay fresh.
	mostWaiting = 32
)

// write is one effect to send to the API server.
type write struct {
	namespace string
	send      func(context.Context) error
	// err is set before ended is closed.
	ended chan struct{}
	err   error
}

func newWrite(namespace string, send func(context.Context) error) *write {
	return &write{namespace: namespace, send: send, ended: make(chan struct{})}
}

func (w *write) hasEnded() bool {
	select {
	case <-w.ended:
		return true
	default:
		return false
	}
}

// queue sends every write to a pod. Namespaces take turns, and a write that hangs, as in a webhook of its namespace,
// holds up only that namespace's. client-go's work queues have one line for all.
type queue struct {
	// slots has a token for each write that is under way and not yet slow. Namespaces get them in the order of asking.
	slots chan struct{}
	// drained signals that a namespace which had too many writes waiting may be planned for again.
	drained chan struct{}
	senders sync.WaitGroup

	mu sync.Mutex
	// lanes has the namespaces that have a sender.
	lanes map[string]*lane
}

type lane struct {
	waiting []*write
	senders int
	// asking has a token while one of the senders waits for a slot, so a namespace has one place in that line.
	asking chan struct{}
}

func newQueue() *queue {
	return &queue{slots: make(chan struct{}, writers), drained: make(chan struct{}, 1), lanes: map[string]*lane{}}
}

// add returns at once. Every write ends, with ctx's error if it was not sent.
func (q *queue) add(ctx context.Context, writes ...*write) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, w := range writes {
		l := q.lanes[w.namespace]
		if l == nil {
			l = &lane{asking: make(chan struct{}, 1)}
			q.lanes[w.namespace] = l
		}
		l.waiting = append(l.waiting, w)
		if l.senders < writersPerNamespace {
			l.senders++
			q.senders.Go(func() { q.work(ctx, w.namespace, l) })
		}
	}
}

// takes reports whether more writes should be planned for a namespace now.
func (q *queue) takes(namespace string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lanes[namespace]
	return l == nil || len(l.waiting) < mostWaiting
}

func (q *queue) work(ctx context.Context, namespace string, l *lane) {
	for {
		w := q.next(namespace, l)
		if w == nil {
			return
		}
		w.err = q.send(ctx, l, w)
		close(w.ended)
	}
}

// next returns nil if there is none, and then the sender must end.
func (q *queue) next(namespace string, l *lane) *write {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(l.waiting) == 0 {
		l.senders--
		if l.senders == 0 {
			delete(q.lanes, namespace)
		}
		return nil
	}
	if len(l.waiting) == mostWaiting {
		select {
		case q.drained <- struct{}{}:
		default:
		}
	}
	w := l.waiting[0]
	l.waiting = l.waiting[1:]
	return w
}

func (q *queue) send(ctx context.Context, l *lane, w *write) error {
	// Neither wait outlasts ctx, since the writes that have the slots end with it.
	l.asking <- struct{}{}
	q.slots <- struct{}{}
	<-l.asking
	release := sync.OnceFunc(func() { <-q.slots })
	defer release()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	defer time.AfterFunc(timing.SlowWrite, release).Stop()
	ctx, cancel := context.WithTimeout(ctx, timing.Request)
	defer cancel()
	return w.send(ctx)
}

// await reports whether the writes end within a time.
func await(ctx context.Context, within time.Duration, writes []*write) bool {
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	for _, w := range writes {
		select {
		case <-w.ended:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
