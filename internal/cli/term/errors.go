package term

import (
	"errors"
	"strings"
)

// Error writes an error safely. Each of the errors that it joins gets a line, and any other line break is escaped,
// since it may come from a name in a file.
func Error(err error) string {
	lines := errorLines(err)
	for i, line := range lines {
		lines[i] = message(line)
	}
	return strings.Join(lines, "\n")
}

func errorLines(err error) []string {
	var causes []error
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		causes = joined.Unwrap()
	} else if cause := errors.Unwrap(err); cause != nil {
		causes = []error{cause}
	}
	var lines []string
	for _, cause := range causes {
		lines = append(lines, errorLines(cause)...)
	}
	before, after, quotesCauses := strings.Cut(err.Error(), strings.Join(lines, "\n"))
	if len(lines) < 2 || !quotesCauses {
		return []string{err.Error()}
	}
	lines[0] = before + lines[0]
	lines[len(lines)-1] += after
	return lines
}

// message is Safe for an error or a note. A long one keeps its start, which names the place, and its end, the cause.
func message(text string) string {
	const half = 500
	text = Safe(text)
	if len(text) <= 2*half {
		return text
	}
	return strings.ToValidUTF8(text[:half]+" ... "+text[len(text)-half:], "")
}
