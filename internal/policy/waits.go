package policy

import (
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// staysInFirstTier returns why no later tier is tried for a pod now, if that is so, and when to look at it again.
func staysInFirstTier(p *Pod, f *Facts, answer *room.Answer, a Attempt) (blocker.Blocker, time.Duration) {
	pod, verdict, awaits := p.Object, answer.Verdict, answer.Offer.Awaits
	switch {
	case !a.Rescue && verdict == fit.Fits:
		return blocker.RealRoom.Of(), 0
	case !a.Rescue && verdict == fit.Unknown:
		return blocker.UnknownFit.Of(), 0
	case a.Rescue && pod.Status.NominatedNodeName != "":
		return blocker.Preempting.Of(), 0
	case awaits != room.AwaitsNothing && !waitsForStorage(pod) && mayWait(p, f, a):
		patience := time.Duration(f.Burst.WaitForRoom).String()
		if awaits == room.AwaitsNode {
			return blocker.AwaitsReadyNode.Of(patience), timing.ShortWait
		}
		return blocker.AwaitsOwnRoom.Of(p.Workload.String(), patience), timing.ShortWait
	case verdict == fit.Fits && a.FitsFor < timing.SchedulerRetry:
		return blocker.SchedulerRetries.Of(), timing.ShortWait
	case verdict == fit.Unknown && a.PendingFor < timing.SchedulerRetry && dependsOnPodsOrDevices(pod):
		return blocker.AwaitsPartners.Of(), timing.ShortWait
	}
	return blocker.Blocker{}, 0
}

// mayWait reports whether a pod that does not spill now would stay pending, and evict nobody.
func mayWait(p *Pod, f *Facts, a Attempt) bool {
	return staysPending(p, f, a) && !f.Room.First.Preempts(p.Request)
}

// staysPending is false for a new pod whose own tolerations take it to a target.
func staysPending(p *Pod, f *Facts, a Attempt) bool {
	return a.Rescue || toleratedNodes(p, f.Fleet) == nil
}

// dependsOnPodsOrDevices reports whether a pod depends on other objects, which are often created just after it.
func dependsOnPodsOrDevices(pod *v1.Pod) bool {
	a := pod.Spec.Affinity
	return len(pod.Spec.ResourceClaims) > 0 ||
		a != nil && a.PodAffinity != nil && len(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0
}

// waitsForStorage reports whether the scheduler rejected the pod before it looked at any node. Tolerations
// would send such a pod to a virtual node once its volume came, although real nodes had room.
func waitsForStorage(pod *v1.Pod) bool {
	c := fit.Unschedulable(pod)
	return c != nil && (strings.Contains(c.Message, "pod has unbound immediate PersistentVolumeClaims") ||
		strings.Contains(c.Message, `persistentvolumeclaim "`) ||
		strings.Contains(c.Message, "waiting for ephemeral volume controller"))
}

func graceOf(pod *v1.Pod, f *Facts) (grace time.Duration, note string) {
	setting := time.Duration(f.Burst.Grace)
	return annotated(names.Grace, pod, f.Namespace, setting, func(text string) (time.Duration, error) {
		var d config.Duration
		err := d.UnmarshalText([]byte(text))
		return time.Duration(d), err
	})
}

// annotated prefers a pod's annotation to its namespace's, and that to the setting. One that cannot be read is passed
// over, so that a typing error strands no pod.
func annotated[T any](
	key string, pod *v1.Pod, namespace *v1.Namespace, setting T, parse func(string) (T, error),
) (_ T, note string) {
	for _, source := range [...]struct {
		owner       string
		annotations map[string]string
	}{{"pod", pod.Annotations}, {"namespace", namespace.Annotations}} {
		text, ok := source.annotations[key]
		if !ok {
			continue
		}
		value, err := parse(strings.ToLower(strings.Join(strings.Fields(text), "")))
		if err == nil {
			return value, note
		}
		note = fmt.Sprintf("the %s's annotation %s is ignored: %v", source.owner, key, err)
	}
	return setting, note
}
