package controller

import (
	"cmp"
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/policy"
)

const (
	batchSize = 5
	// batchGap gives replacements time to appear, and so to hold their room.
	batchGap = 2 * time.Second
	// A pod that a workload spills within respillWindow of an eviction is taken for the replacement.
	respillWindow = 5 * time.Minute
)

// mover evicts spilled pods whose replacements would fit on real nodes.
type mover struct {
	*Options
	pods notes[types.UID, movable]
	// workloads outlive their pods on virtual nodes, since a respill shows only after those have gone.
	workloads map[policy.Workload]*moves
	lastBatch time.Time
	// There is nothing to do before wakeAt, while the State is at version.
	wakeAt  time.Time
	version uint64
}

type movable struct {
	// fitsSince is zero unless there is real room for the pod, after the pending pods and those ahead of it.
	fitsSince time.Time
	evicted   bool
	// replacement is what would take the place of the pod's version.
	replacement *capacity.Request
	version     string
}

func (n *movable) replacing(p *cluster.Pod, fleet *policy.Fleet) *capacity.Request {
	if n.replacement == nil || n.version != p.ResourceVersion {
		n.replacement, n.version = policy.Replacement(p.Object, fleet).Request, p.ResourceVersion
	}
	return n.replacement
}

type moves struct {
	// blocked paces moves that could not be made, and respilled those whose replacement spilled again.
	blocked, respilled backoff
	// evictedAt is the time of the last eviction, and before the pods that were on virtual nodes then.
	evictedAt time.Time
	before    map[types.UID]bool
	touched   time.Time
}

func newMover(o *Options) *mover { return &mover{Options: o, workloads: map[policy.Workload]*moves{}} }

func (m *mover) sweep(ctx context.Context) {
	version, now := m.State.Version(), m.State.Now()
	if version == m.version && now.Before(m.wakeAt) {
		return
	}
	m.version, m.wakeAt = version, now.Add(recheckAfter)
	m.pods.startSweep()
	burst := &m.State.Settings().Burst
	if !burst.MoveBack || burst.Mode != config.Enforce {
		return
	}
	pods := m.State.Pods()
	slices.SortFunc(pods, func(a, b *cluster.Pod) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.UID, b.UID)) })
	m.findRespills(pods, now)
	eligible, ahead := m.eligible(pods, now, time.Duration(burst.MoveBackAfter))
	if len(eligible) > 0 {
		m.wakeBy(now)
	}
	if now.Sub(m.lastBatch) < batchGap {
		return
	}
	batch := newBatch(m.Options, ahead)
	for _, p := range eligible {
		w := m.movesOf(p.Workload, now)
		if batch.size() == batchSize || w.blocked.waiting(now) {
			continue
		}
		switch reason := batch.blockedReason(ctx, p, w.evictedAt); {
		case reason != "":
			klog.V(2).InfoS("Not moving a pod back yet", "pod", p.Key, "cause", reason)
			w.blocked.extend(now, time.Second, time.Minute)
		case !batch.fits(p):
		case !m.evict(ctx, p, "MoveBack", "Evicted, because a real node has room for its replacement"):
			batch.takeBack()
			w.blocked.extend(now, time.Second, 5*time.Minute)
		default:
			batch.add(p)
			m.pods.of(p.UID).evicted, m.lastBatch = true, m.State.Now()
			w.blocked, w.evictedAt, w.before = backoff{}, now, spilledOf(pods, p.Workload)
		}
	}
}

func (m *mover) wakeBy(at time.Time) {
	if at.Before(m.wakeAt) {
		m.wakeAt = at
	}
}

func (m *mover) movesOf(w policy.Workload, now time.Time) *moves {
	if m.workloads[w] == nil {
		m.workloads[w] = &moves{}
	}
	m.workloads[w].touched = now
	return m.workloads[w]
}

func spilledOf(pods []*cluster.Pod, w policy.Workload) map[types.UID]bool {
	uids := map[types.UID]bool{}
	for _, p := range pods {
		if p.Workload == w && p.Target != "" {
			uids[p.UID] = true
		}
	}
	return uids
}

func (m *mover) findRespills(pods []*cluster.Pod, now time.Time) {
	const longestRest = 6 * time.Hour
	for _, p := range pods {
		w := m.workloads[p.Workload]
		if w != nil && w.before != nil && p.Node != "" && !p.Daemon && p.Target != "" && !w.before[p.UID] && now.Sub(w.evictedAt) < respillWindow {
			w.respilled.extend(now, 10*time.Minute, longestRest)
			w.before = nil
			m.Events.Event(reference(p), v1.EventTypeWarning, "MoveBackPaused",
				"A pod of "+p.Workload.String()+" spilled again after a move back; not moving it for "+w.respilled.last.String())
		}
	}
	for key, w := range m.workloads {
		if now.Sub(w.touched) > 2*longestRest {
			delete(m.workloads, key)
		}
	}
}

// eligible returns the pods that all fit together after those ahead, and have each done so for long enough.
// It takes no claim: the replacement would find the room taken, and spill.
func (m *mover) eligible(pods []*cluster.Pod, now time.Time, after time.Duration) (eligible []*cluster.Pod, ahead []*capacity.Request) {
	var candidates []*cluster.Pod
	for _, p := range pods {
		if p.Object == nil {
			continue
		}
		if p.Node == "" {
			// Other pending pods hold claims, or are not being scheduled.
			if !p.Terminating && p.Object.Status.NominatedNodeName == "" && (p.Target != "" || capacity.Unschedulable(p.Object) != nil) {
				ahead = append(ahead, p.Request)
			}
			continue
		}
		note, facts := m.pods.of(p.UID), m.State.Facts(p.Key.Namespace)
		w := m.workloads[p.Workload]
		switch {
		case note.evicted && p.Workload.Kind == "StatefulSet": // its replacement comes only once it has gone
			ahead = append(ahead, note.replacing(p, facts.Fleet))
		case note.evicted || p.Terminating || facts.Fleet.Node(p.Node) == nil || !policy.Movable(p.Object, &facts):
		case w != nil && w.respilled.waiting(now):
			note.fitsSince = time.Time{}
			m.wakeBy(w.respilled.until)
		case w != nil && w.blocked.waiting(now): // a blocked pod must not keep the room from others
			m.wakeBy(w.blocked.until)
		default:
			candidates = append(candidates, p)
		}
	}
	if len(candidates) == 0 {
		return nil, ahead
	}
	plan, fleet := planAfter(m.State.Index, ahead), m.State.Fleet()
	for _, p := range candidates {
		note := m.pods.of(p.UID)
		if plan.TryInPlaceOf(note.replacing(p, fleet), p.Key).Verdict != capacity.Fits {
			note.fitsSince = time.Time{}
			continue
		}
		if note.fitsSince = cmp.Or(note.fitsSince, now); now.Sub(note.fitsSince) >= after {
			eligible = append(eligible, p)
		} else {
			m.wakeBy(note.fitsSince.Add(after))
		}
	}
	return eligible, ahead
}
