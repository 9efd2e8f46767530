package policy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spillway-k8s/spillway/internal/blocker"
)

func TestTheOrderOfRescues(t *testing.T) {
	const older, newer = "creationTimestamp: 2026-01-01T00:00:00Z", "creationTimestamp: 2026-01-01T00:01:00Z"
	pod := func(name, meta, spec string) string {
		return fmt.Sprintf("{metadata: {name: %s, uid: %[1]s, %s}, spec: {%s}}", name, meta, spec)
	}
	const small = "containers: [{resources: {requests: {cpu: 1}}}]"
	for name, tc := range map[string]struct {
		settings string
		pods     []string
		// want has each step in order: the pod, and its target or why it has none.
		want string
	}{
		"the older pod gets the cap": {"burst: {defaultLimit: pods=1}", []string{pod("a", newer, ""), pod("b", older, "")},
			"b:generic a:CapReached"},
		"priority comes before age": {"burst: {defaultLimit: pods=1}",
			[]string{pod("a", older, ""), pod("b", newer, "priority: 1")}, "b:generic a:CapReached"},
		"a smaller pod passes one that is held": {"burst: {defaultLimit: cpu=3}",
			[]string{pod("a", older, ""), pod("b", older, ""), pod("c", newer, small)}, "a:generic b:CapReached c:generic"},
		"a pod that waits takes nothing": {"burst: {defaultLimit: pods=1}",
			[]string{pod("a", older+", annotations: {spillway.dev/grace: 1h}", ""), pod("b", newer, "")}, "a:Grace b:generic"},
		"a target's cap passes pods on": {strings.Replace(twoTargets, "name: a,", "name: a, limit: pods=1,", 1),
			[]string{pod("a", older, ""), pod("b", newer, "")}, "a:a b:b"},
	} {
		t.Run(name, func(t *testing.T) {
			facts := newFacts(t, tc.settings, "", "", secondNode)
			queue := NewRescueQueue(func(p *Pod) *Pod { return p })
			for _, text := range tc.pods {
				queue.Push("shop", newPod(t, text))
			}
			var got []string
			for p, ok := queue.Pop(); ok; p, ok = queue.Pop() {
				step := Place(p, facts, Attempt{Rescue: true})
				outcome := string(step.Why.Kind.Reason())
				if step.Action() == blocker.Spill {
					outcome = step.Target.Name
					facts.Caps.Hold(step.Cap.Owner, step.Cap.Share, step.Cap.Until)
				}
				got = append(got, p.Key.Name+":"+outcome)
			}
			if got := strings.Join(got, " "); got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestNamespacesTakeTurns(t *testing.T) {
	// A script pushes pods, each named by its namespace and its age, with "!" for a higher priority. "." pops one.
	for script, want := range map[string]string{
		"a1 a2 a3 b5 b6 c4 . . . . . .": "a1 c4 b5 a2 b6 a3",
		"a1 a2 a3 . . b9 . .":           "a1 a2 b9 a3",
		"a1 b8 b9 . a2 . . .":           "a1 b8 a2 b9", // one that runs dry has had its turn all the same
		"a1 . . a2 b3 . .":              "a1 a2 b3",    // until the whole queue has
		"a1 b2! b3! . . .":              "b2! b3! a1",
	} {
		queue := NewRescueQueue(func(p *Pod) *Pod { return p })
		var got []string
		for word := range strings.FieldsSeq(script) {
			if word != "." {
				const pod = `{metadata: {name: "%s", creationTimestamp: "2026-01-01T00:00:0%cZ"}, spec: {priority: %d}}`
				queue.Push(word[:1], newPod(t, fmt.Sprintf(pod, word, word[1], len(word))))
			} else if p, ok := queue.Pop(); ok {
				got = append(got, p.Key.Name)
			}
		}
		if got := strings.Join(got, " "); got != want || queue.Len() != 0 {
			t.Errorf("%s: got %q and %d left, want %q", script, got, queue.Len(), want)
		}
	}
}
