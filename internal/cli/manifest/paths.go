package manifest

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// HasExtension reports whether a file of this name is read from a directory.
func HasExtension(path string) bool {
	extension := filepath.Ext(strings.TrimSuffix(strings.ToLower(path), ".gz"))
	return slices.Contains([]string{".json", ".jsonl", ".yaml", ".yml"}, extension)
}

// HasKustomization reports whether a path is a directory that kustomize can build.
func HasKustomization(dir string) bool {
	return slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return err == nil
	})
}

// expand returns the files of the paths, in order.
func (r *Reader) expand(paths []string) ([]*file, error) {
	var files []*file
	for _, path := range paths {
		info, err := os.Stat(path)
		if path != "-" && err == nil && info.IsDir() {
			found, err := r.walk(path + "/") // The slash follows a link.
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			files = append(files, found...)
			continue
		}
		files = append(files, &file{Reader: r, path: path})
		if r.Kustomize && slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path)) {
			r.Warn(path + ": a kustomization is not applied when it is named: give its directory, with -k")
		}
	}
	return files, nil
}

func (r *Reader) walk(root string) (files []*file, err error) {
	err = filepath.WalkDir(root, func(name string, e fs.DirEntry, err error) error {
		hidden := strings.HasPrefix(filepath.Base(name), ".") && name != root
		switch {
		case err != nil:
			return err
		case e.IsDir() && hidden:
			return fs.SkipDir
		case e.IsDir() && name != root && !r.Recursive:
			r.Warn(name + ": skipped: a directory within a directory is read only with --recursive")
			return fs.SkipDir
		case e.IsDir() && r.Kustomize && HasKustomization(name): // its files may be patches, or no part of it
			files = append(files, &file{Reader: r, path: filepath.Clean(name), kustomized: true})
			return fs.SkipDir
		case !e.IsDir() && !hidden && HasExtension(name):
			files = append(files, &file{Reader: r, path: name, found: true})
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		return nil, errors.New("the directory has no .json, .yaml or .yml file")
	}
	return files, err
}

// open returns the file's bytes, and their number if that is known.
func (f *file) open(ctx context.Context) (_ io.ReadCloser, size int64, _ error) {
	switch {
	case f.kustomized:
		text, err := f.kustomize(f.path)
		return io.NopCloser(bytes.NewReader(text)), 0, err
	case f.Pipes[f.path] != nil:
		kept, err := gzip.NewReader(bytes.NewReader(f.Pipes[f.path]))
		return kept, 0, err
	case f.path == "-":
		return f.openPipe(ctx, io.NopCloser(f.Stdin))
	}
	handle, err := os.Open(f.path)
	if err != nil && strings.Contains(f.path, "://") {
		return nil, 0, errors.New(`URLs are not fetched: pipe the file in, and give "-" as its name`)
	} else if err != nil {
		return nil, 0, errors.Unwrap(err) // The caller names the file.
	}
	info, err := handle.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return f.openPipe(ctx, handle)
	}
	return handle, info.Size(), nil
}

// openPipe takes input that can be read only once. What is kept of it is compressed, since a dump may be gigabytes.
func (f *file) openPipe(ctx context.Context, in io.ReadCloser) (_ io.ReadCloser, size int64, _ error) {
	if f.Pipes == nil {
		return in, 0, nil
	}
	var kept bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&kept, gzip.BestSpeed) // the level is valid
	_, copyErr := io.Copy(zip, f.withProgress(ctx, in, 0))
	if err := errors.Join(copyErr, zip.Close(), in.Close()); err != nil {
		return nil, 0, err
	}
	f.Pipes[f.path] = kept.Bytes()
	return f.open(ctx)
}

// kustomize builds a directory with kubectl's options.
func (r *Reader) kustomize(dir string) ([]byte, error) {
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionLegacy
	disk := &measuredDisk{FileSystem: filesys.MakeFsOnDisk(), reader: r}
	objects, err := krusty.MakeKustomizer(options).Run(disk, dir)
	if err := cmp.Or(disk.refusal, err); err != nil {
		return nil, err
	}
	return objects.AsYaml()
}
