package manifest

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// smallSize is how much is read ahead to tell JSON from YAML, and how large a
// YAML document grows before it is cut into its items.
const smallSize = 1 << 20

var bom = []byte("\uFEFF")

// split cuts a file into pieces, whatever its encoding and format.
func split(in io.Reader, emit func(piece) error) error {
	text, err := toUTF8(in)
	if err != nil {
		return err
	}
	head, err := text.Peek(smallSize)
	whole := errors.Is(err, io.EOF)
	if err != nil && !whole {
		return err
	}
	if bytes.IndexByte(head, 0) >= 0 {
		return errors.New("not a text file: expected JSON or YAML")
	}
	start := bytes.TrimLeft(head, " \t\r\n")
	if len(start) == 0 || start[0] != '{' && start[0] != '[' {
		return splitYAML(text, emit)
	}
	// YAML's flow style starts as JSON does, and so does JSON with "---" lines.
	if whole && splitJSON(bytes.NewReader(head), func(piece) error { return nil }) != nil && isYAML(head) {
		return splitYAML(text, emit)
	}
	return splitJSON(text, emit)
}

// toUTF8 undoes gzip, UTF-16 and UTF-32, and drops a byte order mark.
func toUTF8(in io.Reader) (*bufio.Reader, error) {
	text := bufio.NewReaderSize(in, smallSize)
	head, err := text.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if bytes.HasPrefix(head, []byte{0x1f, 0x8b}) {
		unzipped, err := gzip.NewReader(text)
		if err != nil {
			return nil, err
		}
		text = bufio.NewReaderSize(unzipped, smallSize)
		if head, err = text.Peek(4); err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
	}
	if wide := wideEncoding(head); wide != nil {
		return bufio.NewReaderSize(wide.NewDecoder().Reader(text), smallSize), nil
	}
	if bytes.HasPrefix(head, bom) {
		_, err = text.Discard(len(bom))
		return text, err
	}
	return text, nil
}

// wideEncoding goes by the byte order mark or, without one, by the zero bytes
// of the first two characters, which are ASCII in any manifest.
func wideEncoding(b []byte) encoding.Encoding {
	switch {
	case len(b) < 2:
		return nil
	case bytes.Equal(b, []byte{0xff, 0xfe, 0, 0}):
		return utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)
	case bytes.Equal(b, []byte{0, 0, 0xfe, 0xff}):
		return utf32.UTF32(utf32.BigEndian, utf32.UseBOM)
	case b[0] == 0xff && b[1] == 0xfe, b[0] != 0 && b[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case b[0] == 0xfe && b[1] == 0xff, b[0] == 0 && b[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	}
	return nil
}
