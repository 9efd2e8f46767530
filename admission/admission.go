// Package admission serves Spillway's webhooks. Its routes are part of Spillway's interface. Its Go names are
// there for the spillway command, and take types that only this module can build.
//
// The transport is our own, and not controller-runtime's, for two reasons. BenchmarkWebhook's peer is that library,
// which decodes the pod whole and diffs it for a patch, at several times the cost. And docs/security.md promises that
// no namespace can use all the memory for reviews, which has to be settled before a body is read or decoded.
package admission

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/metrics"
)

// Dependencies are the parts of a replica that the webhooks use.
type Dependencies struct {
	State   *cluster.State
	View    View
	Client  kubernetes.Interface
	Events  events.Recorder
	Metrics *metrics.Metrics
	// PassToLeader, if set, returns the leader's answer to a review for a route, or nil if there is none.
	PassToLeader func(ctx context.Context, route string, review []byte) []byte
	// SchedulerDown, if set, reports whether the scheduler that pods are routed to is known not to run.
	SchedulerDown func() bool
}

// View says how far the State can be trusted.
type View interface {
	// Synced is true once the State has been filled, and Current while it also keeps up.
	Synced() bool
	Current() bool
}

type server struct {
	Dependencies
	mux      *http.ServeMux
	budget   *budget
	confirms *rate.Limiter
}

// New returns the handler of every webhook's route.
func New(deps Dependencies) http.Handler { return newServer(deps).mux }

func newServer(deps Dependencies) *server {
	confirms := rate.NewLimiter(confirmsPerSecond, confirmBurst)
	s := &server{Dependencies: deps, mux: http.NewServeMux(), budget: newBudget(), confirms: confirms}
	route(s, webhook[reviewedPod]{
		name: "spill", path: "/mutate/pods", kind: "Pod", otherKind: "Binding", failsOpen: true, decide: s.place,
	})
	route(s, webhook[reviewedPod]{name: "priority", path: "/validate/pods", kind: "Pod", decide: s.guardPriority})
	route(s, webhook[reviewedPod]{
		name: "own-pods", path: "/mutate/own-pods", kind: "Pod", failsOpen: true, decide: s.keepFromPreempting,
	})
	route(s, webhook[reviewedEviction]{
		name: "drain", path: "/validate/evictions", kind: "Eviction", failsOpen: true, decide: s.holdEviction,
	})
	s.routeGuards()
	return s
}

// webhook decides on creations and updates of objects of one kind or two, decoded as T. Other requests are allowed.
type webhook[T any] struct {
	// name labels its metrics.
	name, path, kind, otherKind string
	// failsOpen allows an object that cannot be decoded. Otherwise that is an error, and the API server
	// applies the failure policy.
	failsOpen bool
	decide    func(context.Context, *request[T]) response
}

func route[T any](s *server, hook webhook[T]) {
	seconds := s.Metrics.AdmissionSeconds.WithLabelValues(hook.name)
	s.mux.HandleFunc("POST "+hook.path, func(w http.ResponseWriter, r *http.Request) {
		start := time.Now()
		body := &body{budget: s.budget}
		defer body.release()
		answer, rejected := hook.answer(w.Header(), r, body)
		if rejected != nil {
			s.Metrics.AdmissionErrors.WithLabelValues(hook.name, rejected.cause).Inc()
			klog.V(2).InfoS("Turned a review away", "webhook", hook.name, "cause", rejected.message)
			http.Error(w, rejected.message, rejected.code)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		if _, err := w.Write(answer); err != nil {
			klog.V(2).InfoS("The caller left before its answer", "webhook", hook.name, "err", err)
		}
		seconds.Observe(time.Since(start).Seconds())
	})
}

func (hook *webhook[T]) answer(header http.Header, r *http.Request, body *body) ([]byte, *rejection) {
	if rejected := body.fill(r); rejected != nil {
		return nil, rejected
	}
	req, err := decodeReview[T](body.data)
	if err != nil {
		envelope, envelopeErr := decodeReview[skipped](body.data)
		if envelopeErr != nil || !hook.failsOpen {
			return nil, malformed(err)
		}
		return unchecked(err).encode(envelope.UID)
	}
	if kind := req.Kind.Kind; kind != hook.kind && kind != cmp.Or(hook.otherKind, hook.kind) || !req.isWrite() {
		return response{}.encode(req.UID)
	}
	req.body, req.url = body, r.URL
	result := hook.decide(r.Context(), req)
	if result.relayed != nil {
		return result.relayed, nil
	}
	if req.Object == nil { // the caller left before there was memory to decode it again
		return nil, overloaded
	}
	if result.hangUp {
		header.Set("Connection", "close")
	}
	return result.encode(req.UID)
}
