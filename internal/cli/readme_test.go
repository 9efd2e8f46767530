package cli

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheReadmeShowsRealOutput(t *testing.T) {
	t.Chdir("../..")
	readme, err := os.ReadFile("README.md")
	if err != nil {
		t.Fatal(err)
	}
	shown := regexp.MustCompile("(?s)```console\n\\$ go run ./cmd/spillway (.*?)\n(.*?)```").
		FindStringSubmatch(string(readme))
	if shown == nil {
		t.Fatal("the README shows no command with its output")
	}
	if got := inspect(t, "", strings.Fields(shown[1])...).expect(t, 0); got.err+got.out != shown[2] {
		t.Errorf("the README is stale. The command prints:\n%s%s", got.err, got.out)
	}
}
