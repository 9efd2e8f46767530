package scheduler

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
)

const (
	// tick catches what changes with time alone, such as the end of a backoff from a target.
	tick = time.Second
	// After a pass the waker rests at least minRest, and restFactor times as long as the pass took.
	minRest    = 20 * time.Millisecond
	restFactor = 9
)

// waker retries the pods that a cap or the guard holds, once the answer would differ. Queueing hints cannot: the
// queue ignores those of a PostFilter, and could call one before the tally had seen the same event.
type waker struct {
	pods  corelisters.PodLister
	queue fwk.PodActivator
	poked chan struct{}

	mu   sync.Mutex
	held map[types.UID]*heldPod
}

// heldPod never changes.
type heldPod struct {
	pod *v1.Pod
	// The pod is due when one of these holds for its latest version.
	due []func(*v1.Pod) bool
}

func newWaker(pods corelisters.PodLister, queue fwk.PodActivator) *waker {
	return &waker{pods: pods, queue: queue, poked: make(chan struct{}, 1), held: map[types.UID]*heldPod{}}
}

// hold adds a condition on which to retry a pod. A nil one is ignored.
func (w *waker) hold(pod *v1.Pod, due func(*v1.Pod) bool) {
	if due == nil {
		return
	}
	defer w.poke() // The condition may have become true since the pod was rejected.
	w.mu.Lock()
	defer w.mu.Unlock()
	h := &heldPod{pod: pod, due: []func(*v1.Pod) bool{due}}
	if old := w.held[pod.UID]; old != nil {
		h.due = append(h.due, old.due...)
	}
	w.held[pod.UID] = h
}

// release forgets a pod's conditions, because it is being tried again.
func (w *waker) release(uid types.UID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.held, uid)
}

// poke says that something has changed.
func (w *waker) poke() {
	select {
	case w.poked <- struct{}{}:
	default:
	}
}

func (w *waker) run(ctx context.Context) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.poked:
		case <-ticker.C:
		}
		start := time.Now()
		w.pass(klog.FromContext(ctx))
		time.Sleep(max(minRest, restFactor*time.Since(start)))
	}
}

func (w *waker) pass(logger klog.Logger) {
	w.mu.Lock()
	held := slices.Collect(maps.Values(w.held))
	w.mu.Unlock()
	wake := map[string]*v1.Pod{}
	for _, h := range held {
		pod := latest(w.pods, h.pod)
		waiting := pod != nil && pod.Spec.NodeName == ""
		if waiting && !slices.ContainsFunc(h.due, func(due func(*v1.Pod) bool) bool { return due(pod) }) {
			continue
		}
		w.mu.Lock()
		if w.held[h.pod.UID] == h {
			delete(w.held, h.pod.UID)
		}
		w.mu.Unlock()
		if waiting {
			wake[string(pod.UID)] = pod
		}
	}
	if len(wake) > 0 {
		w.queue.Activate(logger, wake)
	}
}
