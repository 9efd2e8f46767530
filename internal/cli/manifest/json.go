package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// lax accepts what the API server accepts.
var lax = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// jsonSplitter cuts a stream of JSON values into objects and list items.
type jsonSplitter struct {
	in   io.Reader
	dec  *jsontext.Decoder
	emit func(piece) error
	// read and newlines count what the decoder has taken from in, and mark is
	// the offset at which the current object started.
	read, mark int64
	newlines   int
}

func splitJSON(in io.Reader, emit func(piece) error) error {
	s := &jsonSplitter{in: in, emit: emit}
	s.dec = jsontext.NewDecoder(s, lax)
	for {
		s.mark = s.dec.InputOffset()
		var err error
		switch s.dec.PeekKind() {
		case '{':
			err = s.object()
		case '[':
			err = s.items("List", false)
		default:
			if _, err = s.dec.ReadValue(); errors.Is(err, io.EOF) {
				return nil
			} else if err == nil {
				return atLine(s.line(), errNotObject)
			}
		}
		if err != nil {
			return s.place(err)
		}
	}
}

// Read feeds the decoder, in portions small enough to keep line cheap.
func (s *jsonSplitter) Read(b []byte) (int, error) {
	if s.read-s.mark > MaxObjectSize {
		return 0, errTooLarge
	}
	n, err := s.in.Read(b[:min(len(b), 64<<10)])
	s.read += int64(n)
	s.newlines += countLines(b[:n])
	return n, err
}

// line is the line on which the last token ended.
func (s *jsonSplitter) line() int {
	return 1 + s.newlines - countLines(s.dec.UnreadBuffer())
}

// object emits the members of "items" one by one, then the rest of the object.
func (s *jsonSplitter) object() error {
	if _, err := s.dec.ReadToken(); err != nil {
		return err
	}
	rest := piece{text: []byte{'{'}, line: s.line()}
	restLine, hasItems, kind, foreign := rest.line, false, "", false
	for separator := ""; s.dec.PeekKind() != '}'; separator = "," {
		token, err := s.dec.ReadToken()
		if err != nil {
			return err
		}
		name := token.String()
		rest.text = append(rest.text, separator...)
		// Keep each member on its own line, for errors.
		for line := s.line(); !hasItems && restLine < line; restLine++ {
			rest.text = append(rest.text, '\n')
		}
		rest.text = append(appendString(rest.text, name), ':')
		if name == "items" && s.dec.PeekKind() == '[' {
			hasItems, rest.text = true, append(rest.text, "[]"...)
			if err := s.items(kind, foreign && kind == ""); err != nil {
				return err
			}
			continue
		}
		member, err := s.dec.ReadValue()
		if err != nil {
			return err
		}
		switch name {
		case "kind":
			kind = string(bytes.Trim(member, `"`))
		case "apiVersion":
			foreign = isForeign(string(bytes.Trim(member, `"`)))
		}
		rest.text = append(rest.text, member...)
		restLine += countLines(member)
	}
	if _, err := s.dec.ReadToken(); err != nil {
		return err
	}
	rest.text = append(rest.text, '}')
	return s.emit(rest)
}

func (s *jsonSplitter) items(listKind string, foreign bool) error {
	if _, err := s.dec.ReadToken(); err != nil {
		return err
	}
	for s.dec.PeekKind() != ']' {
		s.mark = s.dec.InputOffset()
		item, err := s.dec.ReadValue()
		if err != nil {
			return err
		}
		p := piece{text: bytes.Clone(item), line: s.line() - countLines(item), item: true, listKind: listKind, foreign: foreign}
		if err := s.emit(p); err != nil {
			return err
		}
	}
	_, err := s.dec.ReadToken()
	return err
}

// place adds the line to an error of the decoder.
func (s *jsonSplitter) place(err error) error {
	if errors.Is(err, errTooLarge) {
		return atLine(s.line(), errTooLarge)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return atLine(1+s.newlines, errors.New("the JSON ends before it is complete: the file is cut short"))
	}
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return err
	}
	unread := s.dec.UnreadBuffer()
	before := unread[:min(max(syntax.ByteOffset-s.dec.InputOffset(), 0), int64(len(unread)))]
	if path := fieldPath(syntax.JSONPointer); path != "" {
		return atLine(s.line()+countLines(before), fmt.Errorf("invalid JSON in %s: %w", path, syntax.Err))
	}
	return atLine(s.line()+countLines(before), fmt.Errorf("invalid JSON: %w", syntax.Err))
}

// jsonValue is the value of a JSON piece.
func jsonValue(p piece) value {
	return value{json: p.text, line: p.line, lineOf: func(at jsontext.Pointer) int {
		dec := jsontext.NewDecoder(bytes.NewBuffer(p.text), lax)
		for dec.StackPointer() != at {
			if _, err := dec.ReadToken(); err != nil {
				return p.line
			}
		}
		return p.line + countLines(p.text[:dec.InputOffset()])
	}}
}

func appendString(dst []byte, s string) []byte {
	dst, _ = jsontext.AppendQuote(dst, s) // Its one error is for invalid UTF-8, which it replaces.
	return dst
}

func countLines(b []byte) int { return bytes.Count(b, []byte{'\n'}) }
