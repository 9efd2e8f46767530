package manifest

import (
	"bytes"
	"math"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file judges text that cannot be parsed, such as a redacted support bundle's. It errs towards an error: only
// what is plainly not needed is passed over.

// typeKey matches a kind or an apiVersion and its value, in YAML or JSON. "metadata" shows that the text is an object.
var typeKey = regexp.MustCompile(`(?:^|[\s{,\[])["']?(kind|apiVersion|metadata)["']?\s*:[\s\x{a0}]*["']?([\w./-]*)`)

// outermost returns the values of a key on the least indented lines that have it, and that indentation. Deeper ones
// are references to other objects. A plain List says nothing of its items.
func outermost(text []byte, key string) (values []string, indent int) {
	indent = math.MaxInt
	for line := range bytes.Lines(text) {
		at := len(line) - len(bytes.TrimLeft(line, " \t-"))
		if at > indent || !bytes.Contains(line, []byte(key)) {
			continue
		}
		for _, match := range typeKey.FindAllSubmatch(line, -1) {
			if string(match[1]) == key && string(match[2]) != "List" {
				if at < indent {
					values, indent = nil, at
				}
				values = append(values, string(match[2]))
			}
		}
	}
	return values, indent
}

// mayNeed reports whether broken text may hold an object that is read. listKind is that of the list around it, if any.
func (r *Reader) mayNeed(text []byte, listKind string) bool {
	kinds, kindIndent := outermost(text, "kind")
	versions, versionIndent := outermost(text, "apiVersion")
	_, metadataIndent := outermost(text, "metadata")
	onlyReferences := kindIndent > metadataIndent && !bytes.Contains(text, []byte("List"))
	if len(kinds) == 0 || onlyReferences {
		itemKind := strings.TrimSuffix(listKind, "List")
		if itemKind != "" {
			return r.reads(metav1.TypeMeta{Kind: itemKind}, text)
		}
		return min(versionIndent, metadataIndent) < math.MaxInt
	}
	if versionIndent != kindIndent || len(versions) != len(kinds) {
		versions = make([]string, len(kinds))
	}
	for i, kind := range kinds {
		t := metav1.TypeMeta{APIVersion: versions[i], Kind: intendedKind(versions[i], strings.TrimSuffix(kind, "List"))}
		if kind == "" || r.reads(t, text) {
			return true
		}
	}
	return false
}

// salvageYAML returns what can be made of a piece that has an error. The items of a list are each judged alone.
func (f *file) salvageYAML(p piece, line int, err error) (entries []entry) {
	items, rest := splitItems(p)
	if p.salvaged || len(items) == 0 {
		listKind := p.list.Kind
		if p.depth > 0 && listKind == "" { // its kind is yet to come
			listKind = "PodList"
		}
		return skipUnless(f.mayNeed(p.text, listKind), line, err)
	}
	for _, part := range append(items, rest) {
		part.salvaged = true
		if p.depth == 0 && rest.text == nil { // a bare sequence
			part.list.Kind = "List"
		}
		entries = append(entries, f.decode(part)...)
	}
	// Cutting the list up has parted aliases from their anchors, which is no fault of the file's.
	if slices.ContainsFunc(entries, func(e entry) bool { return e.err != nil && lacksAnchor(e.err.Error()) }) {
		return skipUnless(true, line, err)
	}
	return entries
}

// splitItems cuts a piece of YAML into each of its items, and the rest.
func splitItems(p piece) (items []piece, rest piece) {
	s := newYAMLSplitter(p.line, func(item piece) { items = append(items, item.clone()) })
	s.eachItem, s.items.list = true, p.list
	n := p.line
	for text := range bytes.Lines(p.text) {
		s.add(bytes.TrimSuffix(text, []byte{'\n'}), n)
		n++
	}
	s.endItems()
	return items, s.doc
}
