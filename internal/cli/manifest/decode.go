package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/goccy/go-json/jsontext"
	json "github.com/goccy/go-json/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/jsonpatch/hint"
)

var (
	errNotObject = errors.New("not a Kubernetes object: expected a mapping with apiVersion and kind")
	errNoKind    = errors.New(`not a Kubernetes object: it has no "kind"`)
	errTooLarge  = fmt.Errorf("one object is larger than the limit of %d MiB "+
		"(a list may be of any size if it is JSON or block-style YAML)", MaxObjectSize>>20)
	errTooDeep = fmt.Errorf("nested more than %d deep", maxDepth)
	errNotText = errors.New("not a text file in UTF-8, or in UTF-16 with a byte order mark: " +
		"if it is JSON or YAML, save it as UTF-8")
)

type header struct {
	metav1.TypeMeta `json:",inline"`
	Items           jsontext.Value `json:"items"`
	Metadata        *struct{}      `json:"metadata"`
}

// readHeader learns what a piece of JSON is. It takes an array for a List, and gives an item the kind of its list.
func readHeader(p piece) (h header, err error) {
	switch jsontext.Value(p.text).Kind() {
	case '[':
		h.Items = p.text
	case '{':
		if err := json.Unmarshal(p.text, &h, lax); err != nil {
			return h, hint.Field(err, "expected")
		}
	default:
		return h, errNotObject
	}
	if h.Items.Kind() != '[' && h.Items.Kind() != 'n' {
		h.Items = nil
	}
	switch {
	case h.Kind != "":
	case h.Items != nil && h.APIVersion != "" && p.depth == 0:
		err = errors.New(`the list has no "kind", which kubectl writes after the items: the file may be cut short`)
	case h.Items != nil && (p.depth == 0 || p.list.Kind != ""):
		h.Kind = "List"
	case p.list.Kind != "List" && p.list.Kind != "":
		h.Kind = strings.TrimSuffix(p.list.Kind, "List")
	default:
		err = errNoKind
	}
	return h, err
}

func (f *file) decode(p piece) (entries []entry) {
	if p.syntaxErr != nil {
		return skipUnless(f.mayNeed(p.text, ""), p.line, p.syntaxErr)
	}
	if p.yaml {
		return f.decodeYAML(p)
	}
	if string(p.text) == "null" || string(p.text) == "{}" || p.list.Kind != "" && !isList(p.list.Kind) {
		return nil
	}
	// The list may yet name the item's kind, or turn out to be a custom resource.
	kindToCome := p.depth > 0 && p.list.Kind == ""
	mayBeCustom := kindToCome && !scheme.IsGroupRegistered(asV1(p.list.APIVersion).Group)
	if p.depth > 0 && !mayBeCustom && !f.Lint && f.reads(podType, p.text) {
		if pod := decodePod(p.text); pod != nil {
			return []entry{{line: p.line, object: pod}}
		}
	}
	h, err := readHeader(p)
	switch {
	case mayBeCustom || kindToCome && err != nil:
		return []entry{{line: p.line, deferred: new(p.clone())}}
	case errors.Is(err, errNoKind) || errors.Is(err, errNotObject):
		// An object with its kind left out has metadata, and an apiVersion or containers. So may a chart's values,
		// so containers count only in a file that was named.
		hasContainers := !f.found && bytes.Contains(p.text, []byte(`"containers":[`))
		return skipUnless(h.Metadata != nil && (h.APIVersion != "" || hasContainers), p.line, err)
	case err != nil:
		return skipUnless(h.Items != nil || f.mayNeed(p.text, p.list.Kind), p.line, err)
	case h.Items != nil && isList(h.Kind):
		entries = f.decodeList(p, h)
	default:
		entries = f.decodeObject(p, h.TypeMeta)
	}
	if p.depth == 0 {
		entries = append(entries, entry{endedKind: h.Kind})
	}
	return entries
}

// skipUnless passes over what has an error, unless it is needed.
func skipUnless(needed bool, line int, err error) []entry {
	if needed {
		return []entry{{line: line, err: err}}
	}
	return []entry{{line: line, skipped: err.Error()}}
}

func (f *file) decodeList(list piece, h header) (entries []entry) {
	var items []jsontext.Value
	if list.depth > maxListDepth || json.Unmarshal(h.Items, &items, lax) != nil {
		return []entry{{line: list.line, err: fmt.Errorf("lists are nested more than %d deep", maxListDepth)}}
	}
	for i, text := range items {
		line := cmp.Or(list.itemLines[i], list.line)
		entries = append(entries, f.decode(piece{text: text, line: line, depth: list.depth + 1, list: h.TypeMeta})...)
	}
	return entries
}

func (f *file) decodeObject(p piece, t metav1.TypeMeta) (entries []entry) {
	text := jsontext.Value(p.text)
	if !f.reads(t, text) {
		return f.checkUnread(p, t)
	}
	obj := newObject(t)
	err := json.Unmarshal(text, obj, lax)
	if err != nil { // Try again with 3.0 as 3, which is how kubectl sends it.
		obj = newObject(t)
		err = cmp.Or(text.Format(lax, jsontext.CanonicalizeRawFloats(true)), json.Unmarshal(text, obj, lax))
	}
	if err != nil {
		var named struct{ Metadata struct{ Name string } }
		_ = json.Unmarshal(text, &named, lax, json.MatchCaseInsensitiveNames(true)) // The name may be what is wrong.
		subject := strings.TrimSpace(t.Kind + " " + named.Metadata.Name)
		return []entry{{line: p.line, err: fmt.Errorf("%s: %w", subject, hint.Field(err, "expected"))}}
	}
	if f.Lint {
		strictErr := json.Unmarshal(text, newObject(t), lax, json.RejectUnknownMembers(true))
		if unknown, ok := errors.AsType[*json.SemanticError](strictErr); ok {
			warning := fmt.Sprintf("%s %s: unknown field %s is ignored", t.Kind, obj.GetName(), hint.Path(unknown.JSONPointer))
			entries = []entry{{line: p.line, warning: warning}}
		}
	}
	obj.GetObjectKind().SetGroupVersionKind(t.GroupVersionKind())
	return append(entries, entry{line: p.line, object: obj})
}

// checkUnread reports an object that is not read, if its author probably meant it to be.
func (f *file) checkUnread(p piece, t metav1.TypeMeta) []entry {
	intended := metav1.TypeMeta{APIVersion: t.APIVersion, Kind: intendedKind(t.APIVersion, t.Kind)}
	if intended != t && (intended.Kind == "List" || f.reads(intended, p.text)) {
		return []entry{{line: p.line, err: fmt.Errorf("there is no kind %q: write %s", t.Kind, intended.Kind)}}
	}
	unknownKind := newObject(t) == nil && t.Kind != "CustomResourceDefinition"
	if f.Lint && unknownKind && bytes.Contains(p.text, []byte(`"containers":`)) {
		note := fmt.Sprintf("%s of %s has containers, but is not a known workload", t.Kind, t.APIVersion)
		return []entry{{line: p.line, skipped: note}}
	}
	return nil
}
