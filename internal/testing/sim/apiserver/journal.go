package apiserver

import (
	"context"

	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// journal holds every change, so that a watch is only a position in it.
type journal struct {
	entries []*entry
	// grown is closed by the next entry. It is nil while nobody waits.
	grown chan struct{}
}

type entry struct {
	history.Change
	version       uint64
	before, after *row
	// data is the object at version, also if that is its removal.
	data []byte
}

func (j *journal) add(e *entry) {
	j.entries = append(j.entries, e)
	if j.grown != nil {
		close(j.grown)
		j.grown = nil
	}
}

// await returns the entry at a position, once there is one.
func (s *Server) await(ctx context.Context, j *journal, position int) (*entry, error) {
	for ctx.Err() == nil {
		s.mu.Lock()
		if position < len(j.entries) {
			defer s.mu.Unlock()
			return j.entries[position], nil
		}
		if j.grown == nil {
			j.grown = make(chan struct{})
		}
		grown := j.grown
		s.mu.Unlock()
		select {
		case <-grown:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}
