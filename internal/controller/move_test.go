package controller

import (
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/workload"
)

func web(replicas int, requests string, changes ...func(*appsv1.Deployment)) *appsv1.Deployment {
	d := sandbox.Deployment("shop", "web", replicas, requests)
	for _, change := range changes {
		change(d)
	}
	return d
}

func recreate(d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }

func rolling(surge, unavailable int32) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) {
		d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{
			MaxSurge: new(intstr.FromInt32(surge)), MaxUnavailable: new(intstr.FromInt32(unavailable)),
		}
	}
}

func controlledBy(apiVersion, kind string) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) {
		d.Spec.Template.OwnerReferences = []metav1.OwnerReference{
			{APIVersion: apiVersion, Kind: kind, Name: "web", UID: "web", Controller: new(true)},
		}
		recreate(d)
	}
}

func annotated(key, value string) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) { d.Spec.Template.Annotations[key] = value }
}

func withClaim(name string) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) {
		claim := &v1.PersistentVolumeClaimVolumeSource{ClaimName: name}
		d.Spec.Template.Spec.Volumes = []v1.Volume{{VolumeSource: v1.VolumeSource{PersistentVolumeClaim: claim}}}
	}
}

func apartBy(key string) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{
				{TopologyKey: key, LabelSelector: d.Spec.Selector},
			}}}
	}
}

func (s *moveScene) addClaim(mode v1.PersistentVolumeAccessMode) {
	name := string(mode)
	s.State.Room.Fit.SetStorage(&v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1.PersistentVolumeSpec{PersistentVolumeSource: v1.PersistentVolumeSource{NFS: &v1.NFSVolumeSource{}}}})
	s.State.Room.Fit.SetStorage(&v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: name, Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"},
		},
		Spec: v1.PersistentVolumeClaimSpec{VolumeName: name, AccessModes: []v1.PersistentVolumeAccessMode{mode}}})
}

func (s *moveScene) setBudget(allowed int32) {
	s.State.Budgets.Set(&policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
		Spec:   policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}},
		Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed}})
}

func TestHowAPodWithRoomMoves(t *testing.T) {
	const everywhere = v1.LabelOSStable // as a zone that has every node
	for name, tc := range map[string]struct {
		settings   string
		deployment *appsv1.Deployment
		want       string
	}{
		"as many as may surge": {moveBack, web(8, "cpu=100m"), "30s release web-0 web-1"},
		"as many as fit together": {moveBack, web(2, "cpu=3", rolling(2, 0)),
			"30s release web-0|31s stay:NoRealRoom web-1"},
		"a single replica":        {moveBack, web(1, "cpu=1"), "30s release web-0"},
		"a volume that is shared": {moveBack, web(1, "cpu=1", withClaim("ReadWriteMany")), "30s release web-0"},
		"a volume for one node": {moveBack, web(1, "cpu=1", withClaim("ReadWriteOnce")),
			"35s stay:OnlyReplica web-0"},
		"Recreate, one at a time": {moveBack, web(8, "cpu=100m", recreate), "30s evict first web-0"},
		"no surge":                {moveBack, web(2, "cpu=1", rolling(0, 1)), "30s evict first web-0"},
		"the setting is off": {"burst: {moveBackSurge: false}", web(2, "cpu=1", rolling(1, 1)),
			"30s evict first web-0"},
		"and none may be unavailable": {"burst: {moveBackSurge: false}", web(2, "cpu=1"),
			"35s stay:NoneUnavailable web-0 web-1"},
		"a template that names the node": {moveBack,
			web(1, "cpu=1", func(d *appsv1.Deployment) { d.Spec.Template.Spec.NodeName = "virtual" }),
			"35s stay:Constrained web-0"},
		"a StatefulSet": {moveBack, web(2, "cpu=1", controlledBy("apps/v1", "StatefulSet")),
			"30s evict first web-0"},
		"a Job": {moveBack, web(1, "cpu=1", controlledBy("batch/v1", "Job")),
			"31s stay:NotReplaced web-0"},
		"a volume that is not known": {moveBack, web(1, "cpu=1", withClaim("missing")), "31s stay:Uncertain web-0"},
		"in its replacement's way":   {moveBack, web(1, "cpu=1", apartBy(everywhere)), "31s stay:Constrained web-0"},
		"asked not to": {moveBack, web(1, "cpu=1", annotated(names.DoNotMove, "true")),
			"31s stay:DoNotDisrupt web-0"},
		"warn mode": {"burst: {moveBack: true, mode: warn}", web(2, "cpu=1"), ""},
		"off":       {staying, web(2, "cpu=1"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newMoveScene(t, tc.settings)
			s.addClaim(v1.ReadWriteMany)
			s.addClaim(v1.ReadWriteOnce)
			s.spill(tc.deployment)
			s.expect(45*time.Second, strings.FieldsFunc(tc.want, func(r rune) bool { return r == '|' })...)
		})
	}
}

