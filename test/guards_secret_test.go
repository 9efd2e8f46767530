package test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/guards/secretrecord"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

func preservedSecret(namespace, name string, secretType v1.SecretType, immutable bool, keys []string) *v1.Secret {
	s := &v1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{names.Preserve: "true"}},
		Type:       secretType, Immutable: &immutable, Data: map[string][]byte{},
	}
	for _, key := range keys {
		s.Data[key] = []byte(`{"hunter2":{}}`)
	}
	return s
}

// migrated creates and deletes one Secret of each kind. It returns them, each with what a migration makes of its labels
// and data.
func migrated(t *testing.T, c *sandboxCluster, namespace string) map[*v1.Secret]*v1.Secret {
	restores := map[*v1.Secret]*v1.Secret{}
	for _, s := range []*v1.Secret{
		preservedSecret(namespace, "tls", v1.SecretTypeTLS, false, []string{v1.TLSCertKey, v1.TLSPrivateKeyKey}),
		preservedSecret(namespace, "pull", v1.SecretTypeDockerConfigJson, true, []string{v1.DockerConfigJsonKey}),
		preservedSecret(namespace, "custom",
			v1.SecretType("example.com/"+strings.Repeat("längé ", 100)), false, []string{"a"}),
		preservedSecret(namespace, "immutable", v1.SecretTypeOpaque, true, []string{"a"}),
		preservedSecret(namespace, "mutable", v1.SecretTypeOpaque, false, []string{"a"}),
	} {
		saved := s.DeepCopy()
		c.create(t, saved)
		must(t, c.objects.Delete(t.Context(), s))
		restore := &v1.Secret{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: s.Name, Labels: saved.Labels},
			Type:       v1.SecretTypeOpaque, Data: saved.Data,
		}
		if s.Name == "mutable" {
			restore.Immutable = new(true)
		}
		restores[s] = restore
	}
	return restores
}

func secretState(s *v1.Secret) string {
	return fmt.Sprintf("%s: type %s, immutable %t, data %s", s.Name, s.Type, ptr.Deref(s.Immutable, false), s.Data)
}

func secretsAreDamaged(t *testing.T, c *sandboxCluster, namespace string) {
	for original, restore := range migrated(t, c, c.addNamespace(t, sandbox.PlainNamespace(namespace))) {
		c.create(t, restore)
		if secretState(restore) == secretState(original) {
			t.Errorf("%s came back whole", original.Name)
		}
		if original.Name != "immutable" {
			restore.Type, restore.Immutable = original.Type, original.Immutable
			must(t, equal(original.Name+" is beyond repair", apierrors.IsInvalid(c.objects.Update(t.Context(), restore)), true))
		}
	}
}

func secretsComeBackWhole(t *testing.T, c *sandboxCluster) {
	for _, method := range []string{"update", "apply"} {
		namespace := c.addNamespace(t, sandbox.PlainNamespace("whole-"+method))
		secrets := c.Client.CoreV1().Secrets(namespace)
		for original, restore := range migrated(t, c, namespace) {
			body, err := json.Marshal(restore)
			must(t, err)
			for round := range 3 {
				var got *v1.Secret
				switch {
				case method == "apply":
					got, err = secrets.Patch(t.Context(), restore.Name, types.ApplyPatchType,
						body, metav1.PatchOptions{FieldManager: "restore"})
				case round == 0:
					got, err = secrets.Create(t.Context(), restore, metav1.CreateOptions{})
				default:
					got, err = secrets.Update(t.Context(), restore, metav1.UpdateOptions{})
				}
				must(t, err)
				must(t, equal(fmt.Sprintf("after %s %d", method, round), secretState(got), secretState(original)))
			}
		}
	}

	log, err := c.Replicas()[0].Log()
	must(t, err)
	must(t, equal("the log tells of the restore", strings.Contains(log, "restore the type"), true))
	must(t, equal("the log holds data", strings.Contains(log, "hunter2") || strings.Contains(log, "eyJodW50ZXIy"), false))
}

// The guard's idea of which data suits which type must be the API server's.
func secretTypesFollowValidation(t *testing.T, c *sandboxCluster) {
	namespace := c.addNamespace(t, sandbox.PlainNamespace("types"))
	api := newWarnedClient(t, c)
	keys := []string{
		v1.TLSCertKey, v1.TLSPrivateKeyKey, v1.BasicAuthUsernameKey, v1.BasicAuthPasswordKey,
		v1.SSHAuthPrivateKey, v1.DockerConfigKey, v1.DockerConfigJsonKey,
	}
	var samples []map[string][]byte
	for _, value := range []string{"", "{}", "[]", "null"} {
		all := map[string][]byte{}
		for _, key := range keys {
			all[key] = []byte(value)
			samples = append(samples, map[string][]byte{key: []byte(value)})
		}
		samples = append(samples, all)
	}
	for secretType, restorable := range map[v1.SecretType]bool{
		v1.SecretTypeTLS: true, v1.SecretTypeBasicAuth: true, v1.SecretTypeSSHAuth: true,
		v1.SecretTypeDockercfg: true, v1.SecretTypeDockerConfigJson: true,
		v1.SecretTypeServiceAccountToken: false, v1.SecretTypeBootstrapToken: false,
	} {
		record, err := secretrecord.Record{Type: secretType}.Labels()
		must(t, err)
		for _, data := range samples {
			s := &v1.Secret{Type: secretType, Data: data, ObjectMeta: metav1.ObjectMeta{
				Namespace: namespace, Name: "s", Annotations: map[string]string{v1.ServiceAccountNameKey: "default"},
			}}
			want, warning := secretType, "restore the type"
			if !restorable || c.objects.Create(t.Context(), s.DeepCopy(), client.DryRunAll) != nil {
				want, warning = v1.SecretTypeOpaque, "left this Secret as sent"
			}
			s.Type, s.Labels = "", map[string]string{names.Preserve: "true"}
			for _, label := range record {
				s.Labels[label.Key] = label.Value
			}
			options := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
			got, err := api.CoreV1().Secrets(namespace).Create(t.Context(), s, options)
			must(t, err)
			must(t, equal(fmt.Sprintf("type recorded as %s, with %q", secretType, data), got.Type, want))
			must(t, api.wasWarned(warning))
		}
	}
}
