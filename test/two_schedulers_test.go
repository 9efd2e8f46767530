package test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

func TestSimTwoSchedulersDoNotEvictForEver(t *testing.T) {
	s := production("").withPlugin().withVirtualNode().after(func(t *testing.T, c *simCluster) {
		c.create(t, sandbox.PriorityClass("placeholder", -10))
	})
	const plugin, stock = sandbox.SchedulerName, v1.DefaultSchedulerName

	// Five pods of 2 CPUs that cannot spill need the room of 25 of the 60 victims.
	for name, tc := range map[string]struct {
		victims, victimClass, scheduler, class string
		// givesUp is set if the room cannot be kept for them.
		givesUp bool
	}{
		"granted":           {victims: stock, class: "high"},
		"granted-on-plugin": {victims: plugin, class: "high"},
		"placeholders":      {victims: stock, victimClass: "placeholder"},
		"plugin-by-name":    {victims: stock, scheduler: plugin, class: "high", givesUp: true},
	} {
		s.run(t, name, func(t *testing.T, c *simCluster) {
			victims := c.roomFor60(t, sandbox.PlainNamespace("victims-"+name))
			ns := c.addNamespace(t, cappedNamespace(name, "pods=0"))
			c.grant(t, ns)
			c.deploy(t, deploymentWith(victims, "web", 60, "cpu=400m", func(spec *v1.PodSpec) {
				spec.SchedulerName, spec.PriorityClassName = tc.victims, tc.victimClass
			}))
			evicted := c.everSeen(t, victims, isTerminating)
			c.create(t, deploymentWith(ns, "urgent", 5, "cpu=2", func(spec *v1.PodSpec) {
				spec.SchedulerName, spec.PriorityClassName = tc.scheduler, tc.class
			}))
			eventually(t, func() error {
				settled := slices.DeleteFunc(c.pods(t, ns, "urgent"), func(p v1.Pod) bool {
					failure := fit.Unschedulable(&p)
					return p.Spec.NodeName == "" &&
						(!tc.givesUp || failure == nil || !strings.Contains(failure.Message, "another scheduler keeps taking"))
				})
				split, err := c.Split(t.Context(), victims, "")
				return errors.Join(err, equal("pods that started or gave up", len(settled), 5),
					equal("victims still going", split.Terminating, 0))
			})
			atMost(t, "pods evicted", len(evicted()), 50)
		})
	}
}
