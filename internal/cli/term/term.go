// Package term prints for people: tables, bars, colour and progress. Text from
// a cluster or a file passes through Safe, so it cannot drive the terminal.
package term

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	xterm "golang.org/x/term"
	"sigs.k8s.io/yaml"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// Colour is an ANSI style.
type Colour string

// The colours.
const (
	Plain  Colour = ""
	Bold   Colour = "1"
	Red    Colour = "31"
	Green  Colour = "32"
	Yellow Colour = "33"
)

// Safe writes control characters, line breaks and the marks that reorder text as escapes.
func Safe(s string) string {
	var out strings.Builder
	for _, r := range s { // Ranging turns invalid UTF-8 into U+FFFD.
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// SafeJSON escapes the characters that JSON allows in a string and Safe does not.
func SafeJSON(data []byte) []byte {
	return escape(data, func(r rune) string {
		high, low := utf16.EncodeRune(r)
		return fmt.Sprintf(`\u%04x\u%04x`, high, low)
	})
}

// SafeYAML converts JSON to YAML. The YAML library leaves some of what SafeJSON escapes raw,
// so a document with such a character keeps JSON's style, which is YAML too.
func SafeYAML(data []byte) ([]byte, error) {
	long := func(r rune) string { return fmt.Sprintf(`\U%08x`, r) } // YAML has no surrogate pairs.
	data = escape(data, long)
	out, err := yaml.JSONToYAML(data)
	if err != nil || bytes.Equal(out, escape(out, long)) {
		return out, err
	}
	return data, nil
}

// escape writes each invisible character as \uXXXX, or with long if four digits are too few.
func escape(data []byte, long func(rune) string) []byte {
	out := make([]byte, 0, len(data))
	for _, r := range string(data) {
		switch {
		case r == '\n' || unicode.IsGraphic(r):
			out = utf8.AppendRune(out, r)
		case r > 0xffff:
			out = append(out, long(r)...)
		default:
			out = fmt.Appendf(out, `\u%04x`, r)
		}
	}
	return out
}

// IsTerminal reports whether w is a terminal that understands ANSI sequences.
func IsTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && xterm.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

// A Printer writes safe lines, and keeps the first error for Err.
type Printer struct {
	w      io.Writer
	colour bool
	err    error
}

// NewPrinter uses colour only on a terminal, and only if NO_COLOR is not set.
func NewPrinter(w io.Writer) *Printer {
	return &Printer{w: w, colour: IsTerminal(w) && os.Getenv("NO_COLOR") == ""}
}

// Err returns the first error of the writer.
func (p *Printer) Err() error { return p.err }

// Line prints one line.
func (p *Printer) Line(colour Colour, format string, args ...any) {
	p.write(p.paint(colour, Safe(fmt.Sprintf(format, args...))))
}

// Wrap prints a long line of clauses. It breaks only after a semicolon, so that a phrase can still be searched for.
func (p *Printer) Wrap(indent, text string) {
	const width = 100
	line, first := indent, true
	for clause := range strings.SplitAfterSeq(Safe(text), "; ") {
		if !first && len(line)+len(clause) > width {
			p.write(strings.TrimRight(line, " "))
			line = indent + "  "
		}
		line, first = line+clause, false
	}
	p.write(line)
}

// Blank prints an empty line.
func (p *Printer) Blank() { p.write("") }

// A Cell is a table's cell.
type Cell struct {
	Text   string
	Colour Colour
}

// Cells makes plain cells.
func Cells(texts ...string) []Cell {
	cells := make([]Cell, len(texts))
	for i, text := range texts {
		cells[i].Text = text
	}
	return cells
}

// Table prints rows in columns, as kubectl does. It pads by itself because
// text/tabwriter would count a colour's bytes as width.
func (p *Printer) Table(header []string, rows [][]Cell) {
	head := Cells(header...)
	for i := range head {
		head[i].Colour = Bold
	}
	rows = append([][]Cell{head}, rows...)
	widths := make([]int, len(header))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(Safe(cell.Text)))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			text := Safe(cell.Text)
			line.WriteString(p.paint(cell.Colour, text))
			line.WriteString(strings.Repeat(" ", widths[i]-utf8.RuneCountInString(text)+3))
		}
		p.write(strings.TrimRight(line.String(), " "))
	}
}

func (p *Printer) paint(colour Colour, text string) string {
	if !p.colour || colour == Plain || text == "" {
		return text
	}
	return "\x1b[" + string(colour) + "m" + text + "\x1b[0m"
}

func (p *Printer) write(line string) {
	if p.err == nil {
		_, p.err = io.WriteString(p.w, line+"\n")
	}
}

// Bar draws how much of total is used. It is full, and says 100%, only when nothing is left.
func Bar(used, total int64) Cell {
	const width = 10
	percent := 100
	switch {
	case used < total:
		percent = min(int(100*float64(max(used, 0))/float64(total)), 99)
	case total > 0:
		percent = int(min(100*float64(used)/float64(total), 999))
	}
	filled := min(percent*width/100, width)
	bar := strings.Repeat("#", filled) + strings.Repeat(".", width-filled)
	cell := Cell{fmt.Sprintf("[%s] %3d%%", bar, percent), Green}
	switch {
	case percent >= 100:
		cell.Colour = Red
	case percent >= 80:
		cell.Colour = Yellow
	}
	return cell
}

// Count writes "1 pod" or "2 pods".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}

// Some lists the first few distinct names.
func Some(names []string) string {
	const most = 5
	var few []string
	for _, name := range names {
		if slices.Contains(few, name) {
			continue
		}
		if len(few) == most {
			return strings.Join(few, ", ") + " and more"
		}
		few = append(few, name)
	}
	return strings.Join(few, ", ")
}

// Money writes an amount with two decimal places, or with four if it needs them.
func Money(amount float64) string { return quantity.RoundMoney(amount) }
