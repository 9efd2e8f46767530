package test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

func nodeCriticalPod(namespace, name string) *v1.Pod {
	pod := sandbox.Pod(namespace, name, "")
	pod.Spec.PriorityClassName = "system-node-critical"
	return pod
}

// tryCritical asks whether a critical pod would be admitted.
func (c *cluster) tryCritical(t *testing.T, namespace string) error {
	return c.objects.Create(t.Context(), nodeCriticalPod(namespace, "probe"), client.DryRunAll)
}

func TestEveryReplicaDown(t *testing.T) {
	t.Parallel()
	const settings = "priority: {threshold: 100, exemptNamespaces: [kube-system, cni]}"
	c := start(t, sandbox.Options{Replicas: 2, FileCertificates: true, ClientCA: true, Settings: settings})
	c.run(t, "beforehand, they know each other by a certificate from files", replicasKnowEachOtherByTheirCertificate)

	c.addNodes(t, sandbox.Node("real", "cpu=1"))
	c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))
	tenant := c.addNamespace(t, sandbox.BurstNamespace("tenant"))
	c.addNamespace(t, sandbox.PlainNamespace("cni"))
	polite := sandbox.PriorityClass("polite", 1000)
	polite.PreemptionPolicy = new(v1.PreemptNever)
	c.create(t, polite, sandbox.PriorityClass("at-threshold", 100))
	c.killAll()

	t.Run("ordinary pods are created", func(t *testing.T) {
		c.create(t, sandbox.Deployment(tenant, "web", 5, "cpu=400m"))
		c.waitSplit(t, tenant, "web", sandbox.Split{Real: 2, Pending: 3})
		for _, class := range []string{"polite", "at-threshold"} {
			pod := sandbox.Pod(tenant, class, "")
			pod.Spec.PriorityClassName = class
			c.create(t, pod)
		}
	})

	t.Run("an ungranted critical pod is refused", func(t *testing.T) { failedClosed(t, c.tryCritical(t, tenant)) })

	t.Run("the exempt namespaces and Spillway's own admit critical pods", func(t *testing.T) {
		for _, namespace := range []string{"kube-system", "cni", sandbox.Namespace} {
			must(t, c.tryCritical(t, namespace))
		}
	})

	t.Run("a mirror pod is admitted from a node, and from nobody else", func(t *testing.T) {
		mirror := nodeCriticalPod(tenant, "static-real")
		mirror.Annotations[v1.MirrorPodAnnotationKey], mirror.Spec.NodeName = "hash", "real"
		failedClosed(t, c.objects.Create(t.Context(), mirror.DeepCopy()))
		asNode := rest.CopyConfig(c.Config)
		asNode.Impersonate = rest.ImpersonationConfig{UserName: "system:node:real", Groups: []string{"system:nodes"}}
		_, err := kubernetes.NewForConfigOrDie(asNode).CoreV1().Pods(tenant).
			Create(t.Context(), mirror, metav1.CreateOptions{})
		must(t, err)
	})

	t.Run("the runbook's commands switch the guard off and on", func(t *testing.T) {
		c.runFromRunbook(t, `"failurePolicy":"Ignore"`)
		must(t, c.tryCritical(t, tenant))
		c.runFromRunbook(t, `"failurePolicy":"Fail"`)
		failedClosed(t, c.tryCritical(t, tenant))
	})

	t.Run("the pending pods are rescued when a replica returns", func(t *testing.T) {
		c.startReplica(t)
		c.waitSplit(t, tenant, "web", sandbox.Split{Real: 2, Virtual: 3})
	})
}

