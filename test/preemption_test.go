package test

import (
	"errors"
	"regexp"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// It ends with the deletion of a namespace, which the simulator never finishes.
func preemptionsAreCounted(t *testing.T, c *cluster) {
	shop := c.scene(t, sandbox.PlainNamespace("shop"), 1, "cpu=4")
	c.create(t, sandbox.PriorityClass("placeholder", -10))
	for _, name := range []string{"red", "blue"} {
		c.grant(t, c.addNamespace(t, sandbox.PlainNamespace(name)))
	}
	web := sandbox.Deployment(shop, "web", 3, "cpu=1")
	c.deploy(t, web)
	c.deploy(t, deploymentWith(shop, "spare", 1, "cpu=1", ofClass("placeholder")))
	counted := func(preemptor string) float64 {
		return c.metric(t, "spillway_preemptions_total", "preemptor_namespace="+preemptor,
			"preemptor_class=high", "victim_namespace=shop")
	}

	// The first takes the placeholder's room. The other two then preempt on the same node.
	c.deploy(t, deploymentWith("red", "first", 1, "cpu=1", ofClass("high")))
	c.deploy(t, deploymentWith("red", "second", 1, "cpu=1", ofClass("high")))
	c.deploy(t, deploymentWith("blue", "third", 1, "cpu=2", ofClass("high")))
	eventually(t, func() error {
		return errors.Join(equal("by red", counted("red"), 1), equal("by blue", counted("blue"), 2),
			equal("in all", c.metric(t, "spillway_preemptions_total"), 3))
	})
	event := c.waitEvent(t, shop, "web", `the priority class "high" in another namespace`)
	must(t, errors.Join(equal("the event's subject", event.InvolvedObject.UID, web.UID),
		equal("it names another tenant",
			regexp.MustCompile(`\b(red|blue|second|third)\b`).MatchString(event.Message), false)))

	must(t, c.Client.CoreV1().Namespaces().Delete(t.Context(), "blue", metav1.DeleteOptions{}))
	eventually(t, func() error { return equal("what is left", c.metric(t, "spillway_preemptions_total"), 1) })
}
