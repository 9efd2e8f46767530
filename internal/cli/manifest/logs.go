package manifest

import (
	"bytes"
	"errors"

	"golang.org/x/text/transform"
)

// "kubectl cluster-info dump" puts each container's log between these. A log need not end with a newline.
var logMarkers = [...][]byte{
	outsideLogs: []byte("\n==== START logs for container "),
	inLogs:      []byte("==== END logs for container "),
	inEndLine:   []byte("\n"),
}

// withoutLogs drops those logs, which may look like objects, and keeps their newlines for the sake of line numbers.
type withoutLogs struct{ state int }

// Each state lasts until its marker, and the first follows the last.
const outsideLogs, inLogs, inEndLine = 0, 1, 2

func (w *withoutLogs) Reset() { w.state = outsideLogs }

func (w *withoutLogs) Transform(dst, src []byte, atEOF bool) (written, read int, _ error) {
	for {
		marker := logMarkers[w.state]
		text, found := cutBefore(src[read:], marker)
		if !found && !atEOF { // a marker may have begun
			text = text[:max(len(text)-len(marker), 0)]
		}
		kept := text
		if w.state != outsideLogs {
			kept = bytes.Repeat([]byte{'\n'}, countLines(text))
		}
		if len(kept) > len(dst)-written {
			return written, read, transform.ErrShortDst
		}
		written += copy(dst[written:], kept)
		read += len(text)
		switch {
		case found:
			w.state = (w.state + 1) % len(logMarkers)
		case !atEOF:
			return written, read, transform.ErrShortSrc
		case w.state == inLogs:
			return written, read, errors.New(`a container's logs have no "==== END logs" line: the file is cut short`)
		default:
			return written, read, nil
		}
	}
}

// cutBefore looks for a marker's "====" first, since a search for a newline would stop at every line.
func cutBefore(text, marker []byte) (before []byte, found bool) {
	if len(marker) > 1 && !bytes.Contains(text, []byte("====")) {
		return text, false
	}
	before, _, found = bytes.Cut(text, marker)
	return before, found
}
