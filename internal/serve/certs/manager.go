package certs

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation"
	admissioninformers "k8s.io/client-go/informers/admissionregistration/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const (
	fieldManager = "spillway"
	syncTimeout  = 30 * time.Second
	// resync bounds the harm of a watch that has silently stopped.
	resync = time.Minute
)

type timing struct {
	lifetime time.Duration
	// settle is how long API servers get to see a caBundle before a replica
	// changes its certificate. firstSettle is the same for a replica that has
	// none yet, which cannot serve while it waits.
	settle, firstSettle time.Duration
	// retire is how long the other replicas get to change theirs.
	retire time.Duration
}

var defaultTiming = timing{
	lifetime: 365 * 24 * time.Hour, settle: 10 * time.Second, firstSettle: time.Second, retire: 2 * time.Minute,
}

// manager is one replica's part in keeping a self-managed certificate. There
// is no leader. Each replica stores a certificate if the Secret needs one, has
// the webhooks trust both the Secret's and the one it serves, and only then
// changes over. It times each wait on its own clock, from what it saw itself.
type manager struct {
	client                      kubernetes.Interface
	secrets                     corev1client.SecretInterface
	namespace, name, secretName string
	hosts                       []string
	timing                      timing
	source                      *Source
	// writes keeps a fight with another tool slow.
	writes *rate.Limiter

	serving *identity
	current *identity // the Secret's, as last seen
	// Since when each has been true without a break; zero while it is false.
	missingSince, trustedSince, surplusSince time.Time
	// wake is when the next sync is due if nothing changes.
	wake time.Time
}

func newManager(o Options, source *Source) (*manager, error) {
	if o.Client == nil || o.Namespace == "" || o.Name == "" {
		return nil, errors.New("a self-managed certificate needs a client, a namespace and a name")
	}
	service := o.Name + "." + o.Namespace + ".svc"
	hosts := append([]string{service}, o.ExtraSANs...)
	for _, host := range hosts {
		if net.ParseIP(host) == nil && len(validation.IsDNS1123Subdomain(strings.ToLower(host))) > 0 {
			return nil, fmt.Errorf("cannot certify %q: it is neither a host name nor an IP address", host)
		}
	}
	return &manager{
		client: o.Client, secrets: o.Client.CoreV1().Secrets(o.Namespace),
		namespace: o.Namespace, name: o.Name, secretName: o.Name + "-tls",
		hosts:  hosts,
		timing: defaultTiming,
		source: source,
		writes: rate.NewLimiter(1, 10),
	}, nil
}

func (m *manager) run(ctx context.Context) error {
	type key struct{}
	retries := workqueue.NewTypedItemExponentialFailureRateLimiter[key](20*time.Millisecond, 5*time.Second)
	queue := workqueue.NewTypedRateLimitingQueue(retries)
	defer queue.ShutDown()
	defer context.AfterFunc(ctx, queue.ShutDown)()

	// The watches only say when to look. A sync reads live, so that a replica
	// with a lagging cache cannot undo the work of another.
	changed := cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { queue.Add(key{}) },
		UpdateFunc: func(_, _ any) { queue.Add(key{}) },
		DeleteFunc: func(any) { queue.Add(key{}) },
	}
	for _, informer := range []cache.SharedIndexInformer{
		coreinformers.NewFilteredSecretInformer(m.client, m.namespace, 0, nil, named(m.secretName)),
		admissioninformers.NewFilteredMutatingWebhookConfigurationInformer(m.client, 0, nil, named(m.name)),
		admissioninformers.NewFilteredValidatingWebhookConfigurationInformer(m.client, 0, nil, named(m.name)),
	} {
		if _, err := informer.AddEventHandler(changed); err != nil {
			return err
		}
		go informer.RunWithContext(ctx)
	}

	queue.Add(key{})
	for {
		_, shutdown := queue.Get()
		if shutdown || ctx.Err() != nil {
			return nil
		}
		err := m.sync(ctx)
		m.source.lastError.Store(&err)
		if err == nil {
			queue.Forget(key{})
		} else {
			queue.AddRateLimited(key{})
			lostRace := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
			if !lostRace && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Cannot keep the serving certificate current; retrying")
			}
		}
		queue.AddAfter(key{}, time.Until(m.wake))
		queue.Done(key{})
	}
}

