package workload

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/jsonpatch"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// A pod is released by taking its pod-template-hash away. Its ReplicaSet then makes another, while Services still
// select it. It is evicted once enough replicas are available without it, and is otherwise put back: with the label
// restored the ReplicaSet adopts it, and removes its least useful pod. Neither step takes the available pods below
// those wanted.

// Move is how a controller stood when some of its pods began to move. Released pods carry it, as JSON.
type Move struct {
	Owner string    `json:"replicaSet"`
	UID   types.UID `json:"uid"`
	At    time.Time `json:"at"`
	// It wanted Replicas, had Home available on real nodes, and was to get Pods more there.
	Replicas int32 `json:"replicas"`
	Home     int32 `json:"home"`
	Pods     int32 `json:"pods"`
	// Pools names those that the pods move to, if they are on real nodes already. Then Home counts those alone.
	Pools []string `json:"pools,omitempty"`
	// Domains are the labels of the nodes where the replacement keeps its spreads, if it has any.
	Domains map[string]string `json:"domains,omitempty"`
	// Leaving is set if the pods only have to leave their nodes, and their replacements may go anywhere.
	Leaving bool `json:"leaving,omitempty"`
	// Added are annotations that the pod has only while it is released.
	Added map[string]string `json:"added,omitempty"`
	// Ownerless is set on a pod that was released with no owner, and so has options for Argo CD.
	Ownerless bool `json:"ownerless,omitempty"`
}

// MoveOf reads a released pod's move, and reports whether it could.
func MoveOf(pod *v1.Pod) (move Move, ok bool) {
	err := json.Unmarshal([]byte(pod.Annotations[names.Move]), &move)
	return move, err == nil && move.Owner != "" && move.UID != ""
}

// ReleasePatch releases a pod, unless it has changed. Its Deployment becomes its controller, since kubectl drain
// refuses a pod that has none, and the garbage collector must delete it with that even if no leader runs. With an empty
// deployment, its owners are left for the ReplicaSet to take away.
func ReleasePatch(pod *v1.Pod, move Move, deployment types.UID) ([]byte, error) {
	move.Ownerless = deployment == ""
	text, err := json.Marshal(move)
	if err != nil {
		return nil, err
	}
	var patch jsonpatch.Patch
	patch.Add("/metadata/uid", pod.UID)
	patch.SetKeys("/metadata/labels", pod.Labels, jsonpatch.Entry{Key: names.Released, Value: pod.Labels[hashLabel]})
	patch.RemoveKeys("/metadata/labels", pod.Labels, hashLabel)
	patch.SetKeys("/metadata/annotations", pod.Annotations, jsonpatch.Entry{Key: names.Move, Value: string(text)})
	for _, key := range slices.Sorted(maps.Keys(move.Added)) {
		patch.Add("/metadata/annotations/"+jsonpatch.Escape(key), move.Added[key])
	}
	if move.Ownerless {
		addArgoOptions(&patch, pod)
	}
	for i, ref := range pod.OwnerReferences {
		if !move.Ownerless && ref.UID == move.UID {
			patch.Add(fmt.Sprintf("/metadata/ownerReferences/%d/controller", i), new(false))
			patch.Add("/metadata/ownerReferences/-", metav1.OwnerReference{
				APIVersion: "apps/v1", Kind: "Deployment", Name: Of(pod).Name, UID: deployment, Controller: new(true),
			})
		}
	}
	return patch.Encode()
}

// PutBackPatch undoes ReleasePatch.
func PutBackPatch(pod *v1.Pod) ([]byte, error) {
	var patch jsonpatch.Patch
	patch.Add("/metadata/uid", pod.UID)
	patch.SetKeys("/metadata/labels", pod.Labels, jsonpatch.Entry{Key: hashLabel, Value: ReleasedHash(pod)})
	patch.RemoveKeys("/metadata/labels", pod.Labels, names.Released)
	patch.RemoveKeys("/metadata/annotations", pod.Annotations, names.Move)
	for i, ref := range pod.OwnerReferences {
		if ref.Kind == "Deployment" && ptr.Deref(ref.Controller, false) {
			patch.Remove(fmt.Sprintf("/metadata/ownerReferences/%d", i))
			break
		}
	}
	move, _ := MoveOf(pod)
	for _, key := range slices.Sorted(maps.Keys(move.Added)) {
		if key != names.Move && pod.Annotations[key] == move.Added[key] {
			patch.RemoveKeys("/metadata/annotations", pod.Annotations, key)
		}
	}
	if move.Ownerless {
		removeArgoOptions(&patch, pod)
	}
	return patch.Encode()
}

