package controller

import (
	"context"
	"strings"
	"time"

	"golang.org/x/time/rate"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// failureEvictor evicts steered pods that their provider never started, so that their controllers make others,
// which go to the next target.
type failureEvictor struct {
	*Controller
	pace *rate.Limiter
	pods notes[types.UID, timing.Backoff]
	// jobs has the time of each one's last eviction.
	jobs notes[workload.Workload, time.Time]
}

func newFailureEvictor(c *Controller) *failureEvictor {
	return &failureEvictor{Controller: c, pace: rate.NewLimiter(2, 5)}
}

func (f *failureEvictor) sweep(ctx context.Context) {
	for _, p := range f.due() {
		message := "Evicted, because the provider of the node " + p.Node + " did not start it"
		evict := func(ctx context.Context) error { return f.evict(ctx, &p.Pod, events.ProviderFailedEviction, message) }
		f.writes.add(ctx, newWrite(p.Key.Namespace, evict))
	}
}

// due returns the pods to evict now, and counts that as an attempt on each.
func (f *failureEvictor) due() (pods []*cluster.Pod) {
	f.pods.startSweep()
	f.jobs.startSweep()
	burst, now := &f.State.Settings().Burst, f.State.Now()
	if burst.Mode != config.Enforce {
		return nil
	}
	for _, p := range f.State.OnVirtualNodes() {
		if !p.Failing() || !p.Steered() ||
			!policy.ShouldEvictFailed(p.Object, now.Sub(p.FailingSince), new(f.State.Facts(p.Key.Namespace))) {
			continue
		}
		if f.takesTurn(p, now) && policy.HasAlternative(&p.Pod, p.Failure, f.State.Facts(p.Key.Namespace)) {
			pods = append(pods, p)
		}
	}
	return pods
}

// takesTurn reports whether a pod may be tried now, and counts that as an attempt.
func (f *failureEvictor) takesTurn(p *cluster.Pod, now time.Time) bool {
	retry, lastOfJob := f.pods.of(p.UID), new(time.Time)
	if job, isJobs := workload.JobOf(p.Object); isJobs {
		lastOfJob = f.jobs.of(job)
	}
	if retry.Waiting(now) || now.Sub(*lastOfJob) < timing.JobCounts || !f.writes.takes(p.Key.Namespace) ||
		!f.pace.AllowN(now, 1) {
		return false
	}
	retry.Extend(now, timing.FailedPodRetry)
	*lastOfJob = now
	return true
}

// evict goes through the Eviction API, which keeps to disruption budgets.
func (c *Controller) evict(ctx context.Context, p *policy.Pod, event events.Kind, message string) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: p.Key.Namespace, Name: p.Key.Name},
		DeleteOptions: metav1.NewPreconditionDeleteOptions(string(p.UID)),
	}
	if p.Node == "" { // it may have got a node since
		eviction.DeleteOptions.Preconditions.ResourceVersion = &p.Object.ResourceVersion
	}
	c.State.Room.NoteEviction(p.Key, c.State.Now()) // the webhook does not see our own
	// A budget that is still being worked out answers with Retry-After. Waiting for that would stall other writes.
	err := c.Client.CoreV1().RESTClient().Post().Namespace(p.Key.Namespace).Resource("pods").Name(p.Key.Name).
		SubResource("eviction").MaxRetries(0).Body(eviction).Do(ctx).Error()
	switch {
	case err == nil:
		reason := strings.TrimSuffix(event.Reason(), "Eviction")
		c.Metrics.Evictions.WithLabelValues(reason).Inc()
		event.Record(c.Events, reference(p), message)
		klog.InfoS("Evicted a pod", "pod", p.Key, "reason", reason)
	case !apierrors.IsNotFound(err) && !apierrors.IsTooManyRequests(err) && !apierrors.IsConflict(err):
		klog.InfoS("Cannot evict a pod", "pod", p.Key, "cause", cause(err))
	}
	return err
}
