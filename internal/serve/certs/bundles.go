package certs

import (
	"context"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"
)

// bundle is the CAs that one webhook trusts.
type bundle []*x509.Certificate

func parseBundle(c admissionregistrationv1.WebhookClientConfig) bundle {
	cas, err := certutil.ParseCertsPEM(c.CABundle)
	if err != nil {
		return nil // empty or a placeholder: it trusts nothing of ours
	}
	return cas
}

// with returns b followed by those of cas that it lacks.
func (b bundle) with(cas []*x509.Certificate) bundle {
	b = slices.Clip(b)
	for _, ca := range cas {
		if !slices.ContainsFunc(b, ca.Equal) {
			b = append(b, ca)
		}
	}
	return b
}

func (b bundle) holds(cas []*x509.Certificate) bool { return len(b.with(cas)) == len(b) }

// configuration is a mutating or validating webhook configuration.
type configuration struct {
	kind, resourceVersion string
	bundles               []bundle // by the webhook's index
	patch                 func(context.Context, []byte) error
}

type configurations []configuration

// every reports whether ok holds for the bundle of each webhook.
func (cs configurations) every(ok func(bundle) bool) bool {
	for _, c := range cs {
		for _, b := range c.bundles {
			if !ok(b) {
				return false
			}
		}
	}
	return true
}

func (cs configurations) trust(id *identity) bool {
	return cs.every(func(b bundle) bool { return b.holds(id.cas) })
}

// readConfigurations returns those that exist: the chart leaves out one that
// would have no webhook.
func (m *manager) readConfigurations(ctx context.Context) (configurations, error) {
	api := m.client.AdmissionregistrationV1()
	options := metav1.PatchOptions{FieldManager: fieldManager}
	var found configurations

	if mutating, err := api.MutatingWebhookConfigurations().Get(ctx, m.name, metav1.GetOptions{}); err == nil {
		c := configuration{kind: "MutatingWebhookConfiguration", resourceVersion: mutating.ResourceVersion}
		for _, w := range mutating.Webhooks {
			c.bundles = append(c.bundles, parseBundle(w.ClientConfig))
		}
		c.patch = func(ctx context.Context, patch []byte) error {
			_, err := api.MutatingWebhookConfigurations().Patch(ctx, m.name, types.JSONPatchType, patch, options)
			return err
		}
		found = append(found, c)
	} else if !apierrors.IsNotFound(err) {
		return nil, err
	}

	if validating, err := api.ValidatingWebhookConfigurations().Get(ctx, m.name, metav1.GetOptions{}); err == nil {
		c := configuration{kind: "ValidatingWebhookConfiguration", resourceVersion: validating.ResourceVersion}
		for _, w := range validating.Webhooks {
			c.bundles = append(c.bundles, parseBundle(w.ClientConfig))
		}
		c.patch = func(ctx context.Context, patch []byte) error {
			_, err := api.ValidatingWebhookConfigurations().Patch(ctx, m.name, types.JSONPatchType, patch, options)
			return err
		}
		found = append(found, c)
	} else if !apierrors.IsNotFound(err) {
		return nil, err
	}
	return found, nil
}

type patchOp struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value string `json:"value"`
}

// writeBundles makes each webhook trust needed: alone if prune is set, or else
// beside what it trusts already. It writes no other field, and nothing at all
// to a configuration that changed since it was read.
func (m *manager) writeBundles(ctx context.Context, c configuration, needed bundle, prune bool) error {
	var ops []patchOp
	for i, have := range c.bundles {
		want := have.with(needed)
		if prune {
			want = needed
		}
		if have.holds(want) && want.holds(have) {
			continue
		}
		encoded, err := certutil.EncodeCertificates(want...)
		if err != nil {
			return err
		}
		ops = append(ops, patchOp{"add", fmt.Sprintf("/webhooks/%d/clientConfig/caBundle", i), base64.StdEncoding.EncodeToString(encoded)})
	}
	if len(ops) == 0 {
		return nil
	}
	patch, err := json.Marshal(append(ops, patchOp{"replace", "/metadata/resourceVersion", c.resourceVersion}))
	if err != nil {
		return err
	}
	if err := m.writes.Wait(ctx); err != nil {
		return err
	}
	if err := c.patch(ctx, patch); err != nil {
		return fmt.Errorf("writing caBundle in %s %s: %w", c.kind, m.name, err)
	}
	klog.FromContext(ctx).Info("Wrote caBundle", "kind", c.kind, "name", m.name, "droppedOldCAs", prune)
	return nil
}
