package turns

import (
	"cmp"
	"strings"
	"testing"
)

// A script pushes items, each named by its namespace and its age, with "!" for one that goes ahead. "." pops one, and
// "-a" pops one that is not of the namespace a.
func TestTurns(t *testing.T) {
	ahead := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	order := func(a, b string) int { return cmp.Or(ahead(a, b), cmp.Compare(a[1], b[1])) }
	for _, tc := range []struct {
		name, script, want string
		unordered          bool
	}{
		{name: "the oldest begins a round", script: "a1 a2 a3 b5 b6 c4 . . . . . .", want: "a1 c4 b5 a2 b6 a3"},
		{name: "a newcomer waits for no backlog", script: "a1 a2 a3 . . b9 . .", want: "a1 a2 b9 a3"},
		{name: "one that runs dry has had its turn", script: "a1 b8 b9 . a2 . . .", want: "a1 b8 a2 b9"},
		{name: "until the whole queue has", script: "a1 . . a2 b3 . .", want: "a1 a2 b3"},
		{name: "ahead goes before turns", script: "a1 b2! b3! . . .", want: "b2! b3! a1"},
		{name: "one that is not ready keeps its turn", script: "a1 a2 b3 b4 b5 -a -a . . .", want: "b3 b4 a1 a2 b5"},
		{name: "none is ready", script: "a1 -a b2 -a .", want: "b2 a1"},
		{name: "as they came", script: "a3 a1 b2 . . .", want: "a3 b2 a1", unordered: true},
	} {
		var queue Queue[string]
		if !tc.unordered {
			queue.Ahead, queue.Order = ahead, order
		}
		var got []string
		for word := range strings.FieldsSeq(tc.script) {
			if word[0] != '.' && word[0] != '-' {
				queue.Push(word[:1], word)
				continue
			}
			ready := func(namespace string) bool { return namespace != word[1:] }
			if item, ok := queue.PopAmong(ready); ok {
				got = append(got, item)
			}
		}
		if got := strings.Join(got, " "); got != tc.want || queue.Len() != 0 {
			t.Errorf("%s: got %q and %d left, want %q", tc.name, got, queue.Len(), tc.want)
		}
	}
}
