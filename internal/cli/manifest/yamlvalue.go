package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/spillway-k8s/spillway/internal/jsonpatch/hint"
)

const maxDepth = 1000

var yamlErrorLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

func parseYAML(text []byte) ([]*yaml.Node, error) {
	if !utf8.Valid(text) { // Most often a comment in a Windows code page.
		text = bytes.ToValidUTF8(text, []byte("\uFFFD"))
	}
	var roots []*yaml.Node
	for dec := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc yaml.Node
		if err := dec.Decode(&doc); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, doc.Content...)
	}
}

func isYAML(text []byte) bool {
	_, err := parseYAML(text)
	return err == nil
}

// yamlValues turns a piece's documents, or its items, into JSON.
func yamlValues(p piece) ([]value, error) {
	roots, err := parseYAML(p.text)
	if err != nil {
		return nil, placeYAMLError(p, err)
	}
	if p.item && len(roots) == 1 {
		roots = roots[0].Content
	}
	values := make([]value, 0, len(roots))
	for _, root := range roots {
		c := converter{offset: p.line - 1}
		if err := c.node(root, 0); err != nil {
			return nil, err
		}
		values = append(values, value{json: c.out, line: c.offset + root.Line, lineOf: func(at jsontext.Pointer) int {
			return p.line - 1 + find(root, at).Line
		}})
	}
	return values, nil
}

// placeYAMLError finds the line at fault. The library names the line where the
// enclosing block began, or none, so search on from there for the shortest
// run of lines that fails in the same way.
func placeYAMLError(p piece, err error) error {
	match := yamlErrorLine.FindStringSubmatch(err.Error())
	if match == nil {
		return atLine(p.line, err)
	}
	cause := strings.TrimPrefix(err.Error(), match[0])
	lines := bytes.SplitAfter(p.text, []byte{'\n'})
	named, _ := strconv.Atoi(match[1]) // 0 if it names none.
	low, high := min(max(named, 1), len(lines)), len(lines)
	for low < high {
		middle := (low + high) / 2
		if _, again := parseYAML(bytes.Join(lines[:middle], nil)); again != nil && again.Error() == err.Error() {
			high = middle
		} else {
			low = middle + 1
		}
	}
	switch slip := hint.YAML(bytes.Join(lines[max(low-2, 0):low], nil)); {
	case bytes.Contains(lines[low-1], []byte("{{")):
		cause += " (" + renderFirst + ")"
	case slip != "":
		cause += slip
	case bytes.HasPrefix(bytes.TrimSpace(p.text), []byte("//")):
		cause += ` (neither JSON nor YAML has "//" comments)`
	case p.item && strings.Contains(cause, "unknown anchor"):
		cause += fmt.Sprintf(" (the items of a list over %d MiB cannot share anchors)", smallSize>>20)
	}
	return atLine(p.line-1+low, errors.New("invalid YAML: "+cause))
}

const renderFirst = "if this is a template, render it first"

// converter writes a YAML node as the JSON that kubectl would send.
type converter struct {
	out []byte
	// offset is added to a node's line to give the file's.
	offset int
	// steps counts the nodes visited, which aliases can multiply.
	steps int
}

func (c *converter) fail(n *yaml.Node, format string, args ...any) error {
	return atLine(c.offset+n.Line, fmt.Errorf(format, args...))
}

func (c *converter) step(n *yaml.Node, depth int) error {
	if c.steps++; depth > maxDepth {
		return c.fail(n, "nested more than %d deep, or an anchor contains itself", maxDepth)
	}
	if len(c.out) > MaxObjectSize || c.steps > MaxObjectSize {
		return c.fail(n, "with its aliases written out, %w", errTooLarge)
	}
	return nil
}

func (c *converter) node(n *yaml.Node, depth int) error {
	if err := c.step(n, depth); err != nil {
		return err
	}
	switch n = target(n); n.Kind {
	case yaml.MappingNode:
		return c.mapping(n, depth)
	case yaml.SequenceNode:
		c.out = append(c.out, '[')
		for i, child := range n.Content {
			if i > 0 {
				c.out = append(c.out, ',')
			}
			if err := c.node(child, depth+1); err != nil {
				return err
			}
		}
		c.out = append(c.out, ']')
		return nil
	default:
		return c.scalar(n)
	}
}

