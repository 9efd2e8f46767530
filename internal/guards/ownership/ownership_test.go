package ownership

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type entries = []metav1.ManagedFieldsEntry

func owns(manager, fields string) metav1.ManagedFieldsEntry {
	return metav1.ManagedFieldsEntry{Manager: manager, FieldsV1: metav1.NewFieldsV1(fields)}
}

func TestKeep(t *testing.T) {
	stored := entries{owns("controller", `{"f:rules":{}}`), owns("sync", `{"f:a":{},"f:dropped":{}}`),
		owns("gone", `{"f:b":{}}`)}
	sent := entries{owns("new", `{"f:b":{}}`), owns("sync", `{"f:a":{"f:x":{}},"f:rules":{}}`),
		owns("other", `{"f:rules":{}}`)}
	got, err := Keep(stored, sent, "rules")
	if err != nil {
		t.Fatal(err)
	}
	want := entries{owns("controller", `{"f:rules":{}}`), owns("sync", `{"f:a":{"f:x":{}}}`), owns("new", `{"f:b":{}}`)}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
	if diff := cmp.Diff([]string{"sync", "other"}, Managers(sent, "rules")); diff != "" {
		t.Errorf("managers: -want +got:\n%s", diff)
	}
	if _, err := Keep(stored, entries{owns("odd", `[]`)}, "rules"); err == nil {
		t.Error("fields that are no object were accepted")
	}
}
