package admission

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/semaphore"
)

// These bound the memory of all reviews in flight, whatever their callers send.
const (
	maxBody = 8 << 20
	// mostReviews each get a first buffer, which holds a usual review whole, so large bodies cannot crowd them out.
	mostReviews = 1024
	firstBuffer = 32 << 10
	// readBudget covers the rest. It is charged as bytes arrive, so a slow client holds little more than it has sent.
	readBudget = 32 << 20
	// decodeBudget covers decoded objects: the three bytes "{}," become a container of some 400.
	decodeBudget = 48 << 20
	elementCost  = 512
)

// rejection is an HTTP error, sent before any decision.
type rejection struct {
	code           int
	cause, message string
}

var (
	tooLarge   = &rejection{http.StatusRequestEntityTooLarge, "too_large", "the review is larger than 8 MiB"}
	tooComplex = &rejection{http.StatusRequestEntityTooLarge, "too_large", "the review's lists hold too many items"}
	overloaded = &rejection{http.StatusTooManyRequests, "overloaded", "too many reviews are in flight"}
)

func malformed(err error) *rejection {
	return &rejection{http.StatusBadRequest, "malformed", "malformed review: " + err.Error()}
}

type budget struct {
	reviews, read, decode *semaphore.Weighted
	buffers               sync.Pool
}

func newBudget() *budget {
	return &budget{reviews: semaphore.NewWeighted(mostReviews), read: semaphore.NewWeighted(readBudget), decode: semaphore.NewWeighted(decodeBudget)}
}

// body holds a review's bytes and its share of the budget, until release.
type body struct {
	data         []byte
	first        *[firstBuffer]byte
	read, decode int64
}

func (b *budget) release(body *body) {
	b.read.Release(body.read)
	b.decode.Release(body.decode)
	if body.first != nil {
		b.buffers.Put(body.first)
		b.reviews.Release(1)
	}
}

// fill reads the request into body, and waits for the room to decode it.
func (b *budget) fill(body *body, r *http.Request) *rejection {
	if r.ContentLength > maxBody {
		return tooLarge
	}
	if !b.reviews.TryAcquire(1) {
		return overloaded
	}
	if body.first, _ = b.buffers.Get().(*[firstBuffer]byte); body.first == nil {
		body.first = new([firstBuffer]byte)
	}
	for body.data = body.first[:0]; ; {
		if len(body.data) == cap(body.data) && !b.grow(body, r.ContentLength) {
			return overloaded
		}
		n, err := r.Body.Read(body.data[len(body.data):cap(body.data)])
		body.data = body.data[:len(body.data)+n]
		switch {
		case len(body.data) > maxBody:
			return tooLarge
		case errors.Is(err, io.EOF):
			return b.reserveDecoding(r.Context(), body)
		case err != nil:
			return malformed(errors.New("its body was cut short or came too slowly"))
		}
	}
}

// grow leaves a byte beyond the longest body, so that a read can tell its end from an excess.
func (b *budget) grow(body *body, declared int64) bool {
	have := int64(len(body.data))
	size := min(2*have, maxBody+1)
	if declared >= have {
		size = min(size, declared+1)
	}
	if !b.read.TryAcquire(size - body.read) {
		return false
	}
	body.read, body.data = size, append(make([]byte, 0, size), body.data...)
	return true
}

func (b *budget) reserveDecoding(ctx context.Context, body *body) *rejection {
	// Counting bytes overestimates, and is fast enough for every review. Only a large one is counted exactly.
	elements := bytes.Count(body.data, []byte{','}) + bytes.Count(body.data, []byte{'['})
	if elements*elementCost > decodeBudget/32 {
		elements = countItems(body.data)
	}
	cost := int64(elements*elementCost + len(body.data))
	if cost > decodeBudget {
		return tooComplex
	}
	if b.decode.Acquire(ctx, cost) != nil {
		return overloaded
	}
	body.decode = cost
	return nil
}

// countItems counts the items of lists, and eight other tokens as one item.
func countItems(data []byte) int {
	dec := jsontext.NewDecoder(bytes.NewBuffer(data), decoding)
	eighths := 0
	for {
		parent, _ := dec.StackIndex(dec.StackDepth())
		token, err := dec.ReadToken()
		if err != nil {
			return eighths / 8 // decoding stops at the same place, and reports it
		}
		eighths++
		if parent == '[' && token.Kind() != ']' {
			eighths += 7
		}
	}
}
