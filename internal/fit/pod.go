package fit

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
)

// Pod is what an Index needs to know of a bound pod. It is small, and keeps no part of the API object alive.
type Pod struct {
	use         Usage
	traits      traits
	priority    int32
	terminating bool
}

// NewPod reads a bound pod. r is nil, or has been read from the same pod, which saves summing its requests again.
func NewPod(pod *v1.Pod, r *Request) Pod {
	p := Pod{
		traits:      traitsOf(pod.Namespace, pod.Labels, checkedAntiAffinity(pod)),
		priority:    corev1helpers.PodPriority(pod),
		terminating: pod.DeletionTimestamp != nil,
	}
	if r == nil {
		p.use = usageOf(pod)
	} else {
		p.use = usageWith(r.use.Resources, pod) // a request may have dropped some ports or volumes
	}
	return p
}

// Finished reports whether a pod has ended for good, and so takes no room.
func Finished(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// Unschedulable returns the condition by which a scheduler says that it found no node for a pod, or nil.
func Unschedulable(pod *v1.Pod) *v1.PodCondition {
	for i := range pod.Status.Conditions {
		c := &pod.Status.Conditions[i]
		if c.Type == v1.PodScheduled && c.Status == v1.ConditionFalse && c.Reason == v1.PodReasonUnschedulable {
			return c
		}
	}
	return nil
}

// Bound remembers a pod's contribution, so that an update takes out exactly what was put in. Its zero value is on no
// node. Only the one that feeds the index may call its methods.
type Bound struct {
	placement
	// use never changes, and may be shared.
	use      *Usage
	priority int32
	// Tag and Name are for the one that feeds the index, to tell its pods apart on a node.
	Tag  uint32
	Name string
}

// Terminating reports whether the pod is being deleted.
func (b *Bound) Terminating() bool { return b.terminating }

// Priority returns the pod's priority.
func (b *Bound) Priority() int32 { return b.priority }

// Host returns the pod's node.
func (b *Bound) Host() *Host { return b.host }

// Labels returns the pod's labels. They never change.
func (b *Bound) Labels() labels.Labels { return &b.cohort.labels }

// Usage returns what the pod takes from its node.
func (b *Bound) Usage() *Usage { return b.use }

// PodsOn returns the namespace and the Name of each pod on a node.
func (x *Index) PodsOn(node string) (pods []types.NamespacedName) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if h := x.hosts[node]; h != nil {
		for _, b := range h.Pods() {
			pods = append(pods, types.NamespacedName{Namespace: b.cohort.namespace, Name: b.Name})
		}
	}
	return pods
}

// Rebind counts a bound pod on another node, as it is.
func (x *Index) Rebind(b *Bound, node string) {
	x.Bind(b, &Pod{use: *b.use, traits: b.cohort.key, priority: b.priority, terminating: b.terminating}, node, nil)
}

// Bind counts a pod on a node, in place of what b counted for before. guess is nil, or is the hold that the pod had
// until now, which has been released.
func (x *Index) Bind(b *Bound, p *Pod, node string, guess *Held) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if b.cohort != nil && b.host.name == node && b.priority == p.priority && b.use.Equal(&p.use) {
		if b.cohort.key != p.traits || b.terminating != p.terminating {
			x.unplace(&b.placement)
			b.terminating = p.terminating
			x.place(&b.placement, p.traits)
		}
		return
	}
	x.unbind(b)
	b.host, b.terminating, b.use, b.priority = x.host(node), p.terminating, x.shared(&p.use), p.priority
	x.chargeBound(adding, b)
	b.host.add(b)
	x.place(&b.placement, p.traits)
	x.swapHolds(guess, b)
	x.moveHolds(b.host)
}

// shared returns a copy of a usage. Most pods ask for nothing but one of a few sizes, and share theirs.
func (x *Index) shared(u *Usage) *Usage {
	if len(u.Other)+len(u.ports)+len(u.volumes) > 0 {
		return new(*u)
	}
	known, ok := x.sizes.Get(u.fixed())
	if !ok {
		known = new(*u)
		x.sizes.Add(u.fixed(), known)
	}
	return known
}

// Unbind stops counting a pod.
func (x *Index) Unbind(b *Bound) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.unbind(b)
}

func (x *Index) unbind(b *Bound) {
	if b.cohort == nil {
		return
	}
	x.chargeBound(removing, b)
	b.host.remove(b)
	x.unplace(&b.placement)
	x.forgetIfUnused(b.host)
}

func (x *Index) chargeBound(sign int64, b *Bound) {
	h := b.host
	h.used.apply(sign, b.use)
	h.refresh(b.use.Other)
	if len(b.use.volumes) > 0 {
		x.countDisks(h)
	}
	if b.priority < 0 {
		h.placeholders = applied(h.placeholders, sign, b.use)
		h.mark()
	}
	x.priorities[b.priority] += int(sign)
	if x.priorities[b.priority] == 0 {
		delete(x.priorities, b.priority)
	}
}

func (h *Host) add(b *Bound) {
	h.pods = append(h.pods, b)
	if len(h.pods) == 1 || b.priority < h.lowest {
		h.lowest = b.priority
	}
}

func (h *Host) remove(b *Bound) {
	h.pods = without(h.pods, b)
	if len(h.pods) > 0 && !slices.ContainsFunc(h.pods, func(o *Bound) bool { return o.priority == h.lowest }) {
		h.lowest = slices.MinFunc(h.pods, func(a, b *Bound) int { return cmp.Compare(a.priority, b.priority) }).priority
	}
}

// without removes an item that the list has, and keeps the order.
func without[T comparable](list []T, item T) []T {
	i := slices.Index(list, item)
	return slices.Delete(list, i, i+1)
}
