package policy

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
	"github.com/spillway-k8s/spillway/internal/timing"
)

const toleratesA = "spec: {tolerations: [{key: virtual-kubelet.io/provider, value: a}]}"

func TestWhichToleratingPodsPreferRealNodes(t *testing.T) {
	const virtual = "{matchExpressions: [{key: type, operator: In, values: [virtual-kubelet]}]}"
	const linux = "{matchExpressions: [{key: os, operator: Exists}]}"
	requiring := func(terms string) string {
		return "spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" +
			terms + "]}}}}"
	}
	preferring := func(term string) string {
		return "spec: {affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, " +
			"preference: " + term + "}]}}}"
	}
	for pod, want := range map[string]bool{
		"": true,
		"spec: {tolerations: [{operator: Exists}]}":          true,
		"spec: {schedulingGates: [{name: a}]}":               true,
		"spec: {nodeSelector: {os: linux}}":                  true,
		requiring(virtual + ", " + linux):                    true, // Liqo's LocalAndRemote, with a selector of clusters
		preferring(linux):                                    true,
		requiring(virtual):                                   false, // its Remote
		preferring(virtual):                                  false,
		"spec: {nodeSelector: {type: virtual-kubelet}}":      false,
		"spec: {nodeName: v}":                                false,
		"spec: {tolerations: []}":                            false,
		"spec: {schedulingGroup: {}}":                        false,
		"metadata: {labels: {spillway.dev/burst: disabled}}": false,
	} {
		f := newFacts(t, "", "", "metadata: {labels: {os: linux}}")
		addReal(t, f, "metadata: {labels: {os: linux}}")
		p := newPod(t, toleratesA, pod)
		steered := NewPod(Place(p, f, Attempt{}).Pod)
		added := len(prefers(steered.Object)) > len(prefers(p.Object))
		if steered.Steered() != want || added != want {
			t.Errorf("%q: steered: %t, with a preference: %t", pod, steered.Steered(), added)
		}
		if again := Place(steered, f, Attempt{}).Pod; !equality.Semantic.DeepEqual(again, steered.Object) {
			t.Errorf("%q: a second review changes it: %+v", pod, again.Spec.Affinity)
		}
		next := Replacement(steered.Object, f.Fleet).Object
		if !equality.Semantic.DeepEqual(tier.NodeAffinityOf(next), tier.NodeAffinityOf(p.Object)) ||
			len(next.Spec.Tolerations) != len(p.Object.Spec.Tolerations) {
			t.Errorf("%q: its replacement differs from it: %+v", pod, next.Spec)
		}
	}
}

func TestAToleratedTargetIsClosedOnlyForAnother(t *testing.T) {
	for name, tc := range map[string]struct {
		nodes   []string
		roomy   bool
		action  blocker.Action
		evicted bool
	}{
		"another target": {[]string{"", secondNode}, false, blocker.Spill, true},
		"real room":      {[]string{""}, true, blocker.Stay, true},
		"nowhere else":   {[]string{""}, false, blocker.Stay, false},
	} {
		f := newFacts(t, twoTargets, "metadata: {annotations: {spillway.dev/grace: 1m}}", tc.nodes...)
		failed := newPod(t, toleratesA, replica, "spec: {nodeName: v}")
		if tc.roomy {
			addReal(t, f)
		} else {
			addLeaving(t, f)
		}
		// Its back-off has run out, or has yet to be recorded.
		if got := HasAlternative(failed, provider.ProviderFailure, *f); got != tc.evicted {
			t.Errorf("%s: has an alternative: %t", name, got)
		}
		f.Failures = f.Failures.With("a", failed, provider.ProviderFailure, f.Now, f.Burst)
		d := Place(newPod(t, toleratesA, replica), f, Attempt{})
		if d.Action() != tc.action || (len(requires(d.Pod)) > 0) != (tc.action == blocker.Spill) {
			t.Errorf("%s: got %+v", name, d)
		}
	}
}

func TestALaterTolerationDoesNotOpenAFailingTarget(t *testing.T) {
	f := newFacts(t, twoTargets, "", "", secondNode)
	f.Failures = f.Failures.With("a", newPod(t), provider.ProviderFailure, f.Now, f.Burst)
	p := newPod(t, "{metadata: {annotations: {spillway.dev/target: b}}, spec: {tolerations: [{operator: Exists}]}}")
	again := NewPod(Place(p, f, Attempt{}).Pod)
	if again.Selects(f.Fleet.Node("v").Node) || !again.Selects(f.Fleet.Node("w").Node) {
		t.Errorf("got %+v", again.Object.Spec.Affinity)
	}
}

func TestAToleratingPodThatFindsNoNodeGetsTheNextTarget(t *testing.T) {
	f := newFacts(t, twoTargets, "", "", secondNode)
	p := newPod(t, toleratesA, "metadata: {annotations: {spillway.dev/prefers-real: 'true'}}")
	for pendingFor, want := range map[time.Duration]blocker.Action{
		timing.NextTarget - 1: blocker.Stay, timing.NextTarget: blocker.Spill,
	} {
		if d := Place(p, f, Attempt{Rescue: true, PendingFor: pendingFor}); d.Action() != want {
			t.Errorf("after %s: got %+v", pendingFor, d)
		}
	}
}
