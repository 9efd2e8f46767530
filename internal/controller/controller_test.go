package controller

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/metrics"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// These tests check what each step plans, with a given time and no client. Those in test/ check the writes.

// scene has a real node of 4 CPUs, a virtual node, and the opted-in namespace "shop".
type scene struct {
	*Controller
	clock  *clocktesting.FakeClock
	events chan string
	// onFacts is called whenever the facts for a pod are gathered.
	onFacts func()
}

func newScene(t testing.TB, settings string) *scene {
	t.Helper()
	parsed, err := config.Parse([]byte(settings))
	if err != nil {
		t.Fatal(err)
	}
	clock, recorder := clocktesting.NewFakeClock(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)), record.NewFakeRecorder(5000)
	s := &scene{clock: clock, events: recorder.Events}
	state := cluster.New(cluster.Options{
		Settings: parsed, Namespace: sandbox.Namespace, Now: clock.Now, MayGrant: func() bool { s.onFacts(); return true },
	})
	s.onFacts = func() {}
	state.ReplaceNodes([]*v1.Node{sandbox.Node("real", "cpu=4"), sandbox.GenericVirtualNode("virtual")})
	state.Namespaces.Replace([]*v1.Namespace{sandbox.BurstNamespace("shop"), sandbox.PlainNamespace("plain")})
	s.Controller = New(Options{State: state, Events: recorder, Metrics: metrics.New()})
	return s
}

// add creates a pod of the ReplicaSet "web" now.
func (s *scene) add(name, requests string, changes ...func(*v1.Pod)) *v1.Pod {
	p := sandbox.Pod("shop", name, requests)
	p.UID = types.UID(name)
	p.ResourceVersion = "1"
	p.CreationTimestamp = metav1.NewTime(s.clock.Now())
	p.Status.Phase = v1.PodPending
	p.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", Controller: new(true)},
	}
	for _, change := range changes {
		change(p)
	}
	s.State.SetPod(p)
	return p
}

func (*scene) key(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: "shop", Name: name}
}

func unschedulable(p *v1.Pod) {
	p.Status.Conditions = []v1.PodCondition{
		{Type: v1.PodScheduled, Status: v1.ConditionFalse, Reason: v1.PodReasonUnschedulable},
	}
}

func onVirtual(p *v1.Pod) {
	p.Spec.NodeName = "virtual"
	p.Spec.Tolerations = []v1.Toleration{sandbox.VirtualToleration}
	p.Annotations[names.Target] = "generic"
	p.Labels[names.Spilled] = "true"
}

func onReal(p *v1.Pod)  { p.Spec.NodeName = "real" }
func failing(p *v1.Pod) { p.Status.Reason = "ProviderFailed" }

func namesOf(pods []*cluster.Pod) string {
	var list []string
	for _, p := range pods {
		list = append(list, p.Key.Name)
	}
	slices.Sort(list)
	return strings.Join(list, " ")
}

// reasons returns those of the events since the last call.
func (s *scene) reasons() string {
	var list []string
	for len(s.events) > 0 {
		list = append(list, strings.Fields(<-s.events)[1])
	}
	return strings.Join(list, " ")
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// count returns the number of writes that a step has planned.
func count(writes []*write, _ bool) int { return len(writes) }

// counted names the pods that count against caps.
func (s *scene) counted() string {
	return namesOf(slices.DeleteFunc(s.State.Pods(), func(p *cluster.Pod) bool {
		share, _ := s.State.Caps.Share(p.Owner())
		return share == nil
	}))
}

func (s *scene) holds() int {
	_, holds := s.State.Room.Counts()
	return holds
}

func TestWhenARescueComes(t *testing.T) {
	for name, tc := range map[string]struct {
		settings, requests string
		after              time.Duration
		events             string
	}{
		"at once":                       {"", "cpu=5", 0, ""},
		"after the grace, rounded up":   {"burst: {grace: 1m}", "cpu=5", 61 * time.Second, "SpillDelayed"},
		"after the scheduler's retries": {"", "cpu=1", 12 * time.Second, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, tc.settings)
			s.add("p", tc.requests, unschedulable)
			s.add("untried", "cpu=5")
			r, start := newPlanner(s.Controller), s.clock.Now()
			for count(r.step()) == 0 && s.clock.Since(start) < time.Hour {
				s.clock.Step(time.Second)
			}
			want(t, "the wait", s.clock.Since(start), tc.after)
			want(t, "events", s.reasons(), tc.events)
		})
	}
}

