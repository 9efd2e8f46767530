package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

const (
	secretName  = sandbox.Name + "-tls"
	serviceHost = sandbox.Name + "." + sandbox.Namespace + ".svc"
)

// testTiming is short, but leaves a loaded API server time to see a bundle.
var testTiming = timing{
	lifetime:    24 * time.Hour,
	settle:      1500 * time.Millisecond,
	firstSettle: 200 * time.Millisecond,
	retire:      2 * time.Second,
}

// installation is replicas under the chart's RBAC, called by a real API server through webhooks that fail closed.
type installation struct {
	*sandbox.Cluster
	t        *testing.T
	url      string
	writes   atomic.Int64 // requests by the replicas, other than reads
	noPatch  atomic.Bool  // the replicas' patches fail
	mu       sync.Mutex
	replicas []*Source
	turn     int
}

func install(t *testing.T, c *sandbox.Cluster) *installation {
	in := &installation{Cluster: c, t: t}
	// Like a Service, it takes the ready replicas in turn.
	in.url = listen(t, &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		ready := slices.DeleteFunc(in.running(), func(s *Source) bool { return s.Ready() != nil })
		if len(ready) == 0 {
			return nil, errors.New("no replica is ready")
		}
		in.mu.Lock()
		defer in.mu.Unlock()
		in.turn++
		return ready[in.turn%len(ready)].TLSConfig().GetCertificate(hello)
	}}, http.HandlerFunc(allow))
	in.applyChart()
	t.Cleanup(func() {
		ctx := context.Background()
		in.deleteConfigurations(ctx)
		err := c.Client.CoreV1().Secrets(sandbox.Namespace).Delete(ctx, secretName, metav1.DeleteOptions{})
		must(t, client.IgnoreNotFound(err))
	})
	return in
}

func allow(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err == nil {
		review.Request, review.Response = nil, &admissionv1.AdmissionResponse{
			UID:      review.Request.UID,
			Allowed:  true,
			Warnings: []string{"called"},
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
	}
}

func (in *installation) applyChart() {
	in.t.Helper()
	const webhook = `{name: %s.spillway.dev, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: %q},
  objectSelector: {matchLabels: {probe: certs}},
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}]}`
	for _, kind := range []string{"Mutating", "Validating"} {
		must(in.t, in.Apply(in.t.Context(), fmt.Appendf(nil,
			"apiVersion: admissionregistration.k8s.io/v1\nkind: %sWebhookConfiguration\nmetadata: {name: %s}\n"+
				"webhooks: ["+webhook+","+webhook+"]",
			kind, sandbox.Name, "b", in.url, "a", in.url)))
	}
	must(in.t, in.SyncWebhooks(in.t.Context()))
}

func (in *installation) deleteConfigurations(ctx context.Context) {
	api := in.Client.AdmissionregistrationV1()
	must(in.t, api.MutatingWebhookConfigurations().Delete(ctx, sandbox.Name, metav1.DeleteOptions{}))
	must(in.t, api.ValidatingWebhookConfigurations().Delete(ctx, sandbox.Name, metav1.DeleteOptions{}))
}

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (in *installation) addReplica(sans ...string) (s *Source, stop func()) {
	in.t.Helper()
	config, err := in.ServiceAccount(in.t.Context(), sandbox.Namespace, sandbox.Name)
	must(in.t, err)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transport(func(r *http.Request) (*http.Response, error) {
			if r.Method != http.MethodGet {
				in.writes.Add(1)
			}
			if r.Method == http.MethodPatch && in.noPatch.Load() {
				return nil, errors.New("patches are blocked")
			}
			return next.RoundTrip(r)
		})
	})
	s, err = New(Options{
		Client: kubernetes.NewForConfigOrDie(config), Namespace: sandbox.Namespace, Name: sandbox.Name,
		ExtraSANs: append(sans, loopback),
	})
	must(in.t, err)
	s.manager.timing = testTiming
	in.mu.Lock()
	defer in.mu.Unlock()
	in.replicas = append(in.replicas, s)
	end := start(in.t, s)
	return s, func() {
		end()
		in.mu.Lock()
		defer in.mu.Unlock()
		in.replicas = slices.DeleteFunc(in.replicas, func(other *Source) bool { return other == s })
	}
}

func (in *installation) running() []*Source {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.replicas)
}

func (in *installation) secret() (*corev1.Secret, error) {
	return in.Client.CoreV1().Secrets(sandbox.Namespace).Get(in.t.Context(), secretName, metav1.GetOptions{})
}

// restore creates the Secret as a careless restore would.
func (in *installation) restore(p pemSet, immutable bool) {
	in.t.Helper()
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: secretName, Labels: map[string]string{"backup": "7"}},
		Immutable:  &immutable,
	}
	currentSlot.write(secret, p)
	_, err := in.Client.CoreV1().Secrets(sandbox.Namespace).Create(in.t.Context(), secret, metav1.CreateOptions{})
	must(in.t, err)
}

