package controller

import (
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"

	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// settle steps until nothing is due, and returns the number of writes.
func settle(p *planner) (writes int) {
	for {
		planned, more := p.step()
		writes += len(planned)
		if !more {
			return writes
		}
	}
}

// looks counts how often the facts for a pod are gathered during a call.
func (s *scene) looks(during func()) (n int) {
	s.onFacts = func() { n++ }
	during()
	return n
}

func marked(p *v1.Pod) { p.Annotations[v1.PodDeletionCost] = names.DeletionCost }

// crowd fills the cap with one pod, which it returns, and leaves so many held.
func (s *scene) crowd(held int) (*planner, *v1.Pod) {
	s.cap("shop", 1)
	running := s.add("running", "cpu=5", onVirtual, marked)
	for i := range held {
		s.add(fmt.Sprintf("held-%06d", i), "cpu=5", unschedulable)
	}
	p := newPlanner(s.Controller)
	settle(p)
	return p, running
}

func TestHeldPodsCostNothingUntilTheirCauseChanges(t *testing.T) {
	s := newScene(t, "")
	p, running := s.crowd(3000)
	want(t, "events", len(s.events), 3000)
	want(t, "looks while other things change", s.looks(func() {
		for i := range 60 {
			s.clock.Step(time.Second)
			s.add(fmt.Sprint("busy-", i), "cpu=1m", onReal)
			s.State.Namespaces.Set(sandbox.PlainNamespace("plain"))
			settle(p)
		}
	}), 0)
	s.State.DeletePod(running)
	looks := s.looks(func() { want(t, "writes", settle(p), 1) })
	want(t, "looks once the cap has room: one at the pod that takes it, and one at the next", looks, 2)
	want(t, "the first in line", s.counted(), "held-000000")
}

func TestRealRoomDoesNotWakeAWholeLine(t *testing.T) {
	s := newScene(t, "")
	p, running := s.crowd(100)
	s.State.SetNode(sandbox.Node("new", "cpu=5"))
	s.State.DeletePod(running)
	want(t, "looks", s.looks(func() { want(t, "writes while the scheduler may retry", settle(p), 0) }), 1)
	s.add("held-000000", "cpu=5", func(p *v1.Pod) { p.Spec.NodeName = "new" })
	want(t, "writes once the room is taken", settle(p), 1)
}

func TestARescueDoesNotWaitBehindAnotherNamespacesRelease(t *testing.T) {
	s := newScene(t, "")
	p, _ := s.crowd(3000)
	s.cap("shop", 5000)
	for range 3 {
		p.step()
	}
	s.cap("other", 1)
	s.add("late", "cpu=5", unschedulable, func(p *v1.Pod) { p.Namespace = "other" })
	p.step()
	want(t, "the neighbour", s.State.Caps.Used(ledger.OfNamespace("other"), v1.ResourcePods).All(), 1)
	want(t, "the crowd", s.State.Caps.Used(ledger.OfNamespace("shop"), v1.ResourcePods).All(), 4*writesPerStep)
}

func TestWhatWakesAHeldPod(t *testing.T) {
	elsewhere := func(p *v1.Pod) { p.Namespace = "plain" }
	apart := func(p *v1.Pod) {
		p.Labels[sandbox.App] = "web"
		repels("web")(p)
	}
	withClaim := func(p *v1.Pod) {
		claim := &v1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}
		p.Spec.Volumes = []v1.Volume{{VolumeSource: v1.VolumeSource{PersistentVolumeClaim: claim}}}
	}
	leaves := func(s *scene, other *v1.Pod) { s.State.DeletePod(other) }
	same := func(*v1.Pod) {}
	for name, tc := range map[string]struct {
		settings, otherRequests string
		other, held             func(*v1.Pod)
		change                  func(*scene, *v1.Pod)
	}{
		"a neighbour leaves the target's cap": {"burst: {targets: [{name: generic, preset: generic, limit: pods=1}]}",
			"cpu=1", elsewhere, same, leaves},
		"a neighbour leaves a full target": {"", "cpu=10000", elsewhere, same, leaves},
		"its twin leaves":                  {"", "cpu=1", apart, apart, leaves},
		"its claim is bound": {"", "cpu=1", same, withClaim, func(s *scene, _ *v1.Pod) {
			s.State.Room.Fit.SetStorage(&v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "disk"}})
			s.State.Room.Fit.SetStorage(&v1.PersistentVolumeClaim{
				Spec: v1.PersistentVolumeClaimSpec{VolumeName: "disk"},
				ObjectMeta: metav1.ObjectMeta{
					Namespace: "shop", Name: "data", Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"},
				},
			})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, tc.settings)
			other := s.add("other", tc.otherRequests, onVirtual, marked, tc.other)
			s.add("held", "cpu=5", unschedulable, tc.held)
			p := newPlanner(s.Controller)
			rescues := func() bool { return settle(p) > 0 }
			want(t, "rescues before", s.seconds(5, rescues), "[]")
			tc.change(s, other)
			want(t, "rescues after", s.seconds(1, rescues), "[0]")
		})
	}
}