func TestMovingBackNeedsRoomThatLasts(t *testing.T) {
	s := newMoveScene(t, moveBack)
	s.spill(web(2, "cpu=2", rolling(2, 0)))
	s.expect(20 * time.Second)
	waiting := s.add("waiting", "cpu=2", unschedulable)
	s.expect(time.Second)
	s.State.DeletePod(waiting)
	s.expect(9*time.Second, "9s release web-0")
}

func TestAMoveGoesOnUnderANewLeader(t *testing.T) {
	s := newMoveScene(t, moveBack)
	s.spill(web(2, "cpu=1"))
	s.expect(30*time.Second, "30s release web-0")
	want(t, "its workload", s.State.Pod(s.key("web-0")).Workload.String(), "Deployment/web")
	want(t, "holds for the replacement", s.holds(), 1)

	s.mover = newMover(s.Controller)
	s.stopMoving()
	s.expect(10 * time.Second)
	s.replica("web", 2, onReal)
	s.expect(time.Minute, "0s evict web-0")
}

func refusedCreations(o *workload.Owner) { o.Refusal = "a webhook denied the request" }

func TestAFailedMovePausesForLongerEachTime(t *testing.T) {
	s := newMoveScene(t, moveBack)
	s.edit = refusedCreations
	s.spill(web(1, "cpu=1"))
	for range 3 { // a webhook may be down for a moment
		s.expect(31*time.Second, "30s release web-0", "31s put back web-0")
	}
	want(t, "marks left", s.pods["web-0"].Labels[names.Released]+s.pods["web-0"].Annotations[names.Move], "")
	s.expect(time.Minute, "0s stay:Paused web-0")
	want(t, "the cause is named", strings.Contains(s.told, "because a replacement was not created: a webhook"), true)

	pauses := s.mover.memory.Pauses()
	s.mover = newMover(s.Controller)
	s.mover.memory.RestorePauses(pauses)
	s.expect(10*time.Minute, "9m30s release web-0", "9m31s put back web-0")
	s.expect(20*time.Minute+time.Second, "20m1s release web-0")
}

func TestRoomThatGoesPausesAWorkloadOnlyIfThatKeepsHappening(t *testing.T) {
	s := newMoveScene(t, moveBack)
	s.spill(web(1, "cpu=1"))
	s.expect(30*time.Second, "30s release web-0")
	for _, next := range []string{"30s release web-0", "30s release web-0", "0s stay:Paused web-0"} {
		s.replica("web", 1, onVirtual)
		s.expect(0, "0s put back web-0")
		s.remove("web-1")
		s.clock.Step(time.Second)
		s.expect(30*time.Second, next)
	}
}

func TestAFailedMoveCountsOnceWhileTheWatchIsBehind(t *testing.T) {
	s := newMoveScene(t, moveBack)
	s.spill(web(1, "cpu=1"))
	s.expect(30*time.Second, "30s release web-0")
	released := s.pods["web-0"].DeepCopy()
	s.replica("web", 1, onVirtual)
	for range 3 {
		s.pods["web-0"] = released.DeepCopy()
		s.State.SetPod(s.pods["web-0"])
		s.clock.Step(10 * time.Second)
		s.step()
	}
	want(t, "pauses", len(s.mover.memory.Pauses()), 0)
}

