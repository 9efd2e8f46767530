package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// draw gives each ratio a bar on a logarithmic scale. Bars start at 1, where we and the peer are level.
func draw(pairs []pair) string {
	const (
		width, rowHeight, top = 900, 22, 44
		level, decade         = 400, 105
	)
	x := func(ratio float64) float64 { return level + decade*math.Log10(ratio) }
	bottom := top + rowHeight*len(pairs)
	svg := []string{
		fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" `+
			`font-family="sans-serif" font-size="13">`, width, bottom+10),
		`<rect width="100%" height="100%" fill="white"/>`,
		`<text x="10" y="20" font-weight="bold">The peer's time or memory, over Spillway's (longer is better)</text>`,
	}
	for ratio := 1.0; ratio <= 10_000; ratio *= 10 {
		svg = append(svg, fmt.Sprintf(`<path d="M%.0f %dV%d" stroke="#ccc"/>`+
			`<text x="%.0f" y="%d" text-anchor="middle" fill="#555">%.0f×</text>`,
			x(ratio), top, bottom, x(ratio), top-6, ratio))
	}
	for i, p := range pairs {
		y, end, colour := top+rowHeight*i, x(p.ratio()), "#2a6fb0"
		if p.ratio() < 1 {
			colour = "#c8702a"
		}
		svg = append(svg, fmt.Sprintf(`<text x="10" y="%d">%s</text>`+
			`<rect x="%.1f" y="%d" width="%.1f" height="14" fill="%s"/><text x="%.1f" y="%d">%s</text>`,
			y+15, html.EscapeString(p.name), min(end, level), y+4, math.Abs(end-level), colour,
			max(end, level)+6, y+15, formatRatio(p.ratio())))
	}
	return strings.Join(append(svg, "</svg>\n"), "\n")
}
