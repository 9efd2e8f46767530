package test

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

var record = flag.String("record", "", "a directory with a values.yaml, in which to record what the release stores")

// TestRecordStoredData has the released chart and binary write what TestSimStoredDataOpens reads.
func TestRecordStoredData(t *testing.T) {
	if *record == "" {
		t.Skip("run once for each release: see docs/development.md")
	}
	_, source := released(t)
	values, err := os.ReadFile(filepath.Join(*record, "values.yaml"))
	must(t, err)
	c := start(t, sandbox.Options{Uninstalled: true, Program: releasedProgram})
	c.addNodes(t, sandbox.Node("system", "cpu=200m")) // Spillway's own pods fill it
	c.installChart(t, filepath.Join(source, "config", "chart"), string(values))
	c.startReplica(t)
	must(t, c.WaitForCaps(t.Context()))
	provider := c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))

	c.storeSpills(t)
	c.storeSecretRecords(t)
	c.storeMovesAndWaits(t, provider)
	c.killAll()
	must(t, os.WriteFile(filepath.Join(*record, storedObjects), c.backUp(t), 0o600))
}

func (c *cluster) storeSpills(t *testing.T) {
	capped := c.addNamespace(t, cappedNamespace("capped", "pods=2"))
	c.create(t, sandbox.Pod(capped, "spilled", "cpu=9"))
	c.waitReady(t, capped, "spilled", 1)
	c.addUnboundSpill(t, capped)

	patient := sandbox.BurstNamespace("patient")
	patient.Annotations[names.Grace] = "8m"
	c.addNamespace(t, patient)
	optedOut := sandbox.Pod(patient.Name, "opted-out", "cpu=9")
	optedOut.Labels[names.Burst] = names.Disabled
	c.create(t, optedOut, sandbox.Pod(patient.Name, "waiting", "cpu=9"))
}

func (c *cluster) storeSecretRecords(t *testing.T) {
	ns := c.addNamespace(t, sandbox.PlainNamespace("secrets"))
	longType := v1.SecretType("example.com/" + strings.Repeat("längé ", 10))
	c.create(t,
		preservedSecret(ns, "tls", v1.SecretTypeTLS, false, []string{v1.TLSCertKey, v1.TLSPrivateKeyKey}),
		preservedSecret(ns, "custom", longType, true, []string{"a"}))
}

// storeMovesAndWaits leaves a back-off, a pause, a move that is under way, and a shadow.
func (c *cluster) storeMovesAndWaits(t *testing.T, provider virtualNode) {
	provider.FailPods(func(pod *v1.Pod) error {
		if pod.Namespace == "failed" {
			return errors.New("no capacity")
		}
		return nil
	})
	for _, name := range []string{"failed", "paused", "moving", "shadowed"} {
		c.addNamespace(t, sandbox.BurstNamespace(name))
	}
	c.create(t,
		sandbox.Deployment("failed", "web", 1, "cpu=9"),
		sandbox.Deployment("paused", "web", 1, "cpu=1"),
		hangsOnRealNodes(sandbox.Deployment("moving", "web", 1, "cpu=1")),
		sandbox.Deployment("shadowed", "web", 1, "cpu=9"))
	for _, name := range []string{"paused", "moving", "shadowed"} {
		c.waitReady(t, name, "web", 1)
	}
	c.addWebhook(t, sandbox.Webhook{Name: "refusal", Rule: sandbox.OnCreate("", "pods"), Namespace: "paused",
		Review: func(*admissionv1.AdmissionRequest) (string, error) { return "", errors.New("not today") }})
	c.addNodes(t, sandbox.Node("real", "cpu=4"))

	c.waitEvent(t, "failed", "web", "have failed at its provider")
	c.waitSplit(t, "failed", "web", sandbox.Split{Pending: 1})
	c.waitEvent(t, "paused", "web", "MoveBackPaused")
	c.waitReleased(t, "paused", 0)
	c.waitSplit(t, "moving", "web", sandbox.Split{Real: 1, Virtual: 1})
	eventually(t, func() error {
		state, err := c.Client.CoreV1().ConfigMaps(sandbox.Namespace).Get(t.Context(), "spillway-state", metav1.GetOptions{})
		text := state.Data["state.json"]
		hasBoth := strings.Contains(text, `"paused"`) && strings.Contains(text, `"failed"`)
		return errors.Join(err, equal("both waits are stored", hasBoth, true), equal("shadows", len(c.shadows(t)), 1))
	})
}

// backUp returns the objects that the scene needs, one to a line.
func (c *cluster) backUp(t *testing.T) []byte {
	var lines bytes.Buffer
	kinds := []string{"Node", "Namespace", "ConfigMap", "Secret", "Deployment.apps", "ReplicaSet.apps", "Pod"}
	for _, kind := range kinds {
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(schema.ParseGroupKind(kind).WithVersion("v1"))
		must(t, c.objects.List(t.Context(), &list))
		for _, object := range list.Items {
			if belongsInBackup(&object) {
				object.SetManagedFields(nil)
				object.SetResourceVersion("")
				must(t, json.NewEncoder(&lines).Encode(object.Object))
			}
		}
	}
	return lines.Bytes()
}

// belongsInBackup leaves out what Kubernetes, Helm and the simulator make for themselves.
func belongsInBackup(object *unstructured.Unstructured) bool {
	name, namespace := object.GetName(), object.GetNamespace()
	switch {
	case strings.HasPrefix(name, "kube-"), strings.HasPrefix(namespace, "kube-"):
		return false
	case object.GetKind() == "Node":
		return name != "system"
	case object.GetKind() == "Namespace":
		return name != metav1.NamespaceDefault && name != sandbox.Namespace
	case namespace == sandbox.Namespace:
		return object.GetKind() == "ConfigMap" || name == "spillway-tls" || object.GetLabels()[names.Shadow] != ""
	}
	return true
}
