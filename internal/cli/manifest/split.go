package manifest

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-json/jsontext"
	json "github.com/goccy/go-json/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/jsonpatch/hint"
)

var (
	markerLine    = regexp.MustCompile(`^(---|\.\.\.|%YAML \S+)(\s|$)`) // The library refuses "%YAML 1.2".
	itemsLine     = regexp.MustCompile(`^["']?items["']?\s*:\s*(#.*)?$`)
	documentStart = regexp.MustCompile(`^[}\]]?[{[]`)
	// textThenJSON is such as kubectl's warnings before its output. A line that ends in a comma or a bracket may be
	// YAML's flow style.
	textThenJSON = regexp.MustCompile(`^(\pL.*[^,[\s]\s*\n)+\{\s*"`)
	kindLine     = regexp.MustCompile(`^["']?kind["']?\s*:\s*["']?(\w+)`)
)

// startsJSON reports whether the file with this head is to be cut as JSON.
func startsJSON(head []byte) bool {
	start := bytes.TrimSpace(head)
	if textThenJSON.Match(start) {
		return true
	}
	// YAML's flow style starts as JSON does, and so does JSON with "---" lines.
	return bytes.IndexAny(start, "{[") == 0 && (len(head) >= smallSize || isJSON(head) || checkYAML(head) != nil)
}

// yamlSplitter cuts one document by its lines, because the YAML libraries read a whole document at once and a dump
// is one document. It cuts between the entries of a large top-level "items". Those of a small one may share anchors.
type yamlSplitter struct {
	emit func(piece)
	// doc and items hold the lines not yet emitted. items.line is 0 outside the entries of "items".
	doc, items piece
	// indent is the column of the document's keys once it has started, and dashIndent that of the entries.
	indent, dashIndent int
	started            bool
	// expectItems is set after the line "items:". cutting is set once the entries are emitted apart from doc.
	expectItems, cutting bool
	// eachItem cuts between all entries, also those of a bare sequence.
	eachItem bool
}

func newYAMLSplitter(line int, emit func(piece)) *yamlSplitter {
	return &yamlSplitter{emit: emit, doc: piece{line: line, yaml: true}}
}

func splitYAML(in io.Reader, emit func(piece)) error {
	s := newYAMLSplitter(1, emit)
	lines := bufio.NewScanner(in)
	lines.Buffer(make([]byte, batchSize), MaxObjectSize)
	for n := 1; s.size() <= MaxObjectSize && lines.Scan(); n++ {
		line := bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF")) // Files that were joined keep their byte order marks.
		if marker := findMarker(line); marker != nil {
			s.endItems()
			emit(s.doc)
			s, line = newYAMLSplitter(n, emit), line[len(marker):]
		}
		s.add(line, n)
	}
	if s.size() > MaxObjectSize || errors.Is(lines.Err(), bufio.ErrTooLong) {
		return atLine(max(s.doc.line, s.items.line), errTooLarge)
	} else if lines.Err() == nil {
		s.endItems()
		emit(s.doc)
	}
	return lines.Err()
}

// findMarker spares the regular expression the indented lines, which are nearly all.
func findMarker(line []byte) []byte {
	if len(line) == 0 || line[0] == ' ' {
		return nil
	}
	return markerLine.Find(line)
}

func (s *yamlSplitter) size() int { return len(s.doc.text) + len(s.items.text) }

func (s *yamlSplitter) add(line []byte, n int) {
	content := bytes.TrimSpace(line)
	if len(content) > 0 && content[0] != '#' {
		s.trackItems(content, len(line)-len(bytes.TrimLeft(line, " ")), n)
	}
	to := &s.doc
	if s.items.line > 0 {
		to = &s.items
	}
	to.text = append(append(to.text, line...), '\n')
}

// trackItems starts, cuts or ends the entries of "items" before line n.
func (s *yamlSplitter) trackItems(content []byte, indent, n int) {
	if !s.started {
		s.started, s.indent = true, indent
		s.expectItems, s.cutting = s.eachItem, s.eachItem
	}
	isEntry := content[0] == '-' && (len(content) == 1 || content[1] == ' ' || content[1] == '\t')
	switch {
	case isEntry && s.expectItems:
		s.items.line, s.dashIndent = n, indent
	case isEntry && indent == s.dashIndent && s.items.line > 0:
		size := len(s.items.text)
		if s.eachItem || size > smallSize || s.cutting && size > batchSize {
			s.cutting = true
			s.endItems()
			s.items.line = n
		}
	case indent <= s.indent:
		s.endItems()
		if match := kindLine.FindSubmatch(content); match != nil {
			s.items.list.Kind = string(match[1])
		}
	}
	s.expectItems = indent == s.indent && itemsLine.Match(content)
}

func (s *yamlSplitter) endItems() {
	if s.cutting && s.items.line > 0 {
		s.emit(piece{text: s.items.text, yaml: true, line: s.items.line, depth: 1, list: s.items.list})
	} else {
		s.doc.text = append(s.doc.text, s.items.text...)
	}
	s.items.text, s.items.line = s.items.text[:0], 0
}

// jsonSplitter cuts a stream of JSON values into objects and list items.
type jsonSplitter struct {
	*jsontext.Decoder
	in   *bufio.Reader
	emit func(piece)
	// size counts the bytes read since the current object began, and newlines those of the whole stream.
	size, newlines int
	// outline has what the current document has said of its kind so far, in case it turns out to be broken.
	outline []byte
}

