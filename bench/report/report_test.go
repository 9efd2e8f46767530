package main

import (
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const output = `goos: linux
BenchmarkFit/nodes=5000/impl=spillway-2    100   900 ns/op   0 B/op
BenchmarkFit/nodes=5000/impl=spillway-2    100   500 ns/op   0 B/op
BenchmarkFit/nodes=5000/impl=spillway-2    100   400 ns/op   0 B/op
BenchmarkFit/nodes=5000/impl=upstream-2    100   1000000 ns/op
BenchmarkFit/nodes=50000/impl=spillway-2   100   1250 ns/op
BenchmarkMemory/a<b/impl=spillway-2        1     9 ns/op   50 heap-MiB   0 peak-RSS-MiB
BenchmarkMemory/a<b/impl=upstream-2        1     9 ns/op   25 heap-MiB   0 peak-RSS-MiB
PASS
`

func TestReportPairsMedians(t *testing.T) {
	var out strings.Builder
	chart := filepath.Join(t.TempDir(), "chart.svg")
	if err := run(strings.NewReader(output), &out, chart); err != nil {
		t.Fatal(err)
	}
	table, passedOn := strings.CutPrefix(out.String(), output)
	want := "benchmark spillway peer peer / spillway Fit/nodes=5000 0.50 µs 1.00 ms 2000× " +
		"Memory/a<b heap 50 MiB 25 MiB 0.50× " +
		"Fit/nodes=50000 1.25 µs 2.5× of our time at 5000"
	if got := strings.Join(strings.Fields(table), " "); !passedOn || got != want {
		t.Errorf("got %s", out.String())
	}
	text, err := os.ReadFile(chart)
	if err != nil {
		t.Fatal(err)
	}
	var svg struct {
		Bars []struct{} `xml:"rect"`
	}
	if err := xml.Unmarshal(text, &svg); err != nil || len(svg.Bars) != 3 {
		t.Errorf("want a background and two bars: %v\n%s", err, text)
	}
}

func TestReportFailsWithTheRun(t *testing.T) {
	for _, in := range []string{output + "--- FAIL: BenchmarkFit\nFAIL\n", "PASS\n"} {
		if run(strings.NewReader(in), io.Discard, "") == nil {
			t.Errorf("no error for %q", in)
		}
	}
}
