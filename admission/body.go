package admission

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/semaphore"
)

// These bound the memory of all reviews in flight, whatever their callers send.
const (
	maxBody = 8 << 20
	// readBudget covers bodies. It is charged as bytes arrive, so a slow client holds no more than it has sent.
	readBudget = 48 << 20
	// decodeBudget covers decoded objects: the three bytes "{}," become a container of some 400.
	decodeBudget = 48 << 20
	elementCost  = 512
	firstBuffer  = 16 << 10
)

// rejection turns a request away before any decision.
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
	read, decode *semaphore.Weighted
	buffers      sync.Pool
}

func newBudget() *budget {
	return &budget{read: semaphore.NewWeighted(readBudget), decode: semaphore.NewWeighted(decodeBudget)}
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
	}
}

// fill reads the request into body, and waits for the room to decode it.
func (b *budget) fill(body *body, r *http.Request) *rejection {
	if r.ContentLength > maxBody {
		return tooLarge
	}
	for {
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

func (b *budget) grow(body *body, declared int64) bool {
	size := min(max(2*body.read, firstBuffer), maxBody+1)
	if declared >= body.read && size > firstBuffer {
		size = min(size, declared+1)
	}
	if !b.read.TryAcquire(size - body.read) {
		return false
	}
	body.read = size
	if body.first != nil {
		body.data = slices.Grow(body.data, int(size)-len(body.data))[:len(body.data):size]
		return true
	}
	if body.first, _ = b.buffers.Get().(*[firstBuffer]byte); body.first == nil {
		body.first = new([firstBuffer]byte)
	}
	body.data = body.first[:0]
	return true
}

func (b *budget) reserveDecoding(ctx context.Context, body *body) *rejection {
	// Counting bytes overestimates, and is fast enough for every review. Only a large one is counted exactly.
	elements := bytes.Count(body.data, []byte{','}) + bytes.Count(body.data, []byte{'['})
	if elements*elementCost > decodeBudget/32 {
		elements = weigh(body.data)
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

// weigh counts the items of lists, and eight other tokens as one item.
func weigh(data []byte) int {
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
