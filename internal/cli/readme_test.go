package cli

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// A line of three dots stands for output that a page leaves out.
func TestTheDocsShowRealOutput(t *testing.T) {
	t.Chdir("../..")
	for _, path := range []string{"README.md", "docs/pools.md"} {
		page, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		shown := regexp.MustCompile("(?s)```console\n\\$ go run ./cmd/spillway (.*?)\n(.*?)```").
			FindStringSubmatch(string(page))
		if shown == nil {
			t.Fatalf("%s shows no command with its output", path)
		}
		want := regexp.MustCompile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(shown[2]), `\.\.\.`+"\n", ".*") + "$")
		if got := inspect(t, "", strings.Fields(shown[1])...).expect(t, 0); !want.MatchString(got.err + got.out) {
			t.Errorf("%s is stale. The command prints:\n%s%s", path, got.err, got.out)
		}
	}
}
