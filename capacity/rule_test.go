package capacity_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/names"
)

// These tests cover claims, reasons and what is not fed. Package differential holds the filters against the scheduler's.

func zoned(name, zone string) *v1.Node {
	n := node(name, "cpu=4")
	n.Labels = map[string]string{v1.LabelHostname: name, v1.LabelTopologyZone: zone}
	return n
}

// newZones has the nodes a1, b1, c1, a2, b2 and c2, in three zones, and a tainted virtual node.
func newZones(virtualZone string) *scene {
	s := newSceneWith(capacity.Options{FollowSchedulers: true, WaitForRoom: func() time.Duration { return 30 * time.Second }})
	s.DeleteNode("a")
	for _, name := range strings.Fields("a1 b1 c1 a2 b2 c2") {
		s.SetNode(zoned(name, name[:1]))
	}
	virtual := zoned("virtual", virtualZone)
	virtual.Spec.Taints = []v1.Taint{{Key: "virtual", Effect: v1.TaintEffectNoSchedule}}
	s.SetVirtualNode(virtual)
	return s
}

var webSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}

func webPod(i int, changes ...func(*v1.Pod)) *v1.Pod {
	p := pod(fmt.Sprint("web-", i), "cpu=400m")
	p.Labels = map[string]string{"app": "web"}
	for _, change := range changes {
		change(p)
	}
	return p
}

func apartBy(key string) func(*v1.Pod) {
	return func(p *v1.Pod) {
		p.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{
			{TopologyKey: key, LabelSelector: webSelector, NamespaceSelector: &metav1.LabelSelector{}}}}}
	}
}

func spreadBy(key string) func(*v1.Pod) {
	return func(p *v1.Pod) {
		p.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{TopologyKey: key, MaxSkew: 1, WhenUnsatisfiable: v1.DoNotSchedule, LabelSelector: webSelector}}
	}
}

func hasSpilled(p *v1.Pod) {
	p.Spec.Tolerations, p.Annotations[names.Target] = []v1.Toleration{{Key: "virtual", Operator: v1.TolerationOpExists}}, "generic"
}

func requestOf(p *v1.Pod) *capacity.Request { return new(capacity.NewRequest(p)) }

func TestClaimsCountWhereverThePodsAreBound(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*v1.Pod)
		fit    int
		why    string
	}{
		"apart by node": {apartBy(v1.LabelHostname), 6, "6 nodes with room are ruled out by its pod anti-affinity to app=web by kubernetes.io/hostname"},
		"apart by zone": {apartBy(v1.LabelTopologyZone), 3, "6 nodes with room are ruled out by its pod anti-affinity to app=web by topology.kubernetes.io/zone"},
		"spread by zone": {spreadBy(v1.LabelTopologyZone), 3, "6 nodes with room are ruled out by its spread over topology.kubernetes.io/zone (zone a has 1, zone d 0, maxSkew 1, " +
			"and the virtual node virtual counts as a domain of topology.kubernetes.io/zone unless the constraint has nodeTaintsPolicy: Honor)"},
	} {
		for seed := range uint64(20) {
			s, random := newZones("d"), rand.New(rand.NewPCG(seed, 0))
			var pods []*v1.Pod
			for p := webPod(0, tc.change); s.admit(p).Verdict == capacity.Fits; p = webPod(len(pods), tc.change) {
				if p = p.DeepCopy(); seed%2 == 1 { // as in a StatefulSet
					p.Labels["name"] = p.Name
				}
				s.see(p)
				pods = append(pods, p)
			}
			if len(pods) != tc.fit {
				t.Fatalf("%s: %d pods fit, want %d", name, len(pods), tc.fit)
			}
			for _, p := range pods {
				allowed, _ := s.Candidates(requestOf(p), 6)
				p = on(allowed[random.IntN(len(allowed))], p.DeepCopy())
				p.Labels[v1.LabelTopologyZone] = p.Spec.NodeName[:1] // the API server adds it with the binding
				s.see(p)
				if got := s.Explain(requestOf(webPod(9, tc.change))).String(); got != tc.why {
					t.Fatalf("%s, seed %d, once %s is bound: %s", name, seed, p.Name, got)
				}
			}
		}
	}
}

func TestASpilledPodCountsOnItsVirtualNode(t *testing.T) {
	spread := spreadBy(v1.LabelTopologyZone)
	const full = "its spread over topology.kubernetes.io/zone (zone a has 1, zone b 0, maxSkew 1)"
	key := types.NamespacedName{Namespace: "shop", Name: "web-0"}
	assume := func(s *scene) {
		s.see(webPod(0, spread, markUnschedulable))
		s.AssumeVirtual(key, requestOf(webPod(0, spread, hasSpilled)))
	}
	for name, tc := range map[string]struct {
		do   func(*scene)
		want string
	}{
		"none has":     {func(*scene) {}, ""},
		"at admission": {func(s *scene) { s.ClaimVirtual(requestOf(webPod(0, spread, hasSpilled)), "token") }, full},
		"and never appears": {func(s *scene) {
			s.ClaimVirtual(requestOf(webPod(0, spread, hasSpilled)), "token")
			s.wait(3 * time.Second)
		}, ""},
		"by another replica": {func(s *scene) { s.see(webPod(0, spread, hasSpilled)) }, full},
		"by a rescue":        {assume, full},
		"that is seen":       {func(s *scene) { assume(s); s.see(webPod(0, spread, markUnschedulable, hasSpilled)) }, full},
		"and never bound": {func(s *scene) {
			assume(s)
			s.see(webPod(0, spread, markUnschedulable, hasSpilled))
			s.wait(30 * time.Second)
		}, ""},
		"that has failed": {func(s *scene) { assume(s); s.Recheck(key, requestOf(webPod(0, spread))) }, ""},
	} {
		s := newZones("a")
		tc.do(s)
		if block, _ := s.Blocks(requestOf(webPod(1, spread, hasSpilled)), "virtual"); block.String() != tc.want {
			t.Errorf("%s: got %q, want %q", name, block, tc.want)
		}
	}
}

