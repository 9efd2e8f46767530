package controller

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	evanphx "github.com/evanphx/json-patch/v5"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// moveScene applies each plan to its own copy of the pods. No controller or scheduler reacts: a test plays those.
type moveScene struct {
	*scene
	t                *testing.T
	mover            *mover
	pods             map[string]*v1.Pod
	deployments      map[types.UID]*appsv1.Deployment
	refusesEvictions bool
	// edit changes each owner as it is read.
	edit func(*workload.Owner)
	// told is the last explanation of a pod that stays. reads counts the owners that were read.
	told  string
	reads int
}

const (
	moveBack = "burst: {scaleUp: {mode: disabled}}"
	scaleUp  = ""
	staying  = "burst: {moveBack: false}"
)

func newMoveScene(t *testing.T, settings string) *moveScene {
	s := &moveScene{
		scene: newScene(t, settings), t: t, pods: map[string]*v1.Pod{}, deployments: map[types.UID]*appsv1.Deployment{},
	}
	s.Shadows = policy.ShadowTemplate{Namespace: sandbox.Namespace, ClassName: "shadow", Image: sandbox.Image}
	s.State.Classes.Set(&schedulingv1.PriorityClass{
		ObjectMeta: metav1.ObjectMeta{Name: "shadow"}, Value: -10, PreemptionPolicy: new(v1.PreemptNever),
	})
	s.mover = newMover(s.Controller)
	return s
}

func (s *moveScene) set(p *v1.Pod) {
	s.pods[p.Name] = p
	s.State.SetPod(p)
}

func (s *moveScene) remove(name string) {
	s.State.DeletePod(s.pods[name])
	delete(s.pods, name)
}

func (s *moveScene) change(name string, change func(*v1.Pod)) {
	p := s.pods[name].DeepCopy()
	change(p)
	s.set(p)
}

// spill adds a Deployment whose pods, from NAME-0 on, are all ready on the virtual node.
func (s *moveScene) spill(d *appsv1.Deployment) {
	if d.Spec.Strategy.Type == "" && d.Spec.Strategy.RollingUpdate == nil {
		d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{
			MaxSurge: new(intstr.FromString("25%")), MaxUnavailable: new(intstr.FromString("25%")),
		}
	}
	s.deployments[types.UID(d.Name)] = d
	for i := range *d.Spec.Replicas {
		s.replica(d.Name, int(i), onVirtual)
	}
}

func (s *moveScene) replica(name string, i int, place func(*v1.Pod)) {
	d, now := s.deployments[types.UID(name)], metav1.NewTime(s.clock.Now())
	template := d.Spec.Template.DeepCopy()
	p := &v1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec,
		Status: v1.PodStatus{
			Phase:      v1.PodRunning,
			Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue, LastTransitionTime: now}},
		}}
	p.Namespace, p.Name, p.GenerateName, p.CreationTimestamp = d.Namespace, fmt.Sprint(name, "-", i), name+"-h-", now
	p.UID, p.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = types.UID(p.Name), "h"
	if p.OwnerReferences == nil {
		p.OwnerReferences = []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name + "-h", UID: types.UID(name), Controller: new(true)},
		}
	}
	own := p.Spec.Tolerations
	place(p)
	p.Spec.Tolerations = append(own, p.Spec.Tolerations...)
	s.set(p)
}

func (s *moveScene) stopMoving() {
	settings := *s.State.Settings()
	settings.Burst.MoveBack = false
	s.State.SetSettings(&settings)
}

// addNode adds a real node that has just joined.
func (s *moveScene) addNode(name, resources string) {
	node := sandbox.Node(name, resources)
	node.CreationTimestamp = metav1.NewTime(s.clock.Now())
	s.State.SetNode(node)
}

func (s *moveScene) bindShadows(node string, of ...string) {
	for _, name := range of {
		s.change("shadow-"+name, func(p *v1.Pod) { p.Spec.NodeName = node })
	}
}

func (s *moveScene) read(ref workload.OwnerRef) {
	s.reads++
	d := s.deployments[ref.UID]
	selector := metav1.AddLabelToSelector(d.Spec.Selector.DeepCopy(), appsv1.DefaultDeploymentUniqueLabelKey, "h")
	spec := appsv1.ReplicaSetSpec{Replicas: d.Spec.Replicas, Selector: selector, Template: d.Spec.Template}
	owner := workload.NewReplicaSetOwner(&appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{UID: ref.UID}, Spec: spec}, d)
	var pods []v1.Pod
	for _, p := range s.pods {
		pods = append(pods, *p)
	}
	owner.CountPods(ref.Workload, pods, s.State.Fleet().Away, s.State.Up)
	if s.edit != nil {
		s.edit(owner)
	}
	owner.ReadAt, s.mover.owners[ref.Key()] = s.clock.Now(), &followedOwner{owner, s.State.NextChange(ref.Workload)}
}

