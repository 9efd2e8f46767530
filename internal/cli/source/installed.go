package source

import (
	"cmp"
	"context"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spillway-k8s/spillway/internal/cli/manifest"
)

// SettingsKey is the key of the settings in the chart's ConfigMap.
const SettingsKey = "config.yaml"

// chartLabels are on the chart's ConfigMaps and webhook configurations, whatever the release is called.
var chartLabels = labels.Set{"app.kubernetes.io/name": "spillway", "app.kubernetes.io/component": "webhook"}

var chartSelector = chartLabels.AsSelector()

func isOurs(obj metav1.Object) bool { return chartSelector.Matches(labels.Set(obj.GetLabels())) }

// A Finder looks for the settings of an installed Spillway. Any tenant could make a ConfigMap that looks like them, so
// it trusts only Namespace, and the one that Spillway's webhook configuration calls.
type Finder struct {
	Namespace string
	// Only rules out the second.
	Only bool
	// Forbidden is set if it was not allowed to look.
	Forbidden bool

	called   []string
	settings []*v1.ConfigMap
}

func (f *Finder) see(obj manifest.Object) {
	switch o := obj.(type) {
	case *v1.ConfigMap:
		if _, ok := o.Data[SettingsKey]; ok && isOurs(o) {
			f.settings = append(f.settings, o)
		}
	case *admissionv1.MutatingWebhookConfiguration:
		for _, hook := range o.Webhooks {
			service := hook.ClientConfig.Service
			if service != nil && isOurs(o) && !f.Only && !slices.Contains(f.called, service.Namespace) {
				f.called = append(f.called, service.Namespace)
			}
		}
	}
}

// Found returns the ConfigMap with the settings, or nil.
func (f *Finder) Found() *v1.ConfigMap {
	for _, namespace := range append([]string{f.Namespace}, f.called...) {
		if i := slices.IndexFunc(f.settings, func(c *v1.ConfigMap) bool { return c.Namespace == namespace }); i >= 0 {
			return f.settings[i]
		}
	}
	return nil
}

// Elsewhere returns a namespace with settings that are not trusted, or "".
func (f *Finder) Elsewhere() string {
	if len(f.settings) == 0 {
		return ""
	}
	return f.settings[0].Namespace
}

// Find shows a Finder what the API server has.
func (l *Live) Find(ctx context.Context, f *Finder) error {
	see := func(obj manifest.Object) error { f.see(obj); return nil }
	err := l.each(ctx, "ConfigMap", f.Namespace, see)
	if f.Found() == nil && !f.Only && (err == nil || apierrors.IsForbidden(err)) {
		err = cmp.Or(l.each(ctx, "MutatingWebhookConfiguration", "", see), err)
		for _, namespace := range f.called {
			err = l.each(ctx, "ConfigMap", namespace, see)
		}
	}
	f.Forbidden = apierrors.IsForbidden(err)
	if f.Forbidden {
		return nil
	}
	return err
}
