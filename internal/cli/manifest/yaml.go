package manifest

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"regexp"
)

// batchSize is how much YAML makes a piece, once a file has proved large.
const batchSize = 64 << 10

var (
	itemsLine = regexp.MustCompile(`^["']?items["']?\s*:\s*(#.*)?$`)
	kindLine  = regexp.MustCompile(`^["']?kind["']?\s*:\s*["']?(\w+)`)
)

// yamlSplitter cuts YAML by its lines, because the YAML library reads a whole
// document at once and a dump is one document. It cuts between documents and,
// in a large document only, between the entries of a top-level "items". A
// small list stays whole, so its items may share anchors.
type yamlSplitter struct {
	emit func(piece) error
	line int
	// text holds the lines not yet emitted, from line start on.
	text  []byte
	start int
	doc   yamlDocument
}

// yamlDocument is what the splitter knows of the current document.
type yamlDocument struct {
	// started is set by its first line of content, which gives indent.
	started bool
	indent  int
	kind    string
	// inItems is set from the "items:" line to the next top-level key.
	inItems bool
	// itemsAt and itemsLine place the first entry in text, and itemIndent is
	// the column of its dash. itemsLine is 0 before the first entry.
	itemsAt, itemsLine, itemIndent int
	// cut is set once items have been emitted apart from the document.
	cut bool
}

func splitYAML(in *bufio.Reader, emit func(piece) error) error {
	s := yamlSplitter{emit: emit, start: 1}
	var long []byte
	for {
		line, err := in.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) || len(long) > 0 {
			long = append(long, line...)
			line = long
		}
		if len(s.text)+len(line) > MaxObjectSize {
			return atLine(max(s.start, s.doc.itemsLine), errTooLarge)
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		long = nil
		s.line++
		// Files that were joined keep their byte order marks.
		if err := s.add(bytes.TrimPrefix(line, bom)); err != nil {
			return err
		}
		if err != nil {
			return s.endDocument()
		}
	}
}

func (s *yamlSplitter) add(line []byte) error {
	content := bytes.TrimLeft(line, " ")
	indent := len(line) - len(content)
	content = bytes.TrimSpace(content)
	var err error
	switch {
	case len(content) == 0 || content[0] == '#':
	case hasToken(line, "%YAML"): // The library refuses version 1.2.
		line = []byte{'\n'}
	case hasToken(line, "---"):
		if s.doc.started {
			err = s.endDocument()
		}
	case hasToken(line, "..."):
		err, line = s.endDocument(), []byte{'\n'}
	default:
		err = s.content(content, indent)
	}
	s.text = append(s.text, line...)
	return err
}

func (s *yamlSplitter) content(content []byte, indent int) error {
	d := &s.doc
	if !d.started {
		d.started, d.indent = true, indent
	}
	if d.inItems {
		entry := hasToken(content, "-")
		switch {
		case d.itemsLine == 0 && entry:
			d.itemsAt, d.itemsLine, d.itemIndent = len(s.text), s.line, indent
			return nil
		case d.itemsLine == 0:
			d.inItems = false
		case entry && indent == d.itemIndent:
			if size := len(s.text) - d.itemsAt; size > smallSize || d.cut && size > batchSize {
				return s.cutItems()
			}
			return nil
		case indent > d.indent:
			return nil
		default:
			if err := s.endItems(); err != nil {
				return err
			}
		}
	}
	if indent == d.indent {
		if match := kindLine.FindSubmatch(content); match != nil {
			d.kind = string(match[1])
		} else if itemsLine.Match(content) {
			d.inItems, d.itemsLine = true, 0
		}
	}
	return nil
}

func (s *yamlSplitter) cutItems() error {
	d := &s.doc
	p := piece{text: bytes.Clone(s.text[d.itemsAt:]), line: d.itemsLine, yaml: true, item: true, listKind: d.kind}
	s.text, d.itemsLine, d.cut = s.text[:d.itemsAt], s.line, true
	return s.emit(p)
}

func (s *yamlSplitter) endItems() error {
	wasIn := s.doc.inItems
	s.doc.inItems = false
	if wasIn && s.doc.cut && s.doc.itemsLine > 0 {
		return s.cutItems()
	}
	return nil
}

func (s *yamlSplitter) endDocument() error {
	if err := s.endItems(); err != nil {
		return err
	}
	p := piece{text: s.text, line: s.start, yaml: true}
	s.text, s.start, s.doc = nil, s.line, yamlDocument{}
	return s.emit(p)
}

// hasToken reports whether line starts with token, followed by a space or nothing.
func hasToken(line []byte, token string) bool {
	rest, ok := bytes.CutPrefix(line, []byte(token))
	return ok && (len(rest) == 0 || rest[0] == ' ' || rest[0] == '\t' || rest[0] == '\r' || rest[0] == '\n')
}
