package differential

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/csi-translation-lib/plugins"
	"pgregory.net/rapid"
)

// These generators have few names and low limits, so that pods share disks and nodes run out.

const (
	ebs, inTreeEBS = plugins.AWSEBSDriverName, plugins.AWSEBSInTreePluginName
	otherDriver    = "disks.example.com"
)

var storageNames = []string{"w", "x", "y", "z"}

func drawStorageName(t *rapid.T) string { return oneOf(t, storageNames...) }
func drawDriver(t *rapid.T) string      { return oneOf(t, ebs, ebs, otherDriver) }
func drawHandle(t *rapid.T) string      { return "vol-" + drawStorageName(t) }

func drawZoneLabels(t *rapid.T, rarity int, values ...string) map[string]string {
	labels := map[string]string{}
	for _, key := range []string{v1.LabelTopologyZone, v1.LabelFailureDomainBetaZone, v1.LabelTopologyRegion} {
		if rarely(t, rarity) {
			labels[key] = oneOf(t, values...)
		}
	}
	return labels
}

func drawStorageNode(t *rapid.T, name string) *v1.Node {
	node := drawTopologyNode(t, name)
	for key, value := range drawZoneLabels(t, 2, "1", "1", "2") {
		node.Labels[key] = value
	}
	node.Labels[plugins.AWSEBSTopologyKey] = oneOf(t, "1", "2")
	return node
}

func drawStoragePod(t *rapid.T) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "probe"}}
	pod.Spec.Containers = []v1.Container{{Name: "app"}}
	pod.Spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}}
	for i := range oneOf(t, 1, 1, 2, 3) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: fmt.Sprint(i), VolumeSource: drawSource(t)})
	}
	return pod
}

func drawSource(t *rapid.T) (s v1.VolumeSource) {
	switch oneOf(t, "claim", "claim", "claim", "claim", "claim", "ephemeral", "EBS", "GCE", "RBD", "iSCSI", "CSI") {
	case "claim":
		s.PersistentVolumeClaim = &v1.PersistentVolumeClaimVolumeSource{ClaimName: drawStorageName(t)}
	case "ephemeral":
		s.Ephemeral = &v1.EphemeralVolumeSource{VolumeClaimTemplate: &v1.PersistentVolumeClaimTemplate{}}
		s.Ephemeral.VolumeClaimTemplate.Spec.StorageClassName = new(drawStorageName(t))
	case "EBS":
		s.AWSElasticBlockStore = &v1.AWSElasticBlockStoreVolumeSource{VolumeID: drawHandle(t)}
	case "GCE":
		s.GCEPersistentDisk = &v1.GCEPersistentDiskVolumeSource{PDName: "disk", ReadOnly: rarely(t, 2)}
	case "RBD":
		monitors := oneOf(t, []string{"a"}, []string{"b"}, []string{"a", "b"})
		s.RBD = &v1.RBDVolumeSource{CephMonitors: monitors, RBDImage: "image", ReadOnly: rarely(t, 2)}
	case "iSCSI":
		s.ISCSI = &v1.ISCSIVolumeSource{IQN: "target", ReadOnly: rarely(t, 2)}
	case "CSI":
		s.CSI = &v1.CSIVolumeSource{Driver: ebs}
	}
	return s
}

func drawVolume(t *rapid.T, name string) *v1.PersistentVolume {
	pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	pv.Labels = drawZoneLabels(t, 8, "1", "2", "1__2", "1__")
	pv.Status.Phase = v1.VolumeAvailable
	pv.Spec.StorageClassName = oneOf(t, "", "", drawStorageName(t))
	local := v1.PersistentVolumeSource{Local: &v1.LocalVolumeSource{}}
	csi := v1.PersistentVolumeSource{
		CSI: &v1.CSIPersistentVolumeSource{Driver: drawDriver(t), VolumeHandle: drawHandle(t)},
	}
	inTree := v1.PersistentVolumeSource{
		AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{VolumeID: drawHandle(t)},
	}
	pv.Spec.PersistentVolumeSource = oneOf(t, csi, csi, inTree, local)
	inZone := v1.NodeSelectorRequirement{Key: v1.LabelTopologyZone, Operator: "In", Values: []string{"1"}}
	zonal := []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{inZone}}}
	if terms := oneOf(t, nil, nil, zonal, append(several(t, 1, drawTerm), drawTerm(t))); terms != nil {
		pv.Spec.NodeAffinity = &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: terms}}
	}
	if rarely(t, 2) {
		pv.Spec.ClaimRef = &v1.ObjectReference{Namespace: "a", Name: drawStorageName(t)}
	}
	return pv
}

