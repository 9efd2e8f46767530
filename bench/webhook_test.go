package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	evanphx "github.com/evanphx/json-patch/v5"
	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	ctrladmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/spillway-k8s/spillway/admission"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/metrics"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

const spillRoute = "/mutate/pods"

var webhookCases = []struct {
	name string
	fill fill
	// mark is the annotation that the patch must add.
	mark string
	// limit is the namespace's cap, if it has one.
	limit string
}{
	{"fits", halfFull, names.Claim, ""},
	{"spill", halfAndHalf, names.Reason, ""},
	{"capped", halfAndHalf, names.Reason, "pods=100,cpu=400"},
}

// webhookState has a clock that gains a millisecond at each reading, so that holds lapse as fast as they are made.
func webhookState(f fill, limit string) *cluster.State {
	var ticks atomic.Int64
	state := newState(cluster.Options{Now: func() time.Time { return time.UnixMilli(ticks.Add(1)) }}, f)
	// Each spill holds room until it lapses, so the virtual node needs enough for thousands of pods.
	virtual := sandbox.GenericVirtualNode("virtual")
	virtual.Status.Allocatable = sandbox.Resources("cpu=100000,memory=100Ti,pods=50000")
	state.SetNode(virtual)
	shop := sandbox.BurstNamespace("shop")
	if limit != "" {
		shop.Annotations[names.BurstLimit] = limit
	}
	state.Namespaces.Set(shop)
	return state
}

type currentView struct{}

func (currentView) Synced() bool  { return true }
func (currentView) Current() bool { return true }

func ourWebhook(state *cluster.State) http.Handler {
	return admission.New(admission.Dependencies{State: state, View: currentView{}, Metrics: metrics.New()})
}

// peerWebhook is the usual way to write one: decode the pod, change it, and diff it. It calls our engine and decisions.
func peerWebhook(state *cluster.State) http.Handler {
	ctrllog.SetLogger(logr.Discard())
	decoder := ctrladmission.NewDecoder(scheme.Scheme)
	handle := func(_ context.Context, req ctrladmission.Request) ctrladmission.Response {
		pod := &v1.Pod{}
		if err := decoder.Decode(req, pod); err != nil {
			return ctrladmission.Errored(http.StatusBadRequest, err)
		}
		placement := state.Admit(policy.NewPod(pod), policy.Attempt{Token: string(req.UID)})
		changed, err := json.Marshal(placement.Pod)
		if err != nil {
			return ctrladmission.Errored(http.StatusInternalServerError, err)
		}
		return ctrladmission.PatchResponseFromRaw(req.Object.Raw, changed)
	}
	return &ctrladmission.Webhook{Handler: ctrladmission.HandlerFunc(handle)}
}

// review is a request as the API server sends it, and the pod in it.
type review struct{ body, pod []byte }

// newReviews returns reviews of 8 KB, for pods whose requests differ.
func newReviews(b *testing.B) []review {
	template, err := os.ReadFile("testdata/managed-fields.json")
	check(b, err)
	reviews := make([]review, 64)
	for i := range reviews {
		pod := realisticPod(i, "", 1000+int64(i*37%3000), 2048+int64(i*53%6000)).DeepCopy()
		pod.Namespace, pod.Name, pod.UID, pod.ResourceVersion, pod.CreationTimestamp = "shop", "", "", "", metav1.Time{}
		pod.ManagedFields = []metav1.ManagedFieldsEntry{{
			Manager: "kube-controller-manager", Operation: metav1.ManagedFieldsOperationUpdate,
			APIVersion: "v1", Time: new(metav1.Now()), FieldsType: "FieldsV1", FieldsV1: &metav1.FieldsV1{},
		}}
		check(b, pod.ManagedFields[0].FieldsV1.UnmarshalJSON(template))
		for r := &reviews[i]; len(r.body) < 8<<10; {
			app := &pod.Spec.Containers[0]
			const address = "catalogue.shop.svc.cluster.local:8080"
			app.Env = append(app.Env, v1.EnvVar{Name: fmt.Sprint("UPSTREAM_", len(app.Env)), Value: address})
			r.pod, err = json.Marshal(pod)
			check(b, err)
			kind := metav1.GroupVersionKind{Version: "v1", Kind: "Pod"}
			resource := metav1.GroupVersionResource{Version: "v1", Resource: "pods"}
			request := &admissionv1.AdmissionRequest{UID: "705ab4f5-6393-11e8-b7cc-42010a800002",
				Kind: kind, Resource: resource, RequestKind: &kind, RequestResource: &resource,
				Namespace: "shop", Operation: admissionv1.Create, DryRun: new(false), Object: runtime.RawExtension{Raw: r.pod},
				Options: runtime.RawExtension{Raw: []byte(`{"kind":"CreateOptions","apiVersion":"meta.k8s.io/v1"}`)}}
			request.UserInfo.Username = "system:serviceaccount:kube-system:replicaset-controller"
			request.UserInfo.Groups = []string{
				"system:serviceaccounts", "system:serviceaccounts:kube-system", "system:authenticated",
			}
			typeMeta := metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"}
			r.body, err = json.Marshal(admissionv1.AdmissionReview{TypeMeta: typeMeta, Request: request})
			check(b, err)
		}
	}
	return reviews
}

// verify applies an answer's patch, and looks for the annotation.
func (r *review) verify(b *testing.B, answer []byte, mark string) {
	b.Helper()
	var got admissionv1.AdmissionReview
	check(b, json.Unmarshal(answer, &got))
	patch, err := evanphx.DecodePatch(got.Response.Patch)
	check(b, err)
	patched, err := patch.Apply(r.pod)
	check(b, err)
	var pod v1.Pod
	check(b, json.Unmarshal(patched, &pod))
	spilled := slices.Contains(pod.Spec.Tolerations, sandbox.VirtualToleration)
	if !got.Response.Allowed || pod.Annotations[mark] == "" || spilled != (mark == names.Reason) {
		b.Fatalf("got the patch %s", got.Response.Patch)
	}
}

var patchMember = []byte(`"patchType":"JSONPatch"`)

// BenchmarkWebhook takes a review in and gives a response out, with no network.
func BenchmarkWebhook(b *testing.B) {
	reviews := newReviews(b)
	for _, c := range webhookCases {
		state := sync.OnceValue(func() *cluster.State { return webhookState(c.fill, c.limit) })
		for _, impl := range []struct {
			name string
			new  func(*cluster.State) http.Handler
		}{{"spillway", ourWebhook}, {"upstream", peerWebhook}} {
			b.Run(fmt.Sprintf("case=%s/impl=%s", c.name, impl.name), func(b *testing.B) {
				handler, body, answer := impl.new(state()), bytes.NewReader(nil), &bytes.Buffer{}
				request := httptest.NewRequestWithContext(b.Context(), http.MethodPost, spillRoute, nil)
				request.Header.Set("Content-Type", "application/json")
				last := &reviews[0]
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					last = &reviews[i%len(reviews)]
					body.Reset(last.body)
					answer.Reset()
					request.Body, request.ContentLength = io.NopCloser(body), int64(len(last.body))
					handler.ServeHTTP(&httptest.ResponseRecorder{Body: answer}, request)
					if !bytes.Contains(answer.Bytes(), patchMember) {
						b.Fatalf("got %s", answer)
					}
				}
				last.verify(b, answer.Bytes(), c.mark)
			})
		}
	}
}
