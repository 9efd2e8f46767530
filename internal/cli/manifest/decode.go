package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// maxListDepth bounds lists within lists, each of which is scanned again.
const maxListDepth = 8

var (
	errNotObject = errors.New("not a Kubernetes object: expected a mapping with apiVersion and kind")
	errNoKind    = errors.New(`not a Kubernetes object: it has no "kind"`)

	objectOptions = json.JoinOptions(lax, json.WithUnmarshalers(quantity.Unmarshaler))
)

// A value is an object or a list, as JSON, with its place in the file.
type value struct {
	json   jsontext.Value
	line   int
	lineOf func(jsontext.Pointer) int
}

// An entry is an object, a warning, an item that does not know its kind, or,
// with none of those, the end of a document.
type entry struct {
	line     int
	object   Object
	warning  string
	kindless *value
	endOf    string
}

type decoder struct {
	lint bool
	// lenient passes over documents that are not Kubernetes objects.
	lenient bool
	// chart marks a Chart.yaml, which has an apiVersion and no kind.
	chart bool
}

func (d decoder) piece(p piece) (entries []entry, err error) {
	values := []value{jsonValue(p)}
	if p.foreign {
		return []entry{hold(values[0])}, nil
	}
	if p.yaml {
		if values, err = yamlValues(p); err != nil {
			return nil, err
		}
	}
	depth := 0
	if p.item {
		depth = 1
	}
	for _, v := range values {
		if entries, err = d.value(entries, v, p.listKind, depth); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// hold makes an item wait for its list's kind. It drops lineOf, which keeps the whole piece in memory.
func hold(v value) entry {
	line := v.line
	return entry{line: line, kindless: &value{v.json, line, func(jsontext.Pointer) int { return line }}}
}

// value appends the entries of a document (depth 0) or of an item.
func (d decoder) value(entries []entry, v value, listKind string, depth int) ([]entry, error) {
	if kind := v.json.Kind(); kind == 'n' || string(v.json) == "{}" {
		return entries, nil
	}
	if listKind != "" && !isList(listKind) {
		return entries, nil
	}
	h, err := readHeader(v.json)
	if depth > 0 && listKind == "" && (err != nil || h.kind == "") {
		return append(entries, hold(v)), nil
	}
	if err == nil && h.kind == "" {
		switch {
		case h.list && h.apiVersion != "" && depth == 0:
			return nil, atLine(v.line, errors.New(`the list has no "kind", which kubectl writes after the items: the file may be cut short`))
		case h.list:
			h.kind = "List"
		case depth > 0 && listKind != "List":
			h.kind = strings.TrimSuffix(listKind, "List")
		default:
			err = errNoKind
		}
	}
	switch {
	case err != nil && d.lenient && h.apiVersion == "":
		return append(entries, entry{line: v.line, warning: "skipped: " + err.Error()}), nil
	case errors.Is(err, errNoKind) && d.chart:
		return entries, nil
	case err != nil:
		return nil, atLine(v.line, err)
	case h.list && isList(h.kind):
		entries, err = d.list(entries, v, h, depth)
	default:
		entries, err = d.object(entries, v, h)
	}
	if depth == 0 {
		entries = append(entries, entry{endOf: h.kind})
	}
	return entries, err
}

func (d decoder) list(entries []entry, list value, h header, depth int) (_ []entry, err error) {
	if depth > maxListDepth {
		return nil, atLine(list.line, fmt.Errorf("lists are nested more than %d deep", maxListDepth))
	}
	prefix := jsontext.Pointer("/items")
	if list.json.Kind() == '[' {
		prefix = ""
	}
	for i, item := range h.items {
		at := prefix.AppendToken(strconv.Itoa(i))
		v := value{item, list.lineOf(at), func(below jsontext.Pointer) int { return list.lineOf(at + below) }}
		if entries, err = d.value(entries, v, h.kind, depth+1); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

func (d decoder) object(entries []entry, v value, h header) ([]entry, error) {
	obj := newObject(h.apiVersion, h.kind)
	if obj == nil {
		if kind := intended(h.apiVersion, h.kind); kind != "" {
			return nil, atLine(v.lineOf("/kind"), fmt.Errorf("there is no kind %q: write %s", h.kind, kind))
		}
		if d.lint && bytes.Contains(v.json, []byte(`"containers":`)) && h.kind != "CustomResourceDefinition" {
			entries = append(entries, entry{line: v.line, warning: fmt.Sprintf("skipped %s of %s: it has containers, but is not a known workload", h.kind, h.apiVersion)})
		}
		return entries, nil
	}
	if json.Unmarshal(v.json, obj, objectOptions) != nil {
		// kubectl sends 3.0 as 3, so a whole number may be written that way.
		v.json, obj = v.json.Clone(), newObject(h.apiVersion, h.kind)
		if err := cmp.Or(v.json.Format(lax, jsontext.CanonicalizeRawFloats(true)), json.Unmarshal(v.json, obj, objectOptions)); err != nil {
			return nil, describe(v, h.kind, err)
		}
	}
	if d.lint {
		err := json.Unmarshal(v.json, newObject(h.apiVersion, h.kind), objectOptions, json.RejectUnknownMembers(true))
		if unknown, ok := errors.AsType[*json.SemanticError](err); ok {
			entries = append(entries, entry{line: v.lineOf(unknown.JSONPointer),
				warning: fmt.Sprintf("%s %s: unknown field %s is ignored", h.kind, obj.GetName(), fieldPath(unknown.JSONPointer))})
		}
	}
	obj.GetObjectKind().SetGroupVersionKind(schema.FromAPIVersionAndKind(h.apiVersion, h.kind))
	return append(entries, entry{line: v.line, object: obj}), nil
}

type header struct {
	apiVersion, kind string
	list             bool
	items            []jsontext.Value
}

// readHeader reads no further than it must to learn what a value is.
func readHeader(text jsontext.Value) (h header, err error) {
	if text.Kind() == '[' {
		h.list = true
		return h, json.Unmarshal(text, &h.items, lax)
	}
	if text.Kind() != '{' {
		return h, errNotObject
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(text), lax)
	if _, err := dec.ReadToken(); err != nil {
		return h, err
	}
	for dec.PeekKind() == '"' && (h.apiVersion == "" || h.kind == "" || strings.HasSuffix(h.kind, "List")) {
		token, err := dec.ReadToken()
		if err != nil {
			return h, err
		}
		name := token.String()
		switch next := dec.PeekKind(); {
		case name == "apiVersion":
			err = json.UnmarshalDecode(dec, &h.apiVersion)
		case name == "kind":
			err = json.UnmarshalDecode(dec, &h.kind)
		case name == "items" && (next == '[' || next == 'n'):
			h.list = true
			err = json.UnmarshalDecode(dec, &h.items)
		default:
			err = dec.SkipValue()
		}
		if err != nil {
			return h, fmt.Errorf("%s must be text", name)
		}
	}
	return h, nil
}

// describe words a decoding error by the file's fields, not by Go's types.
func describe(v value, kind string, err error) error {
	var named struct {
		Metadata struct {
			Name string `json:"name"`
		} `json:"metadata"`
	}
	if json.Unmarshal(v.json, &named, lax) == nil && named.Metadata.Name != "" {
		kind += " " + named.Metadata.Name
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return atLine(v.line, fmt.Errorf("%s: %w", kind, err))
	}
	cause := semantic.Err
	if want := expected(semantic.GoType); want != "" {
		found := map[jsontext.Kind]string{'"': "text", '0': "a number", 't': "a boolean", 'f': "a boolean", '{': "a mapping", '[': "a list"}[semantic.JSONKind]
		switch {
		case len(semantic.JSONValue) > 0:
			cause = fmt.Errorf("expected %s, found %.40s", want, semantic.JSONValue)
		case want == "text" && semantic.JSONKind != '{' && semantic.JSONKind != '[':
			cause = fmt.Errorf("expected text, found %s: put it in quotes", found)
		case cause == nil:
			cause = fmt.Errorf("expected %s, found %s", want, found)
		}
	}
	if cause == nil {
		cause = err
	}
	return atLine(v.lineOf(semantic.JSONPointer), fmt.Errorf("%s: %s: %w", kind, fieldPath(semantic.JSONPointer), cause))
}

func expected(t reflect.Type) string {
	if t == nil || t == reflect.TypeFor[metav1.Time]() {
		return ""
	}
	switch t.Kind() {
	case reflect.String:
		return "text"
	case reflect.Bool:
		return "true or false"
	case reflect.Int32, reflect.Int64:
		return fmt.Sprintf("a whole number of %d bits", t.Bits())
	case reflect.Slice:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "a mapping"
	default:
		return ""
	}
}

// fieldPath writes /spec/containers/0/name as spec.containers[0].name.
func fieldPath(at jsontext.Pointer) string {
	var path strings.Builder
	for token := range at.Tokens() {
		if _, err := strconv.Atoi(token); err == nil {
			path.WriteString("[" + token + "]")
		} else {
			path.WriteString("." + token)
		}
	}
	return strings.TrimPrefix(path.String(), ".")
}
