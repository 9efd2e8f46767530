package sim

import (
	"context"
	"sync"
)

// gate holds goroutines while anyone keeps it shut. Its zero value is open. A mutex cannot serve: the clock stands
// still while a goroutine waits for one.
type gate struct {
	mu     sync.Mutex
	shutBy int
	opened chan struct{}
}

// shut closes the gate until reopen is called.
func (g *gate) shut() (reopen func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shutBy++
	if g.shutBy == 1 {
		g.opened = make(chan struct{})
	}
	return sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.shutBy--
		if g.shutBy == 0 {
			close(g.opened)
			g.opened = nil
		}
	})
}

// pass waits until the gate is open, or ctx has ended.
func (g *gate) pass(ctx context.Context) error {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	if opened != nil {
		select {
		case <-opened:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
