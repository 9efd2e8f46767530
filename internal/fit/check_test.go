package fit_test

import (
	"fmt"
	"math"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/fit"
)

func TestWhatIsNotModelledGivesUnknown(t *testing.T) {
	teamA := &metav1.LabelSelector{MatchLabels: map[string]string{"team": "a"}}
	term := []v1.PodAffinityTerm{{TopologyKey: "zone", NamespaceSelector: teamA}}
	claimed := v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{}}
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
		want   fit.Verdict
	}{
		"claimed volume":   {volume(claimed), fit.Unknown},
		"ephemeral volume": {volume(v1.VolumeSource{Ephemeral: &v1.EphemeralVolumeSource{}}), fit.Unknown},
		"projected volume": {volume(v1.VolumeSource{Projected: &v1.ProjectedVolumeSource{}}), fit.Fits},
		"attached volume": {volume(v1.VolumeSource{
			AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "vol-1"}}), fit.Unknown},
		"required spread":  {spread(v1.DoNotSchedule), fit.NoFit},
		"preferred spread": {spread(v1.ScheduleAnyway), fit.Fits},
		"affinity to namespaces that were not fed": {func(s *v1.PodSpec) {
			s.Affinity = &v1.Affinity{PodAffinity: &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: term}}
		}, fit.Unknown},
		"anti-affinity to them": {func(s *v1.PodSpec) {
			s.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: term}}
		}, fit.Unknown},
		"resource claim":          {func(s *v1.PodSpec) { s.ResourceClaims = []v1.PodResourceClaim{{}} }, fit.Unknown},
		"unadvertised device":     {func(s *v1.PodSpec) { s.Overhead = list("example.com/fpga=1") }, fit.Unknown},
		"unadvertised huge pages": {func(s *v1.PodSpec) { s.Overhead = list("hugepages-2Mi=2Mi") }, fit.NoFit},
		"a vast selector": {func(s *v1.PodSpec) {
			s.NodeSelector = map[string]string{}
			for i := range 200 {
				s.NodeSelector[fmt.Sprint(i)] = ""
			}
		}, fit.Unknown},
		"another node's name": {func(s *v1.PodSpec) { s.NodeName = "b" }, fit.NoFit},
	} {
		s, small, large := newScene(), pod("small", "cpu=1"), pod("large", "cpu=2")
		tc.change(&small.Spec)
		tc.change(&large.Spec)
		if got := s.Check(requestOf(small)); got != tc.want {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
		if got := s.Check(requestOf(large)); got != fit.NoFit {
			t.Errorf("%s, too large: got %v", name, got)
		}
	}
}

func TestExplanationCountsEachCause(t *testing.T) {
	x := emptyScene()
	web := withHostPort(pod("web", "cpu=2 memory=1Gi"))
	web.Spec.NodeSelector = map[string]string{"zone": "a"}
	request := fit.NewRequest(web)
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
		func(n *v1.Node) { x.index.SetUsage(n.Name, fit.Resources{}, []fit.Port{{Number: 80}}) },
	} {
		n := node(fmt.Sprint(i), "cpu=4 memory=8Gi")
		n.Labels = web.Spec.NodeSelector
		change(n)
		x.SetNode(n)
	}
	want := "2 nodes lack cpu: needs 2, most free 1.25; 1 lacks memory: needs 1Gi, most free 512Mi; " +
		"1 lacks a free pod slot; 1 has a host port in use; 2 have an untolerated taint; 1 is cordoned; " +
		"1 does not match the node selector or affinity"
	if got := x.Explain(&request).String(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAbsurdQuantitiesSaturateAndLeaveNoTrace(t *testing.T) {
	s := newScene()
	for i, cpu := range []string{"1e999999999", "9223372036854775807", "8Ei", "9e15"} {
		p := pod(fmt.Sprint(i), "memory=1e999999999 cpu="+cpu)
		p.Spec.Containers = append(p.Spec.Containers, p.Spec.Containers[0], pod("", "cpu=1n").Spec.Containers[0])
		if got := fit.Requests(p); got.MilliCPU != math.MaxInt64 || got.Memory != math.MaxInt64 {
			t.Errorf("%s: got %+v", cpu, got)
		}
		s.see(on("a", p))
		if s.free() != 0 {
			t.Errorf("%s: %dm is free", cpu, s.free())
		}
	}
	for i := range 4 {
		s.remove(fmt.Sprint(i))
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
	x := emptyScene()
	x.SetNode(node("a", "cpu=1"+text))
	fits, not := x.Check(requestOf(pod("a", "cpu=1"+text))), x.Check(requestOf(pod("b", "cpu=2"+text)))
	if fits != fit.Fits || not != fit.NoFit {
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
	request := fit.NewRequest(web)
	smaller, larger := fit.NewPod(pod("x", "cpu=1m"), nil), fit.NewPod(pod("x", "cpu=2m"), nil)
	var running fit.Bound
	changes := func() {
		a.Status.Conditions = nil
		s.SetNode(a)
		s.index.Bind(&running, &smaller, "a", nil)
		s.index.Bind(&running, &larger, "a", nil)
	}
	alone := testing.AllocsPerRun(20, changes)
	if withCheck := testing.AllocsPerRun(20, func() { changes(); s.Check(&request) }); withCheck != alone {
		t.Errorf("a check made %v allocations", withCheck-alone)
	}
}
