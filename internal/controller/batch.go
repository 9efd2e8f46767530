package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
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
	replacements []*v1.Pod
	// owners is read from the API server once for each batch, because the State keeps no pod on a real node.
	owners map[types.UID]*replicas
}

// replicas is the state of one controller's pods.
type replicas struct {
	// unsettled says why none should be moved now, or is empty.
	unsettled string
	ready     map[types.UID]bool
	// spare is how many more may be evicted in this batch.
	spare int32
}

func newBatch(o *Options) *batch { return &batch{Options: o, owners: map[types.UID]*replicas{}} }

func (b *batch) size() int { return len(b.replacements) }

func (b *batch) add(p *cluster.Pod) {
	b.replacements = append(b.replacements, policy.Replacement(p.Object))
	r := b.owners[metav1.GetControllerOfNoCopy(p.Object).UID]
	delete(r.ready, p.UID)
	r.spare--
}

// hindrance says why a movable pod cannot join the batch, or returns "". lastMove is the time of the
// last eviction in its workload.
func (b *batch) hindrance(ctx context.Context, p *cluster.Pod, lastMove time.Time) string {
	facts := b.State.PriorityFacts(p.Key.Namespace)
	if refusal := policy.WouldRefuse(policy.Replacement(p.Object), b.replacements, &facts, b.State.Classes.In("")); refusal != "" {
		return refusal
	}
	owner := metav1.GetControllerOfNoCopy(p.Object)
	if b.owners[owner.UID] == nil {
		r, err := b.readReplicas(ctx, p.Key.Namespace, owner, lastMove)
		if err != nil {
			r = &replicas{unsettled: "its controller cannot be read: " + cause(err)}
		}
		b.owners[owner.UID] = r
	}
	r := b.owners[owner.UID]
	switch {
	case r.unsettled != "":
		return r.unsettled
	case r.ready[p.UID] && len(r.ready) == 1:
		return "it is its workload's only ready replica"
	case r.spare == 0:
		return "a quarter of its workload is moving"
	}
	return ""
}

func (b *batch) readReplicas(ctx context.Context, namespace string, owner *metav1.OwnerReference, lastMove time.Time) (*replicas, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	object, wanted, selector, err := b.readOwner(ctx, namespace, owner)
	if err != nil {
		return nil, err
	}
	if object.UID != owner.UID || object.DeletionTimestamp != nil {
		return &replicas{unsettled: "its controller is going"}, nil
	}
	pods, err := b.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(selector)})
	if err != nil {
		return nil, err
	}
	r := &replicas{ready: map[types.UID]bool{}}
	var active int32
	for i := range pods.Items {
		pod := &pods.Items[i]
		if !metav1.IsControlledBy(pod, object) || pod.DeletionTimestamp != nil || capacity.Finished(pod) {
			continue
		}
		active++
		// Moving goes on only while replacements come up. A replica that was already waiting for a node is none,
		// but a StatefulSet may not replace its later pods until that one is ready.
		replacement := !lastMove.IsZero() && pod.CreationTimestamp.Add(2*time.Second).After(lastMove)
		if isReady(pod) {
			r.ready[pod.UID] = true
		} else if capacity.Unschedulable(pod) == nil || replacement || owner.Kind == "StatefulSet" {
			r.unsettled = "a replica is not ready"
		}
	}
	if active != ptr.Deref(wanted, 1) {
		r.unsettled = "its controller is adding or removing replicas"
	}
	r.spare = max(active/4, 1)
	return r, nil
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

func isReady(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == v1.PodReady && c.Status == v1.ConditionTrue
	})
}
