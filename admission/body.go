package admission

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/goccy/go-json/jsontext"
	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/validation"
)

// These bound the memory of all reviews in flight, whatever their callers send.
const (
	maxBody = 8 << 20
	// maxReviews each get a first buffer, which holds a usual review whole, so large bodies cannot crowd them out.
	maxReviews  = 1024
	firstBuffer = 32 << 10
	// readBudget covers the rest. It is charged as bytes arrive, so a slow client holds little more than it has sent.
	readBudget = 32 << 20
	// decodeBudget covers decoded objects: the three bytes "{}," become a container of some 400.
	decodeBudget = 64 << 20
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

func internalError(err error) *rejection {
	return &rejection{http.StatusInternalServerError, "internal", err.Error()}
}

type budget struct {
	reviews      *semaphore.Weighted
	read, decode *pool
	buffers      sync.Pool
}

func newBudget() *budget {
	return &budget{
		reviews: semaphore.NewWeighted(maxReviews), read: newPool(readBudget), decode: newPool(decodeBudget),
		buffers: sync.Pool{New: func() any { return new([firstBuffer]byte) }},
	}
}

// body holds a review's bytes and its share of the budget, until release.
type body struct {
	budget *budget
	data   []byte
	first  *[firstBuffer]byte
	// namespace is the one that the budget is charged to. It does not change once anything is.
	namespace    string
	read, decode int64
}

func (b *body) release() {
	b.releaseDecoding()
	b.budget.read.release(b.namespace, b.read)
	if b.first != nil {
		b.budget.buffers.Put(b.first)
		b.budget.reviews.Release(1)
	}
}

func (b *body) releaseDecoding() {
	b.budget.decode.release(b.namespace, b.decode)
	b.decode = 0
}

// fill reads the request, and waits for the room to decode it.
func (b *body) fill(r *http.Request) *rejection {
	if r.ContentLength > maxBody {
		return tooLarge
	}
	if !b.budget.reviews.TryAcquire(1) {
		return overloaded
	}
	b.first = b.budget.buffers.Get().(*[firstBuffer]byte)
	b.data = b.first[:0]
	for {
		if len(b.data) == cap(b.data) && !b.grow(r.ContentLength) {
			return overloaded
		}
		n, err := r.Body.Read(b.data[len(b.data):cap(b.data)])
		b.data = b.data[:len(b.data)+n]
		switch {
		case len(b.data) > maxBody:
			return tooLarge
		case errors.Is(err, io.EOF):
			return b.reserveDecoding(r.Context())
		case err != nil:
			return malformed(errors.New("its body was cut short or came too slowly"))
		}
	}
}

// findNamespace reads the request's namespace without decoding. The API server writes it before anything that a
// tenant can shape but the name, whose quotes are escaped.
func (b *body) findNamespace() {
	if b.read == 0 {
		_, rest, _ := bytes.Cut(b.data, []byte(`"namespace":"`))
		name, _, _ := bytes.Cut(rest[:min(len(rest), validation.DNS1123LabelMaxLength+1)], []byte(`"`))
		b.namespace = string(name)
	}
}

// grow leaves a byte beyond the longest body, so that a read can tell its end from an excess.
func (b *body) grow(declared int64) bool {
	have := int64(len(b.data))
	size := min(2*have, maxBody+1)
	if declared >= have {
		size = min(size, declared+1)
	}
	b.findNamespace()
	if !b.budget.read.try(b.namespace, size-b.read, max(size, declared)-b.read) {
		return false
	}
	b.read, b.data = size, append(make([]byte, 0, size), b.data...)
	return true
}

func (b *body) reserveDecoding(ctx context.Context) *rejection {
	// Counting bytes overestimates, and is fast enough for every review. Only a large one is counted exactly.
	elements := bytes.Count(b.data, []byte{','}) + bytes.Count(b.data, []byte{'['})
	if elements*elementCost > decodeBudget/32 {
		elements = countItems(b.data)
	}
	cost := int64(elements*elementCost + len(b.data))
	if cost > b.budget.decode.largest() {
		return tooComplex
	}
	b.findNamespace()
	if !b.budget.decode.wait(ctx, b.namespace, cost) {
		return overloaded
	}
	b.decode = cost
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
