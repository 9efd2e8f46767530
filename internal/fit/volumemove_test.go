package fit_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/hold"
)

// diskScene has nodes of 4 CPUs, which can each attach one disk.
func diskScene(nodes ...string) *scene {
	s := emptyScene()
	for _, name := range nodes {
		s.SetNode(node(name, "cpu=4"))
		s.index.SetStorage(&storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: storagev1.CSINodeSpec{
			Drivers: []storagev1.CSINodeDriver{
				{Name: "disks", Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(1))}},
			}}})
	}
	s.index.StorageListed(fit.CSINodes)
	return s
}

func (s *scene) withDisk(p *v1.Pod, name string, modes ...v1.PersistentVolumeAccessMode) *v1.Pod {
	pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	pv.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: "disks", VolumeHandle: name}
	s.index.SetStorage(pv)
	s.index.SetStorage(&v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: p.Namespace, Name: name, Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"},
		},
		Spec: v1.PersistentVolumeClaimSpec{VolumeName: name, AccessModes: modes},
	})
	claim := v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
	p.Spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: claim}}
	return p
}

func TestWhichClaimsTwoNodesShare(t *testing.T) {
	for _, tc := range []struct {
		modes []v1.PersistentVolumeAccessMode
		want  bool
	}{
		{[]v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}, false},
		{[]v1.PersistentVolumeAccessMode{v1.ReadOnlyMany}, true},
		{[]v1.PersistentVolumeAccessMode{v1.ReadWriteOnce, v1.ReadWriteMany}, true},
		{[]v1.PersistentVolumeAccessMode{v1.ReadWriteOnce, v1.ReadOnlyMany}, false},
	} {
		s := diskScene()
		if got := s.index.SharesVolumes(requestOf(s.withDisk(pod("db", "cpu=1"), "data", tc.modes...))); got != tc.want {
			t.Errorf("%v: got %t", tc.modes, got)
		}
	}
}

func TestAPodIsSentToNoPoolThatLacksItsDriver(t *testing.T) {
	s := diskScene("a")
	s.SetNodeIn(1, node("a", "cpu=4"))
	s.SetNodeIn(0, node("bare", "cpu=4"))
	if got, _ := s.Choose(requestOf(s.withDisk(pod("db", "cpu=1"), "data")).In(fit.PoolsBefore(2)), nil); got != "a" {
		t.Errorf("got the node %q", got)
	}
}

func TestAHeldDiskIsNoTie(t *testing.T) {
	s := diskScene("a")
	r := requestOf(s.withDisk(pod("db", "cpu=1"), "data", v1.ReadWriteMany))
	s.index.Hold(r, "a", hold.Everyone, true)
	s.see(on("a", s.withDisk(pod("other", "cpu=1"), "other")))
	if tie, tied := s.VolumeTie(r, fit.Move{}); tied {
		t.Errorf("got %s", tie)
	}
}

// The pod that uses the claim now would have gone by then.
func TestAReplacementWithAnExclusiveClaimMayPreempt(t *testing.T) {
	s := diskScene("a", "b")
	old := withPriority(5, s.withDisk(pod("db", "cpu=1"), "data", v1.ReadWriteOncePod))
	r := requestOf(old.DeepCopy())
	s.see(on("a", old))
	s.see(on("b", withPriority(0, pod("low", "cpu=4"))))
	if !s.Preempts(r) {
		t.Error("it is said not to")
	}
}

func TestRankingTellsPodsWithDisksApart(t *testing.T) {
	s := newPreemptions(diskScene("a", "b"))
	s.place(withPriority(9, s.withDisk(pod("stays", "cpu=1"), "taken")), "a")
	s.place(withPriority(0, pod("least", "cpu=3")), "a")
	s.place(withPriority(1, pod("low", "cpu=4")), "b")
	plain, db := withPriority(5, pod("web", "cpu=1")), withPriority(5, s.withDisk(pod("db", "cpu=1"), "data"))
	if got := s.least(plain) + s.least(db) + s.least(plain); got != "aba" {
		t.Errorf("got the nodes %q", got)
	}
}
