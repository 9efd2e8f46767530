package explain

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file takes one pod through Spillway's own decisions, and carries their effects out on the copy of the cluster.

// trail is one pod's way to a node.
type trail struct {
	// pod is its latest version. run is nil if it exists in the cluster.
	pod *v1.Pod
	run *run
	// turnedDown is set if its scheduler refuses it the real nodes, for a cause that the engine cannot see.
	turnedDown bool
	// realNode is the one that had room at the scheduler's last try, or empty. noRoom says why none had.
	realNode string
	noRoom   func() string
	// last is Spillway's last decision. spills counts those that changed the pod, and steps tells of them and of a grace.
	last   policy.Placement
	spills int
	steps  []string
}

// wouldBePlaced reports whether a pod that has stayed pending has a target or a pool, but for warn mode.
func (t *trail) wouldBePlaced() bool { return t.last.Target != nil || t.last.Pool != nil }

// admit creates a pod, through the webhook.
func (r *run) admit(pod *v1.Pod, roomComes bool) *trail {
	p := policy.NewPod(pod)
	t := &trail{run: r, noRoom: r.noRoomNow(p)}
	t.last = r.state.Admit(p, policy.Attempt{Token: string(pod.UID), Exact: true, NoRoomComes: !roomComes})
	t.pod = t.last.Pod
	r.follow(t, t.pod != pod)
	// Any other scheduler shows that it works by trying a pod that was pending.
	if t.pod.Spec.SchedulerName != v1.DefaultSchedulerName {
		r.store(t.pod, r)
	}
	return t
}

// follow notes what the last decision did.
func (r *run) follow(t *trail, changed bool) {
	r.note("%s", t.last.Note)
	switch {
	case t.last.Why.Kind == blocker.Grace:
		t.steps = append(t.steps, t.last.Why.String())
	case t.last.Action() == blocker.Spill && changed:
		t.steps = append(t.steps, "it spills to the target "+t.last.Target.Name)
		t.spills++
	}
}

// settle lets the scheduler and the leader take turns at a pod, until it has a node or neither does any more. It
// reports whether it has a node. Every wait runs out, but with roomComes not that for room that is on its way.
func (r *run) settle(t *trail, roomComes bool) bool {
	for !r.schedule(t) {
		r.turnDown(t)
		p := r.state.Pod(workload.PodKey(t.pod))
		attempt := policy.AfterEveryWait(&p.Pod)
		attempt.NoRoomComes = !roomComes
		if t.spills == 0 {
			t.noRoom = r.noRoomNow(&p.Pod)
		}
		t.last, _ = r.state.Rescue(p, attempt)
		if t.last.Why.Kind == blocker.WrongPool {
			r.replaceKept(t, p)
			continue
		}
		rescued := t.last.Pod != p.Object
		r.follow(t, rescued)
		if !rescued {
			return false
		}
		t.pod = r.change(t.last.Pod, t.run, func(*v1.Pod) {})
	}
	return true
}

// recordEnd counts a replica where its trail has ended.
func (r *run) recordEnd(t *trail) *group {
	node, steps := t.pod.Spec.NodeName, slices.Clone(t.steps)
	r.landed(t.pod)
	switch virtual := node != "" && r.hosts[node].virtual != nil; {
	case virtual && t.spills > 0:
		if r.hosts[node].virtual.TargetName() != policy.SpilledTo(t.pod) {
			steps[len(steps)-1] += ", and its tolerations take it to the node " + node
		}
		return r.record(onVirtual, join(steps...), 1, func() string { return join(t.noRoom(), join(steps...)) })
	case virtual && t.realNode != "":
		return r.record(onVirtual, "", 1, func() string {
			return "its own tolerations open a virtual node, which the stock scheduler prefers to real nodes for its size"
		})
	case virtual:
		return r.record(onVirtual, "", 1, func() string { return "its own tolerations open a virtual node; " + t.noRoom() })
	case node != "":
		return r.recordPredicted(t)
	case t.spills > 0:
		steps[len(steps)-1] += ", whose nodes take no more of its replicas"
		return r.record(pending, join(steps...), 1, func() string { return join(t.noRoom(), join(steps...)) })
	}
	cause := join(join(steps...), string(t.last.Why.Kind.Reason()))
	if t.wouldBePlaced() { // each place has its own price
		cause = t.last.Quote(policy.NewPod(t.pod))
	}
	return r.record(pending, cause, 1, func() string {
		return join(t.noRoom(), join(steps...), r.whyNoSpill(policy.NewPod(t.pod), &t.last))
	})
}
