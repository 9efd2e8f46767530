package policy

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

func TestWhoPreemptedWhom(t *testing.T) {
	start := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	victim := func(reason, at, spec, status string) string {
		return fmt.Sprintf(`{metadata: {namespace: shop, uid: v}, spec: {nodeName: node, %s}, status: {%s
  conditions: [{type: DisruptionTarget, status: "True", reason: %s, lastTransitionTime: "%s"}]}}`,
			spec, status, reason, at)
	}
	pending := func(namespace, spec string) string {
		return fmt.Sprintf("{metadata: {namespace: %s, uid: %[1]s}, spec: {priorityClassName: high, %s}, "+
			"status: {phase: Pending}}", namespace, spec)
	}
	const now, critical = "2026-01-01T00:00:00Z", "priority: 2000000000, nodeName: "
	preempted := victim("PreemptionByScheduler", now, "", "")
	for name, tc := range map[string]struct {
		pods []string
		// blamed is the pod that the scheduler's event names. want has the second at which each preemption is reported.
		blamed, want string
	}{
		"the event decides between two": {[]string{pending("a", "priority: 9"), pending("b", "priority: 9"), preempted}, "b",
			"0s {b high}"},
		"a victim counts once":        {[]string{preempted, pending("a", "priority: 9"), preempted}, "a", "0s {a high}"},
		"the event is lost":           {[]string{pending("a", "priority: 9"), preempted}, "", "15s { }"},
		"it names one that could not": {[]string{pending("a", "priority: 0"), preempted}, "a", "15s { }"},
		"an event alone is nothing": {[]string{pending("a", "priority: 9"), victim("EvictionByEvictionAPI", now, "", "")},
			"a", ""},
		"a placeholder": {[]string{
			pending("a", "priority: 9"), victim("PreemptionByScheduler", now, "priority: -1", ""),
		}, "a", ""},
		"under the last leader": {[]string{
			pending("a", "priority: 9"), victim("PreemptionByScheduler", "2025-12-31T23:59:59Z", "", ""),
		}, "a", ""},
		"by a kubelet": {[]string{
			pending("a", critical+"node"), pending("b", critical+"other"), pending("c", "priority: 9, nodeName: node"),
			victim("TerminationByKubelet", now, "", "reason: Preempting,"),
		}, "", "0s {a high}"},
		"node pressure": {[]string{
			pending("a", critical+"node"), victim("TerminationByKubelet", now, "", "reason: Evicted,"),
		}, "", ""},
	} {
		found := NewPreemptions(start.Add(time.Millisecond))
		for _, pod := range tc.pods {
			found.See(overlay[v1.Pod](t, pod), start)
		}
		var got []string
		for after := time.Duration(0); after < 5*time.Minute; after += time.Second {
			var events []v1.Event
			if len(found.Unread()) > 0 && tc.blamed != "" {
				event := "{involvedObject: {uid: v}, message: Preempted by pod " + tc.blamed + " on node node}"
				events = append(events, *overlay[v1.Event](t, event))
			}
			for _, p := range found.Take(events, start.Add(after)) {
				got = append(got, fmt.Sprint(after, " ", p.By))
			}
		}
		if strings.Join(got, ", ") != tc.want || len(found.contenders)+len(found.victims) > 0 {
			t.Errorf("%s: got %q, want %q; %d pods are remembered", name, got, tc.want, len(found.contenders)+len(found.victims))
		}
	}
}
