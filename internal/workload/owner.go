package workload

import (
	"cmp"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/timing"
)

const hashLabel = appsv1.DefaultDeploymentUniqueLabelKey

// OwnerRef names the controller of some pods.
type OwnerRef struct {
	Workload   Workload
	Kind, Name string
	UID        types.UID
}

// OwnerKey identifies a controller. It has the namespace because a tenant can write any UID on a pod.
type OwnerKey struct {
	Namespace string
	UID       types.UID
}

// Key returns the controller's key.
func (r OwnerRef) Key() OwnerKey { return OwnerKey{r.Workload.Namespace, r.UID} }

// Owner is how one controller and its pods stood when they were read from the API server. Its zero value has gone.
type Owner struct {
	// Unreadable says why it could not be read, or is empty.
	Unreadable string
	ReadAt     time.Time
	// Outdated is set once it may have changed.
	Outdated bool
	// Selector selects its pods, and those of the workload's other revisions. It is nil if the controller has gone.
	Selector *metav1.LabelSelector
	// Orphaned is set if it has gone, and has left its pods running.
	Orphaned bool
	// Template is what its pods are made from. Revision is a StatefulSet's latest, which a new pod may get.
	Template *v1.PodSpec
	Revision string

	Wanted int32
	// Surge is how many pods beyond Wanted its Deployment allows. MayDip is set unless that forbids one too few.
	Surge  int32
	MayDip bool
	// Deployment is the UID of the one that allows a Surge.
	Deployment types.UID
	// Rolling is set while other revisions have pods or are to get some, unless the rollout is paused.
	Rolling bool
	// Refusal is why the controller cannot create a pod, or empty.
	Refusal string
	// Released says of each pod that was released from it whether that is ready.
	Released map[types.UID]bool

	uid                types.UID
	paused             bool
	minReady, deadline time.Duration
	replicas           []replica
}

// replica is a pod that counts towards its controller's replicas.
type replica struct {
	node                       string
	away, unschedulable, ready bool
	// down is set if its node is not ready or has gone, and broken if it is away, and has stopped serving.
	down, broken bool
	// since is when it became ready, or stopped being so.
	created, since time.Time
	cannotStart    string
}

// ReadOwner reads a controller, or returns nil for one that is not known to replace its pods. d is a ReplicaSet's
// Deployment, or nil.
func ReadOwner(controller metav1.Object, d *appsv1.Deployment) *Owner {
	switch c := controller.(type) {
	case *appsv1.ReplicaSet:
		if c.Spec.Selector != nil { // a snapshot may lack it
			return NewReplicaSetOwner(c, d)
		}
	case *appsv1.StatefulSet:
		selector := cmp.Or(c.Spec.Selector, &metav1.LabelSelector{})
		o := newOwner(&c.ObjectMeta, c.Spec.Replicas, selector, c.Spec.MinReadySeconds)
		o.Template, o.Revision = &c.Spec.Template.Spec, c.Status.UpdateRevision
		o.Rolling = c.Status.ObservedGeneration < c.Generation
		return o
	case *v1.ReplicationController:
		selector := &metav1.LabelSelector{MatchLabels: c.Spec.Selector}
		o := newOwner(&c.ObjectMeta, c.Spec.Replicas, selector, c.Spec.MinReadySeconds)
		o.Template = &cmp.Or(c.Spec.Template, &v1.PodTemplateSpec{}).Spec
		return o
	}
	return nil
}

func newOwner(object *metav1.ObjectMeta, wanted *int32, selector *metav1.LabelSelector, minReadySeconds int32) *Owner {
	if object.DeletionTimestamp != nil {
		return &Owner{Orphaned: slices.Contains(object.Finalizers, metav1.FinalizerOrphanDependents)}
	}
	selector = selector.DeepCopy()
	delete(selector.MatchLabels, hashLabel)
	delete(selector.MatchLabels, rolloutHashLabel)
	return &Owner{
		Wanted: ptr.Deref(wanted, 1), Selector: selector, MayDip: true, uid: object.UID,
		minReady: time.Duration(minReadySeconds) * time.Second, deadline: timing.ProgressDeadline,
	}
}

// revisionAnnotation numbers a Deployment's ReplicaSets. The Deployment has that of the latest.
const revisionAnnotation = "deployment.kubernetes.io/revision"

// NewReplicaSetOwner reads a ReplicaSet. Its Deployment is nil if there is none at hand.
func NewReplicaSetOwner(set *appsv1.ReplicaSet, d *appsv1.Deployment) *Owner {
	o := newOwner(&set.ObjectMeta, set.Spec.Replicas, set.Spec.Selector, set.Spec.MinReadySeconds)
	o.Template = &set.Spec.Template.Spec
	for _, c := range set.Status.Conditions {
		if c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == v1.ConditionTrue {
			o.Refusal = c.Message
		}
	}
	// The next revision may have no pod yet, as under a full quota.
	o.Rolling = d != nil && !d.Spec.Paused && d.Annotations[revisionAnnotation] != set.Annotations[revisionAnnotation]
	if d == nil || d.Spec.Strategy.RollingUpdate == nil || set.Spec.Selector.MatchLabels[hashLabel] == "" {
		return o
	}
	o.Surge, o.MayDip = boundsOf(d)
	o.Deployment, o.paused = d.UID, d.Spec.Paused
	o.deadline = TermsOf(d).progressDeadline()
	return o
}

