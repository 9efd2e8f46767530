// Package reference reads the tables of the manual, so that a package can check them against its own facts.
package reference

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Row is one row of a table.
type Row struct {
	// Section is the last heading above the table.
	Section string
	// Cells are by the headings of their columns.
	Cells map[string]string
}

var codeSpan = regexp.MustCompile("`([^`]*)`")

// Names returns what a cell has in backquotes.
func (r Row) Names(column string) (names []string) {
	for _, span := range codeSpan.FindAllStringSubmatch(r.Cells[column], -1) {
		names = append(names, span[1])
	}
	return names
}

// Page returns the text of a page under docs/.
func Page(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root(t), "docs", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Rows returns the rows of a page's tables whose first column has a heading.
func Rows(t *testing.T, page, firstColumn string) (rows []Row) {
	t.Helper()
	var section string
	var columns []string
	for line := range strings.Lines(Page(t, page)) {
		cells := strings.Split(strings.Trim(line, "|\n"), "|")
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		switch {
		case strings.HasPrefix(line, "##"):
			section = strings.Trim(line, "# \n")
		case !strings.HasPrefix(line, "|"):
			columns = nil
		case columns == nil:
			columns = cells
		case columns[0] != firstColumn || strings.HasPrefix(cells[0], "--"):
		case len(cells) != len(columns):
			t.Errorf("docs/%s: this row does not have %d cells: %s", page, len(columns), line)
		default:
			row := Row{section, map[string]string{}}
			for i, column := range columns {
				row.Cells[column] = cells[i]
			}
			rows = append(rows, row)
		}
	}
	return rows
}

// Agree fails the test for each fact that only the code has, that only the page has, or that the page has twice.
func Agree(t *testing.T, page string, inCode, inPage []string) {
	t.Helper()
	if len(inCode) == 0 {
		t.Fatalf("found nothing in the code to check docs/%s against", page)
	}
	code, documented := sets.New(inCode...), sets.New[string]()
	for _, fact := range inPage {
		if documented.Has(fact) {
			t.Errorf("twice in docs/%s: %s", page, fact)
		}
		documented.Insert(fact)
	}
	for _, fact := range sets.List(code.Difference(documented)) {
		t.Errorf("in the code, but not in docs/%s: %s", page, fact)
	}
	for _, fact := range sets.List(documented.Difference(code)) {
		t.Errorf("in docs/%s, but not in the code: %s", page, fact)
	}
}

// Sources returns the text of the product's Go files, without tests and their helpers, by path from the top.
func Sources(t *testing.T) map[string]string {
	t.Helper()
	checkout, sources := os.DirFS(root(t)), map[string]string{}
	add := func(path string, _ fs.DirEntry, err error) error {
		if path == "internal/testing" {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := fs.ReadFile(checkout, path)
		sources[path] = string(text)
		return err
	}
	for _, dir := range []string{"admission", "capacity", "cmd", "config", "internal", "scheduler"} {
		if err := fs.WalkDir(checkout, dir, add); err != nil {
			t.Fatal(err)
		}
	}
	return sources
}

// root returns the top of the checkout, from the directory of any package in it.
func root(t *testing.T) string {
	t.Helper()
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, missing := os.Stat(filepath.Join(dir, "go.mod")); missing == nil {
			return dir
		}
	}
	t.Fatal("found no go.mod above the test's directory", err)
	return ""
}
