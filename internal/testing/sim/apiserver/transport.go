package apiserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"sigs.k8s.io/yaml"

	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// requestTimeout is kube-apiserver's bound on a write.
const requestTimeout = 34 * time.Second

var paths = apirequest.RequestInfoFactory{
	APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api"),
}

// transport is one client's way to the Server. Each request runs on its caller's goroutine.
type transport struct {
	*Server
	user *user.DefaultInfo
	lag  func(resource string) time.Duration
}

// Transport returns a user's way to the Server. RBAC applies to ServiceAccounts alone. If lag is not nil, it says how
// late the watches of a resource are at the moment.
func (s *Server) Transport(username string, lag func(resource string) time.Duration) http.RoundTripper {
	if lag == nil {
		lag = func(string) time.Duration { return 0 }
	}
	return &transport{s, &user.DefaultInfo{Name: username, Groups: []string{user.AllAuthenticated}}, lag}
}

// request is a request for a resource that is served.
type request struct {
	*apirequest.RequestInfo
	*resource
	http *http.Request
	body []byte
	name schema.GroupVersionResource
	// submitted is the object of a creation, as admission has left it.
	submitted history.Object
}

func (t *transport) RoundTrip(in *http.Request) (*http.Response, error) {
	if err := Sleep(in.Context(), t.latency(t.user.Name, in.Method, in.URL.Path)); err != nil {
		return nil, err
	}
	return t.respond(in)
}

func (t *transport) respond(in *http.Request) (*http.Response, error) {
	info, err := paths.NewRequestInfo(in)
	if err != nil {
		return nil, err
	}
	r := &request{
		RequestInfo: info, http: in,
		name: schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource},
	}
	if in.Body != nil {
		r.body, err = io.ReadAll(in.Body)
		err = errors.Join(err, in.Body.Close())
		if err != nil {
			return nil, err
		}
	}
	if !info.IsResourceRequest {
		return answer(http.StatusOK, nil), nil
	}
	r.resource = t.resources[r.name]
	if r.resource == nil || r.registries[r.Subresource] == nil {
		return refusal(apierrors.NewNotFound(r.name.GroupResource(), r.Subresource))
	}
	if !r.namespaced {
		// RBAC goes by info, in which a Namespace is inside itself.
		r.RequestInfo = new(*info)
		r.Namespace = ""
	}
	ctx := apirequest.WithNamespace(apirequest.WithRequestInfo(apirequest.WithUser(in.Context(), t.user), info),
		r.Namespace)
	if err := t.authorize(ctx, r); err != nil {
		t.audit(ctx, r, err)
		return refusal(err)
	}
	if r.Verb == "watch" {
		return t.watch(ctx, r)
	}
	object, err := t.serve(ctx, r)
	t.audit(ctx, r, err)
	if in.Context().Err() != nil {
		return nil, in.Context().Err()
	}
	if err != nil {
		return refusal(err)
	}
	if in.Header.Get("Accept") == runtime.ContentTypeYAML {
		return asYAML(object)
	}
	return encoded(http.StatusOK, object)
}

// latency is 1 to 3 ms. It comes from what is asked and not from a shared generator, so that the order in which
// goroutines happen to run at one instant does not change what follows.
func (s *Server) latency(what ...string) time.Duration {
	return time.Millisecond + time.Duration(s.hash(what...)%uint64(2*time.Millisecond))
}

func (s *Server) hash(what ...string) uint64 {
	h := fnv.New64a()
	_, _ = fmt.Fprint(h, s.seed, what) // a hash takes any write
	return h.Sum64()
}

// Sleep waits for so long, or returns the error of a context that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (t *transport) authorize(ctx context.Context, r *request) error {
	if !strings.HasPrefix(t.user.Name, serviceaccount.ServiceAccountUsernamePrefix) {
		return nil
	}
	attributes, err := filters.GetAuthorizerAttributes(ctx)
	if err != nil {
		return err
	}
	decision, _, err := t.authorizer.Authorize(ctx, attributes)
	if err != nil || decision == authorizer.DecisionAllow {
		return err
	}
	return apierrors.NewForbidden(r.name.GroupResource(), r.Name, fmt.Errorf("%s may not %s it", t.user.Name, r.Verb))
}

func callOf(ctx context.Context) history.Call {
	info, _ := apirequest.RequestInfoFrom(ctx)
	caller, _ := apirequest.UserFrom(ctx)
	return history.Call{User: caller.GetName(), Verb: info.Verb, Resource: path.Join(info.Resource, info.Subresource)}
}

func (s *Server) audit(ctx context.Context, r *request, err error) {
	if r.Resource == "leases" {
		return
	}
	line := history.Request{At: time.Now(), Call: callOf(ctx), Namespace: r.Namespace, Name: r.Name, Err: err}
	if err != nil && r.submitted != nil {
		line.Refused, _ = toVersioned(r.submitted, r.kindOfBody()) // it was converted the other way
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, line)
}

func answer(code int, body []byte) *http.Response {
	return &http.Response{
		StatusCode: code, Header: http.Header{"Content-Type": {protobuf.MediaType}},
		Body: io.NopCloser(bytes.NewReader(body)),
	}
}

func encoded(code int, object runtime.Object) (*http.Response, error) {
	if status, ok := object.(*metav1.Status); ok {
		status.Kind, status.APIVersion = "Status", "v1"
	}
	body, err := runtime.Encode(protobuf.Serializer, object)
	return answer(code, body), err
}

func asYAML(object runtime.Object) (*http.Response, error) {
	body, err := yaml.Marshal(object)
	response := answer(http.StatusOK, body)
	response.Header.Set("Content-Type", runtime.ContentTypeYAML)
	return response, err
}

func refusal(err error) (*http.Response, error) {
	status := responsewriters.ErrorToAPIStatus(err)
	response, err := encoded(int(status.Code), status)
	if seconds, ok := apierrors.SuggestsClientDelay(&apierrors.StatusError{ErrStatus: *status}); ok {
		response.Header.Set("Retry-After", strconv.Itoa(seconds))
	}
	return response, err
}
