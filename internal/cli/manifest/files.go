package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

type file struct {
	path string
	// found marks a file that nobody named. A directory may hold YAML that is
	// not for Kubernetes, such as a chart's values.
	found bool
}

func (f file) name() string {
	if f.path == "-" {
		return "standard input"
	}
	return f.path
}

// HasExtension reports whether a file of this name is read from a directory.
func HasExtension(path string) bool {
	ext := filepath.Ext(strings.TrimSuffix(strings.ToLower(path), ".gz"))
	return slices.Contains([]string{".json", ".jsonl", ".yaml", ".yml"}, ext)
}

func (r *Reader) expand(paths []string) ([]file, error) {
	var files []file
	for _, path := range paths {
		if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
			files = append(files, file{path: path})
			continue
		}
		found, err := r.list(path)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s: the directory has no .json, .yaml or .yml file", path)
		}
		files = append(files, found...)
	}
	return files, nil
}

func (r *Reader) list(dir string) ([]file, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var files []file
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		switch {
		case strings.HasPrefix(e.Name(), "."):
		case e.IsDir() && r.Recursive:
			more, err := r.list(path)
			if err != nil {
				return nil, err
			}
			files = append(files, more...)
		case e.IsDir():
			r.warn(path, "skipped: a directory within a directory is read only with --recursive")
		case HasExtension(path):
			files = append(files, file{path: path, found: true})
		}
	}
	return files, nil
}

func (r *Reader) open(f file) (io.ReadCloser, error) {
	in := &progressReader{report: r.Progress, name: f.name()}
	if f.path == "-" {
		if r.Stdin == nil {
			return nil, errors.New("not available")
		}
		in.ReadCloser = io.NopCloser(r.Stdin)
		return in, nil
	}
	handle, err := os.Open(f.path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		if strings.Contains(f.path, "://") {
			return nil, errors.New(`URLs are not fetched: pipe the file in, and give "-" as its name`)
		}
		return nil, pathErr.Err // The caller names the file.
	} else if err != nil {
		return nil, err
	}
	in.ReadCloser = handle
	if info, err := handle.Stat(); err == nil && info.Mode().IsRegular() {
		in.size = info.Size()
	}
	return in, nil
}

type progressReader struct {
	io.ReadCloser
	report     func(file string, read, size int64)
	name       string
	read, size int64
}

func (p *progressReader) Read(b []byte) (int, error) {
	n, err := p.ReadCloser.Read(b)
	p.read += int64(n)
	if p.report != nil {
		p.report(p.name, p.read, p.size)
	}
	return n, err
}
