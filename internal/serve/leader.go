package serve

import (
	"context"
	"os"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/controller"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// handoverTimeout bounds each step of a leader's leaving.
const handoverTimeout = 3 * time.Second

// lead stands for election until ctx ends. Losing the lease stops the controllers, and not the webhooks.
func (r *replica) lead(ctx context.Context, address string) error {
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	r.lease.Interface = &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: r.Certs.Namespace, Name: r.Certs.Name},
		Client:     r.clients.lease.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: identity(host, address)},
	}
	select {
	case <-r.watcher.WhenSynced():
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		if err := r.term(ctx); err != nil {
			return err
		}
	}
	return nil
}

// term waits for the lease, and runs the controllers while it is held. They stop before it is given up.
func (r *replica) term(ctx context.Context) error {
	won, over := make(chan context.Context, 1), make(chan struct{})
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: r.lease, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(held context.Context) { won <- held }, OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	election, resign := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(over)
		elector.Run(election)
	}()
	select {
	case held := <-won:
		held, cancel := context.WithCancel(held)
		stop := context.AfterFunc(ctx, cancel)
		r.control(held, r.lease.begin(cancel))
		stop()
		cancel()
	case <-ctx.Done():
	}
	resign()
	<-over
	if ctx.Err() != nil && elector.IsLeader() {
		r.handOver(context.WithoutCancel(ctx))
	}
	return nil
}

// handOver gives this leader's last spills a moment to appear, which spares the next one a wait.
func (r *replica) handOver(ctx context.Context) {
	unconfirmed := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, handoverTimeout, true,
		func(context.Context) (bool, error) { return !r.state.Unconfirmed(), nil }) != nil
	ctx, cancel := context.WithTimeout(ctx, handoverTimeout)
	defer cancel()
	if err := r.lease.release(ctx, unconfirmed); err != nil {
		klog.ErrorS(err, "Cannot release the lease; it will expire")
	}
}

// control leads until the term ends. If unsettled is set, the last leader left without saying that its spills had
// appeared.
func (r *replica) control(term context.Context, unsettled bool) {
	waitedOut := time.After(timing.UnseenCap)
	if r.watcher.CatchUp(term) != nil {
		return
	}
	controllers := controller.New(controller.Options{
		Client: r.clients.controllers, State: r.state, Events: r.events, Metrics: r.metrics, Memory: r.memory,
		Shadows: policy.ShadowTemplate{
			Namespace: r.Certs.Namespace, ClassName: r.Certs.Name + "-shadow", Image: r.Image, PullSecrets: r.ImagePullSecrets,
		},
		GrantTable: types.NamespacedName{Namespace: r.Certs.Namespace, Name: r.Certs.Name + "-grants"},
		Current:    func() bool { return r.watcher.Current() && r.lease.held() },
	})
	defer controllers.Wait()
	var wg sync.WaitGroup
	defer wg.Wait()
	if unsettled {
		wg.Go(func() { r.waitOutPredecessor(term, controllers, waitedOut) })
	} else {
		r.granting.Store(&term)
	}
	klog.InfoS("Leading")
	r.leading.Store(true)
	defer r.leading.Store(false)
	controllers.Run(term)
	klog.InfoS("No longer leading")
}

func (r *replica) waitOutPredecessor(term context.Context, c *controller.Controller, waitedOut <-chan time.Time) {
	klog.InfoS("The last leader's spills may still be on their way; spilling nothing under a cap until they are counted",
		"wait", timing.UnseenCap)
	if c.FenceOldRescues(term) != nil {
		return
	}
	select {
	case <-waitedOut:
	case <-term.Done():
	}
	if r.watcher.CatchUp(term) == nil {
		r.lease.settle(term)
		r.granting.Store(&term)
		klog.InfoS("Spilling under caps again")
	}
}

// mayGrant reports whether this replica may spill pods under caps now.
func (r *replica) mayGrant() bool {
	term := r.granting.Load()
	return term != nil && (*term).Err() == nil && r.lease.held()
}
