// Package layout checks the shape of the product's source.
package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A struct with more fields holds several ideas. Settings and metrics are lists by nature.
func TestNoStructHasMoreThanTwentyFields(t *testing.T) {
	const root, most = "../..", 20
	exempt := []string{"config", "internal/metrics", "internal/testing", "test", "bench"}
	files, structs := token.NewFileSet(), 0
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (slices.Contains(exempt, path) || path == "bin" || path != "." && path[0] == '.'):
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(files, filepath.Join(root, path), nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			s, ok := node.(*ast.StructType)
			if !ok {
				continue
			}
			structs++
			if n := s.Fields.NumFields(); n > most {
				t.Errorf("%s: a struct has %d fields", files.Position(s.Pos()), n)
			}
		}
		return nil
	})
	if err != nil || structs == 0 {
		t.Fatalf("found %d structs: %v", structs, err)
	}
}
