package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/goccy/go-json/jsontext"
	json "github.com/goccy/go-json/v2"
	"go.yaml.in/yaml/v3"

	"github.com/spillway-k8s/spillway/internal/jsonpatch/hint"
)

// converter writes parsed YAML as JSON, with its aliases and merges resolved. The library's own decoding takes
// quadratic time on a large mapping, and refuses a repeated key, ".inf" and a List whose items share an anchor, all of
// which occur in real files.
type converter struct {
	// members is a stack, with those of each mapping that is being written.
	members []member
	at      *yaml.Node // where err arose
	err     error
}

type member struct {
	key   string
	value *yaml.Node
	depth int
}

func (c *converter) fail(at *yaml.Node, err error) {
	if c.err == nil {
		c.at, c.err = at, err
	}
}

// enter reports whether the work can go on with a node.
func (c *converter) enter(n *yaml.Node, depth int) bool {
	if depth > maxDepth {
		c.fail(n, errTooDeep)
	}
	return c.err == nil
}

// value appends a node to out.
func (c *converter) value(out []byte, n *yaml.Node, depth int) []byte {
	switch {
	case !c.enter(n, depth):
		return out
	case n.Alias != nil:
		return c.value(out, n.Alias, depth+1)
	case n.Kind == yaml.MappingNode:
		return c.mapping(out, n, depth)
	case n.Kind == yaml.SequenceNode:
		out = append(out, '[')
		for i, item := range n.Content {
			if i > 0 {
				out = append(out, ',')
			}
			out = c.value(out, item, depth+1)
		}
		return append(out, ']')
	}
	return appendScalar(out, n)
}

// mapping writes the keys in order, and of a repeated one the last.
func (c *converter) mapping(out []byte, n *yaml.Node, depth int) []byte {
	start := len(c.members)
	c.pushMembers(n, depth)
	members := c.members[start:]
	slices.SortStableFunc(members, func(a, b member) int { return strings.Compare(a.key, b.key) })
	out = append(out, '{')
	for i, m := range members {
		last := i == len(members)-1
		if !last && members[i+1].key == m.key {
			continue
		}
		out = c.value(append(appendText(out, m.key), ':'), m.value, m.depth)
		if !last {
			out = append(out, ',')
		}
	}
	c.members = c.members[:start]
	return append(out, '}')
}

// pushMembers puts last those that win: a mapping's own keys over those merged in with "<<".
func (c *converter) pushMembers(n *yaml.Node, depth int) {
	if depth == 0 {
		c.refuseRepeats(n)
	}
	for i := 0; i < len(n.Content); i += 2 {
		if resolved(n.Content[i]).Tag == "!!merge" {
			c.pushMerged(n, resolved(n.Content[i+1]), depth+1)
		}
	}
	for i := 0; i < len(n.Content); i += 2 {
		if key := resolved(n.Content[i]); key.Kind != yaml.ScalarNode {
			c.fail(key, errors.New("invalid YAML: a key is not text"+hint.Template))
		} else if key.Tag != "!!merge" {
			c.members = append(c.members, member{key.Value, n.Content[i+1], depth + 1})
		}
	}
}

// pushMerged takes the value of a "<<". In a list of mappings, the first wins.
func (c *converter) pushMerged(into, value *yaml.Node, depth int) {
	sources := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		sources = value.Content
	}
	for _, source := range slices.Backward(sources) {
		if resolved(source).Kind != yaml.MappingNode {
			c.fail(into, errors.New(`invalid YAML: "<<" takes a mapping or a list of them`))
		} else if c.enter(source, depth) {
			c.pushMembers(resolved(source), depth)
		}
	}
}

func (c *converter) refuseRepeats(root *yaml.Node) {
	seen := map[string]bool{}
	for pair := range slices.Chunk(root.Content, 2) {
		key := resolved(pair[0])
		if key.Kind != yaml.ScalarNode || key.Tag == "!!merge" {
			continue
		}
		if seen[key.Value] {
			c.fail(key, fmt.Errorf(`%q is already set: is a "---" missing between two objects?`, key.Value))
			return
		}
		seen[key.Value] = true
	}
}

func resolved(n *yaml.Node) *yaml.Node { return cmp.Or(n.Alias, n) }

// jsonScalar matches the tag and text of a scalar that is not a string in JSON.
var jsonScalar = regexp.MustCompile(`^!!(null|bool|int|float.*\d)`)

func appendScalar(out []byte, n *yaml.Node) []byte {
	switch {
	case n.Tag == "!!str" && n.Style == 0:
		return appendPlain(out, n.Value)
	case isSameInJSON(n):
		return append(out, n.Value...)
	case n.Tag != "!!str" && jsonScalar.MatchString(n.Tag+n.Value):
		var value any
		decodeErr := n.Decode(&value)
		text, err := json.Marshal(value)
		if decodeErr == nil && err == nil {
			return append(out, text...)
		}
	}
	return appendText(out, n.Value)
}

// appendPlain takes text with no quotes. kubectl reads YAML 1.1, which has more booleans.
func appendPlain(out []byte, text string) []byte {
	switch text {
	case "y", "Y", "yes", "Yes", "YES", "on", "On", "ON":
		return append(out, "true"...)
	case "n", "N", "no", "No", "NO", "off", "Off", "OFF":
		return append(out, "false"...)
	}
	return appendText(out, text)
}

// isSameInJSON spares most scalars the library's decoding, which is slow.
func isSameInJSON(n *yaml.Node) bool {
	switch n.Tag {
	case "!!null":
		return n.Value == "null"
	case "!!bool":
		return n.Value == "true" || n.Value == "false"
	case "!!int":
		number, err := strconv.Atoi(n.Value)
		return err == nil && strconv.Itoa(number) == n.Value
	}
	return false
}

func appendText(out []byte, text string) []byte {
	out, _ = jsontext.AppendQuote(out, text) // It writes invalid UTF-8 as U+FFFD.
	return out
}
