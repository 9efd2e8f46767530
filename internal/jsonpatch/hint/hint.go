// Package hint names the slips behind YAML errors that a reader cannot see, or would not suspect.
package hint

import "bytes"

// YAML returns a remark to append to an error about this text, or "".
func YAML(text []byte) string {
	for line := range bytes.Lines(text) {
		switch indent := line[:len(line)-len(bytes.TrimLeft(line, " \t"))]; {
		case bytes.ContainsRune(indent, '\t'):
			return " (indent with spaces, not tabs)"
		case bytes.HasPrefix(line, []byte("```")):
			return " (remove the Markdown fence)"
		case bytes.ContainsRune(line, '\u00a0'):
			return " (this line or one before has a no-break space)"
		}
	}
	return ""
}
