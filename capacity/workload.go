package capacity

import (
	"slices"
	"time"
	"unique"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/names"
)

// This file follows workloads, to know which of their pods are giving up room, and whether they are getting on.

// revisionKey is interned, so that a cluster's pods share few strings. It is zero for a pod with no controller.
type revisionKey = unique.Handle[revisionName]

type revisionName struct {
	workload names.Workload
	hash     string
}

func revisionOf(pod *v1.Pod) (key revisionKey) {
	if metav1.GetControllerOfNoCopy(pod) == nil {
		return key
	}
	w, hash := names.WorkloadOf(pod)
	return unique.Make(revisionName{w, hash})
}

// workload lives while it has a pod.
type workload struct {
	revisions []*revision
	// progressAt is when a pod last became ready for the first time, began to terminate, or went.
	progressAt time.Time
	// had is the real room that it held when its latest rollout began. That rollout was last under way at rolledAt.
	had      formerRoom
	rolledAt time.Time
	// promised is the room that its waiting pods count on, and exhausted the last search that found no more.
	promised  map[*host]*tally
	exhausted *search
}

// formerRoom has the node of each pod, and the size of one. virtual counts the pods that were on no real node.
type formerRoom struct {
	hosts   []*host
	each    usage
	virtual int
	at      time.Time
}

// noteRoom is called when a rollout may be beginning: its first old pods can go before a new one is seen.
func (x *Index) noteRoom(w *workload, now time.Time) {
	pods := 0
	for _, r := range w.revisions {
		pods += len(r.bound)
	}
	if pods <= len(w.had.hosts) && now.Sub(w.had.at) < x.opts.WaitForRoom() {
		return
	}
	w.had = formerRoom{at: now}
	for _, r := range w.revisions {
		for _, b := range r.bound {
			w.had.hosts, w.had.each = append(w.had.hosts, b.host), b.use
			if !b.host.real {
				w.had.virtual++
			}
		}
	}
}

type revision struct {
	key      revisionKey
	workload *workload
	// began is when its first pod was created.
	began time.Time
	// members counts all of its pods, and terminating those that are.
	members, terminating int
	bound                []*boundPod
	// formerSize is how many pods it had before it began to shrink, until it outgrows that. shrunkAt is its last loss.
	formerSize int
	shrunkAt   time.Time
	// spilledAt is when a pod last came that had spilled at admission.
	spilledAt time.Time
}

const (
	// A revision that has lost no pod for this long has finished shrinking.
	shrinkPause = 10 * time.Minute
	// A revision counts as growing for this long after a pod of it has spilled.
	growthPause = time.Second
)

func (r *revision) size() int { return r.members - r.terminating }

// noteLoss is called while the pod still counts in the size.
func (r *revision) noteLoss(now time.Time) {
	if r.formerSize == 0 || now.Sub(r.shrunkAt) > shrinkPause {
		r.formerSize = r.size()
	}
	r.shrunkAt = now
}

// member is a pod's part in its workload.
type member struct {
	key revisionKey
	// revision is nil unless the workload is followed.
	revision              *revision
	wasReady, terminating bool
}

func (p *Pod) readProgress(pod *v1.Pod) {
	p.revision = revisionOf(pod)
	for i := range pod.Status.Conditions {
		if c := &pod.Status.Conditions[i]; c.Type == v1.PodReady && c.Status == v1.ConditionTrue {
			p.ready, p.changed = true, c.LastTransitionTime.Unix()
		}
	}
	if at := pod.DeletionTimestamp; at != nil {
		p.terminating, p.changed = true, at.Unix()-ptr.Deref(pod.DeletionGracePeriodSeconds, 0)
	}
}

// happened dates what the index did not see happen. A timestamp is rounded down, and its clock may be ahead of ours.
func happened(unixSeconds int64, now time.Time) time.Time {
	if at := time.Unix(unixSeconds+1, 0); at.Before(now) {
		return at
	}
	return now
}

// follow brings m into line with the pod's latest version.
func (x *Index) follow(m *member, p *Pod) {
	if m.key != p.revision {
		x.leave(m)
		x.join(m, p)
	}
	r := m.revision
	if r == nil {
		return
	}
	// Only the first readiness counts, or a pod that flaps would keep others waiting for ever.
	if p.ready && !m.wasReady {
		m.wasReady, r.workload.progressAt = true, x.opts.Now()
	}
	if p.terminating && !m.terminating {
		w, now := r.workload, x.opts.Now()
		if !w.rolling(now.Add(-x.opts.WaitForRoom())) {
			x.noteRoom(w, now)
		}
		m.terminating, w.progressAt = true, now
		r.noteLoss(now)
		r.terminating++
	}
	r.workload.exhausted = nil
}