func TestNoMoveBeginsUntilTheLastOnesPodsAreBack(t *testing.T) {
	s := newMoveScene(t, moveBack)
	s.spill(web(2, "cpu=1", func(d *appsv1.Deployment) {
		d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromInt32(1))}
	}))
	s.expect(30*time.Second, "30s release web-0")
	s.expect(5 * time.Second)
	s.replica("web", 2, onVirtual)
	want(t, "the step", s.step(), "put back web-0")
}

func TestASlowControllerPausesNoWorkloadAtOnce(t *testing.T) {
	s := newMoveScene(t, moveBack)
	s.spill(web(1, "cpu=1"))
	s.expect(100*time.Second, "30s release web-0", "1m0s put back web-0", "1m31s release web-0")
}

func TestANewSpikeIsNoFailedMove(t *testing.T) {
	s := newMoveScene(t, moveBack)
	s.spill(web(2, "cpu=1", recreate))
	for i, old := range []string{"web-0", "web-1"} {
		s.expect(30*time.Second, []string{"30s", "0s"}[i]+" evict first "+old)
		s.expect(5 * time.Second)
		s.remove(old)
		s.replica("web", 2+i, onReal)
	}
	s.expect(2 * time.Minute)
	*s.deployments["web"].Spec.Replicas = 3
	s.replica("web", 4, onVirtual)
	s.expect(30*time.Second, "30s evict first web-4")
}

func TestPodsThatCannotMoveCostNoReads(t *testing.T) {
	s := newMoveScene(t, moveBack)
	s.setBudget(0)
	s.spill(web(8, "cpu=100m", recreate))
	s.expect(time.Minute, "35s stay:DisruptionBudget web-0 web-1 web-2 web-3 web-4 web-5 web-6 web-7")
	for range 20 {
		s.addNode("coming-and-going", "cpu=1")
		s.expect(time.Minute)
	}
	want(t, "reads", s.reads, 1)
	s.setBudget(1)
	s.expect(time.Minute, "30s evict first web-0")
}

func TestMovesThatAreRefusedEndInAPause(t *testing.T) {
	s := newMoveScene(t, moveBack)
	s.spill(web(1, "cpu=1"))
	var attempts int
	for range 20 * 60 {
		plan := s.mover.plan()
		for _, ref := range plan.Read {
			s.read(ref)
		}
		paused := len(s.mover.memory.Pauses()) > 0
		s.mover.adopt(plan)
		if len(plan.Start) > 0 && !paused {
			attempts++
			s.mover.memory.Started(plan.Start[0].Owner, "Forbidden", s.clock.Now())
		}
		s.clock.Step(time.Second)
	}
	want(t, "attempts", attempts, 6)
	paused := s.mover.memory.Pauses()[0].Workload
	want(t, "the workload that is paused", paused, workload.Workload{Kind: "Deployment", Namespace: "shop", Name: "web"})
}

func TestAReleasedPodWhoseNoteIsDamagedIsPutBack(t *testing.T) {
	s := newMoveScene(t, moveBack)
	s.spill(web(1, "cpu=1"))
	s.expect(30*time.Second, "30s release web-0")
	s.change("web-0", func(p *v1.Pod) { p.Annotations[names.Move] = "{" })
	s.expect(0, "0s put back web-0")
}

func TestPodsThatWillNotMoveKeepNoRoomFromOthers(t *testing.T) {
	for reason, hog := range map[string]func(*moveScene){
		"Uncertain":   func(s *moveScene) { s.spill(web(1, "cpu=4", withClaim("missing"))) },
		"Constrained": func(s *moveScene) { s.spill(web(1, "cpu=4", apartBy(v1.LabelOSStable))) },
		"Unsettled": func(s *moveScene) {
			s.spill(web(1, "cpu=4"))
			*s.deployments["web"].Spec.Replicas = 2
		},
	} {
		s := newMoveScene(t, moveBack)
		hog(s)
		s.clock.Step(time.Second)
		s.spill(sandbox.Deployment("shop", "younger", 1, "cpu=1"))
		var done string
		for range 70 {
			s.clock.Step(time.Second)
			done += s.step() + "; "
		}
		if !strings.Contains(done, "stay:"+reason+" web-0") || !strings.Contains(done, "release younger-0") {
			t.Errorf("%s: %s", reason, strings.ReplaceAll(done, "; ; ", ""))
		}
	}
}

