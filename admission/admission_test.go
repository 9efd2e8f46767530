package admission

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	evanphx "github.com/evanphx/json-patch/v5"
	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/metrics"
	"github.com/spillway-k8s/spillway/internal/names"
)

type fixedView struct{ synced, current bool }

func (v fixedView) Synced() bool  { return v.synced }
func (v fixedView) Current() bool { return v.current }

// podOptions knows a real node of 1 CPU, a virtual node, and the opted-in namespace "shop".
func podOptions(view fixedView, from cluster.Options) Dependencies {
	state := cluster.New(from)
	for name, cpu := range map[string]string{"real": "1", "virtual-kubelet": "10000"} {
		node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"type": name}}}
		node.Status.Allocatable = v1.ResourceList{
			v1.ResourceCPU:  resource.MustParse(cpu),
			v1.ResourcePods: resource.MustParse("10000"),
		}
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
		if name != "real" {
			node.Spec.Taints = []v1.Taint{{Key: "virtual-kubelet.io/provider", Value: "test", Effect: v1.TaintEffectNoSchedule}}
		}
		state.SetNode(node)
	}
	optedIn := map[string]string{names.Burst: names.Enabled}
	state.Namespaces.Set(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: optedIn}})
	return Dependencies{State: state, View: view, Metrics: metrics.New()}
}

func podHandler(view fixedView) http.Handler {
	return New(podOptions(view, cluster.Options{Settings: config.Default()}))
}

func podReview(pod string) string {
	return `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"u","kind":{"kind":"Pod"},` +
		`"namespace":"shop","operation":"CREATE","object":` + pod + `}}`
}

func podAsking(cpu string) string {
	return `{"metadata":{"generateName":"web-"},"spec":{"containers":[{"resources":{"requests":{"cpu":` + cpu + `}}}]}}`
}

func post(handler http.Handler, path string, body io.Reader) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, path, body))
	return recorder
}

func answerTo(t *testing.T, handler http.Handler, path, body string) *admissionv1.AdmissionResponse {
	t.Helper()
	recorder := post(handler, path, strings.NewReader(body))
	var review admissionv1.AdmissionReview
	if err := json.Unmarshal(recorder.Body.Bytes(), &review); err != nil || review.Response == nil {
		t.Fatalf("got %d %s", recorder.Code, recorder.Body)
	}
	return review.Response
}

func patched(t *testing.T, pod string, answer *admissionv1.AdmissionResponse) string {
	t.Helper()
	if len(answer.Patch) == 0 {
		return pod
	}
	patch, err := evanphx.DecodePatch(answer.Patch)
	if err != nil {
		t.Fatal(err)
	}
	result, err := patch.Apply([]byte(pod))
	if err != nil {
		t.Fatalf("%s: %v", answer.Patch, err)
	}
	return string(result)
}

var malformedReviews = map[string]string{
	``:                          "not valid JSON",
	`{"kind":`:                  "not valid JSON",
	`[]`:                        "is not valid there",
	`null`:                      "want an AdmissionReview",
	strings.Repeat("[", 200):    "is not valid there",
	podReview("null"):           "no object",
	podReview(podAsking(`"x"`)): `"/request/object/spec/containers/0/resources/requests/cpu" is not valid there`,
	podReview(podAsking(`{}`)):  "requests/cpu",
	podReview(`{"x":` + strings.Repeat("[", 20_000)):                "nested too deeply",
	podReview(`{"spec":{"priority":"hunter2"}}`):                    `"/request/object/spec/priority"`,
	strings.Replace(podReview("{}"), "/v1", "/v1beta1", 1):          "of admission.k8s.io/v1",
	strings.Replace(podReview("{}"), `"u"`, `""`, 1):                "no uid",
	strings.Replace(podReview("{}"), "CREATE", "UPDATE", 1):         "no oldObject",
	`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview"}`: "no request",
	podReview(podAsking(`"` + strings.Repeat("9", 100_000) + `"`)):  "requests/cpu",
}

func TestMalformedReviewsGetAClearError(t *testing.T) {
	handler := podHandler(fixedView{true, true})
	for body, want := range malformedReviews {
		got := post(handler, "/validate/pods", strings.NewReader(body))
		text := got.Body.String()
		if got.Code != http.StatusBadRequest || !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
			t.Errorf("%.120s: got %d %s, want %q", body, got.Code, text, want)
		}
	}
	got := answerTo(t, handler, "/mutate/pods", podReview(podAsking(`"x"`)))
	if !got.Allowed || len(got.Patch) > 0 || len(got.Warnings) != 1 {
		t.Errorf("the spill webhook did not fail open: %+v", got)
	}
}

