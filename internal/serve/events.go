package serve

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/record"
	recordutil "k8s.io/client-go/tools/record/util"
	"k8s.io/client-go/tools/reference"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/spillway-k8s/spillway/internal/policy"
)

const (
	// Beyond mostEvents, only a namespace with fewer than fewEvents waiting adds more.
	mostEvents, fewEvents = 20_000, 20
	eventTimeout          = 10 * time.Second
)

var eventRetries = wait.Backoff{Steps: 5, Duration: 500 * time.Millisecond, Factor: 2}

// recorder is a record.EventRecorder. Client-go's drops what passes 1,000 waiting events and does not count that, and
// there one namespace's surge delays the events of all.
type recorder struct {
	client     kubernetes.Interface
	dropped    *prometheus.CounterVec
	correlator *record.EventCorrelator
	// added holds at most one signal.
	added chan struct{}

	mu      sync.Mutex
	waiting policy.Turns[*v1.Event]
}

func newRecorder(client kubernetes.Interface, dropped *prometheus.CounterVec) *recorder {
	return &recorder{client: client, dropped: dropped, correlator: record.NewEventCorrelator(clock.RealClock{}), added: make(chan struct{}, 1)}
}

func (r *recorder) Event(object runtime.Object, kind, reason, message string) {
	r.AnnotatedEventf(object, nil, kind, reason, "%s", message)
}

func (r *recorder) Eventf(object runtime.Object, kind, reason, format string, args ...any) {
	r.AnnotatedEventf(object, nil, kind, reason, format, args...)
}

func (r *recorder) AnnotatedEventf(object runtime.Object, annotations map[string]string, kind, reason, format string, args ...any) {
	ref, err := reference.GetReference(scheme.Scheme, object)
	if err != nil {
		r.drop("failed", reason, err)
		return
	}
	now, namespace := metav1.Now(), cmp.Or(ref.Namespace, metav1.NamespaceDefault)
	event := &v1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: namespace, Name: recordutil.GenerateEventName(ref.Name, now.UnixNano()), Annotations: annotations},
		InvolvedObject: *ref, Type: kind, Reason: reason, Message: fmt.Sprintf(format, args...),
		FirstTimestamp: now, LastTimestamp: now, Count: 1, Source: v1.EventSource{Component: "spillway"}, ReportingController: "spillway",
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting.Len() >= mostEvents && r.waiting.LenOf(namespace) >= fewEvents {
		r.dropped.WithLabelValues("backlog").Inc()
		return
	}
	r.waiting.Push(namespace, event)
	select {
	case r.added <- struct{}{}:
	default:
	}
}

func (r *recorder) drop(cause, reason string, err error) {
	r.dropped.WithLabelValues(cause).Inc()
	klog.InfoS("Cannot store an event", "reason", reason, "cause", err)
}

// run stores events until ctx ends.
func (r *recorder) run(ctx context.Context) {
	for ctx.Err() == nil {
		r.mu.Lock()
		event, ok := r.waiting.Pop()
		r.mu.Unlock()
		if ok {
			r.store(ctx, event)
			continue
		}
		select {
		case <-r.added:
		case <-ctx.Done():
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := r.waiting.Len(); n > 0 {
		klog.InfoS("Stopping with events that were not stored", "count", n)
	}
}

func (r *recorder) store(ctx context.Context, event *v1.Event) {
	merged, err := r.correlator.EventCorrelate(event)
	if err == nil && merged.Skip {
		r.dropped.WithLabelValues("repeated").Inc()
		return
	}
	passing := func(err error) bool {
		return ctx.Err() == nil && !apierrors.IsForbidden(err) && !apierrors.IsInvalid(err) && !apierrors.IsNotFound(err) && !apierrors.IsAlreadyExists(err)
	}
	if err == nil {
		err = retry.OnError(eventRetries, passing, func() error { return r.send(ctx, merged) })
	}
	// The events of a namespace that is going would go with it. One that exists was stored by an earlier try.
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsAlreadyExists(err) && !apierrors.HasStatusCause(err, v1.NamespaceTerminatingCause) {
		r.drop("failed", event.Reason, err)
	}
}

func (r *recorder) send(ctx context.Context, merged *record.EventCorrelateResult) (err error) {
	ctx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	event, stored := merged.Event, merged.Event
	events := r.client.CoreV1().Events(event.Namespace)
	if event.Count > 1 {
		stored, err = events.Patch(ctx, event.Name, types.StrategicMergePatchType, merged.Patch, metav1.PatchOptions{})
	}
	if event.Count == 1 || apierrors.IsNotFound(err) { // the earlier one may have expired
		event.ResourceVersion = ""
		stored, err = events.Create(ctx, event, metav1.CreateOptions{})
	}
	if err == nil {
		r.correlator.UpdateState(stored)
	}
	return err
}