func TestOperation(t *testing.T) {
	t.Parallel()
	c := start(t, sandbox.Production(withAudit))
	c.addNodes(t, sandbox.Node("real", "cpu=1"))
	c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))
	tenant := c.addNamespace(t, sandbox.BurstNamespace("tenant"))
	c.waitIndexed(t)
	c.create(t, sandbox.Deployment(tenant, "web", 5, "cpu=400m"))
	c.waitSplit(t, tenant, "web", sandbox.Split{Real: 2, Virtual: 3})
	guarded := func() error { return equal("refused", apierrors.IsForbidden(c.tryCritical(t, tenant)), true) }

	t.Run("idle, under AKS's edits and GitOps's reapplies, it writes only its lease", func(t *testing.T) {
		// A pod that nothing can run is held with an event, which must not repeat.
		stuck := sandbox.Pod(tenant, "stuck", "cpu=2")
		stuck.Spec.HostNetwork = true
		c.create(t, stuck)
		c.waitEvent(t, tenant, "stuck", "hostNetwork")
		eventually(t, func() error {
			for _, pod := range c.pods(t, tenant, "web") {
				if c.IsVirtual(pod.Spec.NodeName) &&
					(pod.Annotations[v1.PodDeletionCost] == "" || pod.Status.Phase != v1.PodRunning) {
					return errors.New(pod.Name + " is still being written to")
				}
			}
			return nil
		})
		hooks := c.Client.AdmissionregistrationV1()
		trust := func() []string {
			secret, err1 := c.Client.CoreV1().Secrets(sandbox.Namespace).
				Get(t.Context(), sandbox.Name+"-tls", metav1.GetOptions{})
			mutating, err2 := hooks.MutatingWebhookConfigurations().Get(t.Context(), sandbox.Name, metav1.GetOptions{})
			validating, err3 := hooks.ValidatingWebhookConfigurations().Get(t.Context(), sandbox.Name, metav1.GetOptions{})
			must(t, errors.Join(err1, err2, err3))
			return []string{
				secret.ResourceVersion, string(mutating.Webhooks[0].ClientConfig.CABundle),
				string(validating.Webhooks[0].ClientConfig.CABundle),
			}
		}
		before, since := trust(), time.Now()

		edit := []byte(`[{"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions/-",
			"value": {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}}]`)
		for range 3 {
			as := metav1.PatchOptions{FieldManager: "admissionsenforcer"}
			_, err1 := hooks.MutatingWebhookConfigurations().Patch(t.Context(), sandbox.Name, types.JSONPatchType, edit, as)
			_, err2 := hooks.ValidatingWebhookConfigurations().Patch(t.Context(), sandbox.Name, types.JSONPatchType, edit, as)
			must(t, errors.Join(err1, err2, c.RegisterWebhooks(t.Context())))
		}

		// The lease's renewals are the clock, and show that writes are seen.
		eventually(t, func() error {
			writes, err := c.Writes(since)
			must(t, err)
			renewals := 0
			for _, w := range writes {
				if w.User == sandbox.ServeUser && w.Resource != "leases" {
					t.Fatalf("Spillway wrote %+v", w)
				} else if w.User == sandbox.ServeUser {
					renewals++
				}
			}
			return equal("enough renewals", renewals >= 5, true)
		})
		if diff := cmp.Diff(before, trust()); diff != "" {
			t.Errorf("the Secret or a caBundle changed:\n%s", diff)
		}
		must(t, guarded())
	})

	t.Run("oversized, deep and slow requests are turned away", func(t *testing.T) {
		hooks, err := c.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().
			Get(t.Context(), sandbox.Name, metav1.GetOptions{})
		must(t, err)
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(hooks.Webhooks[0].ClientConfig.CABundle)
		deep := `{"request":{"uid":"1","unknown":` + strings.Repeat("[", 20000) + strings.Repeat("]", 20000) + "}}"
		for _, tc := range []struct {
			declared int
			sent     string
			status   int
			cause    string
		}{
			{8<<20 + 1, "", http.StatusRequestEntityTooLarge, "8 MiB"},
			{len(deep), deep, http.StatusBadRequest, "too deeply"},
			{1000, "{", http.StatusBadRequest, "too slowly"},
		} {
			conn, err := tls.Dial("tcp", c.WebhookAddress(), &tls.Config{RootCAs: roots})
			must(t, err)
			_, err = fmt.Fprintf(conn, "POST /mutate/pods HTTP/1.1\r\nHost: spillway\r\nContent-Length: %d\r\n\r\n%s",
				tc.declared, tc.sent)
			must(t, errors.Join(err, conn.SetDeadline(time.Now().Add(patience))))
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			must(t, err)
			body, err := io.ReadAll(response.Body)
			must(t, errors.Join(err, response.Body.Close()))
			_ = conn.Close() // the replica may have hung up first
			if response.StatusCode != tc.status || !strings.Contains(string(body), tc.cause) || len(body) > 1000 {
				t.Errorf("got %s and %d bytes, %.200q; want %d for %q", response.Status, len(body), body, tc.status, tc.cause)
			}
		}
		must(t, guarded())
	})

	t.Run("settings reload, and a bad file keeps the last good ones", func(t *testing.T) {
		everyReplica := func(metric string, want float64, labels ...string) {
			t.Helper()
			eventually(t, func() error { return equal(metric, c.metric(t, metric, labels...), 2*want) })
		}
		must(t, c.WriteSettings("priority: {mode: warn}"))
		everyReplica("spillway_settings_reloads_total", 1)
		must(t, c.tryCritical(t, tenant))

		must(t, c.WriteSettings("priority: {mode: enforce, treshold: 5}"))
		everyReplica("spillway_settings_valid", 0)
		must(t, c.tryCritical(t, tenant))
		for _, r := range c.Replicas() {
			eventually(t, func() error {
				log, err := r.Log()
				return errors.Join(err, equal("the log names the bad key", strings.Contains(log, "treshold"), true))
			})
		}

		must(t, c.WriteSettings(""))
		everyReplica("spillway_settings_valid", 1)
		eventually(t, guarded)
	})

	t.Run("a leader that stops hands the caps over with no wait", func(t *testing.T) {
		leader, follower := leaderAndFollower[*sandbox.Replica](t, c.cluster)
		must(t, leader.Stop(t.Context()))
		c.startReplica(t)
		must(t, c.WaitForCaps(t.Context()))
		log, err := follower.Log()
		must(t, errors.Join(err, equal("it waited", strings.Contains(log, "may still be on their way"), false)))
	})

	t.Run("a replica with a stale view stops spilling, says so, and recovers", func(t *testing.T) {
		spills := func() bool {
			pod := sandbox.Pod(tenant, "probe", "cpu=400m")
			must(t, c.objects.Create(t.Context(), pod, client.DryRunAll))
			return strings.Contains(pod.Spec.String(), sandbox.VirtualTaint.Key)
		}
		must(t, equal("spills while fresh", spills(), true))
		var heals []func()
		for _, r := range c.Replicas() {
			heals = append(heals, r.Partition())
			t.Cleanup(heals[len(heals)-1])
		}
		eventually(t, func() error { return equal("stale replicas", c.metric(t, "spillway_view_stale"), 2) })
		must(t, equal("spills while stale", spills(), false))
		for _, r := range c.Replicas() {
			eventually(t, func() error {
				log, err := r.Log()
				return errors.Join(err, equal("the log says so", strings.Contains(log, "stale"), true))
			})
		}
		c.create(t, sandbox.Pod(tenant, "meanwhile", "cpu=400m"))

		for _, heal := range heals {
			heal()
		}
		eventually(t, func() error { return equal("stale replicas", c.metric(t, "spillway_view_stale"), 0) })
		eventually(t, func() error { return equal("spills again", spills(), true) })
		c.waitSplit(t, tenant, "meanwhile", sandbox.Split{Virtual: 1})
		must(t, equal("replicas running", len(c.Replicas()), 2))
	})
}
