// Package manifest reads Kubernetes objects from JSON and YAML files as people
// have them. Lists are streamed, so memory does not grow with a file's size.
//
// A splitter cuts the text into pieces, workers decode the pieces side by
// side, and the objects reach the caller in the order of the file.
package manifest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	goruntime "runtime"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	// MaxObjectSize bounds the text of one object. Files and lists have no limit.
	MaxObjectSize = 16 << 20
	// maxHeld bounds the items that wait for their list's kind, which comes
	// after them in a typed list whose keys were sorted.
	maxHeld = 256 << 20
	// maxWorkers bounds memory on machines with many cores.
	maxWorkers = 8
)

var errTooLarge = fmt.Errorf("one object is larger than the limit of %d MiB (a list may be of any size if it is JSON or block-style YAML)", MaxObjectSize>>20)

// Object is a typed API object, such as a *corev1.Pod.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Reader reads files. Its zero value reads quietly, without standard input.
type Reader struct {
	// Stdin is read for the path "-".
	Stdin io.Reader
	// Recursive also reads the directories within a directory.
	Recursive bool
	// Lint warns of unknown fields and of workloads of unknown kinds. It suits
	// files that people wrote, where the cause is often a typing error.
	Lint bool
	// Warn is told of input that was passed over.
	Warn func(message string)
	// Progress is told, from another goroutine, how much of a file has been
	// read. The size is 0 for a pipe.
	Progress func(file string, read, size int64)
}

// Read calls visit for each object of a known kind in the given files and
// directories, in order. Every error names the file, and the line if it has one.
func (r *Reader) Read(ctx context.Context, paths []string, visit func(Object) error) error {
	files, err := r.expand(paths)
	if err != nil {
		return err
	}
	for _, f := range files {
		if err := r.readFile(ctx, f, visit); err != nil {
			return fmt.Errorf("%s: %w", f.name(), err)
		}
	}
	return nil
}

// A piece is a part of a file that can be decoded alone.
type piece struct {
	text []byte
	// line is the line of the file on which text starts.
	line int
	yaml bool
	// item marks what was cut out of a list: one JSON item, or a YAML sequence
	// of them. The rest of the list follows as a piece of its own.
	item bool
	// listKind is the kind of that list, if it came before the items.
	listKind string
	// foreign marks a JSON item whose list has the apiVersion of a custom resource, and so may be no list.
	foreign bool
}

type decoded struct {
	entries []entry
	err     error
}

func (r *Reader) readFile(ctx context.Context, f file, visit func(Object) error) error {
	in, err := r.open(f)
	if err != nil {
		return err
	}
	defer in.Close() //nolint:errcheck // Only read from.

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	dec := decoder{lint: r.Lint, lenient: f.found, chart: f.found && filepath.Base(f.path) == "Chart.yaml"}
	workers := min(goruntime.GOMAXPROCS(0), maxWorkers)
	queue := make(chan chan decoded, 2*workers)
	var splitErr error // Written before queue is closed.
	go func() {
		defer close(queue)
		var group errgroup.Group
		group.SetLimit(workers)
		splitErr = split(in, func(p piece) error {
			result := make(chan decoded, 1)
			select {
			case queue <- result:
			case <-ctx.Done():
				return ctx.Err()
			}
			group.Go(func() error {
				entries, err := dec.piece(p)
				result <- decoded{entries, err}
				return nil
			})
			return nil
		})
	}()

	out := delivery{decoder: dec, visit: visit, warn: func(message string) { r.warn(f.name(), message) }}
	for {
		select {
		case <-ctx.Done(): // The splitter may be waiting on a pipe.
			return ctx.Err()
		case result, ok := <-queue:
			if !ok {
				return splitErr
			}
			d := <-result
			if d.err != nil {
				return d.err
			}
			if err := out.deliver(d.entries); err != nil {
				return err
			}
		}
	}
}

func (r *Reader) warn(name, message string) {
	if r.Warn != nil {
		r.Warn(name + ": " + message)
	}
}

// delivery hands entries to the caller, holding back the items that do not
// know their kind until their list ends.
type delivery struct {
	decoder  decoder
	visit    func(Object) error
	warn     func(string)
	held     []value
	heldSize int
}

func (d *delivery) deliver(entries []entry) error {
	for _, e := range entries {
		var err error
		switch {
		case e.object != nil:
			err = atLine(e.line, d.visit(e.object))
		case e.warning != "":
			d.warn(fmt.Sprintf("line %d: %s", e.line, e.warning))
		case e.kindless != nil:
			d.held = append(d.held, *e.kindless)
			if d.heldSize += len(e.kindless.json); d.heldSize > maxHeld {
				err = atLine(e.line, errors.New(`too many items have no kind: put the list's "kind" before its "items"`))
			}
		default:
			err = d.release(e.endOf)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *delivery) release(listKind string) error {
	held := d.held
	d.held, d.heldSize = nil, 0
	for _, v := range held {
		entries, err := d.decoder.value(nil, v, listKind, 1)
		if err != nil {
			return err
		}
		if err := d.deliver(entries); err != nil {
			return err
		}
	}
	return nil
}

func atLine(line int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("line %d: %w", line, err)
}