func (c *converter) mapping(n *yaml.Node, depth int) error {
	c.out = append(c.out, '{')
	if err := c.members(n, depth, make(map[string]*yaml.Node, len(n.Content)/2), false); err != nil {
		return err
	}
	c.out = append(c.out, '}')
	return nil
}

// members writes the keys that are not in seen. Of a repeated key the last
// wins, and a mapping's own keys win over those merged in with "<<".
func (c *converter) members(n *yaml.Node, depth int, seen map[string]*yaml.Node, merged bool) error {
	var sources []*yaml.Node
	for i := len(n.Content) - 2; i >= 0; i -= 2 {
		key, val := target(n.Content[i]), target(n.Content[i+1])
		c.steps++
		switch later := seen[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			return c.fail(key, "invalid YAML: a key is not text (%s)", renderFirst)
		case key.Tag == "!!merge" && val.Kind == yaml.SequenceNode:
			sources = append(sources, val.Content...)
		case key.Tag == "!!merge":
			sources = append(sources, val)
		case later == nil:
			seen[key.Value] = key
		case depth == 0 && !merged:
			// Letting the last win here would silently drop a whole object.
			return c.fail(later, `%q is already set on line %d: is a "---" missing between two objects?`, key.Value, c.offset+key.Line)
		}
	}
	for i := 0; i < len(n.Content); i += 2 {
		key := target(n.Content[i])
		if seen[key.Value] != key {
			continue
		}
		seen[key.Value] = n // Written: no key equals this, should n be merged in again.
		if c.out[len(c.out)-1] != '{' {
			c.out = append(c.out, ',')
		}
		c.out = append(appendString(c.out, key.Value), ':')
		if err := c.node(n.Content[i+1], depth+1); err != nil {
			return err
		}
	}
	for _, source := range sources {
		if err := c.step(source, depth); err != nil {
			return err
		}
		if target(source).Kind != yaml.MappingNode {
			return c.fail(source, `invalid YAML: "<<" takes a mapping or a list of them`)
		}
		if err := c.members(target(source), depth+1, seen, true); err != nil {
			return err
		}
	}
	return nil
}

func (c *converter) scalar(n *yaml.Node) error {
	tag := n.ShortTag()
	if n.Style == 0 { // kubectl reads YAML 1.1, which has more booleans.
		switch n.Value {
		case "y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "n", "N", "no", "No", "NO", "off", "Off", "OFF":
			tag = "!!bool"
		}
	}
	var err error
	switch tag {
	case "!!null":
		c.out = append(c.out, "null"...)
	case "!!bool":
		var b bool
		err = n.Decode(&b)
		c.out = strconv.AppendBool(c.out, b)
	case "!!int", "!!float":
		if i, notInt := strconv.ParseInt(strings.ReplaceAll(n.Value, "_", ""), 0, 64); notInt == nil {
			c.out = strconv.AppendInt(c.out, i, 10)
			break
		}
		var f float64
		if err = n.Decode(&f); math.IsInf(f, 0) || math.IsNaN(f) {
			c.out = appendString(c.out, n.Value)
			break
		}
		c.out = strconv.AppendFloat(c.out, f, 'f', -1, 64)
	default:
		c.out = appendString(c.out, n.Value)
	}
	if err != nil {
		return c.fail(n, "invalid YAML: %q is not a %s", n.Value, strings.TrimPrefix(tag, "!!"))
	}
	return nil
}

func target(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// find returns the key or entry that a pointer names, or the nearest above it.
func find(n *yaml.Node, at jsontext.Pointer) *yaml.Node {
	place := n
	for token := range at.Tokens() {
		parent := target(n)
		n = nil
		if i, err := strconv.Atoi(token); parent.Kind == yaml.SequenceNode && err == nil && i < len(parent.Content) {
			place, n = parent.Content[i], parent.Content[i]
		}
		for i := 0; parent.Kind == yaml.MappingNode && i < len(parent.Content); i += 2 {
			if parent.Content[i].Value == token {
				place, n = parent.Content[i], parent.Content[i+1]
			}
		}
		if n == nil {
			break
		}
	}
	return place
}