func (in *installation) deleteSecret() {
	must(in.t, in.Client.CoreV1().Secrets(sandbox.Namespace).Delete(in.t.Context(), secretName, metav1.DeleteOptions{}))
}

// renew asks for a renewal, and waits until it is in the Secret.
func (in *installation) renew() {
	in.t.Helper()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"now"}}}`, RenewAnnotation)
	old, err := in.Client.CoreV1().Secrets(sandbox.Namespace).
		Patch(in.t.Context(), secretName, types.MergePatchType, patch, metav1.PatchOptions{})
	must(in.t, err)
	in.waitReplaced(currentSlot.read(old))
}

func (in *installation) waitReplaced(old pemSet) {
	in.t.Helper()
	eventually(in.t, "the Secret holds a new CA", func() error {
		secret, err := in.secret()
		if err == nil && bytes.Equal(secret.Data[caKey], old.ca) {
			err = errors.New("it holds the old one")
		}
		return err
	})
}

// call makes the API server call all four webhooks.
func (in *installation) call() error {
	probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "probe", Labels: map[string]string{"probe": "certs"}}}
	result := in.Client.CoreV1().RESTClient().Post().Namespace("default").Resource("configmaps").
		Param("dryRun", "All").Body(probe).Do(context.Background())
	if result.Error() == nil && len(result.Warnings()) == 0 {
		return errors.New("no webhook was called")
	}
	return result.Error()
}

// settled waits until every replica serves the Secret's certificate and every webhook trusts its CA alone.
func (in *installation) settled() *corev1.Secret {
	in.t.Helper()
	var secret *corev1.Secret
	eventually(in.t, "the installation settles", func() (err error) {
		secret, err = in.secret()
		if err != nil {
			return err
		}
		stored, err := currentSlot.read(secret).parse(time.Now())
		if err != nil {
			return err
		}
		for i, s := range in.running() {
			if cert := s.serving.Load(); cert == nil || !cert.Leaf.Equal(stored.cert.Leaf) {
				return errors.Join(fmt.Errorf("replica %d does not serve the stored certificate", i), s.Ready())
			}
		}
		configs, err := (&manager{client: in.Client, name: sandbox.Name}).readConfigurations(in.t.Context())
		if !configs.every(func(b bundle) bool { return len(b) == 1 && b.contains(stored.cas) }) {
			return errors.New("a bundle is not the stored CA")
		}
		return errors.Join(err, in.call())
	})
	return secret
}

// underLoad fails the test if any call fails while do runs.
func (in *installation) underLoad(do func()) {
	in.t.Helper()
	ctx, cancel := context.WithCancel(in.t.Context())
	var load sync.WaitGroup
	calls := 0
	load.Go(func() {
		for pace := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-pace {
			calls++
			if err := in.call(); err != nil {
				in.t.Errorf("call %d failed: %v", calls, err)
				return
			}
		}
	})
	defer func() {
		cancel()
		load.Wait()
		in.t.Logf("%d requests, each with four handshakes", calls)
	}()
	do()
}

// quiet fails the test if the replicas write during do, or within their longest wait after it.
func (in *installation) quiet(do func()) {
	in.t.Helper()
	before := in.writes.Load()
	do()
	<-time.After(testTiming.retire + 500*time.Millisecond)
	if n := in.writes.Load() - before; n > 0 {
		in.t.Errorf("%d writes, want none", n)
	}
}

func TestSelfManaged(t *testing.T) {
	t.Parallel()
	rest.SetDefaultWarningHandler(rest.NoWarnings{})
	ctrllog.SetLogger(logr.Discard())
	c, err := sandbox.Start(t.Context(), sandbox.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, c.Stop()) })
	api := c.Client.AdmissionregistrationV1().MutatingWebhookConfigurations()

	t.Run("replicas agree, and leave other writers alone", func(t *testing.T) {
		in := install(t, c)
		must(t, mentions(in.call(), "failed calling webhook"))
		for range 3 {
			in.addReplica()
		}
		secret := in.settled()
		if secret.Type != corev1.SecretTypeTLS || len(secret.Data) != 3 {
			t.Errorf("got a Secret of type %s with %d keys, want one issue of type TLS", secret.Type, len(secret.Data))
		}

		// AKS adds to the selector, and GitOps applies the chart again.
		const aks = `[{"op":"add","path":"/webhooks/0/namespaceSelector",` +
			`"value":{"matchExpressions":[{"key":"control-plane","operator":"DoesNotExist"}]}}]`
		in.quiet(func() {
			options := metav1.PatchOptions{FieldManager: "admissionsenforcer"}
			_, err := api.Patch(t.Context(), sandbox.Name, types.JSONPatchType, []byte(aks), options)
			must(t, err)
			in.applyChart()
			in.addReplica()
			in.settled()
		})

		before, err := api.Get(t.Context(), sandbox.Name, metav1.GetOptions{})
		must(t, err)
		wiped := before.DeepCopy()
		wiped.Webhooks[0].ClientConfig.CABundle, wiped.Webhooks[1].ClientConfig.CABundle = nil, []byte("placeholder")
		_, err = api.Update(t.Context(), wiped, metav1.UpdateOptions{})
		must(t, err)
		in.settled()
		after, err := api.Get(t.Context(), sandbox.Name, metav1.GetOptions{})
		must(t, err)
		if diff := cmp.Diff(before.Webhooks, after.Webhooks); diff != "" {
			t.Errorf("after the bundles were wiped: -before +after:\n%s", diff)
		}

		in.deleteConfigurations(t.Context())
		in.applyChart()
		if in.settled().ResourceVersion != secret.ResourceVersion {
			t.Error("the Secret was written")
		}
	})

	t.Run("no handshake fails while the CA changes", func(t *testing.T) {
		in := install(t, c)
		in.addReplica()
		_, stop := in.addReplica()
		backup := currentSlot.read(in.settled())
		in.underLoad(func() {
			t.Log("by annotation, with a restart in the middle")
			in.renew()
			stop()
			in.addReplica()
			second := currentSlot.read(in.settled())

			t.Log("by deleting the Secret")
			in.deleteSecret()
			in.waitReplaced(second)
			in.settled()

			t.Log("by restoring an older Secret")
			in.deleteSecret()
			in.restore(backup, false)
			if !bytes.Equal(in.settled().Data[corev1.TLSPrivateKeyKey], backup.key) {
				t.Error("the restored key was replaced")
			}
		})
	})

	t.Run("nothing is served before it is trusted", func(t *testing.T) {
		in := install(t, c)
		in.noPatch.Store(true)
		first, stop := in.addReplica()
		eventually(t, "the replica says why it is not ready", func() error {
			return mentions(first.Ready(), "writing caBundle")
		})
		<-time.After(2 * testTiming.firstSettle)
		must(t, mentions(first.Ready(), "no serving certificate"))
		in.noPatch.Store(false)
		in.settled()

		// Even a replica that never had the old key in memory keeps to it.
		in.noPatch.Store(true)
		in.renew()
		stop()
		second, _ := in.addReplica()
		eventually(t, "the replica is ready", second.Ready)
		in.underLoad(func() {
			<-time.After(testTiming.settle + 500*time.Millisecond)
			in.noPatch.Store(false)
			in.settled()
		})
	})

	for name, immutable := range map[string]bool{"Opaque": false, "immutable": true} {
		t.Run("restored as "+name+", it keeps its key and is renewed in time", func(t *testing.T) {
			in := install(t, c)
			// Two thirds of its life end in four seconds.
			old := issued(t, 4*time.Second-2*time.Hour, 4*time.Second+time.Hour, serviceHost)
			in.restore(old, immutable)
			first, _ := in.addReplica()
			in.addReplica()
			eventually(t, "the restored key is served", func() error { return errors.Join(get(in.url, old.ca), in.call()) })
			in.underLoad(func() {
				in.waitReplaced(old)
				secret := in.settled()
				if secret.Immutable != nil && *secret.Immutable || secret.Labels["backup"] != "7" ||
					!bytes.Equal(previousSlot.read(secret).key, old.key) {
					t.Errorf("the renewed Secret is immutable, or lost its labels or the old key: %v", secret.ObjectMeta)
				}
			})
			if left := time.Until(first.NotAfter()); left < 23*time.Hour {
				t.Errorf("the certificate has %v left", left)
			}
		})
	}

	for name, stored := range map[string]pemSet{
		"expired":    issued(t, -2*time.Hour, -time.Hour, serviceHost),
		"unreadable": {cert: []byte("junk"), key: []byte("junk")},
	} {
		t.Run("an "+name+" certificate is replaced", func(t *testing.T) {
			in := install(t, c)
			in.restore(stored, false)
			in.addReplica()
			if !bytes.Equal(previousSlot.read(in.settled()).key, stored.key) {
				t.Error("the old key was dropped")
			}
		})
	}

	t.Run("replicas with different names do not fight", func(t *testing.T) {
		in := install(t, c)
		first, _ := in.addReplica("one.example")
		in.settled()
		in.underLoad(func() {
			in.addReplica("two.example")
			in.settled()
		})
		in.quiet(func() {})
		for _, host := range []string{serviceHost, "one.example", "two.example"} {
			must(t, first.serving.Load().Leaf.VerifyHostname(host))
		}
	})
}
