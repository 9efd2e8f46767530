package test

import (
	"cmp"
	"flag"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/spillway-k8s/spillway/internal/cli"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
)

var simSeed = flag.Uint64("seed", 0, "the simulator's seed, which decides how long each request takes")

// simCluster is a simulated cluster, which serves one story.
type simCluster struct {
	*cluster
	*sim.Cluster
	// Driver is the one that both of those have.
	*sandbox.Driver
}

// simulation describes the cluster that each story of a test starts with.
type simulation struct {
	sim.Options
	// prepare, if set, runs before the story.
	prepare func(*testing.T, *simCluster)
}

// production is sandbox.Production with no nodes.
func production(settings string) simulation {
	like := sandbox.Production()
	return simulation{Options: sim.Options{
		Settings: settings, Replicas: like.Replicas, NamespaceCap: like.NamespaceCap,
		StartTime: like.StartTime, StopTime: like.StopTime,
	}}
}

// withVirtualNode adds the generic node "virtual".
func (s simulation) withVirtualNode() simulation {
	return s.after(func(t *testing.T, c *simCluster) { c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual")) })
}

// after adds a step to the preparation.
func (s simulation) after(step func(*testing.T, *simCluster)) simulation {
	earlier := s.prepare
	s.prepare = func(t *testing.T, c *simCluster) {
		if earlier != nil {
			earlier(t, c)
		}
		step(t, c)
	}
	return s
}

func (s simulation) with(settings string) simulation {
	s.Settings = settings
	return s
}

func (s simulation) withoutCap() simulation {
	s.NamespaceCap = ""
	return s
}

func (s simulation) withPlugin() simulation {
	s.Scheduler = true
	return s.with(routedToPlugin)
}

// run plays a story as a subtest.
func (s simulation) run(t *testing.T, name string, story func(*testing.T, *simCluster)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { s.play(t, story) })
}

// play gives a story a new cluster.
func (s simulation) play(t *testing.T, story func(*testing.T, *simCluster)) {
	t.Helper()
	// The sandbox's rate. Kubernetes' default would spread a surge over seconds, and hide its races.
	s.Seed, s.QPS, s.SchedulerQPS = s.Seed+*simSeed, sandbox.QPS, cmp.Or(s.SchedulerQPS, sandbox.QPS)
	s.Settings = cmp.Or(s.Settings, "burst: {}") // the commands remark on an empty file
	sim.Run(t, s.Options, func(t *testing.T, started *sim.Cluster) {
		c := &simCluster{Cluster: started, Driver: started.Driver}
		c.cluster = &cluster{Driver: started.Driver, backend: c, objects: started.Objects}
		t.Cleanup(func() {
			if t.Failed() {
				t.Log(c.decisions())
			}
		})
		if s.prepare != nil {
			s.prepare(t, c)
		}
		story(t, c)
	})
}

func (c *simCluster) replicas() []replica { return asReplicas(c.Replicas()) }

func (c *simCluster) leader(t testing.TB) replica {
	t.Helper()
	leader, err := c.Leader(t.Context())
	must(t, err)
	return leader
}

func (c *simCluster) startReplica(t testing.TB) {
	t.Helper()
	_, err := c.StartReplica(t.Context())
	must(t, err)
}

func (c *simCluster) addVirtualNode(t testing.TB, node *v1.Node) virtualNode {
	t.Helper()
	return c.addProvider(t, node)
}

// addProvider is addVirtualNode for a story that needs all of the provider's faults.
func (c *simCluster) addProvider(t testing.TB, node *v1.Node) *sim.VirtualNode {
	t.Helper()
	v, err := c.AddVirtualNode(t.Context(), node)
	must(t, err)
	return v
}

// bareCommand runs the command in this process, so that it reads the simulated clock.
func (c *simCluster) bareCommand(t *testing.T, args ...string) commandOutput {
	t.Helper()
	streams, _, stdout, stderr := genericiooptions.NewTestIOStreams()
	var code int
	c.WithKubeconfig(func(path string) {
		code = cli.Run(t.Context(), append([]string{"spillway"}, withKubeconfig(path, args)...), streams)
	})
	return commandOutput{code, stdout.String(), stderr.String()}
}

func (c *simCluster) failedOpen(*testing.T) int { return c.FailedOpen() }

func (*simCluster) cleanup(testing.TB, func()) {}
