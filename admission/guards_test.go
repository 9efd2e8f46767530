package admission

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	applypatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/metrics"
)

func guardServer(mode config.Mode) *server {
	settings := config.Default()
	settings.Guards = config.Guards{ReplicaSets: mode, ClusterRoles: mode, Secrets: mode}
	s := &server{
		Dependencies: Dependencies{State: cluster.New(cluster.Options{Settings: settings}), Metrics: metrics.New()},
		mux:          http.NewServeMux(), budget: newBudget(),
	}
	s.routeGuards()
	return s
}

// guardCall is a creation, or with stored an update.
type guardCall[T any] struct {
	kind, manager string
	dryRun        bool
	sent, stored  *T
}

// send returns the answer, and the object with the answer's patch applied.
func (c guardCall[T]) send(t testing.TB, s *server) (*admissionv1.AdmissionResponse, *T) {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	raw := func(v any) runtime.RawExtension {
		data, err := json.Marshal(v)
		check(err)
		return runtime.RawExtension{Raw: data}
	}
	req := &admissionv1.AdmissionRequest{
		UID: "1", Kind: metav1.GroupVersionKind{Kind: c.kind}, Operation: admissionv1.Create, DryRun: &c.dryRun,
		Object: raw(c.sent), Options: raw(metav1.UpdateOptions{FieldManager: c.manager}),
	}
	if c.stored != nil {
		req.Operation, req.OldObject = admissionv1.Update, raw(c.stored)
	}
	review := admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: reviewVersion, Kind: reviewKind},
		Request:  req,
	}
	path := map[string]string{
		"Secret": "/mutate/secrets", "ClusterRole": "/mutate/clusterroles", "ReplicaSet": "/validate/replicasets",
	}[c.kind]
	w := httptest.NewRecorder()
	s.mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, path, bytes.NewReader(raw(review).Raw)))
	if w.Code != http.StatusOK {
		t.Fatalf("status %d: %s", w.Code, w.Body)
	}
	check(json.Unmarshal(w.Body.Bytes(), &review))

	patched := req.Object.Raw
	if review.Response.Patch != nil {
		patch, err := applypatch.DecodePatch(review.Response.Patch)
		check(err)
		patched, err = patch.Apply(patched)
		check(err)
	}
	result := new(T)
	check(json.Unmarshal(patched, result))
	return review.Response, result
}

// wantGuardWarning checks that there is a warning with want in it, or none if want is empty.
func wantGuardWarning(t *testing.T, answer *admissionv1.AdmissionResponse, want string) {
	t.Helper()
	if got := strings.Join(answer.Warnings, "\n"); !strings.Contains(got, want) || (want == "" && got != "") {
		t.Errorf("warnings = %q, want %q", got, want)
	}
}

func TestGuardModes(t *testing.T) {
	damaged := preserved(corev1.SecretTypeOpaque, recorded(corev1.SecretTypeTLS, false))
	for _, tc := range []struct {
		name    string
		mode    config.Mode
		dryRun  bool
		sent    *corev1.Secret
		patched bool
		warning string
		counted map[string]float64
	}{
		{"enforce", config.Enforce, false, damaged, true, "will restore the type", map[string]float64{actionCorrected: 1}},
		{"dry run", config.Enforce, true, damaged, true, "will restore the type", nil},
		{"warn", config.Warn, false, damaged, false, "would restore the type", map[string]float64{actionWarned: 1}},
		{"disabled", config.Disabled, false, damaged, false, "", nil},
		{"recording", config.Enforce, false, preserved(corev1.SecretTypeTLS), true, "",
			map[string]float64{actionRecorded: 1}},
		{"warn does not record", config.Warn, false, preserved(corev1.SecretTypeTLS), false, "would record",
			map[string]float64{actionWarned: 1}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := guardServer(tc.mode)
			answer, _ := guardCall[corev1.Secret]{kind: "Secret", dryRun: tc.dryRun, sent: tc.sent}.send(t, s)
			if !answer.Allowed || (answer.Patch != nil) != tc.patched {
				t.Errorf("allowed = %t, patch = %s", answer.Allowed, answer.Patch)
			}
			wantGuardWarning(t, answer, tc.warning)
			for _, action := range []string{actionCorrected, actionRecorded, actionWarned} {
				if got := testutil.ToFloat64(s.Metrics.GuardActions.WithLabelValues("secrets", action)); got != tc.counted[action] {
					t.Errorf("%s counted %v times, want %v", action, got, tc.counted[action])
				}
			}
		})
	}
}

func TestGuardsAllowWhatTheyCannotDecode(t *testing.T) {
	odd := map[string]any{"metadata": "hunter2", "data": map[string]string{"password": "hunter2!"}}
	for _, kind := range []string{"Secret", "ClusterRole", "ReplicaSet"} {
		answer, got := guardCall[map[string]any]{kind: kind, sent: &odd, stored: &odd}.send(t, guardServer(config.Enforce))
		if !answer.Allowed || !cmp.Equal((*got)["metadata"], odd["metadata"]) ||
			strings.Contains(answer.String(), "hunter2") {
			t.Errorf("%s: got %v", kind, answer)
		}
		wantGuardWarning(t, answer, "unchecked")
	}
}
