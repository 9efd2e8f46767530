package admission

import (
	"context"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/workload"
)

// nonPreempting ends the name of the chart's second class, which has the first one's value.
const nonPreempting = "-non-preempting"

// keepFromPreempting gives one of Spillway's own pods a class that evicts nobody, if another of its Deployment serves
// and is not leaving. Otherwise, and when no replica answers, the pod makes room for itself.
func (s *server) keepFromPreempting(ctx context.Context, req *request[reviewedPod]) (r response) {
	facts, name := s.State.GrantFacts(req.Namespace), req.Object.Spec.PriorityClassName+nonPreempting
	i := slices.IndexFunc(facts.Classes, func(c *schedulingv1.PriorityClass) bool { return c.Name == name })
	if req.Operation != admissionv1.Create || req.Namespace != facts.OwnNamespace || i < 0 {
		return r
	}
	siblings := labels.Set{}
	for _, key := range [...]string{"app.kubernetes.io/instance", "app.kubernetes.io/component"} {
		siblings[key] = req.Object.Metadata.Labels[key]
	}
	req.releaseObjects()
	reading, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	pods, err := s.Client.CoreV1().Pods(req.Namespace).List(reading, metav1.ListOptions{LabelSelector: siblings.String()})
	decoded := req.decodeAgain(ctx)
	if !decoded || err != nil {
		klog.ErrorS(err, "Cannot tell whether a replica serves, so a new one may preempt")
		return r
	}
	serves := func(p v1.Pod) bool { return p.DeletionTimestamp == nil && workload.IsReady(&p) }
	if slices.ContainsFunc(pods.Items, serves) {
		// The API server refuses a pod whose fields disagree with its class.
		r.patch.Add("/spec/priorityClassName", name)
		r.patch.Add("/spec/priority", &facts.Classes[i].Value)
		r.patch.Add("/spec/preemptionPolicy", v1.PreemptNever)
	}
	return r
}
