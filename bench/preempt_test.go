//go:build linux

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

const preemptor = `
{kind: PriorityClass, metadata: {name: high}, value: 1000}
---
{kind: Deployment, metadata: {name: urgent, namespace: team-x000000}, spec: {template: {spec: {priorityClassName: high,
  containers: [{name: app, resources: {requests: {cpu: 2}}}]}}}}
`

// BenchmarkExplainPreempting has as many replicas as nodes, and each must preempt. Its time should grow with the nodes.
func BenchmarkExplainPreempting(b *testing.B) {
	binary, manifest := makeBinary(b, "bin/spillway"), filepath.Join(b.TempDir(), "urgent.yaml")
	if err := os.WriteFile(manifest, []byte(preemptor), 0o600); err != nil {
		b.Fatal(err)
	}
	for _, nodes := range []int{200, 2000} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			dump, _ := writeDump(b, "json", nodes)
			measureCommand(b, fmt.Sprintf("it preempts %d pods", 2*nodes), binary,
				"explain", "-f", manifest, "--replicas", strconv.Itoa(nodes), "--snapshot", dump, "--priority-mode=disabled")
		})
	}
}