func drawVolumeClaim(t *rapid.T, name string) *v1.PersistentVolumeClaim {
	pvc := &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name}}
	pvc.Spec.StorageClassName = new(drawStorageName(t))
	pvc.Spec.Resources.Requests = v1.ResourceList{v1.ResourceStorage: resource.MustParse("0")}
	pvc.Spec.AccessModes = oneOf(t, nil, nil, nil, []v1.PersistentVolumeAccessMode{v1.ReadWriteOncePod})
	switch oneOf(t, "bound", "bound", "bound", "bound", "waiting", "waiting", "pinned", "binding") {
	case "bound":
		pvc.Spec.VolumeName, pvc.Annotations = drawStorageName(t), map[string]string{storagehelpers.AnnBindCompleted: "yes"}
	case "pinned":
		pvc.Annotations = map[string]string{storagehelpers.AnnSelectedNode: drawNodeName(t)}
	case "binding":
		pvc.Spec.VolumeName = drawStorageName(t)
	}
	return pvc
}

// ephemeralClaims returns those that the ephemeral volume controller makes for a pod.
func ephemeralClaims(pod *v1.Pod) (claims []*v1.PersistentVolumeClaim) {
	for _, v := range pod.Spec.Volumes {
		if v.Ephemeral != nil {
			pvc := &v1.PersistentVolumeClaim{Spec: v.Ephemeral.VolumeClaimTemplate.Spec}
			pvc.Namespace, pvc.Name = pod.Namespace, pod.Name+"-"+v.Name
			pvc.OwnerReferences = []metav1.OwnerReference{{UID: pod.UID, Controller: new(true)}}
			claims = append(claims, pvc)
		}
	}
	return claims
}

func drawStorageClass(t *rapid.T, name string) *storagev1.StorageClass {
	drawLabel := func(t *rapid.T) v1.TopologySelectorLabelRequirement {
		key, value := oneOf(t, "zone", "size"), fmt.Sprint(oneOf(t, 1, 2))
		return v1.TopologySelectorLabelRequirement{Key: key, Values: []string{value}}
	}
	drawTopology := func(t *rapid.T) v1.TopologySelectorTerm {
		return v1.TopologySelectorTerm{MatchLabelExpressions: several(t, 2, drawLabel)}
	}
	const waits = storagev1.VolumeBindingWaitForFirstConsumer
	return &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Provisioner: oneOf(t, ebs, ebs, otherDriver, inTreeEBS, plugins.VSphereInTreePluginName,
			storagehelpers.NotSupportedProvisioner),
		VolumeBindingMode: new(oneOf(t, waits, waits, waits, storagev1.VolumeBindingImmediate)),
		AllowedTopologies: oneOf(t, nil, several(t, 2, drawTopology)),
	}
}

func drawCSINode(t *rapid.T, name string) *storagev1.CSINode {
	node := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if rarely(t, 2) {
		node.Annotations = map[string]string{v1.MigratedPluginsAnnotationKey: inTreeEBS + "," + plugins.GCEPDInTreePluginName}
	}
	for _, name := range []string{ebs, otherDriver, plugins.GCEPDDriverName} {
		driver := storagev1.CSINodeDriver{Name: name}
		if !rarely(t, 6) {
			driver.Allocatable = &storagev1.VolumeNodeResources{Count: new(oneOf[int32](t, 1, 2, 1, 2, 3, 0, 6))}
		}
		if !rarely(t, 5) {
			node.Spec.Drivers = append(node.Spec.Drivers, driver)
		}
	}
	return node
}

func drawCSIDriver(t *rapid.T) *storagev1.CSIDriver {
	return &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: drawDriver(t)},
		Spec: storagev1.CSIDriverSpec{
			PreventPodSchedulingIfMissing: new(rarely(t, 2)), StorageCapacity: new(rarely(t, 5)),
		},
	}
}

func drawAttachment(t *rapid.T, name string) *storagev1.VolumeAttachment {
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: drawDriver(t), NodeName: drawNodeName(t),
			Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new(drawStorageName(t))},
		},
	}
}
