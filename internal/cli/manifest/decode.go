package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/unicode/norm"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/spillway-k8s/spillway/internal/jsonpatch/hint"
	"github.com/spillway-k8s/spillway/internal/quantity"
)

var (
	errNotObject = errors.New("not a Kubernetes object: expected a mapping with apiVersion and kind")
	errTooLarge  = fmt.Errorf("one object is larger than the limit of %d MiB (a list may be of any size if it is JSON or block-style YAML)", MaxObjectSize>>20)
	errNoKind    = errors.New(`not a Kubernetes object: it has no "kind"`)

	// lax accepts what the API server accepts. The scheme's own decoder would not name the field of a bad quantity.
	lax = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), json.WithUnmarshalers(quantity.Unmarshaler))
)

type header struct {
	metav1.TypeMeta `json:",inline"`
	Items           jsontext.Value `json:"items"`
}

// readHeader learns what a piece of JSON is. It takes an array for a List, and gives an item the kind of its list.
func readHeader(p piece) (h header, err error) {
	if jsontext.Value(p.text).Kind() == '[' {
		h.Items = p.text
	} else if jsontext.Value(p.text).Kind() != '{' {
		return h, errNotObject
	} else if err := json.Unmarshal(p.text, &h, lax); err != nil {
		return h, hint.Field(err, "expected")
	}
	if kind := h.Items.Kind(); kind != '[' && kind != 'n' {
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
	if p.yaml {
		return f.decodeYAML(p)
	}
	if string(p.text) == "null" || string(p.text) == "{}" || p.list.Kind != "" && !isList(p.list.Kind) {
		return nil
	}
	h, err := readHeader(p)
	switch {
	// The list may yet name the item's kind, or turn out to be a custom resource.
	case p.depth > 0 && p.list.Kind == "" && (err != nil || !scheme.IsGroupRegistered(asV1(p.list.APIVersion).Group)):
		return []entry{{line: p.line, held: &p}}
	case err != nil && f.found && h.APIVersion == "":
		return []entry{{line: p.line, warning: "skipped: " + err.Error()}}
	case errors.Is(err, errNoKind) && f.found && filepath.Base(f.path) == "Chart.yaml":
		return nil
	case err != nil:
		return []entry{{line: p.line, err: err}}
	case h.Items != nil && isList(h.Kind):
		entries = f.decodeList(p, h)
	default:
		entries = f.decodeObject(p, h.TypeMeta)
	}
	if p.depth == 0 {
		entries = append(entries, entry{endOf: h.Kind})
	}
	return entries
}

func (f *file) decodeList(list piece, h header) (entries []entry) {
	var items []jsontext.Value
	if list.depth > maxListDepth || json.Unmarshal(h.Items, &items, lax) != nil {
		return []entry{{line: list.line, err: fmt.Errorf("lists are nested more than %d deep", maxListDepth)}}
	}
	for i, text := range items {
		entries = append(entries, f.decode(piece{text: text, line: cmp.Or(list.itemLines[i], list.line), depth: list.depth + 1, list: h.TypeMeta})...)
	}
	return entries
}

func (f *file) decodeObject(p piece, t metav1.TypeMeta) (entries []entry) {
	obj, text := newObject(t), jsontext.Value(p.text)
	if obj == nil {
		if kind := intended(t.APIVersion, t.Kind); kind != "" && kind != t.Kind {
			return []entry{{line: p.line, err: fmt.Errorf("there is no kind %q: write %s", t.Kind, kind)}}
		}
		if f.Lint && bytes.Contains(text, []byte(`"containers":`)) && t.Kind != "CustomResourceDefinition" {
			return []entry{{line: p.line, warning: fmt.Sprintf("skipped %s of %s: it has containers, but is not a known workload", t.Kind, t.APIVersion)}}
		}
		return nil
	}
	if json.Unmarshal(text, obj, lax) != nil {
		obj = newObject(t) // Try again with 3.0 as 3, which is how kubectl sends it.
		if err := cmp.Or(text.Format(lax, jsontext.CanonicalizeRawFloats(true)), json.Unmarshal(text, obj, lax)); err != nil {
			var named struct{ Metadata struct{ Name string } }
			_ = json.Unmarshal(text, &named, lax, json.MatchCaseInsensitiveNames(true)) // The name may be what is wrong.
			return []entry{{line: p.line, err: fmt.Errorf("%s: %w", strings.TrimSpace(t.Kind+" "+named.Metadata.Name), hint.Field(err, "expected"))}}
		}
	}
	if f.Lint {
		if unknown, ok := errors.AsType[*json.SemanticError](json.Unmarshal(text, newObject(t), lax, json.RejectUnknownMembers(true))); ok {
			entries = []entry{{line: p.line, warning: fmt.Sprintf("%s %s: unknown field %s is ignored", t.Kind, obj.GetName(), hint.Path(unknown.JSONPointer))}}
		}
	}
	obj.GetObjectKind().SetGroupVersionKind(t.GroupVersionKind())
	return append(entries, entry{line: p.line, object: obj})
}

// Object is a typed API object, such as a *v1.Pod.
type Object interface {
	metav1.Object
	runtime.Object
}

// scheme holds the kinds that are read, under each group that has served them. Every version is read into today's
// type, because the fields that matter here have kept their names.
var scheme = func() *runtime.Scheme {
	s := runtime.NewScheme()
	for group, types := range map[string][]runtime.Object{
		v1.GroupName:           {&v1.Node{}, &v1.Namespace{}, &v1.Pod{}, &v1.ResourceQuota{}, &v1.LimitRange{}, &v1.ReplicationController{}, &v1.PersistentVolume{}, &v1.PersistentVolumeClaim{}},
		storagev1.GroupName:    {&storagev1.StorageClass{}},
		appsv1.GroupName:       {&appsv1.Deployment{}, &appsv1.ReplicaSet{}, &appsv1.DaemonSet{}, &appsv1.StatefulSet{}},
		"extensions":           {&appsv1.Deployment{}, &appsv1.ReplicaSet{}, &appsv1.DaemonSet{}, &batchv1.Job{}, &networkingv1.NetworkPolicy{}},
		batchv1.GroupName:      {&batchv1.Job{}, &batchv1.CronJob{}},
		schedulingv1.GroupName: {&schedulingv1.PriorityClass{}},
		nodev1.GroupName:       {&nodev1.RuntimeClass{}},
		networkingv1.GroupName: {&networkingv1.NetworkPolicy{}},
		admissionv1.GroupName:  {&admissionv1.MutatingWebhookConfiguration{}},
	} {
		s.AddKnownTypes(asV1(group+"/"), append(types, &v1.List{})...)
		s.AddKnownTypes(asV1(""), types...) // The items of a typed list have no apiVersion, and a bare "v1" is a typing error.
	}
	return s
}()

func asV1(apiVersion string) schema.GroupVersion {
	return schema.GroupVersion{Group: apiVersion[:max(strings.Index(apiVersion, "/"), 0)], Version: "v1"}
}

// newObject returns nil for a kind that is not read.
func newObject(t metav1.TypeMeta) Object {
	empty, _ := scheme.New(asV1(t.APIVersion).WithKind(t.Kind))
	obj, _ := empty.(Object)
	return obj
}

// isList reports whether a kind's items may be objects that are read. A custom resource's "items" are not.
func isList(kind string) bool {
	of, ok := strings.CutSuffix(kind, "List")
	return ok && (of == "" || intended("", of) != "")
}

// intended returns the known kind that equals this one but for letter case, width, spaces or punctuation, or "".
func intended(apiVersion, kind string) string {
	letters := strings.TrimFunc(norm.NFKC.String(kind), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	for known := range scheme.KnownTypes(asV1(apiVersion)) {
		if strings.EqualFold(letters, known) {
			return known
		}
	}
	return ""
}

// parseYAML reads a stray byte, which is most often in a comment in a Windows code page, as U+FFFD.
func parseYAML(text []byte) (roots []*yaml.Node, err error) {
	for dec := yaml.NewDecoder(bytes.NewReader(bytes.ToValidUTF8(text, []byte("\uFFFD")))); ; {
		var doc yaml.Node
		if err := dec.Decode(&doc); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, doc.Content...)
	}
}

func checkYAML(text []byte) error { _, err := parseYAML(text); return err }

// decodeYAML decodes each document or item of a piece by way of JSON, as kubectl does. kubectl's own library gives
// no lines, lets "<<" overwrite the keys above it, and keeps only the last of two objects with no "---" between them.
func (f *file) decodeYAML(p piece) (entries []entry) {
	roots, err := parseYAML(p.text)
	if err != nil {
		line, cause := hint.YAML(p.text, err, checkYAML)
		if p.depth > 0 && strings.Contains(cause, "unknown anchor") {
			cause += " (the items of a list over 1 MiB cannot share anchors)"
		}
		return []entry{{line: p.line - 1 + line, err: errors.New("invalid YAML: " + cause)}}
	}
	if p.depth > 0 && len(roots) == 1 {
		roots = roots[0].Content
	}
	for _, root := range roots {
		c := converter{at: root}
		text, err := json.Marshal(c.value(root, 0), lax, json.Deterministic(true))
		if err = cmp.Or(c.err, err); err != nil {
			return append(entries, entry{line: p.line - 1 + c.at.Line, err: err})
		}
		out := piece{text: text, line: p.line - 1 + root.Line, itemLines: map[int]int{}, depth: p.depth, list: p.list}
		if i := slices.IndexFunc(root.Content, func(n *yaml.Node) bool { return n.Value == "items" }); i%2 == 0 && root.Kind == yaml.MappingNode {
			root = root.Content[i+1]
		}
		for i, item := range root.Content {
			out.itemLines[i] = p.line - 1 + item.Line
		}
		entries = append(entries, f.decode(out)...)
	}
	return entries
}

var (
	// kubectl reads YAML 1.1, which has more booleans. The group holds the true ones.
	oldBoolean = regexp.MustCompile(`^(?:([yY]|[yY]es|YES|[oO]n|ON)|[nN]o?|NO|[oO]ff|OFF)$`)
	// jsonScalar matches the tag and text of a scalar that is not a string in JSON.
	jsonScalar = regexp.MustCompile(`^!!(null|bool|int|float.*\d)`)
)

// converter resolves a document's aliases and merges. The library's own decoding takes quadratic time on a large
// mapping, and refuses a repeated key, ".inf" and a List whose items share an anchor, all of which occur in real files.
type converter struct {
	size int        // with aliases written out
	at   *yaml.Node // where err arose
	err  error
}

func (c *converter) value(n *yaml.Node, depth int) (value any) {
	switch c.size += len(n.Value) + 1; {
	case c.err != nil:
	case depth > maxDepth:
		c.at, c.err = n, fmt.Errorf("nested more than %d deep, or an anchor contains itself", maxDepth)
	case c.size > MaxObjectSize:
		c.at, c.err = n, fmt.Errorf("with its aliases written out, %w", errTooLarge)
	case n.Alias != nil:
		return c.value(n.Alias, depth+1)
	case n.Kind == yaml.MappingNode:
		return c.mapping(n, depth)
	case n.Kind == yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i, item := range n.Content {
			list[i] = c.value(item, depth+1)
		}
		return list
	case n.Style == 0 && n.Tag == "!!str" && oldBoolean.MatchString(n.Value):
		return oldBoolean.FindStringSubmatch(n.Value)[1] != ""
	case jsonScalar.MatchString(n.Tag+n.Value) && n.Decode(&value) == nil:
		return value
	}
	return n.Value
}

// mapping lets the last of a repeated key win, and a mapping's own keys win over those merged in with "<<".
func (c *converter) mapping(n *yaml.Node, depth int) map[string]any {
	members, merged := make(map[string]any, len(n.Content)/2), []any(nil)
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := cmp.Or(pair[0].Alias, pair[0]), c.value(pair[1], depth+1)
		list, isList := value.([]any)
		switch _, repeated := members[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			c.at, c.err = key, errors.New("invalid YAML: a key is not text"+hint.Template)
		case key.Tag == "!!merge" && isList:
			merged = append(list, merged...)
		case key.Tag == "!!merge":
			merged = slices.Insert(merged, 0, value)
		case repeated && depth == 0:
			c.at, c.err = key, fmt.Errorf(`%q is already set: is a "---" missing between two objects?`, key.Value)
		default:
			members[key.Value], c.size = value, c.size+len(key.Value)
		}
	}
	for _, source := range merged {
		if more, ok := source.(map[string]any); ok {
			maps.Copy(more, members)
			members = more
		} else if c.err == nil {
			c.at, c.err = n, errors.New(`invalid YAML: "<<" takes a mapping or a list of them`)
		}
	}
	return members
}
