package controller

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// A warning is given again on a controller once none of its pods has had that cause for this long.
const forgetWarningsAfter = 2 * timing.Recheck

// ownerReporter repeats a warning, such as a blocker, once on the pod's workload, where its owner looks first.
type ownerReporter struct {
	*Controller
	mu       sync.Mutex
	warnings map[warning]*warningState
}

type warning struct {
	controller v1.ObjectReference
	event      events.Kind
	message    string
}

type warningState struct {
	lastSeen time.Time
	reported bool
}

func newOwnerReporter(c *Controller) *ownerReporter {
	return &ownerReporter{Controller: c, warnings: map[warning]*warningState{}}
}

// controllerOf returns a reference to an object's controller, with the UID that "kubectl describe" finds events by.
func controllerOf(object metav1.Object) (_ v1.ObjectReference, ok bool) {
	ref := metav1.GetControllerOfNoCopy(object)
	if ref == nil {
		return v1.ObjectReference{}, false
	}
	return v1.ObjectReference{
		APIVersion: ref.APIVersion, Kind: ref.Kind, Namespace: object.GetNamespace(), Name: ref.Name, UID: ref.UID,
	}, true
}

func (o *ownerReporter) report(p *policy.Pod, event events.Kind, message string) {
	controller, ok := controllerOf(p.Object)
	if !ok {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	key := warning{controller, event, message}
	if o.warnings[key] == nil {
		o.warnings[key] = &warningState{}
	}
	o.warnings[key].lastSeen = o.State.Now()
}

// due returns the warnings that have not been reported, and counts them as reported.
func (o *ownerReporter) due() (warnings []warning) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for key, state := range o.warnings {
		if !state.reported {
			warnings, state.reported = append(warnings, key), true
		} else if o.State.Now().Sub(state.lastSeen) >= forgetWarningsAfter {
			delete(o.warnings, key)
		}
	}
	return warnings
}

func (o *ownerReporter) sweep(ctx context.Context) {
	for _, h := range o.due() {
		if workload := o.workloadOf(ctx, h.controller); ctx.Err() == nil {
			h.event.Record(o.Events, &workload, h.message)
		}
	}
}

// workloadOf returns a ReplicaSet's own controller if it can, and otherwise its argument.
func (c *Controller) workloadOf(ctx context.Context, controller v1.ObjectReference) v1.ObjectReference {
	if controller.APIVersion != "apps/v1" || controller.Kind != "ReplicaSet" {
		return controller
	}
	ctx, cancel := context.WithTimeout(ctx, timing.Request)
	defer cancel()
	set, err := c.Client.AppsV1().ReplicaSets(controller.Namespace).Get(ctx, controller.Name, metav1.GetOptions{})
	if err != nil {
		name := klog.KRef(controller.Namespace, controller.Name)
		klog.InfoS("Cannot read a pod's ReplicaSet", "replicaSet", name, "cause", cause(err))
	} else if workload, ok := controllerOf(set); ok {
		return workload
	}
	return controller
}
