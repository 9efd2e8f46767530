package fit_test

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/testing/fittest"
)

// Package differential compares the rules with the scheduler's filters. These tests cover caches and what is not fed.

func TestSelectorsBeyondTheCacheAreStillCounted(t *testing.T) {
	s := newZones("a")
	other := func(i int) *v1.Pod {
		return webPod(i, func(p *v1.Pod) {
			p.Labels["app"] = fmt.Sprint(i)
			apartBy(v1.LabelTopologyZone)(p)
			term := &p.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0]
			term.LabelSelector = &metav1.LabelSelector{MatchLabels: p.Labels}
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
	data := metav1.ObjectMeta{Namespace: "shop", Name: "data"}
	bound := &v1.PersistentVolumeClaim{ObjectMeta: data, Spec: v1.PersistentVolumeClaimSpec{VolumeName: "disk"}}
	bound.Annotations = map[string]string{"pv.kubernetes.io/bind-completed": "yes"}
	waiting := &v1.PersistentVolumeClaim{ObjectMeta: data}
	waiting.Spec.StorageClassName = new("local")
	local := &storagev1.StorageClass{Provisioner: "kubernetes.io/no-provisioner"}
	local.Name, local.VolumeBindingMode = "local", new(storagev1.VolumeBindingWaitForFirstConsumer)
	disk := func(zone string, source v1.PersistentVolumeSource) fit.Storage {
		inZone := v1.NodeSelectorRequirement{Key: v1.LabelTopologyZone, Operator: "In", Values: []string{zone}}
		terms := []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{inZone}}}
		pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "disk"}}
		pv.Spec.PersistentVolumeSource = source
		pv.Spec.NodeAffinity = &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: terms}}
		return fit.ReadStorage(pv)
	}
	with := func(claim *v1.PersistentVolumeClaim, volumes ...fit.Storage) func(*scene) {
		return func(s *scene) {
			s.index.SetStorage(claim)
			s.index.SetStorage(local)
			if volumes != nil {
				s.index.ReplaceStorage(fit.PersistentVolumes, volumes)
			}
		}
	}
	nfs := v1.PersistentVolumeSource{NFS: &v1.NFSVolumeSource{}}
	csi := v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{Driver: "disks", VolumeHandle: "1"}}
	inTree := v1.PersistentVolumeSource{AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{}}
	for name, tc := range map[string]struct {
		feed    func(*scene)
		want    fit.Verdict
		unbound bool
	}{
		"no storage":                    {func(*scene) {}, fit.Unknown, true},
		"a bound claim alone":           {with(bound), fit.Unknown, true},
		"a waiting claim, no volumes":   {with(waiting), fit.Unknown, true},
		"and none that could serve it":  {with(waiting, disk("a", nfs)), fit.NoFit, true},
		"a volume with no attach limit": {with(bound, disk("a", nfs)), fit.Fits, false},
		"a volume that may have one":    {with(bound, disk("a", csi)), fit.Unknown, false},
		"a volume out of reach":         {with(bound, disk("z", csi)), fit.NoFit, false},
		"an affinity that is rewritten": {with(bound, disk("z", inTree)), fit.Unknown, true},
	} {
		s, p := newZones("a"), fittest.WithVolume(webPod(0))
		tc.feed(s)
		_, unbound := s.index.UnboundClaim(requestOf(p))
		if s.Check(requestOf(p)) != tc.want || unbound != tc.unbound {
			t.Errorf("%s: got %v and unbound %t", name, s.Check(requestOf(p)), unbound)
		}
	}
	s := newZones("d")
	s.index.SetUsage("a1", fit.Resources{Pods: 1}, nil)
	if got := s.Check(requestOf(webPod(0, spreadBy(v1.LabelHostname)))); got != fit.Unknown {
		t.Errorf("a spread among summed pods: got %v", got)
	}
}
