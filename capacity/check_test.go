package capacity_test

import (
	"fmt"
	"math"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/capacity"
)

func TestWhatIsNotModelledGivesUnknown(t *testing.T) {
	term := []v1.PodAffinityTerm{{TopologyKey: "zone", NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"team": "a"}}}}
	volume := func(source v1.VolumeSource) func(*v1.PodSpec) {
		return func(s *v1.PodSpec) { s.Volumes = []v1.Volume{{VolumeSource: source}} }
	}
	spread := func(when v1.UnsatisfiableConstraintAction) func(*v1.PodSpec) {
		return func(s *v1.PodSpec) {
			s.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{WhenUnsatisfiable: when}}
		}
	}
	for name, tc := range map[string]struct {
		change func(*v1.PodSpec)
		want   capacity.Verdict
	}{
		"claimed volume":   {volume(v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{}}), capacity.Unknown},
		"ephemeral volume": {volume(v1.VolumeSource{Ephemeral: &v1.EphemeralVolumeSource{}}), capacity.Unknown},
		"projected volume": {volume(v1.VolumeSource{Projected: &v1.ProjectedVolumeSource{}}), capacity.Fits},
		"attached volume":  {volume(v1.VolumeSource{ISCSI: &v1.ISCSIVolumeSource{}}), capacity.Unknown},
		"required spread":  {spread(v1.DoNotSchedule), capacity.NoFit},
		"preferred spread": {spread(v1.ScheduleAnyway), capacity.Fits},
		"affinity to namespaces that were not fed": {func(s *v1.PodSpec) {
			s.Affinity = &v1.Affinity{PodAffinity: &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: term}}
		}, capacity.Unknown},
		"anti-affinity to them": {func(s *v1.PodSpec) {
			s.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: term}}
		}, capacity.Unknown},
		"resource claim":          {func(s *v1.PodSpec) { s.ResourceClaims = []v1.PodResourceClaim{{}} }, capacity.Unknown},
		"unadvertised device":     {func(s *v1.PodSpec) { s.Overhead = list("example.com/fpga=1") }, capacity.Unknown},
		"unadvertised huge pages": {func(s *v1.PodSpec) { s.Overhead = list("hugepages-2Mi=2Mi") }, capacity.NoFit},
		"a vast selector": {func(s *v1.PodSpec) {
			s.NodeSelector = map[string]string{}
			for i := range 200 {
				s.NodeSelector[fmt.Sprint(i)] = ""
			}
		}, capacity.Unknown},
		"another node's name": {func(s *v1.PodSpec) { s.NodeName = "b" }, capacity.NoFit},
	} {
		s, small, large := newScene(), pod("small", "cpu=1"), pod("large", "cpu=2")
		tc.change(&small.Spec)
		tc.change(&large.Spec)
		if got := s.Check(new(capacity.NewRequest(small))); got != tc.want {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
		if got := s.Check(new(capacity.NewRequest(large))); got != capacity.NoFit {
			t.Errorf("%s, too large: got %v", name, got)
		}
	}
}

func TestExplanationCountsEachCause(t *testing.T) {
	x := capacity.New(capacity.Options{})
	web := pod("web", "cpu=2 memory=1Gi")
	web.Spec.NodeSelector, web.Spec.Containers[0].Ports = map[string]string{"zone": "a"}, []v1.ContainerPort{{HostPort: 80}}
	request := capacity.NewRequest(web)
	if got := x.Explain(&request).String(); got != "there are no real nodes" {
		t.Errorf("got %q", got)
	}
	for i, change := range []func(*v1.Node){
		func(n *v1.Node) { n.Status.Allocatable = list("pods=1 cpu=1250m memory=8Gi") },
		func(n *v1.Node) { n.Status.Allocatable = list("pods=0 cpu=1 memory=512Mi") },
		func(n *v1.Node) { n.Spec.Taints = []v1.Taint{{Key: "a", Effect: v1.TaintEffectNoExecute}} },
		func(n *v1.Node) { n.Spec.Taints = []v1.Taint{{Key: "b", Effect: v1.TaintEffectNoSchedule}} },
		func(n *v1.Node) { n.Spec.Unschedulable = true },
		func(n *v1.Node) { n.Labels = nil },
		func(n *v1.Node) { x.SetUsage(n.Name, capacity.Resources{}, []capacity.Port{{Number: 80}}) },
	} {
		n := node(fmt.Sprint(i), "cpu=4 memory=8Gi")
		n.Labels = web.Spec.NodeSelector
		change(n)
		x.SetNode(n)
	}
	want := "2 nodes lack cpu: needs 2, most free 1.25; 1 lacks memory: needs 1Gi, most free 512Mi; 1 lacks a free pod slot; " +
		"1 has a host port in use; 2 have an untolerated taint; 1 is cordoned; 1 does not match the node selector or affinity"
	if got := x.Explain(&request).String(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAbsurdQuantitiesSaturateAndLeaveNoTrace(t *testing.T) {
	s := newScene()
	for i, cpu := range []string{"1e999999999", "9223372036854775807", "8Ei", "9e15"} {
		p := pod(fmt.Sprint(i), "memory=1e999999999 cpu="+cpu)
		p.Spec.Containers = append(p.Spec.Containers, p.Spec.Containers[0], pod("", "cpu=1n").Spec.Containers[0])
		if got := capacity.Requests(p); got.MilliCPU != math.MaxInt64 || got.Memory != math.MaxInt64 {
			t.Errorf("%s: got %+v", cpu, got)
		}
		if got := capacity.NewCharge(p).Cost("cpu", s.now); got != math.MaxInt64 {
			t.Errorf("%s: the charge is %d", cpu, got)
		}
		s.see(on("a", p))
		if s.free() != 0 {
			t.Errorf("%s: %dm is free", cpu, s.free())
		}
	}
	for i := range 4 {
		s.DeletePod(types.NamespacedName{Namespace: "shop", Name: fmt.Sprint(i)}, types.UID(fmt.Sprint(i)))
	}
	if s.free() != 1000 {
		t.Errorf("%dm is free once they are gone", s.free())
	}
}

func TestManyResources(t *testing.T) {
	var text string
	for i := range 12 {
		text += fmt.Sprintf(" example.com/r%02d=1", i)
	}
	x := capacity.New(capacity.Options{})
	x.SetNode(node("a", "cpu=1"+text))
	if fits, not := x.Check(new(capacity.NewRequest(pod("a", "cpu=1"+text)))), x.Check(new(capacity.NewRequest(pod("b", "cpu=2"+text)))); fits != capacity.Fits || not != capacity.NoFit {
		t.Errorf("got %v and %v", fits, not)
	}
}

// A check that had to rebuild its sets of allowed nodes would allocate.
func TestHeartbeatsAndPodsInvalidateNothing(t *testing.T) {
	s, a := newScene(), node("a", "cpu=1")
	a.Labels = map[string]string{"zone": "a"}
	s.SetNode(a)
	web := pod("web", "cpu=100m")
	web.Spec.NodeSelector = a.Labels
	request, running := capacity.NewRequest(web), [...]capacity.Pod{capacity.NewPod(on("a", pod("x", "cpu=1m"))), capacity.NewPod(on("a", pod("x", "cpu=2m")))}
	changes := func() {
		a.Status.Conditions = nil
		s.SetNode(a)
		s.SetPod(running[0])
		s.SetPod(running[1])
	}
	alone := testing.AllocsPerRun(20, changes)
	if withCheck := testing.AllocsPerRun(20, func() { changes(); s.Check(&request) }); withCheck != alone {
		t.Errorf("a check made %v allocations", withCheck-alone)
	}
}
