// Package template says which pods a workload's controller would create.
package template

import (
	"cmp"
	"math"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/workload"
)

// MaxReplicas bounds how many pods are played through. It is the most that Kubernetes supports in a whole cluster.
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

// A Spec is a Pod, or an object that creates pods from a template.
type Spec struct {
	workload.Workload
	// Replicas is how many pods run at once. A DaemonSet's is what its status
	// says, which is 0 in a manifest.
	Replicas int
	// KeepsReplicas is set if the manifest leaves them out, so that applying it keeps the live number.
	KeepsReplicas bool
	// RollingOut is set if a live Deployment has pods of another template than its own.
	RollingOut bool
	// Idle says why it creates no pods for now, if it does not.
	Idle string
	// Ordered is set if each pod is created only once the one before is ready.
	Ordered bool

	terms              workload.Terms
	template           *v1.PodTemplateSpec
	claims             []v1.PersistentVolumeClaim
	firstOrdinal       int
	surge, unavailable intstr.IntOrString
}

// Of returns the workload that an object is, or nil.
func Of(obj metav1.Object) *Spec {
	name := cmp.Or(obj.GetName(), obj.GetGenerateName())
	w := &Spec{Workload: workload.Workload{Namespace: obj.GetNamespace(), Name: name}, terms: workload.TermsOf(obj)}
	switch o := obj.(type) {
	case *v1.Pod:
		w.Kind, w.Replicas, w.template = Pod, 1, &v1.PodTemplateSpec{ObjectMeta: o.ObjectMeta, Spec: o.Spec}
	case *appsv1.Deployment:
		w.Kind, w.Replicas, w.template = Deployment, oneIfNil(o.Spec.Replicas), &o.Spec.Template
		w.KeepsReplicas, w.unavailable = o.Spec.Replicas == nil, intstr.FromString("100%")
		w.RollingOut = o.Status.UpdatedReplicas < o.Status.Replicas
		if s := o.Spec.Strategy; s.Type != appsv1.RecreateDeploymentStrategyType {
			w.surge, w.unavailable = intstr.FromString("25%"), intstr.FromString("25%")
			if s.RollingUpdate != nil {
				w.surge = ptr.Deref(s.RollingUpdate.MaxSurge, w.surge)
				w.unavailable = ptr.Deref(s.RollingUpdate.MaxUnavailable, w.unavailable)
			}
		}
		if o.Spec.Paused {
			w.Idle = "it is paused"
		}
	case *appsv1.ReplicaSet:
		w.Kind, w.Replicas, w.template = ReplicaSet, oneIfNil(o.Spec.Replicas), &o.Spec.Template
		w.KeepsReplicas = o.Spec.Replicas == nil
	case *v1.ReplicationController:
		w.Kind, w.Replicas = ReplicationController, oneIfNil(o.Spec.Replicas)
		w.template = cmp.Or(o.Spec.Template, &v1.PodTemplateSpec{})
		w.KeepsReplicas = o.Spec.Replicas == nil
	case *appsv1.StatefulSet:
		w.Kind, w.Replicas, w.template = StatefulSet, oneIfNil(o.Spec.Replicas), &o.Spec.Template
		w.KeepsReplicas = o.Spec.Replicas == nil
		w.claims, w.Ordered = o.Spec.VolumeClaimTemplates, o.Spec.PodManagementPolicy != appsv1.ParallelPodManagement
		w.firstOrdinal = int(ptr.Deref(o.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
	case *appsv1.DaemonSet:
		w.Kind, w.Replicas, w.template = DaemonSet, int(o.Status.DesiredNumberScheduled), &o.Spec.Template
		if u := o.Spec.UpdateStrategy.RollingUpdate; u != nil && u.MaxSurge != nil {
			w.surge = *u.MaxSurge
		}
	case *batchv1.Job:
		w.job(Job, &o.Spec)
		if o.Status.Active > 0 && o.Spec.Completions != nil {
			w.Replicas = min(w.Replicas, int(*o.Spec.Completions-o.Status.Succeeded))
		}
	case *batchv1.CronJob:
		w.job(CronJob, &o.Spec.JobTemplate.Spec)
		w.terms = workload.TermsOf(&batchv1.Job{Spec: o.Spec.JobTemplate.Spec})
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

func (w *Spec) job(kind string, spec *batchv1.JobSpec) {
	w.Kind, w.template = kind, &spec.Template
	w.Replicas = min(oneIfNil(spec.Parallelism), int(ptr.Deref(spec.Completions, math.MaxInt32)))
	if ptr.Deref(spec.Suspend, false) {
		w.Idle = "it is suspended"
	}
}

// Terms returns those that the watches would show of its pods' controller, at so many replicas. They are zero for a
// kind that has none.
func (w *Spec) Terms(replicas int) workload.Terms {
	terms := w.terms
	if terms.Of.Kind == "" {
		return terms
	}
	terms.Of, terms.Wanted = w.Workload, int32(replicas)
	if job, isJobs := workload.JobOf(w.NewPod()); isJobs {
		terms.Of = job
	}
	return terms
}

func oneIfNil(n *int32) int { return int(ptr.Deref(n, 1)) }

// Surge is how many pods a rollout adds to the given number of replicas.
func (w *Spec) Surge(replicas int) int {
	n, err := intstr.GetScaledValueFromIntOrPercent(&w.surge, replicas, true)
	if err != nil {
		return 0 // The API server stores no such value.
	}
	return max(n, 0)
}

// Unavailable is how many of a Deployment's replicas a rollout may lack.
func (w *Spec) Unavailable(replicas int) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(&w.unavailable, replicas, false) // As above.
	if n <= 0 && w.Surge(replicas) == 0 {
		return 1 // or it could never begin
	}
	return max(n, 0)
}
