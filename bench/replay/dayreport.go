package main

import (
	"fmt"
	"html"
	"io"
	"strings"
	"time"
)

// measures are what a day is judged by.
var measures = []struct {
	title string
	of    func(sample) float64
}{
	{"Pods waiting for a node", func(s sample) float64 { return s.waiting }},
	{"Cores on the virtual node", func(s sample) float64 { return s.virtualCores }},
	{"Added real nodes", func(s sample) float64 { return s.nodes }},
}

// total holds each sample until the next.
func (r *dayResult) total(of func(sample) float64) (seconds float64) {
	for i := 1; i < len(r.samples); i++ {
		seconds += of(r.samples[i-1]) * (r.samples[i].at - r.samples[i-1].at).Seconds()
	}
	return seconds
}

// printDay takes the results in the order of daySetups.
func printDay(w io.Writer, results []dayResult) error {
	waiting, virtual, nodes := measures[0].of, measures[1].of, measures[2].of
	rows := [][]string{{"Set-up", "Pod-seconds waiting", "Virtual core-seconds", "Node-seconds", "Nodes added"}}
	beside := func(r, peer *dayResult, of func(sample) float64) string {
		return fmt.Sprintf("%.0f (%.1f%%)", r.total(of), 100*r.total(of)/peer.total(of))
	}
	for _, r := range results {
		rows = append(rows, []string{r.setup, beside(&r, &results[0], waiting), beside(&r, &results[1], virtual),
			fmt.Sprintf("%.0f", r.total(nodes)+float64(r.bought)*bootTime.Seconds()), fmt.Sprint(r.bought)})
	}
	_, err := io.WriteString(w, markdown(rows))
	return err
}

// drawDay gives each measure a panel, and each set-up a line through the highest value of every two seconds.
func drawDay(results []dayResult, length time.Duration) string {
	const (
		left, width, top, height, pitch = 40, 840, 74, 110, 150
		bucket                          = 2 * time.Second
	)
	colours := []string{"#c8702a", "#888888", "#2a6fb0", "#3a9a5c"}
	const (
		root   = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 %d" font-family="sans-serif" font-size="13">`
		legend = `<text x="%d" y="%d" fill="%s" font-weight="bold">%s</text>`
		axes   = `<text x="%d" y="%d">%s</text><path d="M%[1]d %[4]dV%dh%d" fill="none" stroke="#ccc"/>` +
			`<text x="%d" y="%d" text-anchor="end" fill="#555">%.0f</text>`
		curve = `<polyline points="%s" fill="none" stroke="%s" stroke-width="1.5"/>`
	)
	svg := []string{
		fmt.Sprintf(root, top+pitch*len(measures)),
		`<rect width="100%" height="100%" fill="white"/>`,
	}
	for i, r := range results {
		svg = append(svg, fmt.Sprintf(legend, left+i/2*320, 18+i%2*18, colours[i], html.EscapeString(r.setup)))
	}
	for row, m := range measures {
		peaks, most, base := make([][]float64, len(results)), 1.0, top+pitch*row+height
		for i, r := range results {
			peaks[i] = make([]float64, length/bucket+1)
			for _, s := range r.samples {
				at := min(s.at, length) / bucket
				peaks[i][at], most = max(peaks[i][at], m.of(s)), max(most, m.of(s))
			}
		}
		ceiling := base - height
		svg = append(svg, fmt.Sprintf(axes, left, ceiling-8, m.title, ceiling, base, width, left-6, ceiling+10, most))
		for i, line := range peaks {
			var points []string
			for at, value := range line {
				if at == 0 || at == len(line)-1 || value != line[at-1] || value != line[at+1] {
					x, y := left+float64(width*at)/float64(len(line)), float64(base)-height*value/most
					points = append(points, fmt.Sprintf("%.0f,%.0f", x, y))
				}
			}
			svg = append(svg, fmt.Sprintf(curve, strings.Join(points, " "), colours[i]))
		}
	}
	for at := time.Duration(0); at <= length; at += 2 * time.Minute {
		svg = append(svg, fmt.Sprintf(`<text x="%.0f" y="%d" text-anchor="middle" fill="#555">%.0f min</text>`,
			left+width*at.Seconds()/length.Seconds(), top+pitch*len(measures)-20, at.Minutes()))
	}
	return strings.Join(append(svg, "</svg>\n"), "\n")
}
