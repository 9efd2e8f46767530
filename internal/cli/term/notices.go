package term

import (
	"fmt"
	"io"
	"sync"
	"time"
)

// redrawAfter also keeps quick work from showing any progress.
const redrawAfter = 250 * time.Millisecond

// Notices writes notes and, on a terminal, a line of progress to standard
// error. It is safe for concurrent use.
type Notices struct {
	mu       sync.Mutex
	w        io.Writer
	terminal bool
	drawn    bool
	last     time.Time
	said     map[string]bool
}

// NewNotices writes to w.
func NewNotices(w io.Writer) *Notices {
	return &Notices{w: w, terminal: IsTerminal(w), last: time.Now(), said: map[string]bool{}}
}

// Note prints a line that stays, unless it has already.
func (n *Notices) Note(text string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.said[text] {
		n.said[text] = true
		n.replace("note: " + message(text) + "\n")
	}
}

// Progress replaces the line of progress.
func (n *Notices) Progress(format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.terminal || time.Since(n.last) < redrawAfter {
		return
	}
	// A line that wrapped could not be erased.
	n.replace(fmt.Sprintf("%.76s", Safe(fmt.Sprintf(format, args...))))
	n.drawn, n.last = true, time.Now()
}

// Done erases the line of progress.
func (n *Notices) Done() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.replace("")
}

func (n *Notices) replace(text string) {
	if n.drawn {
		text, n.drawn = "\r\x1b[K"+text, false
	}
	_, _ = io.WriteString(n.w, text) // There is nowhere left to report a failure.
}
