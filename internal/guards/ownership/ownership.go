// Package ownership reads and restores who owns a top-level field, in an object's managedFields.
package ownership

import (
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// fieldSet is the top level of a FieldsV1 document.
type fieldSet map[string]json.RawMessage

func fieldsOf(e metav1.ManagedFieldsEntry) (fieldSet, error) {
	var set fieldSet
	if e.FieldsV1 != nil {
		if err := json.Unmarshal(e.FieldsV1.GetRawBytes(), &set); err != nil {
			return nil, fmt.Errorf("cannot read the managedFields of %.100q", e.Manager)
		}
	}
	if set == nil {
		set = fieldSet{}
	}
	return set, nil
}

// Managers returns the field managers known to own field.
func Managers(entries []metav1.ManagedFieldsEntry, field string) []string {
	var managers []string
	for _, e := range entries {
		if set, err := fieldsOf(e); err == nil && set["f:"+field] != nil {
			managers = append(managers, e.Manager)
		}
	}
	return managers
}

// Keep returns sent, with field owned as it is in stored. Entries keep their stored order, so that a write which
// changed only that field compares equal to what is stored.
func Keep(stored, sent []metav1.ManagedFieldsEntry, field string) ([]metav1.ManagedFieldsEntry, error) {
	key := "f:" + field
	type writer struct{ manager, operation, apiVersion, subresource string }
	type merged struct {
		entry  metav1.ManagedFieldsEntry
		fields fieldSet
	}
	var order []*merged
	byWriter := map[writer]*merged{}
	for i, e := range slices.Concat(stored, sent) {
		fields, err := fieldsOf(e)
		if err != nil {
			return nil, err
		}
		w := writer{e.Manager, string(e.Operation), e.APIVersion, e.Subresource}
		m := byWriter[w]
		if m == nil {
			m = &merged{fields: fieldSet{}}
			byWriter[w], order = m, append(order, m)
		}
		m.entry = e
		fromStored := i < len(stored)
		for k, v := range fields {
			if (k == key) == fromStored {
				m.fields[k] = v
			}
		}
	}

	kept := []metav1.ManagedFieldsEntry{}
	for _, m := range order {
		if len(m.fields) == 0 {
			continue
		}
		raw, err := json.Marshal(m.fields)
		if err != nil {
			return nil, err
		}
		m.entry.FieldsV1 = metav1.NewFieldsV1(string(raw))
		kept = append(kept, m.entry)
	}
	return kept, nil
}