func (s *moveScene) patch(p *policy.Pod, text []byte, err error) {
	patch, err1 := evanphx.DecodePatch(text)
	before, err2 := json.Marshal(s.pods[p.Key.Name])
	after, err3 := patch.Apply(before)
	var patched v1.Pod
	if err := errors.Join(err, err1, err2, err3, json.Unmarshal(after, &patched)); err != nil {
		s.t.Fatal(err)
	}
	s.set(&patched)
}

// step plans once, and returns what it did, as in "release web-0 web-1; stay:Paused web-2".
func (s *moveScene) step() string {
	plan := s.mover.plan()
	for _, ref := range plan.Read {
		s.read(ref)
	}
	if len(plan.Read) > 0 {
		plan = s.mover.plan()
	}
	s.mover.adopt(plan)
	s.mover.wakeAt = plan.Next
	done := map[string][]string{}
	note := func(what, pod string) { done[what] = append(done[what], pod) }
	for _, p := range plan.Evict {
		note("evict", p.Key.Name)
		if s.refusesEvictions {
			s.mover.wakeAt = s.clock.Now() // as when any write has ended
		} else {
			s.remove(p.Key.Name)
		}
	}
	for _, back := range plan.PutBack {
		note("put back", back.Pod.Key.Name)
		text, err := workload.PutBackPatch(back.Pod.Object)
		s.patch(back.Pod, text, err)
		s.change(back.Pod.Key.Name, func(p *v1.Pod) { p.OwnerReferences[0].Controller = new(true) })
	}
	for _, start := range plan.Start {
		if start.Shadow != nil {
			s.remove(start.Shadow.Key.Name)
		}
		if name := start.Pod.Key.Name; start.Release {
			note("release", name)
			text, err := workload.ReleasePatch(start.Pod.Object, start.Move, start.Deployment)
			s.patch(start.Pod, text, err)
		} else {
			note("evict first", name)
			s.change(name, func(p *v1.Pod) { p.DeletionTimestamp = new(metav1.NewTime(s.clock.Now())) })
		}
	}
	for _, shadow := range plan.Drop {
		note("drop", string(shadow.Of))
		s.remove(shadow.Key.Name)
	}
	for _, shadow := range plan.Create {
		note("shadow", shadow.Of.Key.Name)
		shadow.Object.CreationTimestamp = metav1.NewTime(s.clock.Now())
		shadow.Object.UID = types.UID(shadow.Object.Name)
		shadow.Object.Spec.Priority = new(int32(-10))
		unschedulable(shadow.Object)
		s.set(shadow.Object)
	}
	for _, stay := range plan.Stays {
		reason := string(stay.Why.Kind.Reason())
		s.told = stay.Why.String()
		if !stay.Again {
			note("stay:"+reason, stay.Pod.Key.Name)
		}
		s.change(stay.Pod.Key.Name, func(p *v1.Pod) { metav1.SetMetaDataAnnotation(&p.ObjectMeta, names.Stays, reason) })
	}
	var parts []string
	for _, what := range slices.Sorted(maps.Keys(done)) {
		parts = append(parts, what+" "+strings.Join(slices.Sorted(slices.Values(done[what])), " "))
	}
	return strings.Join(parts, "; ")
}

// expect lets time pass, and compares what is done and when, as in "30s release web-0". Like the mover, it plans only
// after a change and when a plan has asked for it.
func (s *moveScene) expect(period time.Duration, want ...string) {
	s.t.Helper()
	var got []string
	for start := s.clock.Now(); ; s.clock.Step(time.Second) {
		m, version := s.mover, s.State.Version()
		if version != m.version || !m.wakeAt.IsZero() && !s.clock.Now().Before(m.wakeAt) {
			m.version = version
			if done := s.step(); done != "" {
				got = append(got, fmt.Sprint(s.clock.Since(start), " ", done))
			}
		}
		if s.clock.Since(start) >= period {
			break
		}
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("got  %q\nwant %q", got, want)
	}
}
