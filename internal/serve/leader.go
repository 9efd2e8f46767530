package serve

import (
	"context"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/controller"
)

// lead stands for election until ctx ends. Losing the lease stops the controllers, and not the webhooks.
func (r *replica) lead(ctx context.Context) error {
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	lock := &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: r.Certs.Namespace, Name: r.Certs.Name},
		Client:     r.clients.lease.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())},
	}
	select {
	case <-r.watcher.WhenSynced():
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		if err := r.term(ctx, lock); err != nil {
			return err
		}
	}
	return nil
}

// term waits for the lease, and runs the controllers while it is held. They stop before it is given up.
func (r *replica) term(ctx context.Context, lock resourcelock.Interface) error {
	won, over := make(chan context.Context, 1), make(chan struct{})
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(held context.Context) { won <- held }, OnStoppedLeading: func() {}},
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
		r.control(held)
		stop()
		cancel()
	case <-ctx.Done():
	}
	resign()
	<-over
	if ctx.Err() != nil && elector.IsLeader() {
		release(ctx, lock)
	}
	return nil
}

// release lets another replica lead at once. client-go can do this too, but after a failed renewal it tries
// that first, and the controllers would run on beyond the lease meanwhile.
func release(ctx context.Context, lock resourcelock.Interface) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	record, _, err := lock.Get(ctx)
	if err == nil && record.HolderIdentity == lock.Identity() {
		record.HolderIdentity = ""
		err = lock.Update(ctx, *record)
	}
	if err != nil {
		klog.ErrorS(err, "Cannot release the lease; it will expire")
	}
}

func (r *replica) control(ctx context.Context) {
	if r.watcher.CatchUp(ctx) != nil {
		return
	}
	klog.InfoS("Leading")
	r.leading.Store(true)
	defer r.leading.Store(false)
	controller.Run(ctx, &controller.Options{Client: r.clients.controllers, State: r.state, Current: r.watcher.Current, Events: r.events, Metrics: r.metrics})
	klog.InfoS("No longer leading")
}
