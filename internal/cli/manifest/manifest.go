// Package manifest reads Kubernetes objects from JSON and YAML files. Lists are streamed, so memory does not grow
// with a file's size: a splitter cuts the text into pieces, goroutines decode the pieces side by side, and the
// objects reach the caller in the order of the file.
//
// Libraries parse the JSON and the YAML, and undo gzip and UTF-16. The cutting is our own because kubectl's reader,
// cli-runtime's, holds a whole document in memory, and a dump is one document: 150,000 pods are 2 GiB of JSON. Nor
// does that reader give lines, or pass over what is not needed, as docs/cli.md promises.
package manifest

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// MaxObjectSize bounds the text of one object. Files and lists have no limit.
	MaxObjectSize = 16 << 20
	// maxDeferred bounds the items that wait for their list's kind, which comes last if the keys were sorted.
	maxDeferred = 256 << 20
	// smallSize is read ahead to tell JSON from YAML. A YAML list that is larger is cut into pieces of batchSize.
	smallSize, batchSize = 1 << 20, 64 << 10
	// maxDepth bounds values within values, and maxListDepth lists within lists, each of which is scanned again.
	maxDepth, maxListDepth = 1000, 8
)

// A Reader reads files. Its zero value reads quietly.
type Reader struct {
	// Stdin is read for the path "-".
	Stdin io.Reader
	// Recursive also reads the directories within a directory.
	Recursive bool
	// Lint warns of unknown fields and of workloads of unknown kinds, which suits files that people wrote.
	Lint bool
	// Kustomize builds a directory that has a kustomization, in place of reading its files.
	Kustomize bool
	// Kinds are those to read. If it is nil, they are all that a manifest may have.
	Kinds sets.Set[string]
	// Pipes, if it is not nil, keeps what came from standard input and other pipes, so that they can be read again.
	Pipes map[string][]byte
	// Warn is told of input that was passed over.
	Warn func(message string)
	// Progress is told, from another goroutine, how much of a file has been read. The size is 0 for a pipe.
	Progress func(file string, read, size int64)

	// aliased is what has been counted against maxAliased.
	aliased int
}

// Read calls visit for each object of a known kind in the given files and directories, in order.
// Every error names the file, and the line of the object if there is one.
// Pods may share their lists of resources, which must not be written to.
func (r Reader) Read(ctx context.Context, paths []string, visit func(Object) error) error {
	if r.Warn == nil {
		r.Warn = func(string) {}
	}
	files, err := r.expand(paths)
	if err != nil {
		return err
	}
	for _, f := range files {
		if err := f.read(ctx, visit); err != nil {
			return fmt.Errorf("%s: %w", f.name(), err)
		}
		if f.skips > 1 {
			f.firstSkip += fmt.Sprintf(" (and %d more in this file)", f.skips-1)
		}
		if f.skips > 0 {
			r.Warn(f.firstSkip)
		}
	}
	return nil
}

// A piece is a part of a file that can be decoded alone: a document, or items that were cut out of a list. The rest
// of that list follows as a document.
type piece struct {
	// text is a borrowed buffer: whoever keeps a piece must copy it.
	text []byte
	yaml bool
	// line is where text starts in the file, and itemLines where its items do, if that is known.
	line      int
	itemLines map[int]int
	// depth counts the lists around the piece. list is what the nearest had said of itself before its items.
	depth int
	list  metav1.TypeMeta
	// salvaged is set if it was cut out of a broken piece, and so is not to be cut again.
	salvaged bool
	// syntaxErr is set for JSON that could not be read to its end.
	syntaxErr error
}

func (p piece) clone() piece {
	p.text = bytes.Clone(p.text)
	return p
}

// An entry is one outcome of decoding a piece. It has a line and one other field.
type entry struct {
	line    int
	object  Object
	err     error
	warning string
	// skipped says why something was passed over.
	skipped string
	// deferred is an item that cannot be decoded until its list's kind is known.
	deferred *piece
	aliased  *aliased
	// endedKind is the kind of a document that has ended.
	endedKind string
}

