package admission

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/guards/secretrecord"
	"github.com/spillway-k8s/spillway/internal/names"
)

type secretOption func(*corev1.Secret)

// preserved returns a labelled Secret whose data would do for TLS.
func preserved(secretType corev1.SecretType, options ...secretOption) *corev1.Secret {
	s := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "s", Labels: map[string]string{names.Preserve: "true"}},
		Type:       secretType,
		Data:       map[string][]byte{corev1.TLSCertKey: []byte("c"), corev1.TLSPrivateKeyKey: []byte("k")},
	}
	for _, o := range options {
		o(s)
	}
	return s
}

func recorded(secretType corev1.SecretType, immutable bool) secretOption {
	return func(s *corev1.Secret) {
		labels, err := secretrecord.Record{Type: secretType, Immutable: &immutable}.Labels()
		if err != nil {
			panic(err)
		}
		for _, l := range labels {
			s.Labels[l.Key] = l.Value
		}
	}
}

func TestSecretGuard(t *testing.T) {
	const opaque, tls, token = corev1.SecretTypeOpaque, corev1.SecretTypeTLS, corev1.SecretTypeServiceAccountToken
	frozen := func(s *corev1.Secret) { s.Immutable = new(true) }
	marked := func(s *corev1.Secret) { s.Annotations = map[string]string{"spillway.dev/kept-mutable": "true"} }
	noData := func(s *corev1.Secret) { s.Data = nil }
	without := func(label string) secretOption { return func(s *corev1.Secret) { delete(s.Labels, label) } }
	lostPart := without(secretrecord.TypeLabel + "-0")

	for name, tc := range map[string]struct {
		stored, sent *corev1.Secret
		want         *corev1.Secret // nil: as sent
		warning      string
	}{
		"unlabelled": {sent: preserved(opaque, recorded(tls, true), without(names.Preserve))},
		"first creation": {
			sent: preserved(tls, frozen), want: preserved(tls, frozen, recorded(tls, true)),
		},
		"faithful restore": {sent: preserved(tls, frozen, recorded(tls, true))},
		"restore loses both": {
			sent: preserved(opaque, recorded(tls, true)), want: preserved(tls, frozen, recorded(tls, true)),
			warning: "restore the type",
		},
		"restore adds immutable": {
			sent: preserved(tls, frozen, recorded(tls, false)), want: preserved(tls, marked, recorded(tls, false)),
			warning: "immutable: false",
		},
		"created with another type": {
			sent: preserved("example.com/x", recorded(tls, true)), warning: `but its labels record "kubernetes.io/tls"`,
		},
		"data does not suit the type": {
			sent: preserved(opaque, noData, recorded(tls, true)), warning: "needs tls.crt and tls.key",
		},
		"damaged record":        {sent: preserved(opaque, recorded(tls, true), lostPart), warning: "type-0 is missing"},
		"service account token": {sent: preserved(opaque, recorded(token, false)), warning: "never restored"},
		"bootstrap token": {
			sent: preserved(opaque, recorded(corev1.SecretTypeBootstrapToken, false)), warning: "never restored",
		},
		"type too long to record": {
			sent: preserved(corev1.SecretType(strings.Repeat("x", 65<<10))), warning: "longer than",
		},

		"label added later": {
			stored: preserved(tls, without(names.Preserve)), sent: preserved(tls), want: preserved(tls, recorded(tls, false)),
		},
		"label removed": {stored: preserved(tls, recorded(tls, false)), sent: preserved(opaque, without(names.Preserve))},
		"update drops everything": {
			stored: preserved(tls, frozen, recorded(tls, true)), sent: preserved(opaque),
			want: preserved(tls, frozen, recorded(tls, true)), warning: "keep the stored type",
		},
		"update asks for another type": {stored: preserved(tls, recorded(tls, false)), sent: preserved("example.com/x")},
		"update drops type and data":   {stored: preserved(tls), sent: preserved(opaque, noData), warning: "needs tls.crt"},
		"update with a damaged record": {
			stored: preserved(tls), sent: preserved(opaque, recorded(tls, false), lostPart),
			want: preserved(tls, recorded(tls, false), lostPart), warning: "labels as sent",
		},
		"restored unguarded, type": {
			stored: preserved(opaque, recorded(tls, false)), sent: preserved(opaque, recorded(tls, false)),
			warning: "but its labels record",
		},
		"restored unguarded, immutable": {
			stored: preserved(tls, frozen, recorded(tls, false)), sent: preserved(tls, frozen, recorded(tls, false)),
			warning: "the opposite",
		},
		"made immutable on purpose": {
			stored: preserved(tls, recorded(tls, false)), sent: preserved(tls, frozen, recorded(tls, false)),
			want: preserved(tls, frozen, recorded(tls, true)),
		},
		"bad restore applied again": {
			stored: preserved(tls, marked, recorded(tls, false)), sent: preserved(opaque, frozen, recorded(tls, false)),
			want: preserved(tls, marked, recorded(tls, false)), warning: "keep the Secret mutable",
		},
		"update drops the mark": {
			stored: preserved(tls, marked, recorded(tls, false)), sent: preserved(tls, recorded(tls, false)),
			want: preserved(tls, marked, recorded(tls, false)),
		},
		"made immutable after a bad restore": {
			stored: preserved(tls, marked, recorded(tls, false)), sent: preserved(tls, frozen, recorded(tls, true)),
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := guardServer(config.Enforce)
			answer, got := guardCall[corev1.Secret]{kind: "Secret", sent: tc.sent, stored: tc.stored}.send(t, s)
			if tc.want == nil {
				tc.want = tc.sent
			}
			if diff := cmp.Diff(tc.want, got, cmpopts.EquateEmpty()); diff != "" || !answer.Allowed {
				t.Errorf("allowed = %t; -want +got:\n%s", answer.Allowed, diff)
			}
			wantGuardWarning(t, answer, tc.warning)
			again, _ := guardCall[corev1.Secret]{kind: "Secret", sent: got, stored: tc.stored}.send(t, s)
			if again.Patch != nil {
				t.Errorf("reinvocation patches again: %s", again.Patch)
			}
		})
	}
}