func TestAPodWaitsForRoomUntilProgressStops(t *testing.T) {
	s := newScene(t, "burst: {waitForRoom: 20s}")
	old := []*v1.Pod{s.add("a", "cpu=2", onReal), s.add("b", "cpu=2", onReal)}
	terminate := func(p *v1.Pod) { p.DeletionTimestamp = new(metav1.NewTime(s.clock.Now())); s.State.SetPod(p) }
	terminate(old[0])
	s.add("replacement", "cpu=2", unschedulable)
	r := newPlanner(s.Controller)
	rescues := func() bool { return count(r.step()) > 0 }
	want(t, "rescues at first", s.seconds(15, rescues), "[]")
	terminate(old[1])
	want(t, "rescues after the last progress", s.seconds(21, rescues), "[20]")
	want(t, "events", s.reasons(), "SpillDelayed")
}

func TestABlockerIsReportedOnceOnItsController(t *testing.T) {
	s := newScene(t, "burst: {defaultLimit: pods=0}")
	r := newPlanner(s.Controller)
	reports := func() int { r.step(); return len(r.rescuer.owners.due()) }
	a, b := s.add("a", "cpu=5", unschedulable), s.add("b", "cpu=5", unschedulable)
	s.add("bare", "cpu=5", unschedulable, func(p *v1.Pod) { p.OwnerReferences = nil })
	want(t, "at first", reports(), 1)
	s.clock.Step(time.Hour)
	want(t, "while it lasts", reports(), 0)
	s.State.DeletePod(a)
	s.State.DeletePod(b)
	s.clock.Step(forgetWarningsAfter)
	want(t, "once it is over", reports(), 0)
	s.add("c", "cpu=5", unschedulable)
	want(t, "when it comes back", reports(), 1)
}

func TestARescueYieldsTheCapThatAdmissionHasTaken(t *testing.T) {
	s := newScene(t, "")
	s.cap("shop", 1)
	s.add("held", "cpu=5", unschedulable)
	r := newRescuer(s.Controller)
	r.see(s.key("held"), s.State.Pod(s.key("held")))
	admitted := policy.NewPod(sandbox.Pod("shop", "new", "cpu=5"))
	d := s.State.Admit(admitted, policy.Attempt{Token: "token"}) // after the held pod has become due
	want(t, "at admission", d.Action(), blocker.Spill)
	want(t, "writes", count(r.step(nil)), 0)
	want(t, "events", s.reasons(), "SpillHeld")
}

func (s *scene) cap(namespace string, pods int) {
	capped := sandbox.BurstNamespace(namespace)
	capped.Annotations[names.BurstLimit] = fmt.Sprint("pods=", pods)
	s.State.Namespaces.Set(capped)
}

func TestRescuesKeepToTheCapBeforeTheirPatchesLand(t *testing.T) {
	s := newScene(t, "burst: {defaultLimit: pods=2}")
	for _, name := range []string{"old", "new"} {
		s.add(name, "cpu=5", unschedulable)
		s.clock.Step(time.Second)
	}
	s.add("urgent", "cpu=5", unschedulable, func(p *v1.Pod) { p.Spec.Priority = new(int32(1)) })
	r := newPlanner(s.Controller)
	want(t, "writes", count(r.step()), 2)
	r.step()
	want(t, "spilled", s.counted(), "old urgent")
	want(t, "events of two steps", s.reasons(), "SpillHeld")
	want(t, "held", testutil.ToFloat64(s.Metrics.HeldPods.WithLabelValues("CapReached")), 1)
}

