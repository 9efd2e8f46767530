package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// inFlight bounds the creations under way, so that an API server that falls behind slows the arrivals.
const inFlight = 16

// pace is the same for every set-up.
type pace struct {
	rate rate.Limit
	// patience is how long nothing may happen before the pods still pending count as stranded.
	patience time.Duration
}

// replay runs one set-up on a cluster of its own.
func replay(ctx context.Context, s *setup, t *trace, p pace, progress *bar) (_ result, err error) {
	c, err := startCluster(ctx, s, t)
	if err != nil {
		return result{}, err
	}
	defer func() { err = errors.Join(err, c.Stop()) }()

	before, err := settledWrites(ctx, c.Client)
	if err != nil {
		return result{}, err
	}
	r := &run{setup: s, trace: t, client: c.Client, fates: make([]fate, len(t.pods)), lastChange: time.Now()}
	if err := r.play(ctx, p, progress); err != nil {
		return result{}, err
	}
	after, err := settledWrites(ctx, c.Client)
	if err != nil {
		return result{}, err
	}
	summary, err := summarise(t, r.fates)
	summary.setup, summary.writes = s.title, writes{after.pods - before.pods, after.events - before.events}
	return summary, err
}

// run submits a trace's pods and watches what becomes of them.
type run struct {
	setup  *setup
	trace  *trace
	client kubernetes.Interface

	mu         sync.Mutex
	fates      []fate // by the trace's pod index
	bound      int
	lastChange time.Time
}

// play returns once nothing uses r any more.
func (r *run) play(ctx context.Context, p pace, progress *bar) error {
	group, ctx := errgroup.WithContext(ctx)
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()

	index := map[string]int{}
	for i := range r.trace.pods {
		index[r.trace.pods[i].name] = i
	}
	seen := func(object any) {
		pod := object.(*v1.Pod)
		if r.observe(index[pod.Name], pod) && r.setup.repair != nil {
			group.Go(func() error { return r.setup.repair(ctx, r.client, pod) })
		}
	}
	informer := coreinformers.NewPodInformer(r.client, namespace, 0, nil)
	handler := cache.ResourceEventHandlerFuncs{AddFunc: seen, UpdateFunc: func(_, object any) { seen(object) }}
	if _, err := informer.AddEventHandler(handler); err != nil {
		return err
	}
	group.Go(func() error { informer.RunWithContext(watching); return nil })

	if cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		submitted := make(chan struct{})
		group.Go(func() error { defer close(submitted); return r.submit(ctx, p.rate) })
		r.await(ctx, submitted, p.patience, progress)
	}
	interrupted := context.Cause(ctx)
	stopWatching()
	if err := group.Wait(); err != nil {
		return err
	}
	return interrupted
}

func (r *run) submit(ctx context.Context, perSecond rate.Limit) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(inFlight)
	arrivals := rate.NewLimiter(perSecond, inFlight)
	for i := range r.trace.pods {
		if arrivals.Wait(ctx) != nil {
			break // ctx has ended, and the caller or the group knows why
		}
		group.Go(func() error {
			pod := r.trace.pods[i].object()
			if r.setup.prepare != nil {
				r.setup.prepare(pod)
			}
			r.mu.Lock()
			r.lastChange = time.Now()
			r.fates[i].submitted = r.lastChange
			r.mu.Unlock()
			if _, err := r.client.CoreV1().Pods(namespace).Create(ctx, pod, metav1.CreateOptions{}); err != nil {
				return fmt.Errorf("creating pod %s: %w", pod.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// observe records a pod's state, and reports whether it has just failed for the first time.
func (r *run) observe(i int, pod *v1.Pod) (failed bool) {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	switch f := &r.fates[i]; {
	case f.node != "":
	case pod.Spec.NodeName != "":
		f.node, f.bound, r.lastChange = pod.Spec.NodeName, now, now
		r.bound++
	case !f.failedFirst && slices.ContainsFunc(pod.Status.Conditions, isUnschedulable):
		f.failedFirst, r.lastChange = true, now
		return true
	}
	return false
}

func isUnschedulable(c v1.PodCondition) bool {
	return c.Type == v1.PodScheduled && c.Reason == v1.PodReasonUnschedulable
}

// await returns when every pod is bound, or all are submitted and patience has run out.
func (r *run) await(ctx context.Context, submitted <-chan struct{}, patience time.Duration, progress *bar) {
	defer progress.finish()
	for tick := time.Tick(200 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-submitted:
			submitted = nil
		case <-tick:
		}
		r.mu.Lock()
		bound, idle := r.bound, time.Since(r.lastChange)
		r.mu.Unlock()
		progress.show(bound)
		if submitted == nil && (bound == len(r.fates) || idle > patience) {
			return
		}
	}
}
