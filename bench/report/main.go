// Command report passes on the output of `go test -bench`, and then prints each of our results beside its peer's.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
)

func main() {
	chart := flag.String("chart", "", "also draw the ratios in this SVG file")
	flag.Parse()
	if err := run(os.Stdin, os.Stdout, *chart); err != nil {
		fmt.Fprintln(os.Stderr, "report:", err)
		os.Exit(1)
	}
}

func run(in io.Reader, out io.Writer, chart string) error {
	results, err := parse(io.TeeReader(in, out))
	if err != nil {
		return err
	}
	pairs := results.pairs()
	lines := []string{"", "benchmark\tspillway\tpeer\tpeer / spillway"}
	for _, p := range pairs {
		lines = append(lines, fmt.Sprintf("%s\t%s\t%s\t%s",
			p.name, p.format(p.ours), p.format(p.peer), formatRatio(p.ratio())))
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	_, err = fmt.Fprintln(table, strings.Join(append(lines, results.growth()...), "\n"))
	if err = errors.Join(err, table.Flush()); err != nil || chart == "" {
		return err
	}
	return os.WriteFile(chart, []byte(draw(pairs)), 0o644)
}