// deliver hands objects to the caller, in order.
func (f *file) deliver(entries []entry, visit func(Object) error) error {
	for _, e := range entries {
		switch {
		case e.err != nil:
			return atLine(e.line, e.err)
		case e.object != nil:
			if err := visit(e.object); err != nil {
				return atLine(e.line, err)
			}
		case e.warning != "":
			f.Warn(fmt.Sprintf("%s: line %d: %s", f.name(), e.line, e.warning))
		case e.skipped != "":
			f.skips++
			if f.skips == 1 {
				f.firstSkip = fmt.Sprintf("%s: line %d: skipped: %s", f.name(), e.line, e.skipped)
			}
		case e.deferred != nil:
			f.deferred = append(f.deferred, *e.deferred)
			f.deferredSize += len(e.deferred.text)
			if f.deferredSize > maxDeferred {
				return atLine(e.line, errors.New(`too many items have no kind: put the list's "kind" before its "items"`))
			}
		case e.aliased != nil:
			if err := f.countAliased(e.aliased.excess); err != nil {
				return atLine(e.line, err)
			}
			if err := f.deliver(e.aliased.decode(), visit); err != nil {
				return err
			}
		case e.endedKind != "":
			items := f.deferred
			f.deferred, f.deferredSize = nil, 0
			for _, item := range items {
				item.list.Kind = e.endedKind
				if err := f.deliver(f.decode(item), visit); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func atLine(line int, err error) error { return fmt.Errorf("line %d: %w", line, err) }

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(b []byte) (int, error) { return f(b) }

type file struct {
	*Reader
	path string
	// found is set if nobody named the file. kustomized is set if it is what kustomize makes of a directory.
	found, kustomized bool
	deferred          []piece
	deferredSize      int
	// Of what is passed over, only the first is described.
	firstSkip string
	skips     int
}

func (f *file) name() string {
	switch {
	case f.kustomized:
		return "kustomize build " + f.path
	case f.path == "-":
		return "standard input"
	}
	return f.path
}

// withProgress reports progress as it is read, and fails once ctx ends.
func (f *file) withProgress(ctx context.Context, in io.Reader, size int64) io.Reader {
	read := int64(0)
	return readerFunc(func(b []byte) (int, error) {
		n, err := in.Read(b)
		read += int64(n)
		if f.Progress != nil {
			f.Progress(f.name(), read, size)
		}
		return n, cmp.Or(ctx.Err(), err)
	})
}

// split cuts the file into pieces, until ctx ends.
func (f *file) split(ctx context.Context, emit func(piece)) error {
	handle, size, err := f.open(ctx)
	if err != nil {
		return err
	}
	defer handle.Close() //nolint:errcheck // Only read from.
	unzipped, err := gunzip(f.withProgress(ctx, handle, size))
	if err != nil {
		return err
	}
	cleaned := transform.NewReader(unzipped, transform.Chain(unicode.BOMOverride(transform.Nop), &withoutLogs{}))
	text := bufio.NewReaderSize(cleaned, smallSize)
	head, err := text.Peek(smallSize)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case bytes.IndexByte(head, 0) >= 0:
		return errNotText
	case startsJSON(head):
		return splitJSON(text, emit)
	}
	return splitYAML(text, emit)
}

// gunzip passes on what is not gzipped as it is.
func gunzip(in io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(in, batchSize)
	magic, _ := buffered.Peek(2)
	if string(magic) != "\x1f\x8b" {
		return buffered, nil
	}
	unzipped, err := gzip.NewReader(buffered)
	return readerFunc(func(b []byte) (int, error) {
		n, err := unzipped.Read(b)
		return n, gzipError(err)
	}), gzipError(err)
}

func gzipError(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the gzip data ends before it is complete: the file is cut short")
	}
	return err
}
