package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/serve"
	"github.com/spillway-k8s/spillway/internal/serve/certs"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim/apiserver"
)

// These are the chart's.
const (
	probePeriod, probeTimeout = 2 * time.Second, 2 * time.Second
	probeFailures             = 3
	shutdownDelay             = 5 * time.Second
)

// patience bounds a wait for Spillway to start or to elect a leader.
const patience = 5 * time.Minute

// Replica is `spillway serve` under the chart's ServiceAccount.
type Replica struct {
	Name string

	cluster                 *Cluster
	address, metricsAddress string
	link                    *link
	probes                  *http.Client
	// ready is whether the Service has it as an endpoint.
	ready atomic.Bool

	alive           context.Context
	terminate, kill context.CancelFunc
	exit            chan error
}

// LaunchReplica starts one more replica, and does not wait for it.
func (c *Cluster) LaunchReplica() *Replica {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := len(c.replicas) + 1
	r := &Replica{
		Name: fmt.Sprint("spillway-", n), cluster: c, exit: make(chan error, 1),
		address: fmt.Sprintf("127.0.0.%d:9443", n), metricsAddress: fmt.Sprintf("127.0.0.%d:8080", n),
		probes: &http.Client{Transport: &http.Transport{DialContext: c.network.DialContext}, Timeout: probeTimeout},
	}
	c.replicas = append(c.replicas, r)
	r.alive, r.kill = context.WithCancel(c.life)
	r.link = &link{host: host{c.network, r.alive, &gate{}}, watchLag: map[string]time.Duration{}}
	r.link.next = c.api.Transport(sandbox.ServeUser, r.link.lag)
	r.link.watches, r.link.breakWatches = context.WithCancel(r.alive)

	var serving context.Context
	serving, r.terminate = context.WithCancel(r.alive)
	c.running.Go(func() {
		defer r.kill()
		r.exit <- serve.Run(serving, serve.Options{
			API: apiserver.Config(r.link, noLimit), Network: r.link.host, Listen: r.address, MetricsListen: r.metricsAddress,
			Certs:        certs.Options{Namespace: sandbox.Namespace, Name: sandbox.Name},
			SettingsFile: c.settingsFile, ConfigMap: sandbox.Name, SchedulerLease: sandbox.SchedulerName,
			ShutdownDelay: shutdownDelay, Image: sandbox.Image,
		})
	})
	c.running.Go(func() { r.probe(serving) })
	return r
}

// StartReplica starts one more replica, and waits until it is ready.
func (c *Cluster) StartReplica(ctx context.Context) (*Replica, error) {
	r := c.LaunchReplica()
	return r, until(ctx, r.Name+" to be ready", r.ready.Load)
}

func until(ctx context.Context, what string, done func() bool) error {
	err := wait.PollUntilContextTimeout(ctx, time.Second, patience, true, func(context.Context) (bool, error) {
		return done(), nil
	})
	if err != nil {
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	return nil
}

// probe plays the kubelet's readiness probe. A pod that ends or is deleted leaves its Service with no probe.
func (r *Replica) probe(serving context.Context) {
	defer r.ready.Store(false)
	failures := 0
	wait.NonSlidingUntilWithContext(serving, func(ctx context.Context) {
		if _, err := r.Get(ctx, "/readyz"); err == nil {
			failures = 0
			r.ready.Store(true)
			return
		}
		failures++
		if failures >= probeFailures {
			r.ready.Store(false)
		}
	}, probePeriod)
}

// Get fetches a path from the metrics port. A status other than 200 is an error.
func (r *Replica) Get(ctx context.Context, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+r.metricsAddress+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept-Encoding", "identity")
	response, err := r.probes.Do(request)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return body, errors.Join(err, response.Body.Close())
}

// Metrics scrapes the replica.
func (r *Replica) Metrics(ctx context.Context) (sandbox.Metrics, error) {
	return sandbox.ParseMetrics(r.Get(ctx, "/metrics"))
}

// Leader waits until the Lease names a running replica, and returns it.
func (c *Cluster) Leader(ctx context.Context) (leader *Replica, err error) {
	err = until(ctx, "a leader", func() bool {
		leader = c.leaseHolder(ctx)
		return leader != nil
	})
	return leader, err
}

func (c *Cluster) leaseHolder(ctx context.Context) *Replica {
	lease, err := c.Client.CoordinationV1().Leases(sandbox.Namespace).Get(ctx, sandbox.Name, metav1.GetOptions{})
	for _, r := range c.Replicas() {
		if err == nil && strings.HasSuffix(ptr.Deref(lease.Spec.HolderIdentity, ""), r.address) {
			return r
		}
	}
	return nil
}

// WaitForCaps waits until every replica is ready, and can have capped pods decided at admission.
func (c *Cluster) WaitForCaps(ctx context.Context) error {
	return until(ctx, "the replicas to reach a leader", func() bool {
		return !slices.ContainsFunc(c.Replicas(), func(r *Replica) bool {
			if !r.ready.Load() {
				return true
			}
			m, err := r.Metrics(ctx)
			return err != nil || m.Sum("spillway_decides_caps") == 0
		})
	})
}
