// Package workload says which pods a workload's controller would create.
package workload

import (
	"cmp"
	"math"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/policy"
)

// MaxReplicas bounds how many pods of one workload are played through. It is
// the most that Kubernetes supports in a whole cluster.
const MaxReplicas = 150_000

// The kinds of workload.
const (
	Pod                   = "Pod"
	Deployment            = "Deployment"
	ReplicaSet            = "ReplicaSet"
	ReplicationController = "ReplicationController"
	StatefulSet           = "StatefulSet"
	DaemonSet             = "DaemonSet"
	Job                   = "Job"
	CronJob               = "CronJob"
)

// Key names a workload.
type Key struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// String writes "Deployment shop/web".
func (k Key) String() string { return k.Kind + " " + k.Namespace + "/" + k.Name }

// Compare orders keys by namespace, kind and name.
func (k Key) Compare(o Key) int {
	return cmp.Or(cmp.Compare(k.Namespace, o.Namespace), cmp.Compare(k.Kind, o.Kind), cmp.Compare(k.Name, o.Name))
}

// A Workload is a Pod, or an object that creates pods from a template.
type Workload struct {
	Key
	// Replicas is how many pods run at once. A DaemonSet's is what its status
	// says, which is 0 in a manifest.
	Replicas int
	// Idle says why it creates no pods for now, if it does not.
	Idle string
	// Ordered is set if each pod is created only once the one before is ready.
	Ordered bool

	template *v1.PodTemplateSpec
	claims   []v1.PersistentVolumeClaim
	surge    intstr.IntOrString
}

// Of returns the workload that an object is, or nil.
func Of(obj metav1.Object) *Workload {
	w := &Workload{Key: Key{Namespace: obj.GetNamespace(), Name: cmp.Or(obj.GetName(), obj.GetGenerateName())}}
	switch o := obj.(type) {
	case *v1.Pod:
		w.Kind, w.Replicas, w.template = Pod, 1, &v1.PodTemplateSpec{ObjectMeta: o.ObjectMeta, Spec: o.Spec}
	case *appsv1.Deployment:
		w.Kind, w.Replicas, w.template = Deployment, oneIfNil(o.Spec.Replicas), &o.Spec.Template
		if s := o.Spec.Strategy; s.Type != appsv1.RecreateDeploymentStrategyType {
			w.surge = intstr.FromString("25%")
			if s.RollingUpdate != nil {
				w.surge = ptr.Deref(s.RollingUpdate.MaxSurge, w.surge)
			}
		}
		if o.Spec.Paused {
			w.Idle = "it is paused"
		}
	case *appsv1.ReplicaSet:
		w.Kind, w.Replicas, w.template = ReplicaSet, oneIfNil(o.Spec.Replicas), &o.Spec.Template
	case *v1.ReplicationController:
		w.Kind, w.Replicas, w.template = ReplicationController, oneIfNil(o.Spec.Replicas), cmp.Or(o.Spec.Template, &v1.PodTemplateSpec{})
	case *appsv1.StatefulSet:
		w.Kind, w.Replicas, w.template = StatefulSet, oneIfNil(o.Spec.Replicas), &o.Spec.Template
		w.claims, w.Ordered = o.Spec.VolumeClaimTemplates, o.Spec.PodManagementPolicy != appsv1.ParallelPodManagement
	case *appsv1.DaemonSet:
		w.Kind, w.Replicas, w.template = DaemonSet, int(o.Status.DesiredNumberScheduled), &o.Spec.Template
		if u := o.Spec.UpdateStrategy.RollingUpdate; u != nil && u.MaxSurge != nil {
			w.surge = *u.MaxSurge
		}
	case *batchv1.Job:
		w.job(Job, &o.Spec)
	case *batchv1.CronJob:
		w.job(CronJob, &o.Spec.JobTemplate.Spec)
		if p := o.Spec.ConcurrencyPolicy; p == "" || p == batchv1.AllowConcurrent {
			w.surge = intstr.FromString("100%") // One run may overlap the next.
		}
		if ptr.Deref(o.Spec.Suspend, false) {
			w.Idle = "it is suspended"
		}
	default:
		return nil
	}
	return w
}

func (w *Workload) job(kind string, spec *batchv1.JobSpec) {
	w.Kind, w.template = kind, &spec.Template
	w.Replicas = min(oneIfNil(spec.Parallelism), int(ptr.Deref(spec.Completions, math.MaxInt32)))
	if ptr.Deref(spec.Suspend, false) {
		w.Idle = "it is suspended"
	}
}

func oneIfNil(n *int32) int { return int(ptr.Deref(n, 1)) }

// Surge is how many pods a rollout adds to the given number of replicas.
func (w *Workload) Surge(replicas int) int {
	n, err := intstr.GetScaledValueFromIntOrPercent(&w.surge, replicas, true)
	if err != nil {
		return 0 // The API server stores no such value.
	}
	return max(n, 0)
}

// OfPod returns the workload that a pod is a replica of. A bare pod is its own.
func OfPod(pod *v1.Pod) Key {
	w := policy.WorkloadOf(pod)
	return Key{w.Kind, w.Namespace, w.Name}
}

// ControllerOf returns the key of an object's controller, if it has one.
func ControllerOf(obj metav1.Object) (Key, bool) {
	ref := metav1.GetControllerOfNoCopy(obj)
	if ref == nil {
		return Key{}, false
	}
	return Key{ref.Kind, obj.GetNamespace(), ref.Name}, true
}
