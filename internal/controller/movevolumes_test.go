package controller

import (
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// mountDisk gives a pod a claim for one node, whose volume needs a node label.
func (s *moveScene) mountDisk(pod, disk, key, value string) {
	pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: disk}}
	pv.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: "disks", VolumeHandle: disk}
	pv.Spec.NodeAffinity = &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{
		{MatchExpressions: []v1.NodeSelectorRequirement{{Key: key, Operator: v1.NodeSelectorOpIn, Values: []string{value}}}},
	}}}
	claim := &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: disk, Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"},
	}}
	claim.Spec.VolumeName, claim.Spec.AccessModes = disk, []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}
	s.State.Room.Fit.SetStorage(pv)
	s.State.Room.Fit.SetStorage(claim)
	s.change(pod, func(p *v1.Pod) {
		source := v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: disk}}
		p.Spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: source}}
	})
}

func nodeIn(zone string) *v1.Node {
	node := sandbox.Node("in-"+zone, "cpu=4")
	node.Labels[v1.LabelTopologyZone] = zone
	return node
}

// diskScene has two spilled pods that could surge, and a node in the zone a that can attach so many disks.
func diskScene(t *testing.T, limit int32) *moveScene {
	s := newMoveScene(t, scaleUp)
	s.State.SetNode(nodeIn("a"))
	s.State.Room.Fit.SetStorage(&storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: "in-a"},
		Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{
			{Name: "disks", Allocatable: &storagev1.VolumeNodeResources{Count: &limit}},
		}}})
	s.State.Room.Fit.StorageListed(fit.CSINodes)
	s.spill(web(2, "cpu=1", rolling(2, 1)))
	return s
}

func TestHowAPodWithADiskMoves(t *testing.T) {
	const zone, stays = v1.LabelTopologyZone, "31s stay:Constrained web-0 web-1"
	within := func(key, value string) func(*moveScene) {
		return func(s *moveScene) {
			s.mountDisk("web-0", "disk-0", key, value)
			s.mountDisk("web-1", "disk-1", key, value)
		}
	}
	share := func(s *moveScene) {
		s.mountDisk("web-0", "disk-0", zone, "a")
		s.mountDisk("web-1", "disk-0", zone, "a")
	}
	for name, tc := range map[string]struct {
		limit      int32
		mount      func(*moveScene)
		want, told string
	}{
		"it goes first":           {2, within(zone, "a"), "30s evict first web-0", ""},
		"at the attach limit":     {0, within(zone, "a"), stays, "the attach limit of disks"},
		"a local disk":            {2, within(v1.LabelHostname, "elsewhere"), stays, "the node affinity of the volume"},
		"one by a driver's label": {2, within("topology.topolvm.io/node", "virtual"), stays, "the node affinity of"},
		"shared with a neighbour": {2, share, stays, "another pod there uses it"},
		"the same with no driver": {2, func(s *moveScene) {
			share(s)
			pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "disk-0"}}
			pv.Spec.ISCSI = &v1.ISCSIPersistentVolumeSource{}
			s.State.Room.Fit.SetStorage(pv)
		}, stays, "another pod there uses it"},
		"its replacement could get a node that lacks the driver": {2, func(s *moveScene) {
			within(zone, "a")(s)
			bare := nodeIn("a")
			bare.Name = "bare"
			s.State.SetNode(bare)
		}, stays, "the CSI driver disks (bare lacks it"},
	} {
		t.Run(name, func(t *testing.T) {
			s := diskScene(t, tc.limit)
			tc.mount(s)
			s.expect(70*time.Second, tc.want)
			want(t, "this has the cause: "+s.told, strings.Contains(s.told, tc.told), true)
		})
	}
}

func TestAPodWithAnInlineDiskGoesFirst(t *testing.T) {
	s := diskScene(t, 2)
	for _, name := range []string{"web-0", "web-1"} {
		s.change(name, func(p *v1.Pod) {
			disk := v1.VolumeSource{GCEPersistentDisk: &v1.GCEPersistentDiskVolumeSource{PDName: name}}
			p.Spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: disk}}
		})
	}
	s.expect(time.Minute, "30s evict first web-0")
}

func TestAShadowAsksForItsVolumesZone(t *testing.T) {
	s := diskScene(t, 2)
	zones := map[string]string{"web-0": "b", "web-1": "c"}
	for name, zone := range zones {
		s.mountDisk(name, "disk-"+zone, v1.LabelTopologyZone, zone)
	}
	s.expect(70*time.Second, "1m1s shadow web-0 web-1", "1m2s stay:AwaitsNode web-0 web-1")
	for name, own := range zones {
		shadow := s.pods["shadow-"+name]
		want(t, "the shadow's volumes", len(shadow.Spec.Volumes), 0)
		for _, zone := range []string{"a", "b", "c"} {
			matches, _ := nodeaffinity.GetRequiredNodeAffinity(shadow).Match(nodeIn(zone))
			want(t, shadow.Name+" may go to "+zone, matches, zone == own)
		}
	}
}
