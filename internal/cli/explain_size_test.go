package cli

import (
	"fmt"
	"testing"
)

// Allocations stand for work: asking a node for its victims makes some.
func TestAPreemptingReplicaTakesNoMoreWorkOnMoreNodes(t *testing.T) {
	const replicas = 10
	workOfReplicas := func(nodes int) float64 {
		docs := []string{classDoc("high", 1000, ""), grantDoc("plain", "g", "high", "")}
		for i := range nodes {
			node := fmt.Sprint("n", i)
			docs = append(docs, nodeDoc(node, "cpu: 2", "", ""),
				podDoc("plain", node+"-a", "", podSpec("1", "nodeName: "+node)),
				podDoc("plain", node+"-b", "", podSpec("1", "nodeName: "+node)))
		}
		snapshot := fileOf(t, docs...)
		work := func(n int) float64 {
			input := fileOf(t, web("plain", n, podSpec("2", "priorityClassName: high")))
			return testing.AllocsPerRun(1, func() {
				inspect(t, "", "explain", "-f", input, "--snapshot", snapshot).
					expect(t, 0, fmt.Sprintf("web %d %[1]d 0 0 0", n), fmt.Sprintf("it preempts %d pods", 2*n))
			})
		}
		return work(1+replicas) - work(1)
	}
	if few, many := workOfReplicas(20), workOfReplicas(200); many > 3*few {
		t.Errorf("%d replicas take %.0f allocations on 20 nodes, and %.0f on 200", replicas, few, many)
	}
}

func TestTheLimitOnReplicasIsOnTheirSum(t *testing.T) {
	gated := podSpec("1", "schedulingGates: [{name: q}]")
	invalid := workloadDoc("Deployment", "shop", "Invalid", "replicas: 149999", gated)
	for _, c := range []struct {
		second string
		code   int
		want   string
	}{
		{web("shop", 1, gated), 0, "web 1 0 0 1 0"},
		{web("shop", 2, gated), 2, "Deployment shop/web brings the replicas to 150001: the limit is 150000"},
		{workloadDoc("DaemonSet", "shop", "agent", "", gated), 2, "DaemonSet shop/agent brings the replicas to 150001"},
	} {
		inspect(t, "", "explain", "-f", fileOf(t, invalid, c.second), "--snapshot", fileOf(t, twoNodes...)).
			expect(t, c.code, c.want)
	}
}
