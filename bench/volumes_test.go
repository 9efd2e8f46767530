package bench

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	storagehelpers "k8s.io/component-helpers/storage/volume"
)

const (
	diskDriver = "disks.example.com"
	// attachLimit is about that of a cloud's common machines.
	attachLimit  = 25
	volumeProbes = 256
)

func isEven(node int) bool { return node%2 == 0 }

// hasDisk reports whether the i-th pod is one of those that take the even nodes to their limit.
func hasDisk(i, nodes int) bool { return isEven(i%nodes) && i/nodes < attachLimit }

func nameOfDisk(i int) string { return fmt.Sprint("disk-", i) }

func mountDisk(pod *v1.Pod, disk int) {
	claim := v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: nameOfDisk(disk)}}
	pod.Spec.Volumes = append(slices.Clip(pod.Spec.Volumes), v1.Volume{Name: "data", VolumeSource: claim})
}

// disksAtTheLimit returns a CSINode for each node, and a zonal disk for each probe and for each pod that has one.
func disksAtTheLimit(nodes int) (objects []runtime.Object) {
	addDisk := func(i, app, zone int) {
		name := nameOfDisk(i)
		inZone := requirement(v1.LabelTopologyZone, v1.NodeSelectorOpIn, fmt.Sprint("zone-", zone))
		terms := []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{inZone}}}
		pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
		pv.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: diskDriver, VolumeHandle: name}
		pv.Spec.NodeAffinity = &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: terms}}
		objects = append(objects, pv, &v1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: namespaceOfApp(app), Name: name, Annotations: map[string]string{storagehelpers.AnnBindCompleted: "yes"},
			},
			Spec: v1.PersistentVolumeClaimSpec{VolumeName: name},
		})
	}
	for i := range nodes * podsOnEachNode {
		if hasDisk(i, nodes) {
			addDisk(i, i/10, i%nodes%3)
		}
	}
	for i := range volumeProbes {
		addDisk(-1-i, i, i%3)
	}
	limit := &storagev1.VolumeNodeResources{Count: new(int32(attachLimit))}
	for i := range nodes {
		objects = append(objects, &storagev1.CSINode{
			ObjectMeta: metav1.ObjectMeta{Name: nameOfNode(i)},
			Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: diskDriver, Allocatable: limit}}},
		})
	}
	return objects
}
