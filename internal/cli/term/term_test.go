package term

import (
	"bytes"
	"encoding/json"
	"math"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"
)

func TestSafe(t *testing.T) {
	for text, want := range map[string]string{
		"café 日本 it's":      "café 日本 it's",
		"\x1b[2Jgone":       `\x1b[2Jgone`,
		"one\r\nforged":     `one\r\nforged`,
		"\u009b31m\u202egj": `\u009b31m\u202egj`,
		"\xff":              "\uFFFD",
	} {
		if got := Safe(text); got != want {
			t.Errorf("Safe(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestSafeJSONKeepsTheValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.String().Draw(t, "text") + "\u009b\x7f"
		data, err := json.Marshal(want)
		if err != nil {
			t.Fatal(err)
		}
		var got string
		data = SafeJSON(data)
		if err := json.Unmarshal(data, &got); err != nil || got != want || bytes.ContainsFunc(data, unicode.IsControl) {
			t.Fatalf("%q became %q, error %v", want, data, err)
		}
	})
}

func TestColourLeavesColumnsAligned(t *testing.T) {
	rows := [][]Cell{{{"é\x1b", Red}, {"b", Plain}}, Cells("longer one", "")}
	var plain, coloured strings.Builder
	NewPrinter(&plain).Table([]string{"A", "B"}, rows)
	(&Printer{w: &coloured, colour: true}).Table([]string{"A", "B"}, rows)
	const want = "A            B\né\\x1b        b\nlonger one\n"
	stripped := strings.NewReplacer("\x1b[31m", "", "\x1b[1m", "", "\x1b[0m", "").Replace(coloured.String())
	if plain.String() != want || stripped != want || coloured.String() == want {
		t.Errorf("got %q plain and %q in colour, want %q", &plain, &coloured, want)
	}
}

func TestBarIsFullOnlyWhenNothingIsLeft(t *testing.T) {
	for _, c := range []struct {
		used, total int64
		want        string
	}{
		{0, 4, "[..........]   0%"},
		{2, 4, "[#####.....]  50%"},
		{math.MaxInt64 - 1, math.MaxInt64, "[#########.]  99%"},
		{6, 4, "[##########] 150%"},
		{0, 0, "[##########] 100%"},
	} {
		if got := Bar(c.used, c.total).Text; got != c.want {
			t.Errorf("Bar(%d, %d) = %q, want %q", c.used, c.total, got, c.want)
		}
	}
}
