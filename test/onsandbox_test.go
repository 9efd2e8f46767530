package test

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"os/exec"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

var program = flag.String("program", "",
	`the build that replicas run, such as "released/spillway", to see a fault's test fail`)

// sandboxCluster is a cluster of real processes. It is costly to start, so the stories of a test take turns on one.
type sandboxCluster struct {
	*cluster
	*sandbox.Cluster
	// Driver is the one that both of those have.
	*sandbox.Driver
}

// start runs a sandbox with no nodes until the test ends.
func start(t testing.TB, opts sandbox.Options) *sandboxCluster {
	t.Helper()
	opts.Program = cmp.Or(opts.Program, *program)
	started, err := sandbox.Start(t.Context(), opts)
	must(t, err)
	c := &sandboxCluster{Cluster: started, Driver: started.Driver}
	c.cluster = &cluster{Driver: started.Driver, backend: c}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.decisions(), c.FailedCalls(30), c.Logs(30))
		}
		must(t, c.Stop())
	})
	c.objects, err = client.New(c.Config, client.Options{})
	must(t, err)
	return c
}

// run plays a story as a subtest. The nodes, namespaces and webhooks that it adds are gone when it returns.
func (c *sandboxCluster) run(t *testing.T, name string, story func(*testing.T, *sandboxCluster)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { story(t, c) })
}

func withSettings(text string) func(*sandbox.Options) {
	return func(o *sandbox.Options) { o.Settings = text }
}

func withAudit(o *sandbox.Options)  { o.Audit = true }
func withoutCap(o *sandbox.Options) { o.NamespaceCap = "" }

func (c *sandboxCluster) replicas() []replica { return asReplicas(c.Replicas()) }

func (c *sandboxCluster) leader(t testing.TB) replica {
	t.Helper()
	leader, err := c.Leader(t.Context())
	must(t, err)
	return leader
}

func (c *sandboxCluster) startReplica(t testing.TB) {
	t.Helper()
	_, err := c.StartReplica(t.Context())
	must(t, err)
}

func (c *sandboxCluster) addVirtualNode(t testing.TB, node *v1.Node) virtualNode {
	t.Helper()
	v, err := c.AddVirtualNode(t.Context(), node)
	must(t, err)
	t.Cleanup(func() { must(t, client.IgnoreNotFound(v.Remove(context.Background()))) })
	return v
}

func (c *sandboxCluster) bareCommand(t *testing.T, args ...string) commandOutput {
	t.Helper()
	binary, err := sandbox.Binary(t.Context(), "spillway")
	must(t, err)
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), binary, withKubeconfig(c.Kubeconfig, args)...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return commandOutput{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// failedOpen needs withAudit.
func (c *sandboxCluster) failedOpen(t *testing.T) int {
	t.Helper()
	writes, err := c.Writes(time.Time{})
	must(t, err)
	return len(slices.DeleteFunc(writes, func(w sandbox.Write) bool { return !w.FailedOpen }))
}

func (*sandboxCluster) cleanup(t testing.TB, undo func()) { t.Cleanup(undo) }
