package apiserver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sort"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
)

// selection is what a list or a watch asks for.
type selection struct {
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

func (r *request) selection() (*selection, error) {
	query := r.http.URL.Query()
	byLabel, err1 := labels.Parse(query.Get("labelSelector"))
	byField, err2 := fields.ParseSelector(query.Get("fieldSelector"))
	if err := errors.Join(err1, err2); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return &selection{r.Namespace, byLabel, byField}, nil
}

// selected returns rows in the order of their keys. The Server must be locked.
func (t *table) selected(s *selection) (rows []*row) {
	for _, row := range t.rows {
		if row.matches(s) {
			rows = append(rows, row)
		}
	}
	slices.SortFunc(rows, func(a, b *row) int {
		return cmp.Or(cmp.Compare(a.object.GetNamespace(), b.object.GetNamespace()),
			cmp.Compare(a.object.GetName(), b.object.GetName()))
	})
	return rows
}

// list always answers with the latest objects, and in one page.
func (s *Server) list(r *request) (runtime.Object, error) {
	selection, err := r.selection()
	if err != nil {
		return nil, err
	}
	kind := r.kind.GroupVersion().WithKind(r.kind.Kind + "List")
	list, err := legacyscheme.Scheme.New(kind)
	if err != nil {
		return nil, err
	}
	list.GetObjectKind().SetGroupVersionKind(kind)
	s.mu.Lock()
	defer s.mu.Unlock()
	var items []runtime.Object
	for _, row := range r.selected(selection) {
		items = append(items, row.object)
	}
	list.(metav1.ListInterface).SetResourceVersion(strconv.FormatUint(s.version, 10))
	return list, meta.SetList(list, items)
}

// stream is the body of a watch. It has no goroutine: its reader walks the journal.
type stream struct {
	*transport
	*request
	ctx       context.Context
	cancel    context.CancelFunc
	selection *selection
	position  int
	delay     time.Duration
	unread    bytes.Buffer
}

func (t *transport) watch(ctx context.Context, r *request) (*http.Response, error) {
	selection, err := r.selection()
	if err != nil {
		return refusal(err)
	}
	w := &stream{transport: t, request: r, selection: selection, delay: t.latency(t.user.Name, r.Resource)}
	if err := w.begin(); err != nil {
		return refusal(err)
	}
	w.ctx, w.cancel = context.WithCancel(ctx)
	return &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {protobuf.MediaType + ";stream=watch"}}, Body: w,
	}, nil
}

func (w *stream) begin() (err error) {
	query := w.http.URL.Query()
	since, _ := strconv.ParseUint(query.Get("resourceVersion"), 10, 64) // none is zero
	streamsList := query.Get("sendInitialEvents") == "true"
	w.mu.Lock()
	defer w.mu.Unlock()
	entries := w.table.journal.entries
	if since != 0 && !streamsList {
		if since < w.compacted {
			return apierrors.NewResourceExpired("too old resource version")
		}
		w.position = sort.Search(len(entries), func(i int) bool { return entries[i].version > since })
		return nil
	}
	w.position = len(entries)
	for _, row := range w.selected(w.selection) {
		err = errors.Join(err, w.send(watch.Added, row.data))
	}
	if !streamsList || err != nil {
		return err
	}
	bookmark := newInternal(w.kind)
	bookmark.SetResourceVersion(strconv.FormatUint(w.version, 10))
	bookmark.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
	data, err := runtime.Encode(legacyscheme.Codecs.EncoderForVersion(protobuf.Serializer, w.kind.GroupVersion()),
		bookmark)
	return errors.Join(err, w.send(watch.Bookmark, data))
}

func (w *stream) send(kind watch.EventType, object []byte) error {
	frame, err := (&metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Raw: object}}).Marshal()
	if err == nil {
		_, err = protobuf.StreamSerializer.NewFrameWriter(&w.unread).Write(frame)
	}
	return err
}

func (w *stream) Read(p []byte) (int, error) {
	for w.unread.Len() == 0 {
		e, err := w.await(w.ctx, &w.table.journal, w.position)
		if err != nil {
			return 0, io.EOF
		}
		w.position++
		was, is, kind := e.before.matches(w.selection), e.after.matches(w.selection), watch.Modified
		switch {
		case !was && !is:
			continue
		case !was:
			kind = watch.Added
		case !is:
			kind = watch.Deleted
		}
		if Sleep(w.ctx, time.Until(e.At.Add(w.delay+w.lag(w.Resource)))) != nil {
			return 0, io.EOF
		}
		if err := w.send(kind, e.data); err != nil {
			return 0, err
		}
	}
	return w.unread.Read(p)
}

func (w *stream) Close() error {
	w.cancel()
	return nil
}
