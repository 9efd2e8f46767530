package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"go.yaml.in/yaml/v3"

	"github.com/spillway-k8s/spillway/internal/jsonpatch/hint"
)

// parseYAML reads a stray byte, which is most often in a comment in a Windows code page, as U+FFFD.
func parseYAML(text []byte) (roots []*yaml.Node, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(bytes.ToValidUTF8(text, []byte("\uFFFD"))))
	for {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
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
		return f.salvageYAML(p, p.line-1+line, errors.New("invalid YAML: "+cause))
	}
	if p.depth > 0 && len(roots) == 1 {
		roots = roots[0].Content
	}
	for _, root := range roots {
		c := converter{at: root}
		text, err := json.Marshal(c.value(root, 0), lax, json.Deterministic(true))
		if c.err != nil || err != nil {
			return f.salvageYAML(p, p.line-1+c.at.Line, cmp.Or(c.err, err))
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
	c.size += len(n.Value) + 1
	switch {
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
		_, repeated := members[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			c.at, c.err = key, errors.New("invalid YAML: a key is not text"+hint.Template)
		case key.Tag == "!!merge" && isList:
			merged = append(list, merged...)
		case key.Tag == "!!merge":
			merged = slices.Insert(merged, 0, value)
		case repeated && depth == 0:
			c.at, c.err = key, fmt.Errorf(`%q is already set: is a "---" missing between two objects?`, key.Value)
		default:
			members[key.Value] = value
			c.size += len(key.Value)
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