func named(name string) func(*metav1.ListOptions) {
	return func(o *metav1.ListOptions) {
		o.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
	}
}

func (m *manager) sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	m.wake = time.Now().Add(resync)

	// Configurations are read before the Secret, and patched only if unchanged
	// since. So no patch is based on a Secret older than the bundle it replaces.
	configs, err := m.readConfigurations(ctx)
	if err != nil {
		return fmt.Errorf("reading the webhook configurations: %w", err)
	}
	now := time.Now()
	secret, secretErr := m.syncSecret(ctx, now)
	if secretErr != nil {
		secretErr = fmt.Errorf("keeping Secret %s/%s: %w", m.namespace, m.secretName, secretErr)
	}
	var current, previous *identity
	if secret != nil {
		// An unusable slot counts as empty; syncSecret has dealt with it.
		current, _ = currentSlot.read(secret).parse(now)
		previous, _ = previousSlot.read(secret).parse(now)
	}
	m.choose(ctx, configs, current, previous, now)

	// Whatever is wrong with the Secret, what this replica serves stays trusted.
	var needed bundle
	for _, id := range []*identity{m.serving, current} {
		if id != nil {
			needed = needed.with(id.cas)
		}
	}
	surplus := current.is(m.serving) && configs.trust(current) &&
		!configs.every(func(b bundle) bool { return needed.contains(b) })
	prune := m.lasted(&m.surplusSince, surplus, m.timing.retire, now)
	errs := []error{secretErr}
	for _, c := range configs {
		errs = append(errs, m.writeBundles(ctx, c, needed, prune))
	}
	return errors.Join(errs...)
}

// choose decides what this replica serves.
func (m *manager) choose(ctx context.Context, configs configurations, current, previous *identity, now time.Time) {
	if !current.is(m.current) {
		m.current, m.trustedSince = current, time.Time{}
	}
	if current == nil || !current.covers(m.hosts) {
		return
	}
	trusted := configs.trust(current)

	// A replica that starts during a change joins it, unless the others may be
	// about to drop the previous CA.
	young := now.Sub(current.cert.Leaf.NotBefore) < backdate+m.timing.retire/2
	previousWorks := previous != nil && previous.covers(m.hosts) && configs.trust(previous)
	if m.serving == nil && previousWorks && (young || !trusted) {
		m.serve(ctx, previous)
	}

	settle := m.timing.settle
	if m.source.Ready() != nil {
		settle = m.timing.firstSettle
	}
	settled := m.lasted(&m.trustedSince, trusted, settle, now)
	if settled && !current.is(m.serving) {
		m.serve(ctx, current)
	}
}

func (m *manager) serve(ctx context.Context, id *identity) {
	m.serving = id
	m.source.serving.Store(&id.cert)
	m.wakeAt(time.Now()) // a renewal may have been waiting for this
	leaf := id.cert.Leaf
	klog.FromContext(ctx).Info("Serving a certificate", "issuer", leaf.Issuer.CommonName, "notAfter", leaf.NotAfter)
}

// lasted reports whether a condition has been true for d, keeping its start in since.
// If it is only a matter of time, a sync is due then.
func (m *manager) lasted(since *time.Time, condition bool, d time.Duration, now time.Time) bool {
	if !condition {
		*since = time.Time{}
		return false
	}
	if since.IsZero() {
		*since = now
	}
	due := since.Add(d)
	if now.Before(due) {
		m.wakeAt(due)
		return false
	}
	return true
}

func (m *manager) wakeAt(t time.Time) {
	if t.Before(m.wake) {
		m.wake = t
	}
}
