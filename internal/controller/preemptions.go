package controller

import (
	"cmp"
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// unknownPreemptor is no namespace's name, and no class's.
const unknownPreemptor = "(unknown)"

// preemptionReporter counts preemptions, and tells each victim's workload, since the victim and its events soon go.
type preemptionReporter struct {
	*Controller
	mu    sync.Mutex
	found *policy.Preemptions
	// namespaces have series, which go when the namespace does.
	namespaces sets.Set[string]
}

func newPreemptionReporter(c *Controller) *preemptionReporter {
	return &preemptionReporter{Controller: c, found: policy.NewPreemptions(c.State.Now()), namespaces: sets.New[string]()}
}

func (r *preemptionReporter) see(pod *v1.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.found.See(pod, r.State.Now())
}

func (r *preemptionReporter) sweep(ctx context.Context) {
	r.mu.Lock()
	unread := r.found.Unread()
	r.mu.Unlock()
	var preempted []v1.Event
	for _, namespace := range unread {
		preempted = append(preempted, r.preemptedEvents(ctx, namespace)...)
	}
	r.mu.Lock()
	done := r.found.Take(preempted, r.State.Now())
	r.mu.Unlock()

	workloads := map[v1.ObjectReference]v1.ObjectReference{}
	for _, p := range done {
		namespace, class := cmp.Or(p.By.Namespace, unknownPreemptor), cmp.Or(p.By.Class, unknownPreemptor)
		r.Metrics.Preemptions.WithLabelValues(namespace, class, p.Victim.Namespace).Inc()
		klog.InfoS("A pod was preempted", "pod", klog.KObj(&p.Victim), "node", p.Node, "byNamespace", p.By.Namespace,
			"byClass", p.By.Class)
		r.namespaces.Insert(p.By.Namespace, p.Victim.Namespace)
		about := v1.ObjectReference{
			APIVersion: "v1", Kind: "Pod", Namespace: p.Victim.Namespace, Name: p.Victim.Name, UID: p.Victim.UID,
		}
		if controller, ok := controllerOf(&p.Victim); ok {
			about, ok = workloads[controller]
			if !ok {
				about = r.workloadOf(ctx, controller)
				workloads[controller] = about
			}
		}
		victim := map[string]string{names.Pod: p.Victim.Name}
		events.PodPreempted.RecordAnnotated(r.Events, &about, victim, p.String())
	}
	for namespace := range r.namespaces {
		if _, exists := r.State.Namespaces.Get("", namespace); !exists {
			r.Metrics.Preemptions.DeletePartialMatch(prometheus.Labels{"preemptor_namespace": namespace})
			r.Metrics.Preemptions.DeletePartialMatch(prometheus.Labels{"victim_namespace": namespace})
			r.namespaces.Delete(namespace)
		}
	}
}

func (r *preemptionReporter) preemptedEvents(ctx context.Context, namespace string) []v1.Event {
	ctx, cancel := context.WithTimeout(ctx, timing.Request)
	defer cancel()
	list, err := r.Client.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "reason=Preempted"})
	if err != nil {
		klog.InfoS("Cannot read the scheduler's events to find a preemptor", "namespace", namespace, "cause", cause(err))
		return nil
	}
	return list.Items
}
