package controller

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestReplacementsThatAreRefusedTooAreEvictedEverMoreSlowly(t *testing.T) {
	s := newScene(t, "burst: {defaultLimit: pods=0}")
	refused := func(p *v1.Pod) {
		p.Spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}}
		p.Status.Conditions = []v1.PodCondition{
			{Type: v1.PodScheduled, Status: v1.ConditionFalse, Reason: v1.PodReasonSchedulerError},
		}
	}
	s.add("first", "cpu=1", refused)
	e, serial := newReplacer(s.Controller), 0
	evicts := func() bool {
		due := e.due()
		for _, p := range due {
			serial++
			s.State.DeletePod(p.Object)
			s.add(fmt.Sprint("next-", serial), "cpu=1", refused)
		}
		return len(due) > 0
	}
	want(t, "evictions", s.seconds(60, evicts), "[0 5 15 35]")
}
