package test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

const (
	faultSurgePods = 300
	// The fault strikes while there is real room left, and the last pods come after it.
	faultBeginsAt, faultEndsBy = 40, 280
	faultGrant                 = 10
	faultClass                 = "high"
)

type fault struct {
	name   string
	strike func(*testing.T, *cluster)
	// apiServerDown lets a client retry errors that do not come from a webhook.
	apiServerDown bool
	// seamless means that every call to a webhook must succeed.
	seamless bool
	// outage means that some calls must fail.
	outage bool
}

// These faults need real processes and connections.
func TestFaultsDuringASurge(t *testing.T) {
	t.Parallel()
	c := start(t, sandbox.Production(withAudit))
	t.Run("before them, churn leaks nothing", func(t *testing.T) { churnLeaksNothing(t, c, 8*time.Second) })
	c.prepareForFaults(t)
	for i, f := range []fault{
		{name: "a rolling restart", strike: restartInTurn, seamless: true},
		{name: "a change of CA", strike: func(t *testing.T, _ *cluster) { changeCA(t, c) }, seamless: true},
		{name: "a restart of the API server", apiServerDown: true,
			strike: func(t *testing.T, _ *cluster) { must(t, c.RestartAPIServer(t.Context())) }},
	} {
		t.Run(f.name, func(t *testing.T) { c.surviveFault(t, f, i) })
	}
}

// After these faults the next leader has a long wait.
func TestSimFaultsDuringASurge(t *testing.T) {
	for _, f := range []fault{
		{name: "kill -9 of the leader", strike: killLeader},
		{name: "kill -9 of both", strike: killBoth, outage: true},
	} {
		production("").run(t, f.name, func(t *testing.T, c *simCluster) {
			c.prepareForFaults(t)
			c.surviveFault(t, f, 0)
		})
	}
}

func (c *cluster) prepareForFaults(t *testing.T) {
	c.addNodes(t, sandbox.Nodes("real", 6, "cpu=4")...)
	c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))
	must(t, client.IgnoreAlreadyExists(c.objects.Create(t.Context(), sandbox.PriorityClass(faultClass, 1000))))
}

// surviveFault plays a surge through a fault, in namespaces numbered i.
func (c *cluster) surviveFault(t *testing.T, f fault, i int) {
	ordinary := c.addNamespace(t, sandbox.BurstNamespace(fmt.Sprint("surge-", i)))
	granted := c.addNamespace(t, sandbox.PlainNamespace(fmt.Sprint("granted-", i)))
	grant := sandbox.Grant(granted, faultClass, fmt.Sprint("pods=", faultGrant))
	c.create(t, grant)
	eventually(t, func() error {
		grant, err := c.Client.CoreV1().ResourceQuotas(granted).Get(t.Context(), grant.Name, metav1.GetOptions{})
		return errors.Join(err, equal("resources counted", len(grant.Status.Used), 1))
	})
	c.waitIndexed(t)

	missedBefore := c.failedOpen(t)
	surgeThrough(t, c, f, ordinary, granted)

	var split sandbox.Split
	eventually(t, func() (err error) {
		split, err = c.Split(t.Context(), ordinary, "")
		return errors.Join(err, equal("pods placed", split.Real+split.Virtual, faultSurgePods))
	})
	eventually(t, func() error {
		split, err := c.Split(t.Context(), granted, "")
		return errors.Join(err, equal("granted pods pending", split.Pending, 0))
	})
	// One in five of the pods before the fault came with a granted one.
	admitted := len(c.pods(t, granted, ""))
	if admitted > faultGrant || admitted < faultBeginsAt/5 {
		t.Errorf("%d pods were admitted against a grant of %d", admitted, faultGrant)
	}
	missed := c.failedOpen(t) - missedBefore
	t.Logf("%+v, %d granted, %d webhook calls failed", split, admitted, missed)
	if f.seamless && (missed > 0 || admitted != faultGrant) {
		t.Error("the webhooks were not always there")
	}
	if f.outage && missed == 0 {
		t.Error("the surge missed the outage")
	}
}