func TestAPodInItsReplacementsWayGoesFirstAndAlone(t *testing.T) {
	s := newMoveScene(t, moveBack)
	full := sandbox.Node("full", "cpu=0")
	full.Labels[v1.LabelArchStable] = "arm64"
	s.State.SetNode(full)
	s.spill(web(11, "cpu=100m", rolling(1, 1), func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{
			{TopologyKey: v1.LabelArchStable, MaxSkew: 1, WhenUnsatisfiable: v1.DoNotSchedule, LabelSelector: d.Spec.Selector}}
	}))
	*s.deployments["web"].Spec.Replicas = 21
	for i := range 10 {
		s.replica("web", 11+i, func(p *v1.Pod) { p.Spec.NodeName = "full" })
	}
	s.expect(time.Minute, "30s evict first web-0")
}

func TestATenantCannotHoldRoomByALabel(t *testing.T) {
	for name, tc := range map[string]struct {
		settings string
		change   func(*v1.Pod)
		holds    int
	}{
		"once for a spilled pod": {moveBack, func(*v1.Pod) {}, 1},
		"moving back is off":     {staying, func(*v1.Pod) {}, 0},
		"not opted in":           {moveBack, func(p *v1.Pod) { p.Namespace = "plain" }, 0},
		"not on a virtual node": {moveBack, func(p *v1.Pod) {
			p.Spec.NodeName = ""
			p.Spec.SchedulingGates = []v1.PodSchedulingGate{{}}
		}, 0},
	} {
		s := newScene(t, tc.settings)
		for _, hash := range []string{"", "h", "", "h", "", "h"} {
			s.add("p", "cpu=1", onVirtual, tc.change, func(p *v1.Pod) { p.Labels[names.Released] = hash })
		}
		want(t, name, s.holds(), tc.holds)
	}
}

func TestAForgedMoveDoesNotReachAnotherNamespace(t *testing.T) {
	s := newMoveScene(t, moveBack)
	s.spill(web(1, "cpu=1"))
	s.add("forged", "", onVirtual, func(p *v1.Pod) {
		p.Namespace = "plain"
		p.Labels[names.Released] = "h"
		p.Annotations[names.Move] = `{"replicaSet":"web-h","uid":"web","pods":1}`
	})
	s.expect(30*time.Second, "30s release web-0")
}

func TestANamespaceMayOptInDuringAPlan(t *testing.T) {
	s := newMoveScene(t, moveBack)
	s.spill(web(1, "cpu=1"))
	facts, namespace := s.State.MoveFacts(), sandbox.PlainNamespace("shop")
	facts.Namespace = func(string) *v1.Namespace {
		defer func() { namespace = sandbox.BurstNamespace("shop") }()
		return namespace
	}
	want(t, "owners to read", len(policy.Move(facts, policy.NewMoveMemory()).Read), 0)
}

func TestAMoveKeepsItsRoomWhileItsWriteIsUnderWay(t *testing.T) {
	s := newMoveScene(t, "burst: {moveBackAfter: 0s, scaleUp: {mode: disabled}}")
	s.spill(web(1, "cpu=3"))
	s.read(workload.OwnerOf(s.pods["web-0"]))
	plan := s.mover.plan()
	want(t, "moves that start", len(plan.Start), 1)
	s.mover.adopt(plan)
	s.mover.sent["shop"] = nil

	s.State.Namespaces.Set(sandbox.BurstNamespace("other"))
	s.spill(sandbox.Deployment("other", "api", 1, "cpu=3"))
	s.expect(5*time.Second, "1s stay:NoRealRoom api-0")
}
