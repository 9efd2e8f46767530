package cli

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/spillway-k8s/spillway/internal/testing/reference"
)

func TestTheDocsListEveryFlagOfServeWithItsDefault(t *testing.T) {
	var inCode, inPage []string
	new(serveFlags).flags().VisitAll(func(f *pflag.Flag) {
		inCode = append(inCode, "--"+f.Name+"="+strings.Trim(f.DefValue, "[]"))
	})
	for _, row := range reference.Rows(t, "settings.md", "Flag") {
		for _, name := range row.Names("Flag") {
			inPage = append(inPage, name+"="+strings.Join(row.Names("Default"), ""))
		}
	}
	reference.Agree(t, "settings.md", inCode, inPage)
}
