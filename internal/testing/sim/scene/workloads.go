package scene

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
)

// Kind is a kind of workload, with its strategy. The zero value is a Deployment that rolls.
type Kind string

// The other kinds.
const (
	Recreate    Kind = "Recreate"
	StatefulSet Kind = "StatefulSet"
	// OnDelete is a StatefulSet that holds new revisions back.
	OnDelete Kind = "OnDelete"
	// Job and JobOnFailure differ in their restartPolicy.
	Job          Kind = "Job"
	JobOnFailure Kind = "JobOnFailure"
)

// Deploy creates a workload.
type Deploy struct {
	// Workload is "namespace/name", here and in other actions.
	Workload           string
	Kind               Kind
	Replicas, MilliCPU int
	// Its pods take Start and Stop, and those of a Job Run as well.
	Start, Stop, Run time.Duration
	// MaxSurge, MaxUnavailable and MinReady are as in a Deployment.
	MaxSurge, MaxUnavailable string
	MinReady                 time.Duration
	// MinAvailable, if set, gives it a disruption budget.
	MinAvailable string
	// Cap and Floor are annotations.
	Cap, Floor string
	// High pods can preempt. Spread ones are even over the zones, and Apart ones each have a node to themselves.
	High, Spread, Apart bool
	// PrefersApart is a soft anti-affinity, and AloneInZone a required one by zone.
	PrefersApart, AloneInZone bool
	// Tolerates gives its pods their own toleration.
	Tolerates bool
	// Node, if set, is their spec.nodeName.
	Node string
	// Pods cannot be bound if they name a scheduler that does not run, or a volume claim that does not exist.
	NoScheduler, NoClaim bool
}

func (p *player) workload(text string) metav1.ObjectMeta {
	if text == Cued {
		return metav1.ObjectMeta{
			Namespace: cmp.Or(p.cued.Namespace, "none"), Name: cmp.Or(p.cued.Labels[sandbox.App], "none"),
		}
	}
	namespace, name, _ := strings.Cut(text, "/")
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func (a Deploy) do(p *player) error {
	meta := p.workload(a.Workload)
	d := sandbox.Deployment(meta.Namespace, meta.Name, a.Replicas, fmt.Sprint("cpu=", a.MilliCPU, "m"))
	a.fillTemplate(&d.Spec.Template, d.Spec.Selector)
	if a.MinAvailable != "" {
		budget := policyv1.PodDisruptionBudgetSpec{Selector: d.Spec.Selector, MinAvailable: new(intstr.Parse(a.MinAvailable))}
		if err := p.Objects.Create(p.ctx, &policyv1.PodDisruptionBudget{ObjectMeta: meta, Spec: budget}); err != nil {
			return err
		}
	}
	return p.Objects.Create(p.ctx, a.ofKind(d))
}

func (a Deploy) fillTemplate(pod *v1.PodTemplateSpec, own *metav1.LabelSelector) {
	pod.Annotations[sim.StartsIn], pod.Annotations[sim.StopsIn] = a.Start.String(), a.Stop.String()
	pod.Spec.TerminationGracePeriodSeconds = new(int64(a.Stop.Seconds()) + v1.DefaultTerminationGracePeriodSeconds)
	if a.Cap != "" {
		pod.Annotations[names.BurstLimit] = a.Cap
	}
	if a.Floor != "" {
		pod.Annotations[names.StableReplicas] = a.Floor
	}
	if a.PrefersApart {
		pod.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []v1.WeightedPodAffinityTerm{
				{Weight: 100, PodAffinityTerm: v1.PodAffinityTerm{TopologyKey: v1.LabelHostname, LabelSelector: own}},
			}}}
	}
	if a.High {
		pod.Spec.PriorityClassName = highClass
	}
	if a.Spread {
		pod.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: v1.LabelTopologyZone, WhenUnsatisfiable: v1.DoNotSchedule, LabelSelector: own}}
	}
	if a.Apart || a.AloneInZone {
		key := v1.LabelHostname
		if a.AloneInZone {
			key = v1.LabelTopologyZone
		}
		pod.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{{TopologyKey: key, LabelSelector: own}},
		}}
	}
	if a.Tolerates {
		pod.Spec.Tolerations = []v1.Toleration{{Key: sandbox.VirtualTaint.Key, Operator: v1.TolerationOpExists}}
	}
	pod.Spec.NodeName = a.Node
	if a.NoScheduler {
		pod.Spec.SchedulerName = "nobody"
	}
	if a.NoClaim {
		claim := &v1.PersistentVolumeClaimVolumeSource{ClaimName: "missing"}
		pod.Spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: v1.VolumeSource{PersistentVolumeClaim: claim}}}
	}
}

