package controller

import (
	"context"
	"errors"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// moveWrite is one effect of a plan, on its way.
type moveWrite struct {
	*write
	// shows reports whether the State has the write, once that has succeeded.
	shows func() bool
	// At most one of these is set: the controller whose pod it starts to move, or for whose pod it creates a shadow.
	starts, creates *workload.OwnerKey
}

// carryOut sends a plan's effects. It waits a moment for them to end, and collect takes those that do not.
func (m *mover) carryOut(ctx context.Context, plan *policy.MovePlan) {
	var writes []moveWrite
	for _, p := range plan.Evict {
		event := events.MoveBackEviction
		why := "Evicted, because its workload no longer needs it beside the replacements on real nodes"
		if p.Leaving != nil {
			event, why = events.DrainEviction, "Evicted, because it has to leave its node, and its replacement is ready"
		}
		evict := func(ctx context.Context) error { return m.evict(ctx, p, event, why) }
		writes = append(writes, m.podWrite(p, m.unlessLate(evict), func(*v1.Pod) bool { return false }))
	}
	for _, s := range plan.PutBack {
		putBack := func(ctx context.Context) error { return m.putBack(ctx, s) }
		writes = append(writes, m.podWrite(s.Pod, putBack, func(p *v1.Pod) bool { return workload.ReleasedHash(p) == "" }))
	}
	for _, s := range plan.Start {
		start := func(ctx context.Context) error { return m.start(ctx, s) }
		w := m.podWrite(s.Pod, m.unlessLate(start), func(p *v1.Pod) bool { return workload.ReleasedHash(p) != "" })
		w.starts = &s.Owner
		writes = append(writes, w)
	}
	for _, s := range plan.Stays {
		tell := func(ctx context.Context) error { return m.tellWhy(ctx, s) }
		writes = append(writes, m.podWrite(s.Pod, tell, func(*v1.Pod) bool { return true }))
	}
	for _, c := range plan.Costs {
		mark := func(ctx context.Context) error { return m.setCost(ctx, c) }
		writes = append(writes, m.podWrite(c.Pod, mark, func(*v1.Pod) bool { return true }))
	}
	for _, mark := range plan.Marks {
		writes = append(writes, m.markWrite(mark))
	}
	ended := m.send(ctx, writes)
	// Dropping comes first, which keeps the shadows within their limit.
	dropped := m.dropShadows(ctx, plan.Drop)
	if dropped {
		m.createShadows(ctx, plan.Create)
	}
	await(ctx, timing.WritesEnd, ended)
	m.collect()
}

var errLate = errors.New("it waited too long behind other writes in its namespace")

// unlessLate drops a write that could cost availability, if the facts that allowed it are old by the time of its turn.
func (m *mover) unlessLate(send func(context.Context) error) func(context.Context) error {
	latest := m.State.Now().Add(timing.OwnerFresh)
	return func(ctx context.Context) error {
		if m.State.Now().After(latest) {
			return errLate
		}
		return send(ctx)
	}
}

// podWrite is a write that shows once the pod has a change, or has gone.
func (m *mover) podWrite(p *policy.Pod, send func(context.Context) error, hasChange func(*v1.Pod) bool) moveWrite {
	return moveWrite{write: newWrite(p.Key.Namespace, send), shows: func() bool {
		latest := m.State.Pod(p.Key)
		return latest == nil || latest.UID != p.UID || latest.Object == nil || latest.Terminating || hasChange(latest.Object)
	}}
}

func (m *mover) send(ctx context.Context, writes []moveWrite) (sent []*write) {
	for _, w := range writes {
		m.sent[w.namespace], sent = append(m.sent[w.namespace], w), append(sent, w.write)
	}
	m.writes.add(ctx, sent...)
	return sent
}

// collect takes the outcomes in each namespace whose writes have all ended.
func (m *mover) collect() {
	now := m.State.Now()
	for namespace, writes := range m.sent {
		if slices.ContainsFunc(writes, func(w moveWrite) bool { return !w.hasEnded() }) {
			continue
		}
		delete(m.sent, namespace)
		m.wakeBy(now)
		starts, creations := outcomes{}, outcomes{}
		for _, w := range writes {
			if w.err == nil {
				m.unseen, m.seenBy = append(m.unseen, w.shows), now.Add(timing.WritesShow)
			}
			starts.add(w.starts, w.err, cause)
			// A shadow holds nothing of its tenant's but sizes and constraints, so a refusal may be quoted.
			creations.add(w.creates, w.err, error.Error)
		}
		for owner, cause := range starts {
			m.memory.Started(owner, cause, now)
			if o := m.owners[owner]; o != nil {
				o.Outdated = true // a write that timed out may have applied
			}
		}
		for owner, cause := range creations {
			m.memory.Created(owner, cause, now)
		}
	}
}

// outcomes says for each controller why none of its writes succeeded, or has "" if one did.
type outcomes map[workload.OwnerKey]string

func (o outcomes) add(owner *workload.OwnerKey, err error, explain func(error) string) {
	if owner == nil {
		return
	}
	if earlier, known := o[*owner]; err == nil {
		o[*owner] = ""
	} else if !known || earlier != "" {
		o[*owner] = explain(err)
	}
}

func (m *mover) start(ctx context.Context, s policy.Start) error {
	if s.Shadow != nil && s.ShadowFirst {
		if err := m.deleteShadow(ctx, s.Shadow); err != nil {
			return err
		}
	}
	err := m.move(ctx, s)
	if err == nil && s.Shadow != nil && !s.ShadowFirst {
		_ = m.deleteShadow(ctx, s.Shadow) // or else the next plan drops it
	}
	return err
}

func (m *mover) move(ctx context.Context, s policy.Start) error {
	because := "because a real node has room for its replacement"
	if s.Move.Pools != nil {
		because = "because the pool " + strings.Join(s.Move.Pools, " or ") + " has room for its replacement"
	}
	if !s.Release {
		return m.evict(ctx, s.Pod, events.MoveBackEviction, "Evicted, "+because)
	}
	release := func(deployment types.UID) error {
		patch, err := workload.ReleasePatch(s.Pod.Object, s.Move, deployment)
		if err != nil {
			return err
		}
		return m.patch(ctx, s.Pod.Key, types.JSONPatchType, patch)
	}
	// Under OwnerReferencesPermissionEnforcement, as on OpenShift, only one who may delete a pod may change its owners.
	err := release(s.Deployment)
	if apierrors.IsForbidden(err) {
		err = release("")
	}
	if err != nil {
		klog.InfoS("Cannot release a pod", "pod", s.Pod.Key, "cause", cause(err))
		return err
	}
	m.Metrics.Moves.WithLabelValues("released").Inc()
	if s.Move.Leaving {
		m.tellWorkload(s.Pod.Workload, events.ReplacementStarted,
			"The pod "+s.Pod.Key.Name+" has to leave the node "+s.Pod.Node+", and serves until its replacement is ready")
	} else {
		events.MoveBackStarted.Record(m.Events, reference(s.Pod),
			"Released from its ReplicaSet, "+because+". It serves until that is ready")
	}
	return nil
}

func (m *mover) putBack(ctx context.Context, s policy.PutBack) error {
	patch, err := workload.PutBackPatch(s.Pod.Object)
	if err == nil {
		err = m.patch(ctx, s.Pod.Key, types.JSONPatchType, patch)
	}
	if err != nil {
		klog.InfoS("Cannot put a released pod back", "pod", s.Pod.Key, "cause", cause(err))
		return err
	}
	m.Metrics.Moves.WithLabelValues("put_back").Inc()
	message := "Put back into its ReplicaSet, because " + s.Cause
	if move, _ := workload.MoveOf(s.Pod.Object); move.Leaving {
		events.ReplacementUndone.Record(m.Events, reference(s.Pod), message)
	} else {
		events.MoveBackUndone.Record(m.Events, reference(s.Pod), message)
	}
	return nil
}

func (m *mover) setCost(ctx context.Context, c policy.Cost) error {
	marks := metav1.ObjectMeta{UID: c.Pod.UID, Annotations: map[string]string{v1.PodDeletionCost: c.Cost}}
	err := m.patchMetadata(ctx, c.Pod, marks)
	if err != nil && !apierrors.IsNotFound(err) {
		klog.InfoS("Cannot set a pod's deletion cost", "pod", c.Pod.Key, "cause", cause(err))
	}
	return err
}

// tellWhy leaves the reason on the pod too, so that the next leader does not say it again.
func (m *mover) tellWhy(ctx context.Context, s policy.Staying) error {
	kind := s.Why.Kind
	if !s.Again {
		m.tell(s.Pod, kind.Event(), kind, s.Why.String())
	}
	reason := map[string]string{names.Stays: string(kind.Reason())}
	err := m.patchMetadata(ctx, s.Pod, metav1.ObjectMeta{UID: s.Pod.UID, Annotations: reason})
	if err != nil && !apierrors.IsNotFound(err) {
		klog.InfoS("Cannot note why a pod stays", "pod", s.Pod.Key, "cause", cause(err))
	}
	return err
}
