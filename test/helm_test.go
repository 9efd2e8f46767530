package test

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// The release's pods are simulated, but for the hooks', whose commands are run for real.
func TestHelmLifecycle(t *testing.T) {
	t.Parallel()
	const release, name = "prod", "prod-spillway"
	c := start(t, sandbox.Options{})
	c.addNodes(t, sandbox.Nodes("real", 2, "cpu=4")...)
	// Without a taint, only the chart's affinity keeps its pods off this node.
	open := sandbox.GenericVirtualNode("virtual")
	open.Spec.Taints = nil
	c.addVirtualNode(t, open)
	restricted := sandbox.PlainNamespace("platform")
	restricted.Labels["pod-security.kubernetes.io/enforce"] = "restricted"
	ns := c.addNamespace(t, restricted)

	plugin := sandbox.Deployment(c.addNamespace(t, sandbox.PlainNamespace("cni")), "agent", 0, "").Spec
	plugin.Template.Spec.PriorityClassName = "system-node-critical"
	c.create(t, &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: "cni", Name: "agent"},
		Spec:       appsv1.DaemonSetSpec{Selector: plugin.Selector, Template: plugin.Template},
	})
	c.waitReady(t, "cni", "agent", 3)

	helm := func(values string, args ...string) error {
		_, _, err := c.helm(t, values, append(args, "--namespace", ns, "--wait")...)
		return err
	}
	install := func(values string) (report string, err error) {
		_, report, err = c.helm(t, values,
			"upgrade", "--install", release, "../config/chart", "--values", "-", "--namespace", ns, "--wait")
		return report, err
	}
	ours := metav1.ListOptions{LabelSelector: "app.kubernetes.io/instance=" + release}
	hooks := c.Client.AdmissionregistrationV1()
	webhooks := func() int {
		mutating, err1 := hooks.MutatingWebhookConfigurations().List(t.Context(), ours)
		validating, err2 := hooks.ValidatingWebhookConfigurations().List(t.Context(), ours)
		must(t, errors.Join(err1, err2))
		return len(mutating.Items) + len(validating.Items)
	}

	for _, attempt := range []string{"first", "second"} {
		if report, err := install(""); err == nil || !strings.Contains(report, "cni") || webhooks() > 0 {
			t.Fatalf("the %s install that would lock out the network plugin gave %v, after the report\n%s", attempt, err, report)
		}
	}

	const exempt = "config: {priority: {exemptNamespaces: [kube-system, cni]}}"
	report, err := install(exempt)
	if err != nil || !strings.Contains(report, "The audit passes") {
		t.Fatalf("%v\n%s", err, report)
	}
	must(t, equal("webhook configurations", webhooks(), 2))
	var nodes []string
	for _, pod := range c.pods(t, ns, "") {
		if pod.Labels["app.kubernetes.io/component"] == "webhook" {
			nodes = append(nodes, pod.Spec.NodeName)
		}
	}
	must(t, equal("the replicas' nodes", strings.Join(slices.Sorted(slices.Values(nodes)), " "), "real-1 real-2"))

	// As a replica would have.
	_, err = hooks.ValidatingWebhookConfigurations().Patch(t.Context(), name, types.JSONPatchType,
		[]byte(`[{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "UEVN"}]`),
		metav1.PatchOptions{FieldManager: "spillway"})
	must(t, err)
	state := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: name + "-state"}}
	c.mergePatch(t, state, `{"data":{"state.json":"kept"}}`)
	must(t, helm(everythingOn, "upgrade", release, "../config/chart", "--reuse-values",
		"--values", "-", "--set", "config.priority.threshold=1000000,image.tag=next"))
	upgraded, err := hooks.ValidatingWebhookConfigurations().Get(t.Context(), name, metav1.GetOptions{})
	must(t, err)
	guard := upgraded.Webhooks[0]
	if string(guard.ClientConfig.CABundle) != "PEM" ||
		!strings.HasSuffix(guard.MatchConditions[0].Expression, "> 1000000") {
		t.Errorf("after the upgrade the guard is %s", guard.String())
	}
	c.waitSplit(t, ns, "", sandbox.Split{Real: 4})
	must(t, errors.Join(c.objects.Get(t.Context(), client.ObjectKeyFromObject(state), state),
		equal("the leader's state", state.Data["state.json"], "kept")))

	must(t, helm("", "uninstall", release))
	must(t, equal("webhook configurations", webhooks(), 0))
	c.waitSplit(t, ns, "", sandbox.Split{})
	bindings, err := c.Client.RbacV1().ClusterRoleBindings().List(t.Context(), ours)
	must(t, errors.Join(err, equal("cluster role bindings", len(bindings.Items), 0)))
	must(t, c.SyncWebhooks(t.Context()))
	must(t, c.tryCritical(t, metav1.NamespaceDefault))
}

// helm runs Helm, and returns what it printed. report is what any hook printed.
func (c *sandboxCluster) helm(t *testing.T, stdin string, args ...string) (out, report string, err error) {
	t.Helper()
	binary, err := sandbox.Tool(t.Context(), "helm")
	must(t, err)
	cmd := exec.CommandContext(t.Context(), binary, append(args, "--kubeconfig", c.Kubeconfig)...)
	var stdout, stderr strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	report, err = c.runPlayingHooks(t, cmd)
	if err != nil {
		err = fmt.Errorf("helm %s: %w: %s", args[0], err, &stderr)
	}
	return stdout.String(), report, err
}

// runPlayingHooks runs a command, and meanwhile plays any of the chart's hooks that starts on a simulated node. report
// is what the hook printed.
func (c *sandboxCluster) runPlayingHooks(t *testing.T, cmd *exec.Cmd) (report string, err error) {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- cmd.Run() }()
	for {
		select {
		case err := <-done:
			return report, err
		case <-time.After(100 * time.Millisecond):
		}
		printed, err := c.PlayHooks(t.Context())
		must(t, err)
		report = cmp.Or(printed, report)
	}
}
