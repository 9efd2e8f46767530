package capacity

import (
	"iter"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/names"
)

// Pod is what an Index needs to know of a pod. For a bound pod it is small, and keeps no part of the API object
// alive, so a whole cluster's worth can be collected for ReplacePods.
type Pod struct {
	key   types.NamespacedName
	uid   types.UID
	stage stage
	// node is where the pod is bound or nominated.
	node        string
	placeholder bool
	// use is set for a bound pod, and request for one that may claim.
	use      usage
	request  *Request
	claimKey claimKey
}

// stage is how far a pod has come.
type stage uint8

const (
	finished  stage = iota // holds nothing
	gated                  // will be scheduled later
	queued                 // the scheduler is about to place it
	nominated              // the scheduler keeps room for it on a node
	stopped                // unschedulable, spilled, being deleted or a placeholder: it keeps no room from others
	bound
)

// NewPod reads a pod.
func NewPod(pod *v1.Pod) Pod { return newPod(pod, nil) }

// Pod is NewPod for the pod that r was read from. It does not sum the requests again.
func (r *Request) Pod(pod *v1.Pod) Pod { return newPod(pod, r) }

func newPod(pod *v1.Pod, r *Request) Pod {
	p := Pod{key: types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}, uid: pod.UID, stage: stageOf(pod), claimKey: ticketOf(pod)}
	switch p.stage {
	case bound:
		if p.node, p.placeholder = pod.Spec.NodeName, IsPlaceholder(pod); r == nil {
			p.use = usageOf(pod)
		} else {
			p.use = withPorts(r.use.Resources, pod) // a request may have dropped some ports
		}
	case queued, nominated:
		if p.node, p.request = pod.Status.NominatedNodeName, r; r == nil {
			p.request = new(NewRequest(pod))
		}
	}
	return p
}

func stageOf(pod *v1.Pod) stage {
	_, spilled := pod.Annotations[names.Target]
	switch {
	case Finished(pod):
		return finished
	case pod.Spec.NodeName != "":
		return bound
	case pod.DeletionTimestamp != nil, IsPlaceholder(pod):
		return stopped
	case len(pod.Spec.SchedulingGates) > 0:
		return gated
	case pod.Status.NominatedNodeName != "":
		return nominated
	case spilled || Unschedulable(pod) != nil:
		return stopped
	}
	return queued
}

// Finished reports whether a pod has ended for good, and so holds no room.
func Finished(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// Unschedulable returns the condition by which a scheduler says that it found no node for a pod, or nil.
func Unschedulable(pod *v1.Pod) *v1.PodCondition {
	for i := range pod.Status.Conditions {
		if c := &pod.Status.Conditions[i]; c.Type == v1.PodScheduled && c.Status == v1.ConditionFalse && c.Reason == v1.PodReasonUnschedulable {
			return c
		}
	}
	return nil
}

// boundPod remembers a pod's contribution, so that an update takes out exactly what was put in.
type boundPod struct {
	uid         types.UID
	host        *host
	use         usage
	placeholder bool
}

// SetPod adds or updates a pod, replacing any other of its name. A pod that is about to be scheduled holds a
// claim: the one that its token names, or else a new one.
func (x *Index) SetPod(p Pod) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.setPod(&p)
}

func (x *Index) setPod(p *Pod) {
	old := x.bound[p.key]
	if old != nil && p.stage == bound && old.uid == p.uid && old.host.name == p.node && old.placeholder == p.placeholder && old.use.equal(&p.use) {
		return
	}
	if old != nil {
		x.unbind(p.key, old)
	}
	x.setWaiting(p)
	if p.stage == bound {
		b := &boundPod{uid: p.uid, host: x.host(p.node), use: p.use, placeholder: p.placeholder}
		x.bound[p.key] = b
		x.hold(adding, b)
	}
}

// DeletePod removes a pod, unless its name has passed to a pod with another UID.
func (x *Index) DeletePod(key types.NamespacedName, uid types.UID) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if b := x.bound[key]; b != nil && b.uid == uid {
		x.unbind(key, b)
	}
	if w := x.waiting[key]; w != nil && w.uid == uid {
		x.stopWaiting(key, w)
	}
}

// ReplacePods makes these the only pods, in one step. That makes up for deletions that a watch missed.
func (x *Index) ReplacePods(pods iter.Seq[Pod]) {
	x.mu.Lock()
	defer x.mu.Unlock()
	listed := map[types.NamespacedName]struct{}{}
	fresh := len(x.bound)+len(x.waiting) == 0
	var later []Pod
	for p := range pods {
		if !fresh {
			listed[p.key] = struct{}{}
		}
		if p.stage == queued {
			later = append(later, p) // its claim needs to see the room that the others leave
		} else {
			x.setPod(&p)
		}
	}
	for key, b := range x.bound {
		if _, ok := listed[key]; !ok && !fresh {
			x.unbind(key, b)
		}
	}
	for key, w := range x.waiting {
		if _, ok := listed[key]; !ok && !fresh {
			x.stopWaiting(key, w)
		}
	}
	for i := range later {
		x.setPod(&later[i])
	}
}

func (x *Index) unbind(key types.NamespacedName, b *boundPod) {
	delete(x.bound, key)
	x.hold(removing, b)
	x.forgetIfUnused(b.host)
}

func (x *Index) hold(sign int64, b *boundPod) {
	h := b.host
	h.used.apply(sign, &b.use)
	x.refresh(h, b.use.Other)
	if b.placeholder {
		h.placeholders = applied(h.placeholders, sign, &b.use)
		x.mark(h)
	}
}

// applied updates a tally that is nil when it is empty.
func applied(t *tally, sign int64, u *usage) *tally {
	if t == nil {
		t = &tally{}
	}
	if t.apply(sign, u); t.empty() {
		return nil
	}
	return t
}

// Key returns the pod's namespace and name.
func (p *Pod) Key() types.NamespacedName { return p.key }
