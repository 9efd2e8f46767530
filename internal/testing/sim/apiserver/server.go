// Package apiserver is an API server in memory, for a bubble of testing/synctest.
//
// What decides the outcome of a request is Kubernetes' own code: defaults, validation, the registries with their
// binding, eviction and graceful deletion, RBAC, and the admission plugins. This package stands in for what lies on
// either side of that, which is the HTTP handlers and etcd. It has no discovery, server-side apply or admission
// policies.
package apiserver

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// Options configure a Server.
type Options struct {
	// Seed decides how long each request takes.
	Seed uint64
	// Webhooks and Services lead to the admission webhooks.
	Webhooks webhook.AuthenticationInfoResolver
	Services webhook.ServiceResolver
	// AdmissionPlugins are enabled beside the default ones.
	AdmissionPlugins []string
}

// Server is a running API server.
type Server struct {
	seed       uint64
	resources  map[schema.GroupVersionResource]*resource
	admission  admission.Interface
	authorizer authorizer.Authorizer
	failedOpen atomic.Int64

	// mu guards what follows, and every table. It is never held while time passes.
	mu sync.Mutex
	// version is the last resource version. No watch can begin before compacted.
	version, compacted uint64
	journal            journal
	requests           []history.Request
	// generated counts the names that were made from each prefix.
	generated map[string]uint64
}

// Start returns a Server that runs until ctx ends.
func Start(ctx context.Context, opts Options) (*Server, error) {
	s := &Server{seed: opts.Seed, version: 1, generated: map[string]uint64{}}
	loopback := kubernetes.NewForConfigOrDie(Config(s.Transport(history.APIServer, nil), -1))
	factory := informers.NewSharedInformerFactory(loopback, 0)
	s.authorizer = newAuthorizer(factory)
	if err := errors.Join(s.addResources(loopback), s.addAdmission(ctx, loopback, factory, &opts)); err != nil {
		return nil, err
	}
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	return s, nil
}

// Config returns a client's configuration for a Transport. A negative qps means no limit.
func Config(transport http.RoundTripper, qps int) *rest.Config {
	return &rest.Config{Host: "http://apiserver.invalid", Transport: transport, QPS: float32(qps), Burst: 2 * qps,
		ContentConfig: rest.ContentConfig{ContentType: protobuf.MediaType}}
}

// Compact makes a watch that resumes fail, so that its client lists again.
func (s *Server) Compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.compacted = s.version
}

// History returns what has happened so far.
func (s *Server) History() *history.History {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := &history.History{
		End: time.Now(), Requests: slices.Clone(s.requests), Changes: make([]history.Change, len(s.journal.entries)),
	}
	for i, e := range s.journal.entries {
		h.Changes[i] = e.Change
	}
	return h
}

// Follow calls see with every change from the first on, in order, until ctx ends.
func (s *Server) Follow(ctx context.Context, see func(*history.Change)) {
	for i := 0; ; i++ {
		e, err := s.await(ctx, &s.journal, i)
		if err != nil {
			return
		}
		see(&e.Change)
	}
}
