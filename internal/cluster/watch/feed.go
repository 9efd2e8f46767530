package watch

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// object is a pointer to an API type.
type object interface {
	runtime.Object
	metav1.Object
}

// sink takes the objects of one kind. A full list is collected in compact form, as R.
type sink[T object, R any] struct {
	set, delete func(T)
	compact     func(T) R
	replace     func([]R)
}

// feed is the store of a reflector, which is the half of an informer that lists and watches. The other half
// would keep a copy of every object, and the State already has all that we need of them.
type feed[T object, R any] struct {
	sink[T, R]
	*health
	resource string
	example  T
	client   cache.Getter
	// These narrow it, unless they are empty.
	namespace string
	selector  fields.Selector
}

// health is what a Watcher needs from a feed of any kind.
type health struct {
	// synced is closed after the first list. relist holds at most one request for another.
	synced, relist chan struct{}
	now            func() time.Time
	reflector      atomic.Pointer[cache.Reflector]

	mu sync.Mutex
	// listing is set from the start of a list until its objects are in the sink.
	listing bool
	// watchOpened is zero while there is no watch. lastCurrent is when the feed was last known to be up to date.
	watchOpened, lastCurrent time.Time
}

// A watch from a version that has expired opens, and only then reports the error. So a new one proves nothing.
const watchProven = time.Second

func newFeed[T object, R any](
	now func() time.Time, client cache.Getter, resource string, example T, s sink[T, R],
) *feed[T, R] {
	h := &health{synced: make(chan struct{}), relist: make(chan struct{}, 1), now: now, lastCurrent: now()}
	return &feed[T, R]{
		sink: s, health: h, resource: resource, example: example, client: client, selector: fields.Everything(),
	}
}

// note makes a change, and returns how far behind the feed was until then.
func (h *health) note(change func()) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.now()
	if !h.listing && !h.watchOpened.IsZero() && now.Sub(h.watchOpened) >= watchProven {
		h.lastCurrent = now
	}
	behind := now.Sub(h.lastCurrent)
	change()
	return behind
}

func (h *health) behind() time.Duration { return h.note(func() {}) }

func (h *health) requestList() {
	select {
	case h.relist <- struct{}{}:
	default:
	}
}

func (f *feed[T, R]) run(ctx context.Context) {
	for ctx.Err() == nil {
		round, cancel := context.WithCancel(ctx)
		go func() {
			defer cancel()
			select {
			case <-f.relist:
			case <-round.Done():
			}
		}()
		reflector := cache.NewReflectorWithOptions(f.listWatch(), f.example, f, cache.ReflectorOptions{Name: f.resource})
		f.reflector.Store(reflector)
		reflector.RunWithContext(round)
	}
}

func (f *feed[T, R]) listWatch() *cache.ListWatch {
	api := cache.NewListWatchFromClient(f.client, f.resource, f.namespace, f.selector)
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			f.note(func() { f.listing = true })
			return f.listInPages(ctx, api)
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			w, err := api.WatchWithContext(ctx, opts)
			if err != nil {
				return nil, err
			}
			f.note(func() { f.watchOpened, f.listing = f.now(), f.listing || opts.SendInitialEvents != nil })
			return &observed{w, sync.OnceFunc(func() { f.note(func() { f.watchOpened = time.Time{} }) })}, nil
		},
	}
}

// listInPages serves an API server that cannot stream lists, without ever holding all of the full objects.
func (f *feed[T, R]) listInPages(ctx context.Context, api *cache.ListWatch) (runtime.Object, error) {
	all := &metainternalversion.List{}
	for opts := (metav1.ListOptions{Limit: 500}); ; {
		page, err := api.ListWithContext(ctx, opts)
		if err != nil {
			return nil, err
		}
		err = meta.EachListItemWithAlloc(page, func(o runtime.Object) error {
			item, err := f.item(o)
			all.Items = append(all.Items, item)
			return err
		})
		if err != nil {
			return nil, err
		}
		header, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		all.ResourceVersion, opts.Continue = header.GetResourceVersion(), header.GetContinue()
		if opts.Continue == "" {
			return all, nil
		}
	}
}

// observed tells when a watch has ended, since the reflector stops every one.
type observed struct {
	watch.Interface
	ended func()
}

func (o *observed) Stop() {
	o.ended()
	o.Interface.Stop()
}

// item is a compact object, with the few methods that the reflector calls.
type item[R any] struct {
	namespace, name string
	record          R
}

func (i *item[R]) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: i.namespace, Name: i.name}
}
func (i *item[R]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (i *item[R]) DeepCopyObject() runtime.Object   { return i } // it never changes

func (f *feed[T, R]) item(o any) (*item[R], error) {
	switch o := o.(type) {
	case *item[R]:
		return o, nil
	case T:
		return &item[R]{o.GetNamespace(), o.GetName(), f.compact(o)}, nil
	}
	return nil, fmt.Errorf("a %T came with the %s", o, f.resource)
}

func (f *feed[T, R]) with(o any, use func(T)) error {
	typed, ok := o.(T)
	if !ok {
		return fmt.Errorf("a %T came with the %s", o, f.resource)
	}
	use(typed)
	return nil
}

// The rest is cache.TransformingStore.

func (f *feed[T, R]) Add(o any) error    { return f.with(o, f.set) }
func (f *feed[T, R]) Update(o any) error { return f.with(o, f.set) }
func (f *feed[T, R]) Delete(o any) error { return f.with(o, f.delete) }
func (f *feed[T, R]) Resync() error      { return nil }

func (f *feed[T, R]) Transformer() cache.TransformFunc {
	return func(o any) (any, error) { return f.item(o) }
}

func (f *feed[T, R]) Replace(objects []any, _ string) error {
	records := make([]R, len(objects))
	for i, o := range objects {
		item, err := f.item(o)
		if err != nil {
			return err
		}
		records[i] = item.record
	}
	f.replace(records)
	f.note(func() { f.listing, f.lastCurrent = false, f.now() })
	select {
	case <-f.synced:
	default:
		close(f.synced)
	}
	return nil
}
