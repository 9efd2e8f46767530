package certs

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/jsonpatch"
)

// bundle is the CAs that one webhook trusts.
type bundle []*x509.Certificate

func parseBundle(caBundle []byte) bundle {
	cas, err := certutil.ParseCertsPEM(caBundle)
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

func (b bundle) contains(cas []*x509.Certificate) bool { return len(b.with(cas)) == len(b) }

// configuration is a mutating or validating webhook configuration.
type configuration struct {
	resource, resourceVersion string
	bundles                   []bundle // by the webhook's index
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
	return cs.every(func(b bundle) bool { return b.contains(id.cas) })
}

// readConfigurations returns those that exist: the chart leaves out one that
// would have no webhook.
func (m *manager) readConfigurations(ctx context.Context) (configurations, error) {
	api := m.client.AdmissionregistrationV1()
	var found configurations

	mutating, err := api.MutatingWebhookConfigurations().Get(ctx, m.name, metav1.GetOptions{})
	if err == nil {
		c := configuration{resource: "mutatingwebhookconfigurations", resourceVersion: mutating.ResourceVersion}
		for _, w := range mutating.Webhooks {
			c.bundles = append(c.bundles, parseBundle(w.ClientConfig.CABundle))
		}
		found = append(found, c)
	} else if !apierrors.IsNotFound(err) {
		return nil, err
	}

	validating, err := api.ValidatingWebhookConfigurations().Get(ctx, m.name, metav1.GetOptions{})
	if err == nil {
		c := configuration{resource: "validatingwebhookconfigurations", resourceVersion: validating.ResourceVersion}
		for _, w := range validating.Webhooks {
			c.bundles = append(c.bundles, parseBundle(w.ClientConfig.CABundle))
		}
		found = append(found, c)
	} else if !apierrors.IsNotFound(err) {
		return nil, err
	}
	return found, nil
}

// writeBundles makes each webhook trust needed: alone if prune is set, or else
// beside what it trusts already. It writes no other field, and nothing at all
// to a configuration that changed since it was read.
func (m *manager) writeBundles(ctx context.Context, c configuration, needed bundle, prune bool) error {
	var patch jsonpatch.Patch
	for i, have := range c.bundles {
		want := have.with(needed)
		if prune {
			want = needed
		}
		if have.contains(want) && want.contains(have) {
			continue
		}
		caBundle, err := certutil.EncodeCertificates(want...)
		if err != nil {
			return err
		}
		patch.Add(fmt.Sprintf("/webhooks/%d/clientConfig/caBundle", i), caBundle)
	}
	if len(patch) == 0 {
		return nil
	}
	patch.Add("/metadata/resourceVersion", c.resourceVersion)
	body, err := patch.Encode()
	if err != nil {
		return err
	}
	if err := m.writes.Wait(ctx); err != nil {
		return err
	}
	err = m.client.AdmissionregistrationV1().RESTClient().Patch(types.JSONPatchType).
		Resource(c.resource).Name(m.name).Param("fieldManager", fieldManager).Body(body).Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("writing caBundle in %s/%s: %w", c.resource, m.name, err)
	}
	klog.FromContext(ctx).Info("Wrote caBundle", "resource", c.resource, "name", m.name, "droppedOldCAs", prune)
	return nil
}
