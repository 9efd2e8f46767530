package test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

func guardSettings(mode string) string {
	return fmt.Sprintf("guards: {replicaSets: %[1]s, clusterRoles: %[1]s, secrets: %[1]s}", mode)
}

// A cluster begins without Spillway, is audited, and then gets its guards.
func TestGuards(t *testing.T) {
	t.Parallel()
	c := start(t, sandbox.Options{Audit: true})
	c.run(t, "the sandbox behaves as a cluster", theSandboxBehavesAsACluster)
	c.run(t, "the audit makes the priority guard safe to turn on", auditMakesTheGuardSafeToTurnOn)
	if len(c.Replicas()) == 0 { // the audit was left out
		c.startReplica(t)
	}
	c.run(t, "write fights", guardsStopWriteFights)
}

// Each incident is first reproduced on the real controllers, and then shown to be stopped.
func guardsStopWriteFights(t *testing.T, c *sandboxCluster) {
	c.addNodes(t, sandbox.Nodes("real", 2, "")...)

	for _, mode := range []string{"disabled", "warn"} {
		must(t, c.Configure(t.Context(), guardSettings(mode)))
		t.Run(mode, func(t *testing.T) {
			t.Run("a ClusterRole loops", func(t *testing.T) { clusterRoleLoops(t, c, "loop-"+mode) })
			t.Run("Secrets are damaged", func(t *testing.T) { secretsAreDamaged(t, c, "damage-"+mode) })
			for _, guard := range []string{"clusterRoles", "secrets"} {
				must(t, equal(guard+" warned", c.guardActions(t, guard, "warned") > 0, mode == "warn"))
			}
		})
	}

	must(t, c.Configure(t.Context(), guardSettings("enforce")))
	t.Run("enforce", func(t *testing.T) {
		for _, test := range []struct {
			name string
			run  func(*testing.T, *sandboxCluster)
		}{
			{"ReplicaSets do not explode", func(t *testing.T, c *sandboxCluster) { replicaSetsDoNotExplode(t, c.cluster) }},
			{"a ClusterRole does not loop", clusterRoleDoesNotLoop},
			{"Secrets come back whole", secretsComeBackWhole},
			{"no type is restored that the API server would refuse", secretTypesFollowValidation},
			{"they fail open", guardsFailOpen},
		} {
			t.Run(test.name, func(t *testing.T) { test.run(t, c) })
		}
	})
}

func guardsFailOpen(t *testing.T, c *sandboxCluster) {
	c.Replicas()[0].Kill()
	app := newWebApp(t, c.cluster, "unguarded")
	c.create(t, preservedSecret(app.namespace, "s", "", false, nil))
	role := newSyncedRole(t, c, "unguarded")
	must(t, role.update(t.Context()))
}

func (c *cluster) guardActions(t *testing.T, guard, action string) float64 {
	t.Helper()
	return c.metric(t, "spillway_guard_actions_total", "guard="+guard, "action="+action)
}

// warnedClient is a client that remembers the API server's warnings.
type warnedClient struct {
	kubernetes.Interface
	mu       sync.Mutex
	warnings strings.Builder
}

func newWarnedClient(t *testing.T, c *sandboxCluster) *warnedClient {
	w := &warnedClient{}
	config := rest.CopyConfig(c.Config)
	config.WarningHandlerWithContext = w
	var err error
	w.Interface, err = kubernetes.NewForConfig(config)
	must(t, err)
	return w
}

func (w *warnedClient) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.warnings.WriteString(text + "\n")
}

// wasWarned checks the warnings since its last call.
func (w *warnedClient) wasWarned(text string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.warnings.Reset()
	if got := w.warnings.String(); !strings.Contains(got, text) {
		return fmt.Errorf("no warning says %q among %q", text, got)
	}
	return nil
}
