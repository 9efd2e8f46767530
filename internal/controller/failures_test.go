package controller

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

func TestFailedPodsAreEvictedAfterTheTimeout(t *testing.T) {
	s := newScene(t, "burst: {failureTimeout: 20s}")
	s.add("failed", "cpu=1", onVirtual, failing)
	s.add("bare", "cpu=1", onVirtual, failing, func(p *v1.Pod) { p.OwnerReferences = nil })
	s.add("ran", "cpu=1", onVirtual, failing, func(p *v1.Pod) {
		p.Status.ContainerStatuses = []v1.ContainerStatus{{RestartCount: 1}}
	})
	s.add("healthy", "cpu=1", onVirtual)
	f := newFailureEvictor(s.Controller)
	want(t, "attempts", s.seconds(60, func() bool { return namesOf(f.due()) == "failed" }), "[20 25 35 55]")
}

func TestWhenAPodThatDoesNotStartIsEvicted(t *testing.T) {
	boundAgo := func(d time.Duration) func(*v1.Pod) {
		return func(p *v1.Pod) {
			p.CreationTimestamp.Time = p.CreationTimestamp.Add(-time.Hour)
			p.Status.Conditions = []v1.PodCondition{{
				Type: v1.PodScheduled, Status: v1.ConditionTrue,
				LastTransitionTime: metav1.NewTime(p.CreationTimestamp.Add(time.Hour - d)),
			}}
		}
	}
	for name, tc := range map[string]struct {
		target string
		change func(*v1.Pod)
		want   time.Duration
	}{
		"by the preset":                 {"preset: generic", func(*v1.Pod) {}, 16 * time.Minute},
		"on ACI":                        {"preset: azure-aci", func(*v1.Pod) {}, 31 * time.Minute},
		"in a batch queue":              {"preset: interlink", func(*v1.Pod) {}, time.Hour},
		"by the target":                 {"startTimeout: 2m", func(*v1.Pod) {}, 3 * time.Minute},
		"with no timeout":               {"startTimeout: 0s", func(*v1.Pod) {}, time.Hour},
		"from a binding before a start": {"preset: generic", boundAgo(10*time.Minute + time.Second), 6 * time.Minute},
		"once it runs":                  {"preset: generic", func(p *v1.Pod) { p.Status.Phase = v1.PodRunning }, time.Hour},
		"unless Spillway steered it":    {"preset: generic", func(p *v1.Pod) { p.Annotations = nil }, time.Hour},
	} {
		s := newScene(t, "burst: {targets: [{name: generic, nodeSelector: type, "+tc.target+"}]}")
		s.add("p", "cpu=1", onVirtual, tc.change)
		f, began := newFailureEvictor(s.Controller), s.clock.Now()
		for len(f.due()) == 0 && s.clock.Since(began) < time.Hour {
			s.clock.Step(time.Second)
			s.State.ExpireStarts(s.clock.Now())
		}
		want(t, name, s.clock.Since(began), tc.want)
	}
}

func TestAPodThatHasRunIsNeverOverdue(t *testing.T) {
	s := newScene(t, "")
	s.add("p", "cpu=1", onVirtual, func(p *v1.Pod) { p.Status.Phase = v1.PodRunning })
	s.clock.Step(time.Hour)
	s.add("p", "cpu=1", onVirtual)
	want(t, "failing while it is repaired", s.State.Pod(s.key("p")).Failing(), false)
}

func TestWhomAFailureKeepsFromTheTarget(t *testing.T) {
	waiting := func(reason string) v1.PodStatus {
		return v1.PodStatus{
			ContainerStatuses: []v1.ContainerStatus{
				{State: v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: reason}}},
			},
		}
	}
	revision := func(namespace, hash string) func(*v1.Pod) {
		return func(p *v1.Pod) {
			p.Namespace, p.Labels["pod-template-hash"], p.OwnerReferences[0].Name = namespace, hash, "web-"+hash
		}
	}
	for name, tc := range map[string]struct {
		status v1.PodStatus
		// These say whether the same revision, the next one, and another namespace are kept away.
		want [3]bool
	}{
		"a hang":      {waiting("ContainerCreating"), [3]bool{true, true, true}},
		"a bad image": {waiting("ImagePullBackOff"), [3]bool{true, false, false}},
		"a crash":     {v1.PodStatus{ContainerStatuses: []v1.ContainerStatus{{RestartCount: 5}}}, [3]bool{}},
	} {
		s := newScene(t, "")
		for _, namespace := range []string{"a", "b", "c", "d"} {
			s.State.Namespaces.Set(sandbox.BurstNamespace(namespace))
			if namespace != "d" {
				s.add(namespace, "cpu=5", onVirtual, revision(namespace, "old"), func(p *v1.Pod) { p.Status = tc.status })
			}
		}
		s.clock.Step(20 * time.Minute)
		s.State.ExpireStarts(s.clock.Now())
		kept := func(namespace, hash string) bool {
			p := policy.NewPod(s.add("next", "cpu=5", revision(namespace, hash)))
			return s.State.Admit(p, policy.Attempt{}).Why.Kind.Reason() == "ProviderFailing"
		}
		want(t, name, [3]bool{kept("a", "old"), kept("a", "new"), kept("d", "old")}, tc.want)
	}
}