func TestPatchKeepsUnknownFieldsAndIsIdempotent(t *testing.T) {
	handler := podHandler(fixedView{true, true})
	pod := `{"metadata":{"future":1,"annotations":{}},"spec":{"future":2,"tolerations":[{"key":"a","future":3}],
		"affinity":{"future":4,"nodeAffinity":{"future":5}},"containers":[{"future":6,"resources":{"requests":{"cpu":2}}}]}}`
	spilled := patched(t, pod, answerTo(t, handler, "/mutate/pods", podReview(pod)))
	for i := 1; i <= 6; i++ {
		if !strings.Contains(spilled, fmt.Sprintf(`"future":%d`, i)) || !strings.Contains(spilled, `"value":"test"`) {
			t.Fatalf("got %s", spilled)
		}
	}
	if again := answerTo(t, handler, "/mutate/pods", podReview(spilled)); len(again.Patch) > 0 {
		t.Errorf("a second patch: %s", again.Patch)
	}
	claimed := patched(t, podAsking("1"), answerTo(t, handler, "/mutate/pods", podReview(podAsking("1"))))
	again := answerTo(t, handler, "/mutate/pods", podReview(claimed))
	if len(again.Patch) > 0 || !strings.Contains(claimed, names.Claim) {
		t.Errorf("%s got a second patch: %s", claimed, again.Patch)
	}
}

func TestAbsurdQuantitiesAreAnswered(t *testing.T) {
	for cpu, want := range map[string]string{
		`"1e999999999"`: "cannot spill", `1e999999999`: "cannot spill", `"1e-999999999"`: names.Claim, `"-1"`: names.Claim,
	} {
		got := answerTo(t, podHandler(fixedView{true, true}), "/mutate/pods", podReview(podAsking(cpu)))
		if said := fmt.Sprint(got.Warnings, patched(t, podAsking(cpu), got)); !strings.Contains(said, want) {
			t.Errorf("%s: got %s, want %q", cpu, said, want)
		}
	}
}

func TestNothingIsDecidedWithoutAView(t *testing.T) {
	for _, view := range []fixedView{{false, false}, {true, false}} {
		got := answerTo(t, podHandler(view), "/mutate/pods", podReview(podAsking("2")))
		if !got.Allowed || len(got.Patch) > 0 {
			t.Errorf("%+v: got %+v", view, got)
		}
	}
	starting := podHandler(fixedView{})
	got := answerTo(t, starting, "/validate/pods", podReview(`{"spec":{"priority":1}}`))
	if got.Allowed || !strings.Contains(got.Result.Message, "starting") {
		t.Errorf("a pod that can preempt: got %+v", got)
	}
	if got := answerTo(t, starting, "/validate/pods", podReview(`{"spec":{"priority":0}}`)); !got.Allowed {
		t.Errorf("an ordinary pod: got %+v", got)
	}
}

// endless is a body that never ends, and counts what was read of it.
type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) { e.read += len(p); return len(p), nil }

func TestSizeLimits(t *testing.T) {
	handler := podHandler(fixedView{true, true})
	declared, recorder := &endless{}, httptest.NewRecorder()
	request := httptest.NewRequest(http.MethodPost, "/mutate/pods", declared)
	request.ContentLength = maxBody + 1
	handler.ServeHTTP(recorder, request)
	if recorder.Code != http.StatusRequestEntityTooLarge || declared.read > 0 {
		t.Errorf("a declared length: got %d after %d bytes", recorder.Code, declared.read)
	}
	chunked := &endless{}
	got := post(handler, "/mutate/pods", chunked)
	if got.Code != http.StatusRequestEntityTooLarge || chunked.read != maxBody+1 {
		t.Errorf("an endless body: got %d after %d bytes", got.Code, chunked.read)
	}
	swelling := podReview(`{"spec":{"containers":[` + strings.Repeat("{},", 200_000) + `{}]}}`)
	if got := post(handler, "/mutate/pods", strings.NewReader(swelling)); got.Code != http.StatusRequestEntityTooLarge {
		t.Errorf("a small body that decodes to a large pod: got %d", got.Code)
	}
	largest := podReview(`{"metadata":{"annotations":{"a":""}}}`)
	largest = strings.Replace(largest, `""`, `"`+strings.Repeat(",", maxBody-len(largest))+`"`, 1)
	if got := answerTo(t, handler, "/mutate/pods", largest); !got.Allowed || len(got.Warnings) > 0 {
		t.Errorf("a body of exactly 8 MiB: got %+v", got.Warnings)
	}
}