func TestWarnModePlansNoWrite(t *testing.T) {
	s := newScene(t, "burst: {mode: warn, defaultLimit: pods=2}")
	s.add("a", "cpu=5", unschedulable)
	s.add("b", "cpu=5", unschedulable)
	s.add("away", "cpu=1", onVirtual, failing)
	s.clock.Step(2 * time.Hour)
	want(t, "writes", count(newPlanner(s.Controller).step())+len(newFailureEvictor(s.Controller).due()), 0)
	want(t, "pods that count", s.State.Caps.Used(ledger.OfNamespace("shop"), v1.ResourcePods), ledger.Used{
		ledger.Placed: 1, ledger.WouldSpill: 1,
	})
	want(t, "events", s.reasons(), "WouldSpill SpillHeld")

	// Enforce would not take a spill back for a pod that comes later.
	r := newPlanner(s.Controller)
	r.step()
	s.reasons()
	s.add("urgent", "cpu=5", unschedulable, func(p *v1.Pod) { p.Spec.Priority = new(int32(1)) })
	r.step()
	want(t, "events of a pod of higher priority", s.reasons(), "SpillHeld")

	enforce := *s.State.Settings()
	enforce.Burst.Mode = config.Enforce
	s.State.SetSettings(&enforce)
	want(t, "writes once it is enforced: a rescue and a mark", count(r.step()), 2)
}

func TestAStepMakesABoundedNumberOfRescues(t *testing.T) {
	s := newScene(t, "")
	for i := range writesPerStep + 5 {
		s.add(fmt.Sprint(i), "cpu=5", unschedulable)
	}
	want(t, "writes", count(newPlanner(s.Controller).step()), writesPerStep)
	want(t, "pods that count", s.State.Caps.Used(ledger.OfNamespace("shop"), v1.ResourcePods).All(), writesPerStep)
}

// seconds returns the seconds, from now to end, at which act did something.
func (s *scene) seconds(end int, act func() bool) string {
	var at []int
	for second := range end {
		if act() {
			at = append(at, second)
		}
		s.clock.Step(time.Second)
	}
	return fmt.Sprint(at)
}

func TestAMarkThatDoesNotStickIsTriedLessAndLess(t *testing.T) {
	s := newScene(t, "")
	s.add("away", "cpu=1", onVirtual)
	s.add("marked", "cpu=1", onVirtual, func(p *v1.Pod) { p.Annotations[v1.PodDeletionCost] = "5" })
	s.add("not-opted-in", "cpu=1", onVirtual, func(p *v1.Pod) { p.Namespace = "plain" })
	s.add("home", "cpu=1", onReal)
	m := newPlanner(s.Controller)
	want(t, "times of one write", s.seconds(40, func() bool { return count(m.step()) == 1 }), "[0 2 6 14 30]")
}

func TestAPodThatAnEarlierReleaseSpilledIsLabelled(t *testing.T) {
	s := newScene(t, "")
	s.add("old", "cpu=1", onVirtual, func(p *v1.Pod) {
		p.Labels = nil
		p.Annotations[v1.PodDeletionCost] = names.DeletionCost
	})
	want(t, "writes", count(newPlanner(s.Controller).step()), 1)
}

func TestAPodThatHasGoneTakesNoRoomFromOthers(t *testing.T) {
	s := newScene(t, "burst: {defaultLimit: pods=1}")
	gone := s.add("a", "cpu=5", unschedulable)
	s.add("b", "cpu=5", unschedulable)
	r := newPlanner(s.Controller)
	r.rescuer.see(s.key("a"), s.State.Pod(s.key("a")))
	s.State.DeletePod(gone)
	want(t, "writes of two steps", count(r.rescuer.step(nil))+count(r.step()), 1)
	want(t, "events", s.reasons(), "")
}
