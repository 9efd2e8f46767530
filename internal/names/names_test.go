package names

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spillway-k8s/spillway/internal/testing/reference"
)

// A few names are declared beside their only use, so this reads all of the source.
func TestTheDocsListEveryLabelAndAnnotation(t *testing.T) {
	declared := regexp.MustCompile(`(?:"` + regexp.QuoteMeta(Prefix) + `|names\.Prefix \+ ")([\w-]+)"`)
	var inCode, inPage []string
	for _, text := range reference.Sources(t) {
		for _, m := range declared.FindAllStringSubmatch(text, -1) {
			if m[1] != "unstarted" { // a key of the ledger, which is on no object
				inCode = append(inCode, Prefix+m[1])
			}
		}
	}
	for _, row := range reference.Rows(t, "settings.md", "Name") {
		for _, name := range row.Names("Name") {
			if strings.HasPrefix(name, Prefix) {
				inPage = append(inPage, name)
			}
		}
	}
	reference.Agree(t, "settings.md", inCode, inPage)
}
