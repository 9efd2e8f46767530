package certs

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
)

// RenewAnnotation on the self-managed Secret asks for a new CA and certificate.
const RenewAnnotation = "spillway.dev/renew"

// slot is the prefix of one identity's keys in the Secret.
type slot string

const (
	currentSlot  slot = ""
	previousSlot slot = "previous-"

	caKey = "ca.crt"
)

func (s slot) read(secret *corev1.Secret) pemSet {
	return pemSet{
		ca:   secret.Data[string(s)+caKey],
		cert: secret.Data[string(s)+corev1.TLSCertKey],
		key:  secret.Data[string(s)+corev1.TLSPrivateKeyKey],
	}
}

func (s slot) write(secret *corev1.Secret, p pemSet) {
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	secret.Data[string(s)+caKey] = p.ca
	secret.Data[string(s)+corev1.TLSCertKey] = p.cert
	secret.Data[string(s)+corev1.TLSPrivateKeyKey] = p.key
}

// syncSecret returns the Secret, created or renewed if need be; or as it stands,
// with the error, if a renewal fails. It returns nil while it gives a Secret
// that vanished the time to come back.
func (m *manager) syncSecret(ctx context.Context, now time.Time) (*corev1.Secret, error) {
	secret, err := m.secrets.Get(ctx, m.secretName, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	if err != nil && !missing {
		return nil, err
	}
	// A restore, or a replica replacing an immutable Secret, deletes and then creates.
	mayReturn := !m.lasted(&m.missingSince, missing, m.timing.settle, now) && m.serving != nil
	if missing {
		if mayReturn {
			return nil, nil
		}
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: m.secretName}, Type: corev1.SecretTypeTLS}
		secret.Labels = map[string]string{"app.kubernetes.io/managed-by": fieldManager}
		return m.renew(ctx, secret, m.hosts, "there is no Secret", now)
	}

	current, err := currentSlot.read(secret).parse(now)
	switch {
	case err != nil:
		return m.renew(ctx, secret, m.hosts, "the stored certificate is unusable: "+err.Error(), now)
	case !current.covers(m.hosts):
		// Keep the names of both, or replicas with different names would renew in turns for ever.
		return m.renew(ctx, secret, append(current.hosts(), m.hosts...), "a host name is missing", now)
	case !current.is(m.serving):
		// One change at a time: another would push the key in use out of the Secret.
		return secret, nil
	case metav1.HasAnnotation(secret.ObjectMeta, RenewAnnotation):
		return m.renew(ctx, secret, m.hosts, "asked for by annotation", now)
	case !now.Before(current.renewAt()):
		return m.renew(ctx, secret, m.hosts, "it expires soon", now)
	}
	m.wakeAt(current.renewAt())
	return secret, nil
}

// renew stores a new identity. Of replicas that try at once, one succeeds and
// the rest get a conflict. On failure it returns stored.
func (m *manager) renew(
	ctx context.Context, stored *corev1.Secret, hosts []string, why string, now time.Time,
) (*corev1.Secret, error) {
	secret := stored.DeepCopy()
	next, err := issue(hosts, now.Add(-backdate), now.Add(m.timing.lifetime))
	if err != nil {
		return stored, fmt.Errorf("issuing a certificate: %w", err)
	}
	// The outgoing key is kept, unless it is unusable and would displace one that works.
	outgoing := currentSlot.read(secret)
	_, outgoingErr := outgoing.parse(now)
	_, previousErr := previousSlot.read(secret).parse(now)
	if len(outgoing.key) > 0 && (outgoingErr == nil || previousErr != nil) {
		previousSlot.write(secret, outgoing)
	}
	currentSlot.write(secret, next)
	delete(secret.Annotations, RenewAnnotation)

	if err := m.writes.Wait(ctx); err != nil {
		return stored, err
	}
	secret, err = m.store(ctx, secret)
	if err != nil {
		return stored, err
	}
	klog.FromContext(ctx).Info("Issued a new CA and serving certificate", "secret", klog.KObj(secret), "reason", why)
	return secret, nil
}

func (m *manager) store(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	create := metav1.CreateOptions{FieldManager: fieldManager}
	if secret.UID == "" {
		return m.secrets.Create(ctx, secret, create)
	}
	if !ptr.Deref(secret.Immutable, false) {
		return m.secrets.Update(ctx, secret, metav1.UpdateOptions{FieldManager: fieldManager})
	}

	// An immutable Secret can only be replaced. Delete it only once a dry run
	// has shown that its replacement would be accepted.
	replacement := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name: secret.Name, Labels: secret.Labels, Annotations: secret.Annotations, OwnerReferences: secret.OwnerReferences,
		},
		Type: corev1.SecretTypeTLS,
		Data: secret.Data,
	}
	if len(secret.Finalizers) > 0 {
		return nil, fmt.Errorf("it is immutable, and its finalizers %q prevent replacing it", secret.Finalizers)
	}
	trial := replacement.DeepCopy()
	trial.Name, trial.GenerateName = "", secret.Name+"-"
	if _, err := m.secrets.Create(ctx, trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
		return nil, fmt.Errorf("it is immutable, and could not be created again: %w", err)
	}
	unchanged := &metav1.Preconditions{UID: &secret.UID, ResourceVersion: &secret.ResourceVersion}
	if err := m.secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{Preconditions: unchanged}); err != nil {
		return nil, err
	}
	// A shutdown must not fall between the two calls.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), syncTimeout)
	defer cancel()
	return m.secrets.Create(ctx, replacement, create)
}
