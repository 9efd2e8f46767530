package admission

import (
	"context"
	"sync"
)

// pool is an amount of memory that namespaces share. A review must leave as much free as its namespace holds with it,
// or else a quarter of the pool. So neither a busy namespace nor large reviews can take what a smaller neighbour needs.
type pool struct {
	size int64

	mu   sync.Mutex
	used int64
	// held is by namespace, and has no zero.
	held map[string]int64
	// freed is closed at the next release. It is nil while nobody waits.
	freed chan struct{}
}

func newPool(size int64) *pool { return &pool{size: size, held: map[string]int64{}} }

// largest is the most that one review can take.
func (p *pool) largest() int64 { return p.size - p.size/4 }

// try takes n bytes of the wanted ones that a review still needs.
func (p *pool) try(namespace string, n, wanted int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.take(namespace, n, wanted)
}

func (p *pool) take(namespace string, n, wanted int64) bool {
	if p.size-p.used-n < min(p.held[namespace]+wanted, p.size-p.largest()) {
		return false
	}
	p.used += n
	p.held[namespace] += n
	return true
}

// wait takes n bytes once it may. There is no queue, in which a small review would stand behind a large one.
func (p *pool) wait(ctx context.Context, namespace string, n int64) bool {
	for {
		p.mu.Lock()
		taken := p.take(namespace, n, n)
		if !taken && p.freed == nil {
			p.freed = make(chan struct{})
		}
		freed := p.freed
		p.mu.Unlock()
		if taken {
			return true
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return false
		}
	}
}

func (p *pool) release(namespace string, n int64) {
	if n == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used -= n
	p.held[namespace] -= n
	if p.held[namespace] == 0 {
		delete(p.held, namespace)
	}
	if p.freed != nil {
		close(p.freed)
		p.freed = nil
	}
}
