package promise

import (
	"cmp"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

type pod struct {
	*v1.Pod
	workload *workload
	// node is nil until it is bound.
	node    *node
	request amount
	// Each of these is zero until it has happened. It has spilled once it tolerates a virtual node, and is released while
	// Spillway has taken it from its controller.
	createdAt, spilledAt, boundAt, releasedAt, putBackAt, failedAt, preemptedAt time.Time
	// readyAt is when it last became ready, and unreadyAt when it last stopped being so or began to terminate.
	readyAt, unreadyAt time.Time
	// heldAt is when Spillway began to hold its eviction, and letGoAt when it last let one pass.
	heldAt, letGoAt time.Time
	// evicted is set if Spillway began its end, and dismissed if its Job did.
	evicted, dismissed bool
}

// amount is what the rules count of a pod, a node or a cap.
type amount struct{ pods, milliCPU, memory int64 }

func (a amount) plus(b amount) amount {
	return amount{a.pods + b.pods, a.milliCPU + b.milliCPU, a.memory + b.memory}
}

func (a amount) within(b amount) bool {
	return a.pods <= b.pods && a.milliCPU <= b.milliCPU && a.memory <= b.memory
}

func requestOf(object *v1.Pod) amount {
	requests := resourcehelper.PodRequests(object, resourcehelper.PodResourcesOptions{})
	return amount{1, requests.Cpu().MilliValue(), requests.Memory().Value()}
}

// pod returns the record of a pod, or a new one that is in no list yet.
func (w *world) pod(object *v1.Pod) *pod {
	if p := w.podsByUID[object.UID]; p != nil {
		return p
	}
	return &pod{Pod: object, workload: w.workload(workloadOf(object)), request: requestOf(object), createdAt: w.now}
}

func (w *world) applyPod(object *v1.Pod, change *history.Change) {
	p := w.pod(object)
	before, _ := podChange(change)
	if before == nil {
		w.podsByUID[p.UID], w.pods, p.workload.pods = p, append(w.pods, p), append(p.workload.pods, p)
	}
	wasReady := before != nil && p.ready()
	p.Pod, p.request = object, requestOf(object)
	stamp := func(at *time.Time, happened bool) {
		if happened && at.IsZero() {
			*at = w.now
		}
	}
	stamp(&p.spilledAt, ToleratesVirtual(object))
	stamp(&p.releasedAt, isRelease(change))
	stamp(&p.preemptedAt, slices.ContainsFunc(object.Status.Conditions, isPreemption))
	if !p.releasedAt.IsZero() && IsReplica(object) {
		p.releasedAt, p.putBackAt = time.Time{}, w.now
	}
	if p.node == nil && object.Spec.NodeName != "" {
		p.node = w.node(object.Spec.NodeName)
		p.node.pods = append(p.node.pods, p)
		stamp(&p.boundAt, true)
	}
	refused := object.Status.Reason == "ProviderFailed"
	stamp(&p.failedAt, refused)
	p.evicted = p.evicted || isEviction(change)
	p.dismissed = p.dismissed || beginsToEnd(change) && strings.HasSuffix(change.User, "job-controller")
	if p.node != nil && p.readyAt.IsZero() && (refused || p.evicted) {
		p.node.failedFor[p.workload.Workload] = w.now
	}
	switch {
	case p.ready() && !wasReady:
		p.readyAt, p.workload.progressAt = w.now, w.now
	case wasReady && !p.ready():
		p.unreadyAt, p.workload.progressAt = w.now, w.now
	}
	if beginsToEnd(change) {
		p.workload.progressAt = w.now
	}
	if change.New == nil || podutil.IsPodTerminal(object) {
		w.removePod(p)
	}
}

func (w *world) removePod(p *pod) {
	if !slices.Contains(w.pods, p) {
		return
	}
	same := func(other *pod) bool { return other == p }
	w.pods, p.workload.pods = slices.DeleteFunc(w.pods, same), slices.DeleteFunc(p.workload.pods, same)
	p.workload.progressAt, p.workload.endedAt = w.now, w.now
	if p.node != nil {
		p.node.pods, p.node.freedAt = slices.DeleteFunc(p.node.pods, same), w.now
	}
	p.workload.ended = append(p.workload.ended, p)
}

func beginsToEnd(change *history.Change) bool {
	before, after := podChange(change)
	return before != nil && before.DeletionTimestamp == nil && (after == nil || after.DeletionTimestamp != nil)
}

func isPreemption(c v1.PodCondition) bool { return c.Reason == v1.PodReasonPreemptionByScheduler }

func isEviction(change *history.Change) bool {
	return change.User == sandbox.ServeUser && beginsToEnd(change)
}

// isRelease reports whether Spillway takes a pod from its controller, which then makes another.
func isRelease(change *history.Change) bool {
	before, after := podChange(change)
	return change.User == sandbox.ServeUser && before != nil && after != nil && IsReplica(before) && !IsReplica(after)
}

// IsReplica reports whether a controller counts a pod. A Deployment counts none by itself.
func IsReplica(pod *v1.Pod) bool {
	controller := metav1.GetControllerOfNoCopy(pod)
	return controller != nil && controller.Kind != "Deployment"
}

// ToleratesVirtual reports whether a pod has a toleration for a virtual node. It may be nil.
func ToleratesVirtual(object *v1.Pod) bool {
	return object != nil && slices.ContainsFunc(object.Spec.Tolerations, isVirtualToleration)
}

func isVirtualToleration(t v1.Toleration) bool { return t.Key == sandbox.VirtualTaint.Key }

func (p *pod) terminating() bool { return p.DeletionTimestamp != nil }
func (p *pod) pending() bool     { return p.node == nil && !p.terminating() }
func (p *pod) ready() bool       { return !p.terminating() && podutil.IsPodReady(p.Pod) }
func (p *pod) onVirtual() bool   { return p.node != nil && p.node.virtual }
func (p *pod) onReal() bool      { return p.node != nil && !p.node.virtual }
func (p *pod) released() bool    { return !p.releasedAt.IsZero() && !p.terminating() }
func (p *pod) priority() int32   { return corev1helpers.PodPriority(p.Pod) }

func (p *pod) revision() string {
	return cmp.Or(p.Labels[appsv1.DefaultDeploymentUniqueLabelKey], p.Labels[appsv1.StatefulSetRevisionLabel])
}

// isShadow is true of every pod that Spillway creates.
func (p *pod) isShadow() bool { return p.Namespace == sandbox.Namespace }

// bindable reports whether a pod names a scheduler that runs, and no volume claim: a scene has none.
func (p *pod) bindable() bool {
	scheduled := p.Spec.SchedulerName == v1.DefaultSchedulerName || p.Spec.SchedulerName == sandbox.SchedulerName
	return scheduled && !slices.ContainsFunc(p.Spec.Volumes, func(v v1.Volume) bool {
		return v.PersistentVolumeClaim != nil
	})
}

func (p *pod) preempts() bool {
	return p.Spec.PreemptionPolicy == nil || *p.Spec.PreemptionPolicy != v1.PreemptNever
}

func (w *world) maySpill(p *pod) bool {
	return w.namespaces[p.Namespace].latest().Labels[names.Burst] == names.Enabled &&
		p.Labels[names.Burst] != names.Disabled && p.priority() >= 0 && p.bindable()
}
