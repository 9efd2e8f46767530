package policy

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestPlanRescues(t *testing.T) {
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
		"the older pod gets the cap": {"burst: {defaultLimit: pods=1}", []string{pod("a", newer, ""), pod("b", older, "")}, "b:generic a:CapReached"},
		"priority comes before age":  {"burst: {defaultLimit: pods=1}", []string{pod("a", older, ""), pod("b", newer, "priority: 1")}, "b:generic a:CapReached"},
		"a smaller pod passes one that is held": {"burst: {defaultLimit: cpu=3}",
			[]string{pod("a", older, ""), pod("b", older, ""), pod("c", newer, small)}, "a:generic b:CapReached c:generic"},
		"a pod that waits takes nothing": {"burst: {defaultLimit: pods=1}",
			[]string{pod("a", older+", annotations: {spillway.dev/grace: 1h}", ""), pod("b", newer, "")}, "a:Grace b:generic"},
		"a target's cap passes pods on": {strings.Replace(twoTargets, "name: a,", "name: a, limit: pods=1,", 1),
			[]string{pod("a", older, ""), pod("b", newer, "")}, "a:a b:b"},
	} {
		t.Run(name, func(t *testing.T) {
			facts := newFacts(t, tc.settings, "", "", secondNode)
			var batch []Rescue
			for _, text := range tc.pods {
				batch = append(batch, Rescue{Pod: newPod(t, text), Timing: Timing{Rescue: true}})
			}
			var got []string
			for _, step := range PlanRescues(batch, func(string) Facts { return *facts }) {
				outcome := string(step.Reason)
				if step.Action == Spill {
					outcome = step.Target.Name
				}
				got = append(got, step.Pod.Key.Name+":"+outcome)
			}
			if got := strings.Join(got, " "); got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
			if used := facts.Use.Of(NamespaceScope("shop"), v1.ResourcePods, "").All(); used != 0 {
				t.Errorf("planning changed the facts: %d pods count", used)
			}
		})
	}
}
