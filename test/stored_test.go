package test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	evanphx "github.com/evanphx/json-patch/v5"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
)

// Each release has a directory here, in which TestRecordStoredData wrote storedObjects. Never edit one.
const storedDir, storedObjects = "testdata/stored", "objects.jsonl"

// What any release has stored must open, whole, in every later one.
func TestSimStoredDataOpens(t *testing.T) {
	releases, err := os.ReadDir(storedDir)
	must(t, err)
	for _, release := range releases {
		backup := readBackup(t, filepath.Join(storedDir, release.Name(), storedObjects))
		settings := stored[*v1.ConfigMap](backup, sandbox.Namespace, sandbox.Name)[0].Data["config.yaml"]
		restored := production(settings)
		restored.Backup = backup

		t.Run(release.Name(), func(t *testing.T) {
			t.Run("settings", func(t *testing.T) { settingsAreReadWhole(t, settings) })
			run := func(name string, story func(*testing.T, *simCluster, *sim.Backup)) {
				restored.run(t, name, func(t *testing.T, c *simCluster) { story(t, c, backup) })
			}
			run("certificate", storedCertificateIsServed)
			run("Secret records", storedRecordsRestoreSecrets)
			run("labels and annotations", storedMarksHold)
			if release.Name() != "3d347cd" { // which stored none of these
				run("waits", storedWaitsHold)
				run("move", storedMoveIsFinished)
				run("shadow", storedShadowIsKept)
			}
		})
	}
}

func readBackup(t *testing.T, path string) *sim.Backup {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	var objects []client.Object
	var newest time.Time
	for line := range bytes.Lines(text) {
		decoded, _, err := scheme.Codecs.UniversalDeserializer().Decode(line, nil, nil)
		must(t, err)
		object := decoded.(client.Object)
		objects = append(objects, object)
		if object.GetCreationTimestamp().After(newest) {
			newest = object.GetCreationTimestamp().Time
		}
	}
	return &sim.Backup{Objects: objects, RestoredAt: newest.Add(time.Minute)}
}

// stored returns a backup's objects of one type in a namespace: all of them, or those that are named.
func stored[T client.Object](backup *sim.Backup, namespace string, names ...string) (found []T) {
	for _, object := range backup.Objects {
		typed, isType := object.(T)
		isNamed := len(names) == 0 || slices.Contains(names, object.GetName())
		if isType && isNamed && object.GetNamespace() == namespace {
			found = append(found, typed)
		}
	}
	return found
}

// settingsAreReadWhole checks that laying the file over what was read from it changes nothing.
func settingsAreReadWhole(t *testing.T, text string) {
	settings, err := config.Parse([]byte(text))
	must(t, err)
	read, err := json.Marshal(settings)
	must(t, err)
	written, err := yaml.YAMLToJSON([]byte(text))
	must(t, err)
	if !evanphx.Equal(read, mergedYAML(t, read, text)) {
		t.Errorf("the settings\n%s\nwere read as\n%s", written, read)
	}
}

func (c *simCluster) mutatingWebhooks(t *testing.T) *admissionregistrationv1.MutatingWebhookConfiguration {
	t.Helper()
	var webhooks admissionregistrationv1.MutatingWebhookConfiguration
	must(t, c.objects.Get(t.Context(), client.ObjectKey{Name: sandbox.Name}, &webhooks))
	return &webhooks
}

func storedCertificateIsServed(t *testing.T, c *simCluster, backup *sim.Backup) {
	ca := stored[*v1.Secret](backup, sandbox.Namespace, "spillway-tls")[0].Data["ca.crt"]
	time.Sleep(5 * time.Minute) // longer than a renewal takes
	must(t, equal("the caBundle", string(c.mutatingWebhooks(t).Webhooks[0].ClientConfig.CABundle), string(ca)))
	ns := c.addNamespace(t, sandbox.BurstNamespace("new"))
	wantSpilled(t, c.admit(t, sandbox.Pod(ns, "large", "cpu=9")), "")
}