// OwnerOf returns a pod's controller, or the ReplicaSet that it was released from. It is zero if there is neither.
func OwnerOf(pod *v1.Pod) OwnerRef {
	if ReleasedHash(pod) != "" {
		move, _ := MoveOf(pod)
		return OwnerRef{Of(pod), "ReplicaSet", move.Owner, move.UID}
	}
	if ref := metav1.GetControllerOfNoCopy(pod); ref != nil {
		return OwnerRef{Of(pod), ref.Kind, ref.Name, ref.UID}
	}
	return OwnerRef{}
}

// Progress is what to do about a move that has begun.
type Progress struct {
	// Evict is how many released pods can be spared now.
	Evict int32
	// Over is set once nothing is left to wait for. Then any released pod is put back, for the cause.
	Over  bool
	Cause string
	// Failed is set if it is over, and has left no more pods on real nodes. Blameless is set too if the cause may soon
	// pass, as when the room went or a webhook was down.
	Failed, Blameless bool
	// Next is when time alone may change this. Reread is set if it waits for what no watch shows.
	Next   time.Time
	Reread bool
}

// EvictionRefused is the cause for putting back a pod that could be spared. Its ReplicaSet then removes it.
const EvictionRefused = "its eviction is refused"

// Progress goes by counts alone, so it holds however the controller has been scaled meanwhile. Pods that spill beyond
// the room that the move was to fill are growth, and no sign of failure.
func (m *Move) Progress(o *Owner, now time.Time) Progress {
	if m.Leaving {
		return m.leavingProgress(o, now)
	}
	c, released, age := o.Census(now, m.At), int32(len(o.Released)), now.Sub(m.At)
	// Some of the move's pods may never have been released.
	expectedAway := max(o.Wanted-c.Stuck-m.Home-m.Pods, c.older)
	spare := c.Home + min(c.away, expectedAway) + released - (o.Wanted - c.Stuck)
	p := Progress{Next: timing.Sooner(c.Next, m.At.Add(o.deadline))}
	if age < timing.ReplacementCreated {
		p.Next = timing.Sooner(p.Next, m.At.Add(timing.ReplacementCreated))
	}
	// With no pod released, there is no hurry: a StatefulSet creates a replacement only once the old pod has gone.
	patient := released == 0 || age < timing.ReplacementCreated && o.Refusal == ""
	switch {
	case age >= o.deadline && released > 0 && spare >= released:
		p.Cause = EvictionRefused
	case age >= o.deadline:
		p.Cause = o.notReadyInTime()
	case released > 0 && spare > 0:
		p.Evict = min(spare, released)
		return p
	case o.Rolling && released > 0: // its strategy counts only the pods that it has
		p.Cause = "its workload has begun a rollout"
	case int32(len(o.replicas)) > o.Wanted, (!o.Converged() || c.Stranded > 0) && patient:
		return p
	case c.Starting > max(c.allAway-max(c.away, expectedAway), 0): // no need to wait for one that spilled again
		return p
	case !o.Converged():
		p.Cause = o.notCreated()
	case c.Stranded > 0:
		p.Cause = "a replacement found no node"
	case m.Pools != nil && (c.allAway > expectedAway || c.Home <= m.Home):
		p.Cause = "a replacement did not get into the pool " + strings.Join(m.Pools, " or ")
	case c.allAway > expectedAway:
		p.Cause = "a replacement spilled again"
	case c.Home <= m.Home:
		p.Cause = "a move left no more of its pods on real nodes"
	}
	p.Over, p.Failed = true, p.Cause != "" && c.Home <= m.Home && o.Wanted >= m.Replicas && !o.Rolling
	p.Blameless = age < o.deadline
	return p
}

func (o *Owner) notReadyInTime() string {
	return "a replacement was not ready within " + o.deadline.String()
}

func (o *Owner) notCreated() string {
	return "a replacement was not created: " + cmp.Or(o.Refusal, "the controller gives no cause")
}
