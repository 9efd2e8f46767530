// Package jsonpatch writes JSON patches. A patch names only what it changes, so fields that our API types do
// not know are left as they are.
package jsonpatch

import (
	"strings"

	jsonv1 "github.com/goccy/go-json"
	"github.com/goccy/go-json/jsontext"
	json "github.com/goccy/go-json/v2"
)

// Patch is a list of operations.
type Patch []operation

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitzero"`
}

// Add sets a member, or with a path that ends in "/-" appends to a list. The parent must exist.
func (p *Patch) Add(path string, value any) { *p = append(*p, operation{"add", path, value}) }

// Remove deletes a member, which must exist.
func (p *Patch) Remove(path string) { *p = append(*p, operation{Op: "remove", Path: path}) }

// Extend appends the items that follow before in after. The list at path may be absent if before is empty.
func Extend[T any](p *Patch, path string, before, after []T) {
	if len(before) == 0 && len(after) > 0 {
		p.Add(path, after)
		return
	}
	for i := len(before); i < len(after); i++ {
		p.Add(path+"/-", &after[i])
	}
}

// Entry is one key of a map of strings.
type Entry struct{ Key, Value string }

// SetKeys sets entries in the map at path, whose contents are now current. It leaves out those already there.
func (p *Patch) SetKeys(path string, current map[string]string, entries ...Entry) {
	if len(current) == 0 && len(entries) > 0 {
		p.Add(path, struct{}{})
	}
	for _, e := range entries {
		if value, ok := current[e.Key]; !ok || value != e.Value {
			p.Add(path+"/"+Escape(e.Key), e.Value)
		}
	}
}

// RemoveKeys removes those of the keys that the map at path has. Its contents are now current.
func (p *Patch) RemoveKeys(path string, current map[string]string, keys ...string) {
	for _, key := range keys {
		if _, ok := current[key]; ok {
			p.Remove(path + "/" + Escape(key))
		}
	}
}

var escaper = strings.NewReplacer("~", "~0", "/", "~1")

// Escape makes a key safe as one step of a path.
func Escape(key string) string { return escaper.Replace(key) }

// The API types rely on the first JSON package's meaning of omitempty.
var options = json.JoinOptions(jsonv1.OmitEmptyWithLegacySemantics(true), jsontext.AllowInvalidUTF8(true),
	jsontext.AllowDuplicateNames(true), json.Deterministic(true))

// Encode returns the patch as JSON.
func (p Patch) Encode() ([]byte, error) { return json.Marshal(p, options) }
