package explain

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// evictors are the reasons of the events that end a pod, with who records each.
var evictors = map[string]string{
	"Preempted": "the scheduler", "TaintManagerEviction": "a taint of its node",
	"Preempting": "its kubelet", "Evicted": "its kubelet",
	events.MoveBackEviction.Reason(): "Spillway", events.DrainEviction.Reason(): "Spillway",
	events.WrongPoolEviction.Reason(): "Spillway", events.CapReachedEviction.Reason(): "Spillway",
	events.ProviderFailedEviction.Reason(): "Spillway",
}

// history finds what evicted the pod of a name, in the events that outlast it.
type history struct {
	pod    workload.Workload
	events source.Events
	// eviction is the last one. report is Spillway's event about a preemption, on the pod's workload.
	eviction, report *v1.Event
	// classed describes the pods that could have preempted it, as far as the user may see them.
	classed map[types.UID]string
}

func newHistory(pod workload.Workload) *history {
	return &history{pod: pod, events: source.Events{}, classed: map[types.UID]string{}}
}

func (h *history) add(obj manifest.Object) {
	switch o := obj.(type) {
	case *v1.Pod:
		if class := o.Spec.PriorityClassName; class != "" {
			h.classed[o.UID] = fmt.Sprintf("the pod %s/%s, of the priority class %q", o.Namespace, o.Name, class)
		}
	case *v1.Event:
		switch about := o.InvolvedObject; {
		case o.Namespace != h.pod.Namespace:
		case o.Reason == "PodPreempted" && o.Annotations[names.Pod] == h.pod.Name:
			h.report = source.Later(h.report, o)
		case about.Kind == "Pod" && about.Name == h.pod.Name && evictors[o.Reason] != "":
			h.eviction = source.Later(h.eviction, o)
		case about.Kind == "Pod":
			h.events.Add(o)
		}
	}
}

func (h *history) knows() bool { return h.eviction != nil || h.report != nil }

// tell adds what became of the pod, which is nil if it has gone.
func (h *history) tell(r *run, pod *v1.Pod) {
	if !h.knows() {
		return
	}
	subject := "it"
	if pod == nil {
		r.note("it has gone")
	} else if h.eviction != nil && h.eviction.InvolvedObject.UID != pod.UID ||
		h.eviction == nil && policy.PreemptedCondition(pod) == nil {
		subject = "an earlier pod of its name"
	}
	preempted := h.eviction == nil || strings.HasPrefix(h.eviction.Reason, "Preempt")
	switch {
	case h.eviction != nil && h.classed[policy.BlamedBy(h.eviction)] != "":
		r.note("%s was preempted by %s", subject, h.classed[policy.BlamedBy(h.eviction)])
	case preempted && h.report != nil:
		r.note("%s was preempted: %s", subject, h.report.Message)
	default:
		r.note("%s was evicted by %s: %s", subject, evictors[h.eviction.Reason], h.eviction.Message)
	}
	if preempted {
		r.note("%s", toChange+"give it a class of higher priority, "+
			"or have an administrator lower the grant of the pods that preempt it")
	}
}
