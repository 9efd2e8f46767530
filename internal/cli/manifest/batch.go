package manifest

import (
	"context"
	"runtime"
	"sync"
)

// A batch is handed to a goroutine once it has so many bytes, or so many pieces.
const batchBytes, batchPieces = 128 << 10, 64

// A batch is pieces that are decoded together. It is used again, since a dump's text would be a third of all garbage.
type batch struct {
	pieces []piece
	// text holds that of the pieces.
	text []byte
	// entries are ready once decoded is done.
	entries []entry
	decoded sync.WaitGroup
}

var batches = sync.Pool{New: func() any { return &batch{} }}

// add reports whether the batch is full.
func (b *batch) add(p piece) bool {
	start := len(b.text)
	b.text = append(b.text, p.text...)
	p.text = b.text[start:len(b.text):len(b.text)]
	b.pieces = append(b.pieces, p)
	return len(b.text) >= batchBytes || len(b.pieces) == batchPieces
}

func (b *batch) release() {
	b.pieces, b.text, b.entries = b.pieces[:0], b.text[:0], nil
	batches.Put(b)
}

// read decodes the file's batches side by side, and delivers them in order.
func (f *file) read(ctx context.Context, visit func(Object) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	queue := make(chan *batch, 4*min(runtime.GOMAXPROCS(0), 4)) // Bounds memory on a machine with many cores.
	var splitErr error                                          // Written before the queue is closed.
	go func() {
		defer close(queue)
		splitErr = f.fill(ctx, queue)
	}()
	for {
		select {
		case <-ctx.Done(): // The splitter may be waiting on a pipe.
			return ctx.Err()
		case b, ok := <-queue:
			if !ok {
				return splitErr
			}
			b.decoded.Wait()
			if err := f.deliver(b.entries, visit); err != nil {
				return err
			}
			b.release()
		}
	}
}

// fill cuts the file into batches, and starts to decode each.
func (f *file) fill(ctx context.Context, queue chan<- *batch) error {
	next := batches.Get().(*batch)
	send := func() {
		b := next
		next = batches.Get().(*batch)
		if ctx.Err() != nil {
			return
		}
		b.decoded.Go(func() {
			for _, p := range b.pieces {
				b.entries = append(b.entries, f.decode(p)...)
			}
		})
		select {
		case queue <- b:
		case <-ctx.Done():
		}
	}
	defer send() // What came before an error may have an earlier one.
	return f.split(ctx, func(p piece) {
		if next.add(p) {
			send()
		}
	})
}