func isJSON(text []byte) bool {
	broken := false
	err := splitJSON(bytes.NewReader(text), func(p piece) { broken = broken || p.syntaxErr != nil })
	return err == nil && !broken
}

// splitJSON emits a broken document as a piece too, and goes on with the next line that starts one.
func splitJSON(from io.Reader, emit func(piece)) error {
	s := &jsonSplitter{in: bufio.NewReader(from), emit: emit}
	s.Decoder = jsontext.NewDecoder(s, lax)
	for {
		err := s.document()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			continue
		}
		if err := s.skipBroken(err); err != nil {
			return err
		}
	}
}

// Read feeds the Decoder.
func (s *jsonSplitter) Read(b []byte) (int, error) {
	if s.size > MaxObjectSize {
		return 0, errTooLarge
	}
	n, err := s.in.Read(b[:min(len(b), 64<<10)]) // Small portions keep line cheap.
	s.size += n
	s.newlines += countLines(b[:n])
	return n, err
}

// skipBroken emits the document that ended in cause, and starts again after it. It fails if reading cannot go on.
func (s *jsonSplitter) skipBroken(cause error) error {
	broken, unread := piece{line: s.line(), syntaxErr: cause}, s.UnreadBuffer()
	syntax, isSyntax := errors.AsType[*jsontext.SyntacticError](cause)
	switch {
	case errors.Is(cause, errTooLarge):
		return atLine(s.line(), errTooLarge)
	case errors.Is(cause, io.ErrUnexpectedEOF):
		broken.line = 1 + s.newlines
		broken.syntaxErr = errors.New("the JSON ends before it is complete: the file is cut short")
	case isSyntax && strings.Count(string(syntax.JSONPointer), "/") > maxDepth:
		broken.syntaxErr = errTooDeep
	case isSyntax:
		offset := min(max(int(syntax.ByteOffset-s.InputOffset()), 0), len(unread))
		broken.line += countLines(unread[:offset])
		broken.syntaxErr = fmt.Errorf("invalid JSON in %s: %w", cmp.Or(hint.Path(syntax.JSONPointer), "the file"), syntax.Err)
	case !errors.Is(cause, errNotObject):
		return atLine(s.line(), cause)
	}
	s.in = bufio.NewReader(io.MultiReader(bytes.NewReader(unread), s.in))
	rest, err := restOfDocument(s.in)
	if err != nil {
		return atLine(broken.line, broken.syntaxErr)
	}
	s.newlines = s.line() - 1 + countLines(rest)
	s.Decoder = jsontext.NewDecoder(s, lax)
	broken.text = slices.Concat(s.outline, rest)
	s.emit(broken)
	return nil
}

// restOfDocument reads some text, and then up to the next document: one that starts a line, or follows a bracket that
// does.
func restOfDocument(in *bufio.Reader) (rest []byte, _ error) {
	for blank := true; len(rest) <= MaxObjectSize; {
		next, _ := in.Peek(2)
		start := documentStart.Find(next)
		if start != nil && !blank && rest[len(rest)-1] == '\n' {
			_, err := in.Discard(len(start) - 1)
			return rest, err
		}
		line, err := in.ReadSlice('\n')
		rest = append(rest, line...)
		blank = blank && len(bytes.TrimSpace(line)) == 0
		if errors.Is(err, io.EOF) {
			return rest, nil
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return nil, err
		}
	}
	return nil, errTooLarge
}

// line is the line on which the last token ended.
func (s *jsonSplitter) line() int { return 1 + s.newlines - countLines(s.UnreadBuffer()) }

func countLines(b []byte) int { return bytes.Count(b, []byte{'\n'}) }

// document emits the items of a list one by one, then the rest of it.
func (s *jsonSplitter) document() error {
	s.size, s.outline = 0, nil
	if s.PeekKind() == '[' {
		return s.items(metav1.TypeMeta{Kind: "List"})
	}
	first, err := s.ReadToken()
	if err != nil || first.Kind() != '{' {
		return cmp.Or(err, errNotObject)
	}
	line, rest := s.line(), map[string]jsontext.Value{}
	for s.PeekKind() != '}' {
		token, err := s.ReadToken()
		if err != nil {
			return err
		}
		name, value := token.String(), jsontext.Value("[]")
		if name == "items" && s.PeekKind() == '[' {
			apiVersion, kind := bytes.Trim(rest["apiVersion"], `"`), bytes.Trim(rest["kind"], `"`)
			err = s.items(metav1.TypeMeta{APIVersion: string(apiVersion), Kind: string(kind)})
		} else {
			value, err = s.ReadValue()
		}
		if err != nil {
			return err
		}
		rest[name] = value.Clone()
		if name == "kind" || name == "apiVersion" {
			s.outline = fmt.Appendf(s.outline, "%s: %s\n", name, value)
		}
	}
	text, err := json.Marshal(rest, lax, json.Deterministic(true))
	s.emit(piece{text: text, line: line})
	_, endErr := s.ReadToken()
	return cmp.Or(err, endErr)
}

func (s *jsonSplitter) items(list metav1.TypeMeta) error {
	_, _ = s.ReadToken() // A token that was peeked at is read without fail.
	for first := true; s.PeekKind() != ']'; first = false {
		item, err := s.ReadValue()
		if err != nil {
			return err
		}
		if first && (list.Kind == "" || list.Kind == "List") { // the rest may be of any kind
			s.outline = append(s.outline, "kind:\n"...)
		}
		s.emit(piece{text: item, line: s.line() - countLines(item), depth: 1, list: list})
		s.size = 0
	}
	_, err := s.ReadToken()
	return err
}
