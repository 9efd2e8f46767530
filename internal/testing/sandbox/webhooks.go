package sandbox

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/utils/ptr"
)

// WebhookAddress returns the address of the proxy in front of the ready replicas.
func (c *Cluster) WebhookAddress() string { return c.service.address }

// RegisterWebhooks applies the chart's webhook configurations, pointed at the proxy, and waits until they are in force.
// Calling it again is what a GitOps tool's reapply does.
func (c *Cluster) RegisterWebhooks(ctx context.Context) error {
	var mutating registrationv1.MutatingWebhookConfiguration
	var validating registrationv1.ValidatingWebhookConfiguration
	if err := errors.Join(c.chart.get("MutatingWebhookConfiguration", Name, &mutating),
		c.chart.get("ValidatingWebhookConfiguration", Name, &validating)); err != nil {
		return err
	}
	redirect := func(to *registrationv1.WebhookClientConfig) {
		to.URL, to.Service = ptr.To("https://"+c.service.address+*to.Service.Path), nil
	}
	for i := range mutating.Webhooks {
		redirect(&mutating.Webhooks[i].ClientConfig)
	}
	for i := range validating.Webhooks {
		redirect(&validating.Webhooks[i].ClientConfig)
	}
	first, err1 := json.Marshal(mutating)
	second, err2 := json.Marshal(validating)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	if err := c.Apply(ctx, fmt.Appendf(nil, "%s\n---\n%s", first, second)); err != nil {
		return err
	}
	c.registered = true
	return c.SyncWebhooks(ctx)
}

// barrier is a webhook configuration that refuses one labelled ConfigMap without calling anything: its match condition
// cannot be evaluated.
const barrier = `
apiVersion: admissionregistration.k8s.io/v1
kind: %[1]sWebhookConfiguration
metadata: {name: %[2]s}
webhooks:
  - name: %[2]s.sandbox.spillway.dev
    admissionReviewVersions: [v1]
    clientConfig: {url: "https://%[3]s"}
    sideEffects: None
    objectSelector: {matchLabels: {barrier: %[2]s}}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}]
    matchConditions: [{name: fail, expression: "object.metadata.labels['%[2]s'] == ''"}]
`

// SyncWebhooks waits until the API server acts on every change made so far to webhook configurations. It learns of them
// by a watch, in order, so it is up to date once it obeys a configuration created last.
func (c *Cluster) SyncWebhooks(ctx context.Context) error {
	api := c.Client.AdmissionregistrationV1()
	for kind, remove := range map[string]func(context.Context, string, metav1.DeleteOptions) error{
		"Mutating":   api.MutatingWebhookConfigurations().Delete,
		"Validating": api.ValidatingWebhookConfigurations().Delete,
	} {
		name := "barrier-" + rand.String(8)
		if err := c.Apply(ctx, fmt.Appendf(nil, barrier, kind, name, c.service.address)); err != nil {
			return err
		}
		probe := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"barrier": name}}}
		err := until(ctx, "webhook configurations to take effect", func(ctx context.Context) error {
			_, err := c.Client.CoreV1().ConfigMaps(Namespace).
				Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			if err == nil {
				return errors.New("the barrier is not in force")
			} else if strings.Contains(err.Error(), "no such key: "+name) {
				return nil
			}
			return err
		})
		if err := errors.Join(err, remove(ctx, name, metav1.DeleteOptions{})); err != nil {
			return err
		}
	}
	return nil
}

// Webhook is a mutating webhook of a test's own. It fails closed.
type Webhook struct {
	// Name names its configuration. The API server calls configurations in the order of their names.
	Name string
	// Rule says what it sees: see OnCreate.
	Rule registrationv1.RuleWithOperations
	// Namespace, if set, is the only one that it acts in.
	Namespace string
	// Review returns a JSON patch, or "" for no change. An error refuses the request.
	Review func(*admissionv1.AdmissionRequest) (patch string, err error)
}

// OnCreate is the rule for creations of a resource at version v1.
func OnCreate(group, resource string) registrationv1.RuleWithOperations {
	return registrationv1.RuleWithOperations{
		Operations: []registrationv1.OperationType{registrationv1.Create},
		Rule: registrationv1.Rule{
			APIGroups: []string{group}, APIVersions: []string{"v1"}, Resources: []string{resource},
		},
	}
}

