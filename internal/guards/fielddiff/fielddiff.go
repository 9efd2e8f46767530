// Package fielddiff names the fields in which two API objects differ, without their values.
package fielddiff

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
)

// Paths are fields as a manifest spells them, such as spec.containers[0].image.
type Paths []string

// String lists the first few.
func (p Paths) String() string {
	const shown = 8
	if len(p) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(p[:shown], ", "), len(p)-shown)
	}
	return strings.Join(p, ", ")
}

// Between compares two structs. It is empty exactly when equality.Semantic finds them equal.
func Between[T any](a, b T) Paths {
	var p Paths
	p.walk("", reflect.ValueOf(a), reflect.ValueOf(b))
	return p
}

func (p *Paths) walk(path string, a, b reflect.Value) {
	if equality.Semantic.DeepEqual(a.Interface(), b.Interface()) {
		return
	}
	before := len(*p)
	switch kind := a.Kind(); {
	case reflect.PointerTo(a.Type()).Implements(reflect.TypeFor[json.Unmarshaler]()):
		// A quantity or a time is one value, whatever its Go form.
	case kind == reflect.Pointer && !a.IsNil() && !b.IsNil():
		p.walk(path, a.Elem(), b.Elem())
	case kind == reflect.Struct:
		for i := range a.NumField() {
			name, _, _ := strings.Cut(a.Type().Field(i).Tag.Get("json"), ",")
			p.walk(strings.Trim(path+"."+name, "."), a.Field(i), b.Field(i))
		}
	case kind == reflect.Slice && a.Len() == b.Len():
		for i := range a.Len() {
			p.walk(fmt.Sprintf("%s[%d]", path, i), a.Index(i), b.Index(i))
		}
	case kind == reflect.Map:
		p.walkMap(path, a, b)
	}
	if len(*p) == before {
		*p = append(*p, path)
	}
}

func (p *Paths) walkMap(path string, a, b reflect.Value) {
	var keys []string
	for _, key := range append(a.MapKeys(), b.MapKeys()...) {
		x, y := a.MapIndex(key), b.MapIndex(key)
		if !x.IsValid() || !y.IsValid() || !equality.Semantic.DeepEqual(x.Interface(), y.Interface()) {
			keys = append(keys, key.String())
		}
	}
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		*p = append(*p, fmt.Sprintf("%s[%.100q]", path, key))
	}
}
