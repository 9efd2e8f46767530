package sim

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/client-go/rest"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim/apiserver"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// webhooks is the API server's way to Spillway's Service, and to the webhooks of a play's own.
type webhooks struct {
	cluster *Cluster
	calls   atomic.Uint64
	// only, if set, gets all reviews.
	only atomic.Pointer[Replica]
	// handlers has an http.Handler for each host.
	handlers sync.Map
}

// ResolveEndpoint gives the ready replicas turns.
func (w *webhooks) ResolveEndpoint(_, _ string, _ int32) (*url.URL, error) {
	only := w.only.Load()
	ready := slices.DeleteFunc(w.cluster.Replicas(), func(r *Replica) bool {
		return !r.ready.Load() || only != nil && r != only
	})
	if len(ready) == 0 {
		return nil, errors.New("no endpoints available for the Service")
	}
	return &url.URL{Scheme: "https", Host: ready[w.calls.Add(1)%uint64(len(ready))].address}, nil
}

func (w *webhooks) ClientConfigForService(_, _ string, _ int) (*rest.Config, error) {
	return &rest.Config{Dial: w.cluster.network.DialContext}, nil
}

func (w *webhooks) ClientConfigFor(string) (*rest.Config, error) {
	return &rest.Config{Transport: w}, nil
}

// RoundTrip calls a webhook of the play's own.
func (w *webhooks) RoundTrip(request *http.Request) (*http.Response, error) {
	handler, _ := w.handlers.Load(request.URL.Host)
	recorder, answered := httptest.NewRecorder(), make(chan struct{})
	go func() {
		defer close(answered)
		handler.(http.Handler).ServeHTTP(recorder, request)
	}()
	select {
	case <-answered:
		return recorder.Result(), nil
	case <-request.Context().Done():
		return nil, request.Context().Err()
	}
}

// SendReviewsTo gives one replica all reviews, or with nil every ready one.
func (c *Cluster) SendReviewsTo(only *Replica) { c.webhooks.only.Store(only) }

// configurationDelay is ample for the API server's own watch.
const configurationDelay = 100 * time.Millisecond

// AddWebhook serves and registers a webhook, and waits until it is in force. remove undoes that.
func (c *Cluster) AddWebhook(ctx context.Context, w sandbox.Webhook) (remove func(context.Context) error, err error) {
	host := w.Name + ".invalid"
	c.webhooks.handlers.Store(host, w)
	configuration := w.Configuration("https://"+host, nil)
	remove = func(ctx context.Context) error {
		return errors.Join(c.Objects.Delete(ctx, configuration), apiserver.Sleep(ctx, configurationDelay))
	}
	return remove, errors.Join(c.Objects.Create(ctx, configuration), apiserver.Sleep(ctx, configurationDelay))
}

// DelayPodCreations holds each new pod of a namespace for so long after Spillway's review, until heal is called.
func (c *Cluster) DelayPodCreations(
	ctx context.Context, namespace string, delay time.Duration,
) (heal func(), err error) {
	end := c.noteFault(history.ViewBehind, namespace, fmt.Sprint("has its new pods stored ", delay, " after their review"))
	return c.addSlowWebhook(ctx, namespace, registrationv1.Create, delay, nil, end)
}

// FailPodUpdates makes every update of a namespace's pods hang for so long in a webhook, and then fail, until heal is
// called. Their status can still be written.
func (c *Cluster) FailPodUpdates(ctx context.Context, namespace string, hang time.Duration) (heal func(), err error) {
	end := c.noteFault(history.WritesFail, namespace, fmt.Sprint("has updates of its pods fail after ", hang))
	return c.addSlowWebhook(ctx, namespace, registrationv1.Update, hang, errors.New("this webhook is broken"), end)
}

// addSlowWebhook adds a tenant's webhook for pods, which comes after Spillway's. end is called after its last answer.
func (c *Cluster) addSlowWebhook(ctx context.Context, namespace string, operation registrationv1.OperationType,
	delay time.Duration, answer error, end func()) (heal func(), err error) {
	rule := sandbox.OnCreate("", "pods")
	rule.Operations = []registrationv1.OperationType{operation}
	remove, err := c.AddWebhook(ctx, sandbox.Webhook{
		Name: fmt.Sprint("tenant-", namespace, "-", time.Now().UnixNano()), Namespace: namespace, Rule: rule,
		Review: func(*admissionv1.AdmissionRequest) (string, error) {
			time.Sleep(delay)
			return "", answer
		},
	})
	return func() {
		c.must(remove(c.life))
		time.AfterFunc(delay, end)
	}, err
}
