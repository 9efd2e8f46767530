package test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/cli/audit"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// A cluster that has never had the guard is audited, mended as the audit says, and guarded.
func auditMakesTheGuardSafeToTurnOn(t *testing.T, c *sandboxCluster) {
	c.addNodes(t, sandbox.Nodes("real", 3, "cpu=8")...)
	for _, name := range []string{"network", "shop", "tight"} {
		c.addNamespace(t, sandbox.PlainNamespace(name))
	}
	usual := sandbox.PriorityClass("usual", 100)
	usual.GlobalDefault = true
	c.create(t, usual, sandbox.PriorityClass("high", 1000))
	t.Cleanup(func() { must(t, c.objects.Delete(context.Background(), usual)) })
	nightly := jobOf(deploymentWith("shop", "nightly", 2, "", ofClass("high")))
	workloads := map[client.Object]int{
		daemonSetOf(deploymentWith("network", "cni", 0, "cpu=100m", ofClass("system-node-critical"))): 3,
		deploymentWith("shop", "web", 3, "", ofClass("high")):                                         3,
		statefulSetOf(deploymentWith("shop", "db", 2, "cpu=1", ofClass("high"))):                      2,
		deploymentWith("shop", "agent", 1, "cpu=1", ofClass("system-cluster-critical")):               1,
		deploymentWith("tight", "api", 3, "cpu=1", ofClass("high")):                                   3,
		sandbox.Deployment("shop", "ordinary", 1, "cpu=1"):                                            1,
	}
	for obj, pods := range workloads {
		c.create(t, obj)
		c.waitReady(t, obj.GetNamespace(), obj.GetName(), pods)
	}
	c.create(t, sandbox.Grant("tight", "high", "pods=2"),
		&batchv1.CronJob{
			ObjectMeta: nightly.ObjectMeta,
			Spec:       batchv1.CronJobSpec{Schedule: "0 0 29 2 *", JobTemplate: batchv1.JobTemplateSpec{Spec: nightly.Spec}},
		})
	c.addWebhook(t, sandbox.Webhook{Name: "meddler", Rule: sandbox.OnCreate("apps", "replicasets"),
		Review: func(*admissionv1.AdmissionRequest) (string, error) { return "", nil }})

	report := commandJSON[audit.Report](t, c.cluster, 1, "audit")
	var refused []string
	for _, r := range report.Refused {
		refused = append(refused, fmt.Sprint(r.Qualified(), " ", r.Refused))
	}
	if diff := cmp.Diff([]string{
		"DaemonSet network/cni 3", "CronJob shop/nightly 2", "Deployment shop/agent 1", "Deployment shop/web 3",
		"StatefulSet shop/db 2", "Deployment tight/api 1",
	}, refused); diff != "" {
		t.Errorf("refused (-want +got):\n%s", diff)
	}
	must(t, equal("webhooks found", len(report.Webhooks), 1))
	must(t, equal("exit status in warn mode", c.command(t, "audit", "--priority-mode=warn").code, 0))

	_, printed, _ := strings.Cut(c.command(t, "audit").stdout, "\npriority:")
	must(t, c.Configure(t.Context(), "priority:"+printed))
	must(t, equal("exit status with the settings alone", c.command(t, "audit").code, 1))
	must(t, c.Apply(t.Context(), []byte(c.command(t, "audit", "--grants").stdout)))
	c.waitQuotasCounted(t, "")
	clean := commandJSON[audit.Report](t, c.cluster, 0, "audit")
	must(t, equal("findings", len(clean.Refused)+len(clean.CriticalDaemonSets)+len(clean.TightGrants), 0))

	c.startReplica(t)
	intruder := sandbox.Pod("tight", "intruder", "")
	intruder.Spec.PriorityClassName = "system-node-critical"
	if err := c.objects.Create(t.Context(), intruder); err == nil || !strings.Contains(err.Error(), "no grant") {
		t.Fatalf("the guard is not on: %v", err)
	}

	// Every workload rolls out at once, while the CronJob runs. A Deployment of three must surge to make a start.
	c.create(t, nightly)
	for obj := range workloads {
		must(t, c.objects.Patch(t.Context(), obj, client.RawPatch(types.MergePatchType,
			[]byte(`{"spec":{"template":{"metadata":{"annotations":{"restarted":"yes"}}}}}`))))
	}
	c.waitReady(t, "shop", "nightly", 2)
	for obj, want := range workloads {
		eventually(t, func() error {
			pods := c.pods(t, obj.GetNamespace(), obj.GetName())
			old := slices.ContainsFunc(pods, func(p v1.Pod) bool { return p.Annotations["restarted"] == "" })
			return errors.Join(equal("pods of "+obj.GetName(), len(pods), want), equal("some are old", old, false))
		})
		c.waitReady(t, obj.GetNamespace(), obj.GetName(), want)
	}

	t.Run("collisions", func(t *testing.T) {
		loops := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "ordinary"}}
		must(t, c.objects.Status().Patch(t.Context(), loops,
			client.RawPatch(types.MergePatchType, []byte(`{"status":{"collisionCount":12}}`))))
		got := commandJSON[audit.Report](t, c.cluster, 0, "audit").Collisions
		must(t, equal("collisions", fmt.Sprint(len(got), got[0].Name, got[0].Count), "1ordinary12"))
	})

	t.Run("a user who may list little", func(t *testing.T) {
		input := c.manifestFile(t, sandbox.Deployment("shop", "more", 1, "cpu=1"))
		refusal := c.command(t, "explain", "-f", input, "--as", "viewer")
		if refusal.code != 2 || !strings.Contains(refusal.stderr, "nodes is forbidden") {
			t.Errorf("with no rights: %+v", refusal)
		}
		name := metav1.ObjectMeta{Name: "viewer"}
		c.create(t,
			&rbacv1.ClusterRole{ObjectMeta: name, Rules: []rbacv1.PolicyRule{{
				Verbs: []string{"list"}, APIGroups: []string{"", "scheduling.k8s.io"},
				Resources: []string{"nodes", "namespaces", "pods", "priorityclasses", "resourcequotas"},
			}}},
			&rbacv1.ClusterRoleBinding{
				ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "viewer"},
				Subjects: []rbacv1.Subject{{Kind: "User", Name: "viewer"}},
			})
		eventually(t, func() error {
			got := c.command(t, "explain", "-f", input, "--as", "viewer")
			return equal(fmt.Sprintf("answers, and says what it left out: %+v", got),
				got.code == 0 && strings.Contains(got.stderr, "may not list LimitRange"), true)
		})
	})
}