func TestStalledBodiesAreBounded(t *testing.T) {
	handler, chunk := podHandler(fixedView{true, true}), make([]byte, 7<<20)
	var wg sync.WaitGroup
	var stalled []*io.PipeWriter
	for {
		reader, writer := io.Pipe()
		code := make(chan int, 1)
		wg.Go(func() {
			code <- post(handler, "/mutate/pods", reader).Code
			reader.CloseWithError(io.ErrClosedPipe)
		})
		if _, err := writer.Write(chunk); err != nil {
			if got := <-code; got != http.StatusTooManyRequests {
				t.Errorf("got %d", got)
			}
			break
		}
		stalled = append(stalled, writer)
		if len(stalled)*len(chunk) > readBudget {
			t.Fatalf("%d bodies are held", len(stalled))
		}
	}
	if got := answerTo(t, handler, "/mutate/pods", podReview(podAsking("2"))); len(got.Patch) == 0 {
		t.Errorf("beside stalled bodies, a small review got %+v", got)
	}
	for _, writer := range stalled {
		writer.CloseWithError(io.ErrUnexpectedEOF)
	}
	wg.Wait()
	if got := post(handler, "/mutate/pods", bytes.NewReader(chunk)); got.Code != http.StatusBadRequest {
		t.Errorf("the budget did not come back: got %d", got.Code)
	}
}

// Any body gets a client error or a well-formed answer. The spill webhook refuses nothing, and its patch only adds.
func FuzzReview(f *testing.F) {
	for body := range malformedReviews {
		f.Add(body)
	}
	f.Add(podReview(podAsking(`"2"`)))
	f.Add(podReview(`{"metadata":null,"spec":{"priority":9,"affinity":{"nodeAffinity":` +
		`{"requiredDuringSchedulingIgnoredDuringExecution":{}}},"volumes":[null]}}`))
	spilling, starting := podHandler(fixedView{true, true}), podHandler(fixedView{})
	f.Fuzz(func(t *testing.T, body string) {
		for path, handler := range map[string]http.Handler{"/mutate/pods": spilling, "/validate/pods": starting} {
			got := post(handler, path, strings.NewReader(body))
			if got.Code == http.StatusBadRequest || got.Code == http.StatusRequestEntityTooLarge {
				continue
			}
			var review admissionv1.AdmissionReview
			err := json.Unmarshal(got.Body.Bytes(), &review)
			if err != nil || review.Response.UID == "" || handler == spilling && !review.Response.Allowed {
				t.Fatalf("%s: got %d %s", path, got.Code, got.Body)
			}
			var operations []struct{ Op string }
			if patch := review.Response.Patch; len(patch) > 0 {
				err := json.Unmarshal(patch, &operations)
				if err != nil || slices.ContainsFunc(operations, func(o struct{ Op string }) bool { return o.Op != "add" }) {
					t.Fatalf("got the patch %s", patch)
				}
			}
		}
	})
}

func TestAStaleReplicaAsksTheAPIServer(t *testing.T) {
	const (
		spec  = `{"spec":{"priority":9,"priorityClassName":"high"`
		grant = `{"metadata":{"namespace":"shop"},"spec":{"scopes":["NotTerminating"],` +
			`"scopeSelector":{"matchExpressions":[{"scopeName":"PriorityClass","operator":"In","values":["high"]}]}}}`
	)
	created := podReview(spec + "}}")
	withOld := podReview(spec + `,"activeDeadlineSeconds":9}},"oldObject":` + spec + "}}")
	givenADeadline := strings.Replace(withOld, "CREATE", "UPDATE", 1)
	for name, tc := range map[string]struct {
		review, quotas, want string
		down                 bool
	}{
		"the grant is there":          {review: created, quotas: grant},
		"it has been deleted":         {review: created, want: "has no grant"},
		"there is no answer":          {review: created, down: true, want: "cannot confirm"},
		"a deadline would leave it":   {review: givenADeadline, quotas: grant, want: "has no grant"},
		"the same, with no answer":    {review: givenADeadline, down: true, want: "cannot confirm"},
		"an ordinary pod, unanswered": {review: podReview("{}"), down: true},
	} {
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			switch {
			case tc.down:
				w.WriteHeader(http.StatusBadGateway)
			case strings.HasSuffix(r.URL.Path, "/resourcequotas"):
				_, _ = io.WriteString(w, `{"items":[`+tc.quotas+`]}`)
			default:
				_, _ = io.WriteString(w, `{}`)
			}
		}))
		opts, cached := podOptions(fixedView{synced: true}, cluster.Options{Settings: config.Default()}), &v1.ResourceQuota{}
		if err := json.Unmarshal([]byte(grant), cached); err != nil {
			t.Fatal(err)
		}
		opts.State.Quotas.Set(cached)
		opts.Client = kubernetes.NewForConfigOrDie(&rest.Config{Host: api.URL})
		got := answerTo(t, New(opts), "/validate/pods", tc.review)
		if got.Allowed != (tc.want == "") || !got.Allowed && !strings.Contains(got.Result.Message, tc.want) {
			t.Errorf("%s: got %+v, want %q", name, got, tc.want)
		}
		api.Close()
	}
}