func ofApp(app string) func(*v1.Pod) {
	return func(p *v1.Pod) { p.Labels[sandbox.App], p.OwnerReferences[0].Name = app, app }
}

func repels(app string) func(*v1.Pod) {
	return func(p *v1.Pod) {
		apart := &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: termFor(app)}
		p.Spec.Affinity = &v1.Affinity{PodAntiAffinity: apart}
	}
}

func TestAHeldPodDoesNotWaitBehindOneThatIsHeldForLonger(t *testing.T) {
	s := newScene(t, "")
	var last *v1.Pod
	for _, app := range []string{"a", "b"} {
		last = s.add("before-"+app, "cpu=1", onVirtual, marked, repels(app))
		s.add(app, "cpu=5", unschedulable, ofApp(app))
	}
	p := newPlanner(s.Controller)
	rescues := func() bool { return settle(p) > 0 }
	want(t, "rescues before", s.seconds(5, rescues), "[]")
	s.State.DeletePod(last)
	want(t, "rescues after", s.seconds(1, rescues), "[0]")
}

func TestASpilledPodThatFindsNoNodeFillsATargetOnlyForAWhile(t *testing.T) {
	s := newScene(t, "")
	s.add("stuck", "cpu=10000", onVirtual, marked, unschedulable, ofApp("a"), func(p *v1.Pod) { p.Spec.NodeName = "" })
	s.add("held", "cpu=5", unschedulable, ofApp("b"))
	p := newPlanner(s.Controller)
	want(t, "rescues, once its hold has ended", s.seconds(60, func() bool { return settle(p) > 0 }), "[30]")
}

func termFor(app string) []v1.PodAffinityTerm {
	return []v1.PodAffinityTerm{{
		TopologyKey: v1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{sandbox.App: app}},
	}}
}

func TestMovingBackRestsUntilSomethingChanges(t *testing.T) {
	s := newScene(t, "burst: {moveBack: true, moveBackAfter: 1h}")
	s.add("away", "cpu=5", onVirtual)
	m := newMover(s.Controller)
	m.stored = &policy.Stored{}
	plans := func() bool { before := m.wakeAt; m.sweep(t.Context()); return m.wakeAt != before }
	want(t, "plans at rest", s.seconds(60, plans), "[0]")
	s.State.SetNode(sandbox.Node("new", "cpu=5"))
	want(t, "plans after a node joins", s.seconds(60, plans), "[0]")
}

// BenchmarkRescue frees room under a cap, gives it to the first of the held pods, and holds a new one.
func BenchmarkRescue(b *testing.B) {
	for _, held := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("held=", held), func(b *testing.B) {
			s := newScene(b, "")
			s.Events = &record.FakeRecorder{}
			p, running := s.crowd(held)
			for i := 0; b.Loop(); i++ {
				s.State.DeletePod(running)
				s.add(fmt.Sprintf("held-%06d", held+i), "cpu=5", unschedulable)
				if writes := settle(p); writes != 1 {
					b.Fatalf("%d writes", writes)
				}
				running = s.State.Pod(s.key(fmt.Sprintf("held-%06d", i))).Object
			}
		})
	}
}

func TestABlockerIsSaidAgainBeforeItsEventExpires(t *testing.T) {
	for minutes, events := range map[int]int{35: 1, 45: 2} {
		s := newScene(t, "")
		p, _ := s.crowd(1)
		for range minutes {
			s.clock.Step(time.Minute)
			settle(p)
		}
		want(t, fmt.Sprint("events after ", minutes, " minutes"), len(s.events), events)
	}
}
