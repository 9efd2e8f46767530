package secretrecord

import (
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func labelsOf(t *testing.T, r Record) map[string]string {
	t.Helper()
	entries, err := r.Labels()
	if err != nil {
		t.Fatal(err)
	}
	labels := map[string]string{}
	for _, e := range entries {
		labels[e.Key] = e.Value
	}
	return labels
}

const longType = "example.com/a-type-that-is-too-long-for-one-label"

// Backups hold these labels. If this test fails, change the code.
var stored = map[string]string{
	"spillway.dev/type":      "v1.2.71bb50e8",
	"spillway.dev/type-0":    "MV4GC3LQNRSS4Y3PNUXWCLLUPFYGKLLUNBQXILLJOMWXI33PFVWG63THFVTG64R",
	"spillway.dev/type-1":    "NN5XGKLLMMFRGK3A",
	"spillway.dev/immutable": "true",
}

func TestStoredFormat(t *testing.T) {
	want := Record{Type: longType, Immutable: new(true)}
	if diff := cmp.Diff(stored, labelsOf(t, want)); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
	if got, err := Read(stored); err != nil || !cmp.Equal(got, want) {
		t.Errorf("Read = %+v, %v", got, err)
	}
}

func TestDamageIsNoticed(t *testing.T) {
	for _, damage := range []struct{ label, value string }{
		{TypeLabel, ""}, {partLabel(0), ""}, {partLabel(1), ""},
		{TypeLabel, "v2.2.71bb50e8"}, {TypeLabel, "v1.1.71bb50e8"}, {TypeLabel, "v1.0.00000000"},
		{TypeLabel, "v1.9223372036854775807.71bb50e8"}, {TypeLabel, "Opaque"},
		{partLabel(1), "NN5XGKLL"}, {partLabel(1), "NN5XGKLLMMFRGK4A"}, {partLabel(1), "not-base32"},
		{ImmutableLabel, "yes"},
	} {
		labels := maps.Clone(stored)
		labels[damage.label] = damage.value
		if damage.value == "" {
			delete(labels, damage.label)
		}
		if got, err := Read(labels); err == nil {
			t.Errorf("%s=%q: read as %+v", damage.label, damage.value, got)
		}
	}
}

func FuzzTypeRoundTrip(f *testing.F) {
	for _, seed := range []string{"Opaque", "kubernetes.io/tls", longType, "-", "日本語/\x00\xff",
		strings.Repeat("x", 315), strings.Repeat("y", maxType)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, secretType string) {
		want := Record{Type: corev1.SecretType(secretType[:min(len(secretType), maxType)])}
		labels := labelsOf(t, want)
		if errs := validation.ValidateLabels(labels, field.NewPath("labels")); len(errs) > 0 {
			t.Fatal(errs)
		}
		if got, err := Read(labels); err != nil || got != want {
			t.Fatalf("read back as %+v, %v", got, err)
		}
	})
}

// Whatever the labels hold, a type is read only under the header that it would be written with.
func FuzzRead(f *testing.F) {
	f.Add(stored[TypeLabel], stored[partLabel(0)], stored[partLabel(1)])
	f.Add("v1.1.0f2773b0", "J5YGC4LVMU", "left over")
	f.Add("v1.1.00000000", "", "")
	f.Add("v1.-1.", "A", "=")
	f.Fuzz(func(t *testing.T, head, first, second string) {
		got, err := Read(map[string]string{TypeLabel: head, partLabel(0): first, partLabel(1): second})
		if err != nil {
			return
		}
		if text := []byte(got.Type); len(text) == 0 || (head != header(1, text) && head != header(2, text)) {
			t.Fatalf("read %q under the header %q", got.Type, head)
		}
	})
}
