package workload

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// Terms are what the owner of a Deployment, a StatefulSet or a Job has asked for, as far as placing its pods goes.
type Terms struct {
	// Of is the object itself, so a CronJob's Job goes by its own name.
	Of  Workload
	UID types.UID
	// Generation changes with any part of its spec.
	Generation int64
	// Wanted is how many pods it runs at once.
	Wanted int32
	// MinReady is how long a pod is ready before it is available. Deadline is a Deployment's progress deadline.
	MinReady, Deadline time.Duration
	// Capped is set if its template has a cap, and Short while its controller has pods to create.
	Capped, Short bool
	// MayDip is set for a Deployment whose rollout removes old pods before new ones are available.
	MayDip bool
	// Surges is set for one that lets a pod run beside its replacement. Its volumes may still forbid that: HasDisk is
	// set if one is attached without a claim, and Claims has names with spaces between.
	Surges, HasDisk bool
	Claims          string
	Retries         Retries
}

// TermsOf reads an object. It returns the zero value for one of another kind.
func TermsOf(object metav1.Object) Terms {
	var t Terms
	var template *v1.PodTemplateSpec
	switch o := object.(type) {
	case *appsv1.Deployment:
		t.Of.Kind, t.Wanted, template = "Deployment", ptr.Deref(o.Spec.Replicas, 1), &o.Spec.Template
		t.Short = o.Status.Replicas < t.Wanted || slices.ContainsFunc(o.Status.Conditions, isRefusal)
		surge, mayDip := boundsOf(o)
		t.MayDip, t.Surges = mayDip, surge > 0
		t.HasDisk, t.Claims = fit.HasDisk(&template.Spec), claimsOf(&template.Spec)
		t.MinReady, t.Deadline = seconds(o.Spec.MinReadySeconds), seconds(ptr.Deref(o.Spec.ProgressDeadlineSeconds, 0))
	case *appsv1.StatefulSet:
		t.Of.Kind, t.Wanted, template = "StatefulSet", ptr.Deref(o.Spec.Replicas, 1), &o.Spec.Template
		t.Short = o.Status.Replicas < t.Wanted
	case *batchv1.Job:
		t.Of.Kind, t.Wanted, template = "Job", ptr.Deref(o.Spec.Parallelism, 1), &o.Spec.Template
		t.Retries, t.Short = retriesOf(o), isShort(o)
		if hasEnded(o) {
			t.Short, template = false, &v1.PodTemplateSpec{}
		}
	default:
		return t
	}
	t.Of.Namespace, t.Of.Name, t.Generation = object.GetNamespace(), object.GetName(), object.GetGeneration()
	t.UID = object.GetUID()
	_, t.Capped = template.Annotations[names.BurstLimit]
	return t
}

// boundsOf returns how many pods beyond those wanted a Deployment allows, and whether it allows one too few.
func boundsOf(d *appsv1.Deployment) (surge int32, mayDip bool) {
	strategy := ptr.Deref(d.Spec.Strategy.RollingUpdate, appsv1.RollingUpdateDeployment{})
	replicas := ptr.Deref(d.Spec.Replicas, 1)
	// The API server has checked both values, and rounds them this way.
	more, _ := intstr.GetScaledValueFromIntOrPercent(strategy.MaxSurge, int(replicas), true)
	fewer, _ := intstr.GetScaledValueFromIntOrPercent(strategy.MaxUnavailable, int(replicas), false)
	return int32(min(more, int(replicas))), fewer > 0 || more == 0
}

func claimsOf(spec *v1.PodSpec) string {
	var claims []string
	for _, v := range spec.Volumes {
		if v.PersistentVolumeClaim != nil {
			claims = append(claims, v.PersistentVolumeClaim.ClaimName)
		}
	}
	return strings.Join(claims, " ")
}

// Reference lets an event name a Deployment or a StatefulSet.
func (t Terms) Reference() *v1.ObjectReference {
	return &v1.ObjectReference{
		APIVersion: "apps/v1", Kind: t.Of.Kind, Namespace: t.Of.Namespace, Name: t.Of.Name, UID: t.UID,
	}
}

func isRefusal(c appsv1.DeploymentCondition) bool {
	return c.Type == appsv1.DeploymentReplicaFailure && c.Status == v1.ConditionTrue
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }

func (t Terms) progressDeadline() time.Duration {
	return cmp.Or(min(t.Deadline, timing.LongestProgress), timing.ProgressDeadline)
}

// Register holds the terms of a cluster's workloads. Its zero value is empty, and it is safe for concurrent use.
type Register struct {
	mu    sync.RWMutex
	terms map[Workload]Terms
	// These have the workloads whose terms are Capped, and Short.
	capped, short sets.Set[Workload]
}

// Set reports whether the terms are new.
func (r *Register) Set(t Terms) (changed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.terms == nil {
		r.terms, r.capped, r.short = map[Workload]Terms{}, sets.New[Workload](), sets.New[Workload]()
	}
	changed = r.terms[t.Of] != t
	r.terms[t.Of] = t
	r.capped.Delete(t.Of)
	r.short.Delete(t.Of)
	if t.Short {
		r.short.Insert(t.Of)
	}
	if t.Capped {
		r.capped.Insert(t.Of)
	}
	return changed
}

// Delete forgets a workload.
func (r *Register) Delete(w Workload) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.terms, w)
	r.capped.Delete(w)
	r.short.Delete(w)
}

// All returns the workloads, in no order.
func (r *Register) All() []Workload {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Keys(r.terms))
}

// Capped returns the workloads whose template has a cap, in no order.
func (r *Register) Capped() []Workload {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.capped.UnsortedList()
}

// OtherIsShort reports whether another workload of the same namespace has pods to create.
func (r *Register) OtherIsShort(w Workload) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for other := range r.short {
		if other.Namespace == w.Namespace && other != w {
			return true
		}
	}
	return false
}

// Get returns a workload's terms, and whether they are known.
func (r *Register) Get(w Workload) (Terms, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	t, known := r.terms[w]
	return t, known
}