// CountPods takes the pods that Selector selects. away reports whether a node is in a later tier than the first, and up
// whether it exists and is ready.
func (o *Owner) CountPods(workload Workload, pods []v1.Pod, away, up func(node string) bool) {
	o.Released = map[types.UID]bool{}
	for i := range pods {
		pod := &pods[i]
		if pod.DeletionTimestamp != nil || fit.Finished(pod) {
			continue
		}
		node := pod.Spec.NodeName
		ready, since := readiness(pod)
		down := node != "" && !up(node)
		switch {
		case ReleasedHash(pod) != "":
			if move, ok := MoveOf(pod); ok && move.UID == o.uid {
				o.Released[pod.UID] = ready && !down
			}
		case o.owns(pod):
			o.replicas = append(o.replicas, replica{
				node: node, away: away(node), unschedulable: fit.Unschedulable(pod) != nil, ready: ready,
				down: down, broken: away(node) && (down || LostReadiness(pod)), created: pod.CreationTimestamp.Time, since: since,
				cannotStart: CannotStart(pod),
			})
		case Of(pod) == workload:
			o.Rolling = !o.paused
		}
	}
}

// Toward returns the owner as a move between pools sees it: a pod is away unless its node is among those moved to.
func (o *Owner) Toward(movedTo func(node string) bool) *Owner {
	seen := *o
	seen.replicas = slices.Clone(o.replicas)
	for i := range seen.replicas {
		r := &seen.replicas[i]
		r.away = r.node != "" && !movedTo(r.node)
	}
	return &seen
}

// NodesChanged reports whether a replica's node has gone down or come up since the pods were counted.
func (o *Owner) NodesChanged(up func(node string) bool) bool {
	return slices.ContainsFunc(o.replicas, func(r replica) bool { return r.node != "" && r.down == up(r.node) })
}

// HasOrphans reports whether a ReplicaSet that has gone has left some of these pods to run on without it.
func HasOrphans(ref OwnerRef, pods []v1.Pod) bool {
	gone := &Owner{uid: ref.UID}
	return slices.ContainsFunc(pods, func(pod v1.Pod) bool {
		return pod.GenerateName == ref.Name+"-" && pod.DeletionTimestamp == nil && !gone.owns(&pod)
	})
}

// owns includes a pod that has been put back, and is about to be adopted.
func (o *Owner) owns(pod *v1.Pod) bool {
	for _, ref := range pod.OwnerReferences {
		if ref.UID == o.uid {
			return true
		}
	}
	return false
}

// Census counts an owner's replicas at one moment.
type Census struct {
	// Home and away are available, in the first tier and in later ones. allAway counts all that are in the latter, and
	// older those of them that were created before the time asked about.
	Home, away, allAway, older int32
	// Of the rest, Stuck ones were broken, or had long been unready, at that time. Starting ones have a node or may be
	// about to get one, and Stranded ones have found none.
	Stuck, Starting, Stranded int32
	// Next is when one that is ready becomes available, or zero.
	Next time.Time
}

// Census counts the replicas now. then is the time that the age of each is judged by.
func (o *Owner) Census(now, then time.Time) (c Census) {
	for _, r := range o.replicas {
		available := r.ready && !now.Before(r.since.Add(o.minReady))
		switch {
		case r.broken && r.since.Before(then):
			c.Stuck++
			continue
		case r.ready && r.down: // it will be marked unready, or be replaced
			c.Starting++
		case available && r.away:
			c.away++
		case available:
			c.Home++
		case r.ready:
			c.Starting, c.Next = c.Starting+1, timing.Sooner(c.Next, r.since.Add(o.minReady))
		case then.Sub(r.since) >= timing.Stuck:
			c.Stuck++
			continue
		case r.node == "" && r.unschedulable:
			c.Stranded++
		default:
			c.Starting++
		}
		if r.away {
			c.allAway++
		}
		if r.away && r.created.Add(2*time.Second).Before(then) { // a timestamp is rounded down
			c.older++
		}
	}
	return c
}

// Converged reports whether the controller has as many pods as it wants.
func (o *Owner) Converged() bool { return int32(len(o.replicas)) == o.Wanted }

// Missing returns how many of the pods that the controller wants do not exist.
func (o *Owner) Missing() int { return max(int(o.Wanted)-len(o.replicas), 0) }

// WithoutHash returns the labels that a pod has once it is released.
func WithoutHash(labels map[string]string) map[string]string {
	kept := maps.Clone(labels)
	delete(kept, hashLabel)
	return kept
}
