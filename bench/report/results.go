package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const ours, peer = "/impl=spillway", "/impl=upstream"

type series struct{ name, unit string }

// results holds every sample. names is in order of first appearance.
type results struct {
	names   []string
	samples map[series][]float64
}

var processors = regexp.MustCompile(`-\d+$`)

func parse(in io.Reader) (*results, error) {
	r := &results{samples: map[series][]float64{}}
	var failed bool
	lines := bufio.NewScanner(in)
	for lines.Scan() {
		fields := strings.Fields(lines.Text())
		failed = failed || slices.Contains(fields, "FAIL") || slices.Contains(fields, "FAIL:")
		if len(fields) < 4 || !strings.HasPrefix(fields[0], "Benchmark") {
			continue
		}
		name := processors.ReplaceAllString(strings.TrimPrefix(fields[0], "Benchmark"), "")
		if !slices.Contains(r.names, name) {
			r.names = append(r.names, name)
		}
		for i := 2; i+1 < len(fields); i += 2 {
			if value, err := strconv.ParseFloat(fields[i], 64); err == nil {
				key := series{name, fields[i+1]}
				r.samples[key] = append(r.samples[key], value)
			}
		}
	}
	switch {
	case lines.Err() != nil:
		return nil, lines.Err()
	case failed:
		return nil, errors.New("a benchmark failed")
	case len(r.names) == 0:
		return nil, errors.New("no benchmark ran")
	}
	return r, nil
}

// median is zero if there is no sample.
func (r *results) median(name, unit string) float64 {
	s := slices.Sorted(slices.Values(r.samples[series{name, unit}]))
	if len(s) == 0 {
		return 0
	}
	return (s[len(s)/2] + s[(len(s)-1)/2]) / 2
}

type pair struct {
	name, unit string
	ours, peer float64
}

func (p pair) ratio() float64 { return p.peer / p.ours }

func (r *results) pairs() []pair {
	var pairs []pair
	for _, name := range r.names {
		base, ok := strings.CutSuffix(name, ours)
		if !ok {
			continue
		}
		units := []string{"ns/op"}
		if r.median(name, "heap-MiB") > 0 {
			units = []string{"heap-MiB", "peak-RSS-MiB"} // its time is mostly that of the server
		}
		for _, unit := range units {
			p := pair{base, unit, r.median(name, unit), r.median(base+peer, unit)}
			if kind, inMiB := strings.CutSuffix(unit, "-MiB"); inMiB {
				p.name += " " + kind
			}
			if p.ours > 0 && p.peer > 0 {
				pairs = append(pairs, p)
			}
		}
	}
	return pairs
}

// growth compares our time on ten times the nodes with our own.
func (r *results) growth() []string {
	var lines []string
	for _, name := range r.names {
		smaller := strings.Replace(name, "/nodes=50000/", "/nodes=5000/", 1)
		large, small := r.median(name, "ns/op"), r.median(smaller, "ns/op")
		if smaller != name && small > 0 && strings.HasSuffix(name, ours) {
			lines = append(lines, fmt.Sprintf("%s\t%s\t\t%s of our time at 5000",
				strings.TrimSuffix(name, ours), pair{unit: "ns/op"}.format(large), formatRatio(large/small)))
		}
	}
	return lines
}

func (p pair) format(value float64) string {
	switch {
	case p.unit != "ns/op":
		return fmt.Sprintf("%.0f MiB", value)
	case value >= 1e6:
		return fmt.Sprintf("%.2f ms", value/1e6)
	case value >= 1e4:
		return fmt.Sprintf("%.0f µs", value/1e3)
	}
	return fmt.Sprintf("%.2f µs", value/1e3)
}

func formatRatio(ratio float64) string {
	switch {
	case ratio >= 100:
		return fmt.Sprintf("%.0f×", ratio)
	case ratio >= 2:
		return fmt.Sprintf("%.1f×", ratio)
	}
	return fmt.Sprintf("%.2f×", ratio)
}
