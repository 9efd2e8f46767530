package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
)

func TestTheDocsLinksResolve(t *testing.T) {
	links := 0
	for path, page := range filesEndingIn(t, ".md") {
		_, prose := splitPage(path, page)
		for _, link := range groups(`\]\(([^):\s]+)\)`, prose) {
			links++
			if strings.HasPrefix(link, "#") {
				link = filepath.Base(path) + link
			}
			if err := resolveLink(filepath.Dir(path), link); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
	must(t, equal("some links were found", links > 0, true))
}

// Messages, comments, alerts and the chart's notes send readers to pages.
func TestTheDocsThatCodeNamesExist(t *testing.T) {
	mentions := 0
	for path, text := range filesEndingIn(t, ".go", ".yaml", ".yml", ".tpl", ".txt", ".json", ".sh", "Makefile") {
		if strings.Contains(path, "/testdata/stored/") { // earlier releases wrote these
			continue
		}
		for _, link := range groups(`(?:^|[^\w/]|\.\./)(docs/[\w-]+\.md(?:#[\w-]+)?)`, text) {
			mentions++
			if err := resolveLink("..", link); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
	must(t, equal("some mentions were found", mentions > 0, true))
}

// resolveLink checks that a relative link's file exists, and has the link's anchor.
func resolveLink(directory, link string) error {
	file, anchor, hasAnchor := strings.Cut(link, "#")
	path := filepath.Join(directory, file)
	if _, err := os.Stat(path); err != nil || !hasAnchor {
		return err
	}
	page, err := os.ReadFile(path)
	if err == nil && !anchorsOf(string(page)).Has(anchor) {
		return fmt.Errorf("%s has no heading #%s", file, anchor)
	}
	return err
}

var notInAnchors = regexp.MustCompile(`[^\pL\pN _-]`)

// anchorsOf names a page's headings as GitHub does.
func anchorsOf(page string) sets.Set[string] {
	_, prose := splitPage("", page)
	anchors := sets.New[string]()
	for _, heading := range groups(`(?m)^#+ (.*)`, prose) {
		name := strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
		anchor := name
		for n := 1; anchors.Has(anchor); n++ {
			anchor = fmt.Sprint(name, "-", n)
		}
		anchors.Insert(anchor)
	}
	return anchors
}