func TestAClaimThatMayNeverBindRepelsOnlyItsOwnNamespace(t *testing.T) {
	s := newZones("a")
	for i := range 3 {
		s.admit(webPod(i, apartBy(v1.LabelTopologyZone)))
	}
	for _, namespace := range []string{"shop", "other", "shop"} {
		p := webPod(9)
		p.Namespace = namespace
		if got := s.Try(requestOf(p))[0].Verdict; (got == capacity.NoFit) != (namespace == "shop") {
			t.Errorf("%s: got %v", namespace, got)
		}
	}
}

func TestSelectorsBeyondTheCacheAreStillCounted(t *testing.T) {
	s := newZones("a")
	other := func(i int) *v1.Pod {
		return webPod(i, func(p *v1.Pod) {
			p.Labels["app"] = fmt.Sprint(i)
			apartBy(v1.LabelTopologyZone)(p)
			p.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].LabelSelector = &metav1.LabelSelector{MatchLabels: p.Labels}
		})
	}
	const apps = 3000
	for _, step := range []struct {
		node  string
		nodes int
	}{{"virtual", 4}, {"nowhere", 6}} {
		for i := range apps {
			s.see(on(step.node, other(i)))
		}
		for i := range apps {
			if got, _ := s.Candidates(requestOf(other(i)), 6); len(got) != step.nodes {
				t.Fatalf("with its twin on %s, pod %d passes %v", step.node, i, got)
			}
		}
	}
}

func TestWhatWasNotFedGivesUnknown(t *testing.T) {
	bound := &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data", Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"}},
		Spec: v1.PersistentVolumeClaimSpec{VolumeName: "disk"}}
	waiting := &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data"}, Spec: v1.PersistentVolumeClaimSpec{StorageClassName: new("local")}}
	local := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "local"}, Provisioner: "kubernetes.io/no-provisioner", VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)}
	disk := func(zone string, source v1.PersistentVolumeSource) capacity.Volume {
		return capacity.NewVolume(&v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Spec: v1.PersistentVolumeSpec{PersistentVolumeSource: source,
			NodeAffinity: &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{
				{Key: v1.LabelTopologyZone, Operator: v1.NodeSelectorOpIn, Values: []string{zone}}}}}}}}})
	}
	with := func(claim *v1.PersistentVolumeClaim, volumes ...capacity.Volume) func(*scene) {
		return func(s *scene) {
			s.SetVolumeClaim(capacity.NewVolumeClaim(claim))
			s.SetStorageClass(local)
			if volumes != nil {
				s.ReplaceVolumes(volumes)
			}
		}
	}
	nfs, csi := v1.PersistentVolumeSource{NFS: &v1.NFSVolumeSource{}}, v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{}}
	inTree := v1.PersistentVolumeSource{AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{}}
	for name, tc := range map[string]struct {
		feed    func(*scene)
		want    capacity.Verdict
		unbound bool
	}{
		"no storage":                    {func(*scene) {}, capacity.Unknown, true},
		"a bound claim alone":           {with(bound), capacity.Unknown, true},
		"a waiting claim, no volumes":   {with(waiting), capacity.Unknown, true},
		"and none that could serve it":  {with(waiting, disk("a", nfs)), capacity.NoFit, true},
		"a volume with no attach limit": {with(bound, disk("a", nfs)), capacity.Fits, false},
		"a volume that may have one":    {with(bound, disk("a", csi)), capacity.Unknown, false},
		"a volume out of reach":         {with(bound, disk("z", csi)), capacity.NoFit, false},
		"an affinity that is rewritten": {with(bound, disk("z", inTree)), capacity.Unknown, true},
	} {
		s, p := newZones("a"), webPod(0)
		p.Spec.Volumes = []v1.Volume{{VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
		tc.feed(s)
		if _, unbound := s.UnboundClaim(requestOf(p)); s.Check(requestOf(p)) != tc.want || unbound != tc.unbound {
			t.Errorf("%s: got %v and unbound %t", name, s.Check(requestOf(p)), unbound)
		}
	}
	s := newZones("d")
	s.SetUsage("a1", capacity.Resources{Pods: 1}, nil)
	if got := s.Check(requestOf(webPod(0, spreadBy(v1.LabelHostname)))); got != capacity.Unknown {
		t.Errorf("a spread among summed pods: got %v", got)
	}
}

func TestEvictingAPodCanLiftAntiAffinity(t *testing.T) {
	s, apart := newZones("d"), apartBy(v1.LabelTopologyZone)
	var residents []*capacity.Pod
	for i, name := range []string{"a1", "b1", "c1"} {
		residents = append(residents, new(capacity.NewPod(on(name, webPod(i)))))
		s.SetPod(*residents[i])
	}
	urgent := requestOf(webPod(9, apart, func(p *v1.Pod) { p.Spec.Priority = new(int32(1)) }))
	victims, ok := s.Victims(urgent, "a1", residents[:1])
	_, elsewhere := s.Victims(urgent, "a2", nil)
	if !s.Preempts(urgent) || !ok || len(victims) != 1 || elsewhere || s.Check(urgent) != capacity.NoFit {
		t.Errorf("preempts %t, victims %v and %t, on another node %t, then %v", s.Preempts(urgent), victims, ok, elsewhere, s.Check(urgent))
	}
}
