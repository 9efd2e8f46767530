// Package guards holds the rules of the guards against write fights. Each rule takes the object that was sent and
// the one that is stored, which is nil on a creation, and says what enforcing would do. Package admission serves
// them, and applies the mode.
package guards

import "github.com/spillway-k8s/spillway/internal/jsonpatch"

// Finding is what a guard makes of a write. The zero value is nothing.
type Finding struct {
	Refusal string
	Patch   jsonpatch.Patch
	// Corrections are the parts of Patch that overrule the sender, who is told of them.
	Corrections []Correction
	Warnings    []string
	// Unchecked is why the guard could not do its job.
	Unchecked error
	// Event, if set, is to be recorded on the object's owner.
	Event string
}

// Correction reads "Spillway will <Change>: <Because>".
type Correction struct{ Change, Because string }

func (f *Finding) correct(change, because string) {
	f.Corrections = append(f.Corrections, Correction{change, because})
}
