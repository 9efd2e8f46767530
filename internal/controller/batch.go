package controller

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// batch is the pods that one sweep moves back.
type batch struct {
	*Options
	// ahead is the pods that get real room first. plan is nil, or has placed those and the batch's replacements.
	ahead        []*capacity.Request
	plan         *capacity.Plan
	replacements []*policy.Pod
	// owners is read from the API server once for each batch, because the State keeps no pod on a real node.
	owners map[types.UID]*policy.Replicas
}

func newBatch(o *Options, ahead []*capacity.Request) *batch {
	return &batch{Options: o, ahead: ahead, owners: map[types.UID]*policy.Replicas{}}
}

func (b *batch) size() int { return len(b.replacements) }

func (b *batch) add(p *cluster.Pod) {
	b.replacements = append(b.replacements, policy.Replacement(p.Object, b.State.Fleet()))
	b.owners[metav1.GetControllerOfNoCopy(p.Object).UID].Evicted(p.UID)
}

// fits places a pod's replacement in the plan. The pod may be eligible only thanks to another, which has not moved.
func (b *batch) fits(p *cluster.Pod) bool {
	if b.plan == nil {
		b.plan = planAfter(b.State.Index, b.ahead)
		for _, r := range b.replacements {
			b.plan.TryInPlaceOf(r.Request, r.Key)
		}
	}
	return b.plan.TryInPlaceOf(policy.Replacement(p.Object, b.State.Fleet()).Request, p.Key).Verdict == capacity.Fits
}

// takeBack undoes fits, for a pod that was not evicted.
func (b *batch) takeBack() { b.plan = nil }

func planAfter(index *capacity.Index, ahead []*capacity.Request) *capacity.Plan {
	plan := index.Plan()
	for _, r := range ahead {
		plan.Try(r)
	}
	return plan
}

// blockedReason says why a movable pod cannot join the batch, or returns "". lastMove is the time of the
// last eviction in its workload.
func (b *batch) blockedReason(ctx context.Context, p *cluster.Pod, lastMove time.Time) string {
	facts := b.State.PriorityFacts(p.Key.Namespace)
	if refusal := policy.WouldRefuse(policy.Replacement(p.Object, b.State.Fleet()), b.replacements, &facts); refusal != "" {
		return refusal
	}
	owner := metav1.GetControllerOfNoCopy(p.Object)
	if b.owners[owner.UID] == nil {
		r, err := b.readReplicas(ctx, p.Key.Namespace, owner, lastMove)
		if err != nil {
			r = &policy.Replicas{Unsettled: "its controller cannot be read: " + cause(err)}
		}
		b.owners[owner.UID] = r
	}
	return b.owners[owner.UID].BlockedReason(p.UID)
}

func (b *batch) readReplicas(ctx context.Context, namespace string, owner *metav1.OwnerReference, lastMove time.Time) (*policy.Replicas, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	object, wanted, selector, err := b.readOwner(ctx, namespace, owner)
	if err != nil {
		return nil, err
	}
	if object.UID != owner.UID || object.DeletionTimestamp != nil {
		return &policy.Replicas{Unsettled: "its controller is going"}, nil
	}
	pods, err := b.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(selector)})
	if err != nil {
		return nil, err
	}
	return policy.CountReplicas(owner, ptr.Deref(wanted, 1), pods.Items, lastMove), nil
}

func (b *batch) readOwner(ctx context.Context, namespace string, owner *metav1.OwnerReference) (*metav1.ObjectMeta, *int32, *metav1.LabelSelector, error) {
	switch owner.Kind {
	case "ReplicaSet":
		o, err := b.Client.AppsV1().ReplicaSets(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		return &o.ObjectMeta, o.Spec.Replicas, o.Spec.Selector, err
	case "StatefulSet":
		o, err := b.Client.AppsV1().StatefulSets(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		return &o.ObjectMeta, o.Spec.Replicas, o.Spec.Selector, err
	case "ReplicationController":
		o, err := b.Client.CoreV1().ReplicationControllers(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		return &o.ObjectMeta, o.Spec.Replicas, &metav1.LabelSelector{MatchLabels: o.Spec.Selector}, err
	}
	return nil, nil, nil, fmt.Errorf("a %s is not known to replace its pods", owner.Kind)
}
