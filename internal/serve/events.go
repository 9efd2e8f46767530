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

	"github.com/spillway-k8s/spillway/internal/turns"
)

const (
	// Beyond maxEvents in all, only a namespace with fewer than reservedEvents waiting adds more.
	maxEvents, reservedEvents = 20_000, 20
	eventTimeout              = 10 * time.Second
)

var eventRetries = wait.Backoff{Steps: 5, Duration: 500 * time.Millisecond, Factor: 2}

// recorder is an events.Recorder in which namespaces take turns, and which counts what it drops, as
// docs/architecture.md promises. Client-go's broadcaster has one queue of 1,000 and drops without counting, so only
// its correlator is used.
type recorder struct {
	client     kubernetes.Interface
	dropped    *prometheus.CounterVec
	correlator *record.EventCorrelator
	// added holds at most one signal.
	added chan struct{}

	mu      sync.Mutex
	waiting turns.Queue[*v1.Event]
}

func newRecorder(client kubernetes.Interface, dropped *prometheus.CounterVec) *recorder {
	correlator := record.NewEventCorrelator(clock.RealClock{})
	return &recorder{client: client, dropped: dropped, correlator: correlator, added: make(chan struct{}, 1)}
}

func (r *recorder) AnnotatedEventf(
	object runtime.Object, annotations map[string]string, eventType, reason, format string, args ...any,
) {
	ref, err := reference.GetReference(scheme.Scheme, object)
	if err != nil {
		r.countFailure(reason, err)
		return
	}
	now, namespace := metav1.Now(), cmp.Or(ref.Namespace, metav1.NamespaceDefault)
	name := recordutil.GenerateEventName(ref.Name, now.UnixNano())
	event := &v1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: namespace, Name: name, Annotations: annotations},
		InvolvedObject: *ref, Type: eventType, Reason: reason, Message: fmt.Sprintf(format, args...),
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
		Source: v1.EventSource{Component: "spillway"}, ReportingController: "spillway",
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting.Len() >= maxEvents && r.waiting.LenOf(namespace) >= reservedEvents {
		r.dropped.WithLabelValues("backlog").Inc()
		return
	}
	r.waiting.Push(namespace, event)
	select {
	case r.added <- struct{}{}:
	default:
	}
}

func (r *recorder) countFailure(reason string, err error) {
	r.dropped.WithLabelValues("failed").Inc()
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
	if r.waiting.Len() > 0 {
		klog.InfoS("Stopping with events that were not stored", "count", r.waiting.Len())
	}
}

func (r *recorder) store(ctx context.Context, event *v1.Event) {
	merged, err := r.correlator.EventCorrelate(event)
	if err != nil {
		r.countFailure(event.Reason, err)
		return
	}
	if merged.Skip {
		r.dropped.WithLabelValues("repeated").Inc()
		return
	}
	retriable := func(err error) bool {
		return ctx.Err() == nil && !isHarmless(err) && !apierrors.IsForbidden(err) && !apierrors.IsInvalid(err)
	}
	err = retry.OnError(eventRetries, retriable, func() error { return r.send(ctx, merged) })
	if err != nil && !isHarmless(err) {
		r.countFailure(event.Reason, err)
	}
}

// isHarmless reports whether an earlier try stored the event, or its namespace is going and would take it along.
func isHarmless(err error) bool {
	return apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) ||
		apierrors.HasStatusCause(err, v1.NamespaceTerminatingCause)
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
