// Package controller does the leader's work: it rescues unschedulable pods, marks pods on virtual nodes to go
// first at scale-in, evicts those that fail at their provider, brings pods home, and meters what they cost. It also
// keeps the table of grants and the webhook for caps, and reports preemptions.
//
// Work follows change: a pod is looked at again when something that it depends on changes, or a deadline passes.
package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/metrics"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
)

const fieldManager = "spillway"

// Options is what the controllers need.
type Options struct {
	Client kubernetes.Interface
	State  *cluster.State
	// Current reports whether the State is fit to act on, and the Lease is sure to be held.
	Current func() bool
	Events  events.Recorder
	Metrics *metrics.Metrics
	Shadows policy.ShadowTemplate
	Memory  *MemoryStore
	// Webhooks names both webhook configurations.
	Webhooks string
	// GrantTable names the ClusterRole that holds the table of grants, and Spillway's namespace.
	GrantTable types.NamespacedName
}

// Controller is one term's work.
type Controller struct {
	Options
	writes *queue
}

// New returns one that has not started.
func New(opts Options) *Controller { return &Controller{Options: opts, writes: newQueue()} }

// Run works until ctx ends. No other replica may run one at the same time.
func (c *Controller) Run(ctx context.Context) {
	defer c.writes.senders.Wait()
	var wg sync.WaitGroup
	defer wg.Wait()
	planner, preemptions := newPlanner(c), newPreemptionReporter(c)
	c.State.PodObserver.Store(new(preemptions.see))
	defer c.State.PodObserver.Store(nil)
	// These read from the API server or take long to plan, and must not hold up a rescue.
	for _, sweep := range []func(context.Context){
		newFailureEvictor(c).sweep, newReplacer(c).sweep, newMover(c).sweep,
		newMeter(c).sweep, (&tableKeeper{Controller: c}).sweep,
		planner.rescuer.owners.sweep, preemptions.sweep,
	} {
		wg.Go(func() { wait.UntilWithContext(ctx, c.whenCurrent(sweep), timing.Sweep) })
	}
	caps := newCapKeeper(c)
	wg.Go(func() { caps.run(ctx) })
	defer c.Metrics.HeldPods.Reset()
	defer c.Metrics.OldestHold.Reset()

	for ctx.Err() == nil {
		for more := true; more && ctx.Err() == nil && c.Current(); {
			caps.follow()
			var writes []*write
			writes, more = planner.step()
			c.writes.add(ctx, writes...)
		}
		select {
		case <-c.State.Changed():
			time.Sleep(timing.Gather)
		case <-c.writes.drained:
		case <-time.After(timing.Tick):
		case <-ctx.Done():
		}
	}
}

func (c *Controller) whenCurrent(work func(context.Context)) func(context.Context) {
	return func(ctx context.Context) {
		if c.Current() {
			work(ctx)
		}
	}
}

// patchMetadata merges the fields that are set into a pod's.
func (c *Controller) patchMetadata(ctx context.Context, p *policy.Pod, fields metav1.ObjectMeta) error {
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: fields})
	if err == nil {
		err = c.patch(ctx, p.Key, types.MergePatchType, patch)
	}
	return err
}

func (c *Controller) patch(ctx context.Context, pod types.NamespacedName, kind types.PatchType, patch []byte) error {
	options := metav1.PatchOptions{FieldManager: fieldManager}
	_, err := c.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, kind, patch, options)
	return err
}

// reference lets an event name a pod whose object we do not keep.
func reference(p *policy.Pod) *v1.ObjectReference {
	return &v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: p.Key.Namespace, Name: p.Key.Name, UID: p.UID}
}

// notes holds what a sweep remembers about each thing. One that a whole sweep did not ask for is forgotten.
type notes[K comparable, V any] struct{ current, last map[K]*V }

func (n *notes[K, V]) startSweep() { n.current, n.last = map[K]*V{}, n.current }

func (n *notes[K, V]) of(key K) *V {
	v := cmp.Or(n.current[key], n.last[key])
	if v == nil {
		v = new(V)
	}
	n.current[key] = v
	return v
}

func refused(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)
}

// cause leaves out the message of a refusal, which may quote the pod.
func cause(err error) string {
	if reason := apierrors.ReasonForError(err); reason != metav1.StatusReasonUnknown {
		return string(reason)
	}
	return err.Error()
}