// surgeThrough creates the surge's pods, paced so that they span the fault. Every fifth comes with a granted pod
// and an ungranted one.
func surgeThrough(t *testing.T, c *cluster, f fault, ordinary, granted string) {
	begin, over := make(chan struct{}), make(chan struct{})
	create := func(ctx context.Context, i int) error {
		if i%5 == 0 {
			pod := sandbox.Pod(granted, fmt.Sprint("pod-", i), "")
			pod.Spec.PriorityClassName = faultClass
			// The API server's quota holds a grant too. Only Spillway stands in the way of this one.
			ungranted := classed(ordinary, fmt.Sprint("ungranted-", i), nodeCritical)
			if c.objects.Create(ctx, ungranted) == nil {
				return errors.New("an ungranted critical pod was admitted")
			}
			if err := c.objects.Create(ctx, pod); f.seamless && err != nil && !apierrors.IsForbidden(err) {
				return err
			}
		}
		for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
			err := c.objects.Create(ctx, sandbox.Pod(ordinary, fmt.Sprint("pod-", i), "cpu=400m"))
			if err == nil || f.apiServerDown && apierrors.IsAlreadyExists(err) {
				return nil
			}
			if !f.apiServerDown || strings.Contains(err.Error(), "webhook") || ctx.Err() != nil || time.Now().After(deadline) {
				return fmt.Errorf("an ordinary pod was refused: %w", err)
			}
		}
	}
	done := make(chan error, 1)
	go func() {
		group, ctx := errgroup.WithContext(t.Context())
		group.SetLimit(8)
		for i := range faultSurgePods {
			switch {
			case i == faultBeginsAt:
				close(begin)
			case i >= faultEndsBy:
				<-over
			case i > faultBeginsAt:
				select {
				case <-over:
				case <-time.After(50 * time.Millisecond):
				}
			}
			if i < faultBeginsAt {
				// In turn, so that all are in before the fault.
				err := create(ctx, i)
				group.Go(func() error { return err })
			} else {
				group.Go(func() error { return create(ctx, i) })
			}
		}
		done <- group.Wait()
	}()
	<-begin
	func() {
		defer close(over)
		f.strike(t, c)
	}()
	must(t, <-done)
}

func restartInTurn(t *testing.T, c *cluster) {
	for _, old := range c.replicas() {
		c.startReplica(t)
		must(t, old.Stop(t.Context()))
	}
}

func killLeader(t *testing.T, c *cluster) {
	c.leader(t).Kill()
	c.startReplica(t)
}

// killBoth keeps them down until pods are stranded, so that only a rescue can place those.
func killBoth(t *testing.T, c *cluster) {
	c.killAll()
	eventually(t, func() error {
		split, err := c.Split(t.Context(), "", "")
		return errors.Join(err, equal("pods are stranded", split.Real >= 60 && split.Pending >= 30, true))
	})
	c.startReplica(t)
	c.startReplica(t)
}

// changeCA forces a renewal, and returns when every replica serves the new certificate. The API server keeps its
// connections open, so new handshakes are made throughout, against the bundle of the moment.
func changeCA(t *testing.T, c *sandboxCluster) {
	issuer := func(address string) (string, error) {
		hooks, err := c.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().
			Get(t.Context(), sandbox.Name, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(hooks.Webhooks[0].ClientConfig.CABundle)
		conn, err := tls.Dial("tcp", address, &tls.Config{RootCAs: roots})
		if err != nil {
			return "", err
		}
		return string(conn.ConnectionState().VerifiedChains[0][1].Raw), conn.Close()
	}
	old, err := issuer(c.WebhookAddress())
	must(t, err)
	_, err = c.Client.CoreV1().Secrets(sandbox.Namespace).Patch(t.Context(), sandbox.Name+"-tls", types.MergePatchType,
		[]byte(`{"metadata":{"annotations":{"spillway.dev/renew":"now"}}}`), metav1.PatchOptions{})
	must(t, err)

	handshakes := 0
	eventually(t, func() (waiting error) {
		for _, r := range c.Replicas() {
			current, err := issuer(r.Address)
			must(t, err)
			handshakes++
			if current == old {
				waiting = fmt.Errorf("%s serves under the old CA", r.Name)
			}
		}
		return waiting
	})
	t.Logf("%d handshakes", handshakes)
}
