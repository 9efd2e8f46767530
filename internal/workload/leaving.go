package workload

import (
	"encoding/json"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// Leaving says that a pod is to leave its node, once it has been replaced. The pod carries it, as JSON.
type Leaving struct {
	// UID is the pod's, so that a copy of the annotation moves no other.
	UID types.UID `json:"uid"`
	// HeldAt is when its eviction was first held. It is zero if only its node has shown that it is going.
	HeldAt time.Time `json:"heldAt,omitzero"`
	// Open is set if its node took new pods then, and Cordoned if that was for a drain which an uncordon calls off.
	Open     bool `json:"open,omitempty"`
	Cordoned bool `json:"cordoned,omitempty"`
	// Failed says why it has not been replaced. After so many Tries, the next is not before RetryAt.
	Failed  string    `json:"failed,omitempty"`
	Tries   int       `json:"tries,omitempty"`
	RetryAt time.Time `json:"retryAt,omitzero"`
}

// LeavingOf returns nil for a pod that is not leaving.
func LeavingOf(pod *v1.Pod) *Leaving {
	text, has := pod.Annotations[names.Leaving]
	if !has {
		return nil
	}
	var l Leaving
	if json.Unmarshal([]byte(text), &l) != nil || l.UID != pod.UID || pod.Spec.NodeName == "" {
		return nil
	}
	return &l
}

// LeavingPatch is a merge patch that gives a pod a Leaving, or with nil takes it away.
func LeavingPatch(uid types.UID, l *Leaving) ([]byte, error) {
	var patch struct {
		Metadata struct {
			UID         types.UID          `json:"uid"`
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.UID, patch.Metadata.Annotations = uid, map[string]*string{names.Leaving: nil}
	if l != nil {
		text, err := json.Marshal(l)
		if err != nil {
			return nil, err
		}
		patch.Metadata.Annotations[names.Leaving] = new(string(text))
	}
	return json.Marshal(patch)
}

// ForAutoscalers returns the annotations that a released pod needs on a node that an autoscaler is removing.
// Karpenter would add a node for it as well as for its replacement, unless it is protected. That ends by itself, at
// until. Cluster Autoscaler would give up on a node with a pod that no ReplicaSet controls.
func ForAutoscalers(pod *v1.Pod, until time.Time) map[string]string {
	added := map[string]string{autoscalerEvict: "true"}
	if started := pod.Status.StartTime; started != nil {
		added[karpenterStay] = until.Sub(started.Time).Truncate(time.Second).String()
	}
	for key := range pod.Annotations {
		delete(added, key)
	}
	return added
}

// CannotStart returns what a kubelet says of a container that keeps failing to start, or "".
func CannotStart(pod *v1.Pod) string {
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if c.State.Waiting == nil {
			continue
		}
		switch reason := c.State.Waiting.Reason; reason {
		case "CrashLoopBackOff", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError":
			return reason
		}
	}
	return ""
}

// leavingProgress is Progress for pods that may be replaced anywhere. A replacement may wait for a node to be added.
func (m *Move) leavingProgress(o *Owner, now time.Time) Progress {
	c, released := o.Census(now, m.At), int32(len(o.Released))
	spare, lacksPods := c.Home+c.away+released-(o.Wanted-c.Stuck), int32(len(o.replicas)) < o.Wanted
	failing := slices.IndexFunc(o.replicas, func(r replica) bool {
		return r.cannotStart != "" && !r.created.Before(m.At.Truncate(time.Second))
	})
	p := Progress{Next: timing.Sooner(c.Next, m.At.Add(o.deadline))}
	switch {
	case released == 0:
	case now.Sub(m.At) >= o.deadline && spare < released:
		p.Cause = o.notReadyInTime()
	case spare > 0:
		p.Evict = min(spare, released)
		return p
	case failing >= 0:
		p.Cause = "a replacement cannot start: " + o.replicas[failing].cannotStart
	case lacksPods && o.Refusal != "":
		p.Cause = o.notCreated()
	default:
		p.Reread = lacksPods
		return p
	}
	p.Over, p.Failed = true, p.Cause != ""
	return p
}
