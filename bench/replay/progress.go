package main

import (
	"fmt"
	"io"
	"strings"
)

// bar shows progress: redrawn in place on a terminal, and otherwise as a line for each tenth.
type bar struct {
	out      io.Writer
	terminal bool
	label    string
	total    int
	tenths   int
}

func (b *bar) show(done int) {
	const width = 30
	filled := width * done / b.total
	gauge := strings.Repeat("#", filled) + strings.Repeat(".", width-filled)
	line := fmt.Sprintf("%s [%s] %d/%d bound", b.label, gauge, done, b.total)
	if b.terminal {
		b.print("\r" + line)
	} else if tenths := 10 * done / b.total; tenths > b.tenths {
		b.tenths = tenths
		b.print(line + "\n")
	}
}

func (b *bar) finish() {
	if b.terminal {
		b.print("\n")
	}
}

func (b *bar) print(s string) {
	_, _ = io.WriteString(b.out, s) // a lost progress line is no reason to abandon a run
}