func (a Deploy) ofKind(d *appsv1.Deployment) client.Object {
	d.Spec.MinReadySeconds = int32(a.MinReady.Seconds())
	switch a.Kind {
	case Recreate:
		d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	case StatefulSet, OnDelete:
		set := &appsv1.StatefulSet{ObjectMeta: d.ObjectMeta, Spec: appsv1.StatefulSetSpec{
			Replicas: d.Spec.Replicas, Selector: d.Spec.Selector, Template: d.Spec.Template,
			MinReadySeconds: d.Spec.MinReadySeconds}}
		if a.Kind == OnDelete {
			set.Spec.UpdateStrategy.Type = appsv1.OnDeleteStatefulSetStrategyType
		}
		return set
	case Job, JobOnFailure:
		pod := d.Spec.Template
		pod.Annotations[sim.RunsFor], pod.Spec.RestartPolicy = cmp.Or(a.Run, time.Second).String(), v1.RestartPolicyNever
		if a.Kind == JobOnFailure {
			pod.Spec.RestartPolicy = v1.RestartPolicyOnFailure
		}
		return &batchv1.Job{ObjectMeta: d.ObjectMeta,
			Spec: batchv1.JobSpec{Parallelism: d.Spec.Replicas, Completions: d.Spec.Replicas, Template: pod}}
	default:
		d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{
			MaxSurge:       new(intstr.Parse(cmp.Or(a.MaxSurge, "25%"))),
			MaxUnavailable: new(intstr.Parse(cmp.Or(a.MaxUnavailable, "25%"))),
		}
	}
	return d
}

// patchWorkload changes a Deployment or a StatefulSet.
func (p *player) patchWorkload(workload, format string, args ...any) error {
	meta, patch := p.workload(workload), client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
	return errors.Join(
		client.IgnoreNotFound(p.Objects.Patch(p.ctx, &appsv1.Deployment{ObjectMeta: meta}, patch)),
		client.IgnoreNotFound(p.Objects.Patch(p.ctx, &appsv1.StatefulSet{ObjectMeta: meta}, patch)))
}

// Scale sets a workload's replicas.
type Scale struct {
	Workload string
	Replicas int
}

func (a Scale) do(p *player) error {
	return p.patchWorkload(a.Workload, `{"spec":{"replicas":%d}}`, a.Replicas)
}

// Roll gives a workload a new revision, with pods of the same size.
type Roll struct{ Workload string }

func (a Roll) do(p *player) error {
	return p.patchWorkload(a.Workload, `{"spec":{"template":{"metadata":{"annotations":{"rolled":%q}}}}}`,
		time.Now().Format(time.RFC3339Nano))
}

// Delete deletes a workload, as kubectl does.
type Delete struct{ Workload string }

func (a Delete) do(p *player) (err error) {
	meta, background := p.workload(a.Workload), client.PropagationPolicy(metav1.DeletePropagationBackground)
	for _, owner := range []client.Object{&appsv1.Deployment{ObjectMeta: meta}, &appsv1.StatefulSet{ObjectMeta: meta},
		&batchv1.Job{ObjectMeta: meta}} {
		err = errors.Join(err, client.IgnoreNotFound(p.Objects.Delete(p.ctx, owner, background)))
	}
	return err
}

// DeletePods deletes some of a workload's pods.
type DeletePods struct {
	Workload string
	Pods     int
}

func (a DeletePods) do(p *player) error {
	meta := p.workload(a.Workload)
	pods, err := p.Pods(p.ctx, meta.Namespace, meta.Name)
	for i := range pods[:min(a.Pods, len(pods))] {
		err = errors.Join(err, p.Objects.Delete(p.ctx, &pods[i]))
	}
	return err
}

// FailProbes makes some of a workload's pods unready for a time.
type FailProbes struct {
	Workload string
	Pods     int
	For      time.Duration
}

func (a FailProbes) do(p *player) error {
	meta := p.workload(a.Workload)
	pods, err := p.Pods(p.ctx, meta.Namespace, meta.Name)
	pods = pods[:min(a.Pods, len(pods))]
	p.SetPodsReady(p.ctx, false, pods...)
	p.healAfter(a.For, func() { p.SetPodsReady(p.ctx, true, pods...) })
	return err
}