func storedRecordsRestoreSecrets(t *testing.T, c *simCluster, backup *sim.Backup) {
	// The simulator's rendering of the chart has this guard off.
	webhooks := c.mutatingWebhooks(t)
	guard := webhooks.Webhooks[0].DeepCopy()
	guard.Name, guard.NamespaceSelector = "secrets.spillway.dev", &metav1.LabelSelector{}
	guard.Rules[0].Resources, guard.ClientConfig.Service.Path = []string{"secrets"}, new("/mutate/secrets")
	webhooks.Webhooks = append(webhooks.Webhooks, *guard)
	must(t, c.objects.Update(t.Context(), webhooks))

	originals := stored[*v1.Secret](backup, "secrets")
	must(t, equal("stored Secrets", len(originals), 2))
	for _, original := range originals {
		must(t, c.objects.Delete(t.Context(), original.DeepCopy()))
		eventually(t, func() error {
			damaged := original.DeepCopy()
			damaged.UID, damaged.Type, damaged.Immutable = "", v1.SecretTypeOpaque, new(!*original.Immutable)
			err := c.objects.Create(t.Context(), damaged, client.DryRunAll)
			return errors.Join(err, equal("the restored Secret", secretState(damaged), secretState(original)))
		})
	}
}

// The names are spelt out, so that renaming a constant cannot hide a change.
func storedMarksHold(t *testing.T, c *simCluster, _ *sim.Backup) {
	// Two stored pods use up the cap, though only one is bound.
	c.create(t, sandbox.Pod("capped", "new", "cpu=9"))
	time.Sleep(2 * time.Minute)
	must(t, c.hasSplit(t, "capped", "", sandbox.Split{Virtual: 1, Pending: 2})())
	must(t, c.hasSplit(t, "patient", "", sandbox.Split{Pending: 2})())
	must(t, equal("spilled pods", len(c.labelled(t, "capped", "app=spilled,spillway.dev/spilled=true")), 1))

	must(t, c.objects.Delete(t.Context(), sandbox.Pod("capped", "unbound", "")))
	c.waitSplit(t, "capped", "", sandbox.Split{Virtual: 2})
	time.Sleep(8 * time.Minute) // the grace
	must(t, c.hasSplit(t, "patient", "waiting", sandbox.Split{Virtual: 1})())
	must(t, c.hasSplit(t, "patient", "opted-out", sandbox.Split{Pending: 1})())
}

// The provider works now, and a real node has room, so only the stored waits keep these pods where they are.
func storedWaitsHold(t *testing.T, c *simCluster, _ *sim.Backup) {
	time.Sleep(2 * time.Minute)
	must(t, c.hasSplit(t, "failed", "", sandbox.Split{Pending: 1})())
	time.Sleep(5 * time.Minute)
	must(t, c.hasSplit(t, "failed", "", sandbox.Split{Virtual: 1})())
	must(t, c.hasSplit(t, "paused", "", sandbox.Split{Virtual: 1})())
	time.Sleep(5 * time.Minute)
	must(t, c.hasSplit(t, "paused", "", sandbox.Split{Real: 1})())
}

func storedMoveIsFinished(t *testing.T, c *simCluster, _ *sim.Backup) {
	time.Sleep(2 * time.Minute)
	c.finishMove(t, "moving")
}

func storedShadowIsKept(t *testing.T, c *simCluster, backup *sim.Backup) {
	shadow := stored[*v1.Pod](backup, sandbox.Namespace)[0]
	time.Sleep(2 * time.Minute)
	must(t, equal("shadows", len(c.shadows(t)), 1))
	must(t, equal("the shadow", c.shadows(t)[0].UID, shadow.UID))
	c.addNodes(t, sandbox.Node("added", "cpu=64")) // pending pods get room first
	c.waitSplit(t, "shadowed", "", sandbox.Split{Real: 1})
}
