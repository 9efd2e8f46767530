package manifest

import (
	"bytes"
	"fmt"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// Aliases can make a few lines of YAML stand for gigabytes, so they are measured before any is written out.

const (
	// maxAliased bounds what aliases add to all the files that are read together. What a document adds up to
	// freeGrowth times its own size is left out, so that a large input may have aliases throughout.
	maxAliased, freeGrowth = 16 << 20, 10
	// A value counts for valueSize more than its text. Even an empty mapping becomes a struct.
	valueSize, mappingSize = 10, 100
)

var errAliases = fmt.Errorf("aliases add more than the limit of %d MiB to the input, or an anchor contains itself",
	maxAliased>>20)

// aliased is YAML that waits for its turn to be counted against maxAliased, so that a refusal is the same in each run.
type aliased struct {
	excess int
	decode func() []entry
}

func (r *Reader) countAliased(excess int) error {
	r.aliased += excess
	if r.aliased > maxAliased {
		return errAliases
	}
	return nil
}

// measuredDisk holds kustomize, which writes out every alias, to the same limit.
type measuredDisk struct {
	filesys.FileSystem
	reader *Reader
	// refusal is kept because kustomize buries it in its own errors.
	refusal error
}

func (d *measuredDisk) ReadFile(path string) ([]byte, error) {
	text, err := d.FileSystem.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// What cannot be parsed is left to kustomize: it may be a ConfigMap's data. The documents before it still count.
	roots, _ := parseYAML(text)
	if err := d.reader.countAliased(aliasExcess(text, roots)); err != nil && d.refusal == nil {
		d.refusal = fmt.Errorf("%s: %w", path, err)
	}
	return text, d.refusal
}

// aliasExcess returns what the parsed text counts against maxAliased.
func aliasExcess(text []byte, roots []*yaml.Node) int {
	if bytes.IndexByte(text, '*') < 0 {
		return 0
	}
	m, expanded := measurer{anchors: map[*yaml.Node]int{}}, 0
	for _, root := range roots {
		expanded = min(expanded+m.expanded(root), endless)
	}
	return max(expanded-m.written-min(freeGrowth*m.written, maxAliased), 0)
}

// endless is beyond every limit, and can be doubled on any platform.
const endless = 1<<30 - 1

type measurer struct {
	// written is the size of the nodes so far, with no alias written out.
	written int
	anchors map[*yaml.Node]int
}

// expanded returns a node's size with its aliases written out. An anchor comes before its aliases.
func (m *measurer) expanded(n *yaml.Node) int {
	if n.Alias != nil {
		if size, complete := m.anchors[n.Alias]; complete {
			return size
		}
		return endless
	}
	size := len(n.Value) + valueSize
	if n.Kind == yaml.MappingNode {
		size = mappingSize
	}
	m.written += size
	for _, child := range n.Content {
		size = min(size+m.expanded(child), endless)
	}
	if n.Anchor != "" {
		m.anchors[n] = size
	}
	return size
}