// ServeHTTP answers a review.
func (w Webhook) ServeHTTP(out http.ResponseWriter, in *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(in.Body).Decode(&review); err != nil || review.Request == nil {
		http.Error(out, "not an admission review", http.StatusBadRequest)
		return
	}
	patch, err := w.Review(review.Request)
	response := &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: err == nil}
	if err != nil {
		response.Result = &metav1.Status{Message: err.Error()}
	} else if patch != "" {
		response.Patch, response.PatchType = []byte(patch), ptr.To(admissionv1.PatchTypeJSONPatch)
	}
	out.Header().Set("Content-Type", "application/json")
	// the API server reports it
	_ = json.NewEncoder(out).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response})
}

// Configuration registers the webhook at a URL.
func (w Webhook) Configuration(url string, ca []byte) *registrationv1.MutatingWebhookConfiguration {
	hook := registrationv1.MutatingWebhook{
		Name: w.Name + ".sandbox.spillway.dev", ClientConfig: registrationv1.WebhookClientConfig{URL: &url, CABundle: ca},
		Rules: []registrationv1.RuleWithOperations{w.Rule}, SideEffects: ptr.To(registrationv1.SideEffectClassNone),
		AdmissionReviewVersions: []string{"v1"}, TimeoutSeconds: ptr.To[int32](30),
	}
	if w.Namespace != "" {
		hook.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{v1.LabelMetadataName: w.Namespace}}
	}
	return &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: w.Name}, Webhooks: []registrationv1.MutatingWebhook{hook},
	}
}

// AddWebhook serves and registers a webhook, and waits until it is in force. remove undoes that.
func (c *Cluster) AddWebhook(ctx context.Context, w Webhook) (remove func(context.Context) error, err error) {
	server := httptest.NewTLSServer(w)
	context.AfterFunc(c.life, server.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: server.Certificate().Raw})
	api := c.Client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	if _, err := api.Create(ctx, w.Configuration(server.URL, ca), metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	return func(ctx context.Context) error {
		return errors.Join(api.Delete(ctx, w.Name, metav1.DeleteOptions{}), c.SyncWebhooks(ctx))
	}, c.SyncWebhooks(ctx)
}

// CertificateFiles returns the paths that the replicas are given under Options.FileCertificates.
func (c *Cluster) CertificateFiles() (certificate, key string) {
	return c.path("pki/tls.crt"), c.path("pki/tls.key")
}

// certificateChain returns the certificate and its CA from those files, which it creates on the first call.
func (c *Cluster) certificateChain() ([]byte, error) {
	certFile, keyFile := c.CertificateFiles()
	if chain, err := os.ReadFile(certFile); !errors.Is(err, os.ErrNotExist) {
		return chain, err
	}
	chain, key, err := cert.GenerateSelfSignedCertKey(loopback, nil, nil)
	if err != nil {
		return nil, err
	}
	return chain, errors.Join(os.WriteFile(certFile, chain, 0o600), os.WriteFile(keyFile, key, 0o600))
}

// Under Options.ClientCA the API server calls webhooks with the administrator's certificate, which envtest's CA signed.
const clientCertFile, clientKeyFile, clientCAFile = "pki/admin.crt", "pki/admin.key", "pki/client-cert-auth-ca.crt"

func (c *Cluster) writeAdmissionConfig() error {
	const config = `
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - {name: MutatingAdmissionWebhook, configuration: %[1]s}
  - {name: ValidatingAdmissionWebhook, configuration: %[1]s}
`
	kubeconfig := c.path("webhooks.kubeconfig")
	plugin := fmt.Sprintf("{apiVersion: apiserver.config.k8s.io/v1, kind: WebhookAdmissionConfiguration, "+
		"kubeConfigFile: %q}", kubeconfig)
	users := map[string]*clientcmdapi.AuthInfo{
		"*": {ClientCertificate: c.path(clientCertFile), ClientKey: c.path(clientKeyFile)},
	}
	return errors.Join(clientcmd.WriteToFile(clientcmdapi.Config{AuthInfos: users}, kubeconfig),
		os.WriteFile(c.path("admission.yaml"), fmt.Appendf(nil, config, plugin), 0o600))
}
