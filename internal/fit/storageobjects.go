package fit

import (
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
)

// This file reads each kind of storage object.

// volume is a PersistentVolume.
type volume struct {
	storageKey
	offer offer
	// disk is zero unless a CSI driver serves it. inTree is the plugin that such a driver has taken over from, or empty.
	disk   disk
	inTree string
	// nodes is its affinity. On a node where inTree has been migrated, that is migrated instead.
	nodes, migrated *selection
	// zones is nil unless it has zone labels.
	zones *volumeZones
	// opaque is set if those do not tell where it can go. vague is set if they do only for a node of its own cloud.
	opaque, vague bool
}

// offer is a class's volumes that are kept for one claim, or for none.
type offer struct {
	class string
	claim types.NamespacedName
}

func newVolume(pv *v1.PersistentVolume) *volume {
	v := &volume{storageKey: storageKey{kind: PersistentVolumes, name: pv.Name}, zones: zonesOf(pv)}
	v.offer.class = storagehelpers.GetPersistentVolumeClass(pv)
	if ref := pv.Spec.ClaimRef; ref != nil {
		v.offer.claim = types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}
	}
	v.nodes, v.disk = v.affinityOf(pv), diskOf(pv)
	plugin, _ := translator.GetInTreePluginNameFromSpec(pv, nil) // it fails for any other volume
	if countedPlugins.Has(plugin) {
		translated, err := translator.TranslateInTreePVToCSI(klog.Background(), pv)
		if err == nil {
			v.inTree, v.migrated, v.disk = plugin, v.affinityOf(translated), diskOf(translated)
		}
		v.opaque = v.opaque || err != nil
	}
	hasAffinity := v.nodes.required != nil
	v.vague = v.opaque || plugin != "" && hasAffinity || v.zones != nil && !hasAffinity
	return v
}

// affinityOf leaves out one with node fields, which the scheduler ignores in a way of its own.
func (v *volume) affinityOf(pv *v1.PersistentVolume) *selection {
	required := ptr.Deref(pv.Spec.NodeAffinity, v1.VolumeNodeAffinity{}).Required
	hasFields := func(t v1.NodeSelectorTerm) bool { return len(t.MatchFields) > 0 }
	if required != nil && slices.ContainsFunc(required.NodeSelectorTerms, hasFields) {
		required, v.opaque = nil, true
	}
	return new(newSelection("", nil, required))
}

// claim is a PersistentVolumeClaim.
type claim struct {
	storageKey
	class, volume, selectedNode string
	// owner is its controller's UID.
	owner types.UID
	// bound is set once the binding to volume is complete. exclusive is set for ReadWriteOncePod, and
	// shared if pods on several nodes may use it.
	bound, unusable, exclusive, shared bool
}

func newClaim(pvc *v1.PersistentVolumeClaim) *claim {
	modes := pvc.Spec.AccessModes
	c := &claim{
		storageKey:   storageKey{PersistentVolumeClaims, pvc.Namespace, pvc.Name},
		class:        storagehelpers.GetPersistentVolumeClaimClass(pvc),
		volume:       pvc.Spec.VolumeName,
		selectedNode: pvc.Annotations[storagehelpers.AnnSelectedNode],
		bound:        pvc.Spec.VolumeName != "" && metav1.HasAnnotation(pvc.ObjectMeta, storagehelpers.AnnBindCompleted),
		unusable:     pvc.DeletionTimestamp != nil || pvc.Status.Phase == v1.ClaimLost,
		exclusive:    slices.Contains(modes, v1.ReadWriteOncePod),
		shared:       isShared(modes),
	}
	if owner := metav1.GetControllerOfNoCopy(pvc); owner != nil {
		c.owner = owner.UID
	}
	return c
}

type storageClass struct {
	storageKey
	created                     time.Time
	waitsForConsumer, isDefault bool
	// driver is the CSI driver that its volumes count against, or empty. It is not provisioner if that is in-tree.
	provisioner, driver string
	// nodes are those where it provisions.
	nodes selection
}

func newStorageClass(class *storagev1.StorageClass) *storageClass {
	var required *v1.NodeSelector
	if class.Provisioner == "" || class.Provisioner == storagehelpers.NotSupportedProvisioner {
		required = &v1.NodeSelector{}
	} else if len(class.AllowedTopologies) > 0 {
		required = &v1.NodeSelector{NodeSelectorTerms: make([]v1.NodeSelectorTerm, len(class.AllowedTopologies))}
		for i, topology := range class.AllowedTopologies {
			for _, e := range topology.MatchLabelExpressions {
				term := &required.NodeSelectorTerms[i]
				among := v1.NodeSelectorRequirement{Key: e.Key, Operator: v1.NodeSelectorOpIn, Values: e.Values}
				term.MatchExpressions = append(term.MatchExpressions, among)
			}
		}
	}
	return &storageClass{
		storageKey: storageKey{kind: StorageClasses, name: class.Name}, created: class.CreationTimestamp.Time,
		waitsForConsumer: ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer,
		isDefault: class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" ||
			class.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true",
		provisioner: class.Provisioner, driver: driverOf(class.Provisioner), nodes: newSelection("", nil, required),
	}
}

type csiNode struct {
	storageKey
	// limits is by driver, and leaves out those with none.
	limits map[string]int
	// installed names its drivers, the in-tree plugins that are migrated to them, and anyDriver.
	installed []string
}

// anyDriver is installed on each node that has a CSINode.
const anyDriver = ""

func newCSINode(node *storagev1.CSINode) *csiNode {
	n := &csiNode{storageKey: storageKey{kind: CSINodes, name: node.Name}, limits: map[string]int{}}
	n.installed = append(strings.Split(node.Annotations[v1.MigratedPluginsAnnotationKey], ","), anyDriver)
	for _, d := range node.Spec.Drivers {
		n.installed = append(n.installed, d.Name)
		if d.Allocatable != nil && d.Allocatable.Count != nil {
			n.limits[d.Name] = int(*d.Allocatable.Count)
		}
	}
	slices.Sort(n.installed)
	n.installed = slices.Compact(n.installed)
	return n
}

type csiDriver struct {
	storageKey
	// required is set if its pods keep off the nodes that lack it.
	required, reportsCapacity bool
}

func newCSIDriver(d *storagev1.CSIDriver) *csiDriver {
	return &csiDriver{
		storageKey:      storageKey{kind: CSIDrivers, name: d.Name},
		required:        ptr.Deref(d.Spec.PreventPodSchedulingIfMissing, false),
		reportsCapacity: ptr.Deref(d.Spec.StorageCapacity, false),
	}
}

// attachment is a VolumeAttachment. It outlasts its pod until the disk has been detached.
type attachment struct {
	storageKey
	node, driver, volume string
}

func newAttachment(a *storagev1.VolumeAttachment) *attachment {
	return &attachment{
		storageKey: storageKey{kind: VolumeAttachments, name: a.Name},
		node:       a.Spec.NodeName, driver: a.Spec.Attacher, volume: ptr.Deref(a.Spec.Source.PersistentVolumeName, ""),
	}
}

// isShared is false for a claim that many nodes may read, and one may write: a pod seldom says which it does.
func isShared(modes []v1.PersistentVolumeAccessMode) bool {
	return slices.Contains(modes, v1.ReadWriteMany) ||
		slices.Contains(modes, v1.ReadOnlyMany) && !slices.Contains(modes, v1.ReadWriteOnce)
}
