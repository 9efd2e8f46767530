package manifest

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/spillway-k8s/spillway/internal/jsonpatch/hint"
)

// parseYAML reads a stray byte, which is most often in a comment in a Windows code page, as U+FFFD.
func parseYAML(text []byte) (roots []*yaml.Node, err error) {
	if !utf8.Valid(text) { // This check is much faster than the repair.
		text = bytes.ToValidUTF8(text, []byte("\uFFFD"))
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return roots, err
		}
		roots = append(roots, doc.Content...)
	}
}

func checkYAML(text []byte) error { _, err := parseYAML(text); return err }

func lacksAnchor(cause string) bool { return strings.Contains(cause, "unknown anchor") }

// decodeYAML decodes each document or item of a piece by way of JSON, as kubectl does. kubectl's own library gives
// no lines, lets "<<" overwrite the keys above it, and keeps only the last of two objects with no "---" between them.
func (f *file) decodeYAML(p piece) []entry {
	roots, err := parseYAML(p.text)
	if err != nil {
		line, cause := hint.YAML(p.text, err, checkYAML)
		if p.depth > 0 && lacksAnchor(cause) {
			cause += " (the items of a list over 1 MiB cannot share anchors)"
		}
		return f.salvageYAML(p, p.line-1+line, errors.New("invalid YAML: "+cause))
	}
	if p.depth > 0 && len(roots) == 1 {
		roots = roots[0].Content
	}
	if excess := aliasExcess(p.text, roots); excess > 0 {
		return []entry{{line: p.line, aliased: &aliased{excess, func() []entry { return f.decodeNodes(p, roots) }}}}
	}
	return f.decodeNodes(p, roots)
}

func (f *file) decodeNodes(p piece, roots []*yaml.Node) (entries []entry) {
	var c converter
	for _, root := range roots {
		text := c.value(make([]byte, 0, len(p.text)/len(roots)), root, 0)
		if c.err != nil {
			return f.salvageYAML(p, p.line-1+c.at.Line, c.err)
		}
		converted := piece{text: text, line: p.line - 1 + root.Line, itemLines: map[int]int{}, depth: p.depth, list: p.list}
		for i, item := range itemsOf(root) {
			converted.itemLines[i] = p.line - 1 + item.Line
		}
		entries = append(entries, f.decode(converted)...)
	}
	return entries
}

// itemsOf returns the items of a list or of a bare sequence.
func itemsOf(root *yaml.Node) []*yaml.Node {
	if root.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(root.Content, 2) {
			if pair[0].Value == "items" {
				return pair[1].Content
			}
		}
	}
	return root.Content
}
