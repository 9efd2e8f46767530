package test

import (
	"go/doc"
	"go/parser"
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// docs/development.md shows this test.
func TestSimOverflow(t *testing.T) {
	production("").withVirtualNode().play(t, func(t *testing.T, c *simCluster) {
		c.addNodes(t, sandbox.Nodes("real", 2, "cpu=4")...)
		ns := c.addNamespace(t, cappedNamespace("shop", "pods=5"))
		c.create(t, sandbox.Deployment(ns, "web", 30, "cpu=400m"))
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 20, Virtual: 5, Pending: 5})
	})
}

// Each Go block of the docs must stand in a test file, so that it is compiled and run.
func TestTheDocsGoBlocksAreTests(t *testing.T) {
	var tests []string
	for _, text := range filesEndingIn(t, "_test.go") {
		tests = append(tests, goTokens(text))
	}
	blocks := 0
	for path, page := range filesEndingIn(t, ".md") {
		for _, block := range groups("(?s)```go\n(.*?)```", page) {
			blocks++
			if !slices.ContainsFunc(tests, func(test string) bool { return hasBlock(test, block) }) {
				t.Errorf("%s shows code that no test file has:\n%s", path, block)
			}
		}
	}
	must(t, equal("some blocks were found", blocks > 0, true))
}

func TestTheDocsLinkToExamplesThatRun(t *testing.T) {
	for path, page := range filesEndingIn(t, ".md") {
		for _, link := range groups(`\]\(([^):#]+\.go)[)#]`, page) {
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(filepath.Dir(path), link), nil, parser.ParseComments)
			if err != nil {
				t.Errorf("%s links to %s: %v", path, link, err)
				continue
			}
			for _, example := range doc.Examples(file) {
				if example.Output == "" && !example.EmptyOutput {
					t.Errorf("%s: Example%s has no Output comment, so it is never run", link, example.Name)
				}
			}
		}
	}
}

// filesEndingIn returns the text of those files of the checkout, by path.
func filesEndingIn(t *testing.T, suffixes ...string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	must(t, filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (path == "../bin" || path == "../.git"): // bin has the release's source
			return fs.SkipDir
		case slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(path, suffix) }):
			text, err := os.ReadFile(path)
			texts[path] = string(text)
			return err
		}
		return nil
	}))
	return texts
}

var importKeyword = regexp.MustCompile(`^import +"`)

// hasBlock takes the tokens of a file. At a blank line a block may leave code out, and its import may be in a group.
func hasBlock(file, block string) bool {
	for paragraph := range strings.SplitSeq(block, "\n\n") {
		_, rest, found := strings.Cut(file, goTokens(importKeyword.ReplaceAllString(paragraph, `"`)))
		if !found {
			return false
		}
		file = " " + rest
	}
	return true
}

// goTokens drops layout and comments, and leaves a space on each side of every token.
func goTokens(code string) string {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(code)), []byte(code), nil, 0)
	var text strings.Builder
	for {
		_, kind, literal := s.Scan()
		switch {
		case kind == token.EOF:
			return text.String() + " "
		case kind.IsLiteral():
			text.WriteString(" " + literal)
		case kind != token.SEMICOLON:
			text.WriteString(" " + kind.String())
		}
	}
}