func (x *Index) join(m *member, p *Pod) {
	if *m = (member{key: p.revision}); p.revision == (revisionKey{}) || x.opts.WaitForRoom == nil {
		return
	}
	name, now := p.revision.Value().workload, x.opts.Now()
	w := x.workloads[name]
	if w == nil {
		w = &workload{}
		x.workloads[name] = w
	}
	r := w.revision(p.revision)
	if r == nil {
		x.noteRoom(w, now)
		r = &revision{key: p.revision, workload: w, began: now}
		w.revisions = append(w.revisions, r)
	}
	if created := happened(p.created, now); created.Before(r.began) {
		r.began = created
	}
	if p.ready || p.terminating {
		w.progressAt = later(w.progressAt, happened(p.changed, now))
	}
	if p.stage == spilled {
		r.spilledAt = now
	}
	if r.members++; p.terminating {
		r.terminating++
	}
	if r.size() > r.formerSize {
		r.formerSize = 0
	}
	m.revision, m.wasReady, m.terminating = r, p.ready, p.terminating
}

func (x *Index) leave(m *member) {
	r := m.revision
	if r == nil {
		return
	}
	w := r.workload
	w.progressAt, w.exhausted = x.opts.Now(), nil
	if m.terminating {
		r.terminating--
	} else {
		r.noteLoss(w.progressAt)
	}
	if r.members--; r.members == 0 {
		w.revisions, w.rolledAt = without(w.revisions, r), w.progressAt
	}
	if len(w.revisions) == 0 {
		delete(x.workloads, r.key.Value().workload)
	}
}

// revision returns nil for one that has no pod yet.
func (w *workload) revision(key revisionKey) *revision {
	for _, r := range w.revisions {
		if r.key == key {
			return r
		}
	}
	return nil
}

// replacesVirtualPod reports whether a new pod of a rollout takes over from one on a virtual node. Those go first at
// scale-in, so the older revision gives up no real room until they have. others corrects the count of the revision's
// pods to those that came before this one.
func (x *Index) replacesVirtualPod(r *Request, others int) bool {
	w := x.workloadOf(r)
	if w == nil {
		return false
	}
	own := w.revision(r.revision)
	if own == nil {
		x.noteRoom(w, x.opts.Now())
	} else {
		others += own.size()
	}
	runsVirtual := func(b *boundPod) bool { return !b.host.real && !b.terminating }
	return others < w.had.virtual &&
		slices.ContainsFunc(w.revisions, func(old *revision) bool { return old.yieldsTo(own) && slices.ContainsFunc(old.bound, runsVirtual) })
}

// mayReplace reports whether a pod's revision has real room that it could be giving up, and is not known to be growing.
func (x *Index) mayReplace(r *Request, now time.Time) bool {
	w := x.workloadOf(r)
	if w == nil || x.opts.WaitForRoom() == 0 {
		return false
	}
	own := w.revision(r.revision)
	return own != nil && now.Sub(own.spilledAt) >= growthPause &&
		slices.ContainsFunc(own.bound, func(b *boundPod) bool { return b.host.real && !b.terminating })
}

// workloadOf returns nil for a workload that has no pod, or is not followed.
func (x *Index) workloadOf(r *Request) *workload {
	if r.revision == (revisionKey{}) {
		return nil
	}
	return x.workloads[r.revision.Value().workload]
}

// rolling reports whether it has had several revisions at any time since then.
func (w *workload) rolling(since time.Time) bool {
	return len(w.revisions) > 1 || w.rolledAt.After(since)
}

// lastProgress counts the start of a rollout to own too, which is now if own is nil.
func (w *workload) lastProgress(own *revision, now time.Time) time.Time {
	if own == nil {
		return now
	}
	return later(w.progressAt, own.began)
}

// yieldsTo reports whether all of a revision's pods are to make way for those of own, which is nil if it is new.
// An older revision that grows back to its former size is a rollback. Beyond that it is being scaled up.
func (r *revision) yieldsTo(own *revision) bool {
	return r != own && (own == nil || !own.began.Before(r.began) || own.formerSize > 0)
}

func (r *revision) add(b *boundPod) {
	if r != nil {
		b.position, r.bound = int32(len(r.bound)), append(r.bound, b)
	}
}

func (r *revision) remove(b *boundPod) {
	if r != nil {
		last := len(r.bound) - 1
		r.bound[b.position], r.bound[last].position = r.bound[last], b.position
		r.bound[last], r.bound = nil, r.bound[:last]
	}
}
