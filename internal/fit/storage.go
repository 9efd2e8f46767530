package fit

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
)

// storage is what the index keeps of PersistentVolumes, their claims and StorageClasses.
type storage struct {
	volumes map[string]Volume
	claims  map[types.NamespacedName]VolumeClaim
	classes map[string]storageClass
	// hasVolumes is set once volumes have been fed, even none. offered counts them by whom they are open to.
	hasVolumes bool
	offered    map[offer]int
}

// offer is a class's volumes that are kept for one claim, or for none.
type offer struct {
	class string
	claim types.NamespacedName
}

func newStorage() storage {
	return storage{
		volumes: map[string]Volume{},
		claims:  map[types.NamespacedName]VolumeClaim{},
		classes: map[string]storageClass{},
		offered: map[offer]int{},
	}
}

// Volume is what an Index needs to know of a PersistentVolume.
type Volume struct {
	name  string
	offer offer
	nodes selection
	// counted is set if it may count against a node's attach limit. opaque is set if nodes does not tell where it can go.
	counted, opaque bool
}

var zoneLabels = [...]string{
	v1.LabelTopologyZone, v1.LabelTopologyRegion, v1.LabelFailureDomainBetaZone, v1.LabelFailureDomainBetaRegion,
}

// NewVolume reads a PersistentVolume.
func NewVolume(pv *v1.PersistentVolume) Volume {
	s := &pv.Spec
	v := Volume{name: pv.Name, offer: offer{class: storagehelpers.GetPersistentVolumeClass(pv)}}
	v.counted = s.NFS == nil && s.Local == nil && s.HostPath == nil
	if s.ClaimRef != nil {
		v.offer.claim = types.NamespacedName{Namespace: s.ClaimRef.Namespace, Name: s.ClaimRef.Name}
	}
	var required *v1.NodeSelector
	if s.NodeAffinity != nil {
		required = s.NodeAffinity.Required
	}
	// The scheduler rewrites these kinds' affinity in the terms of their CSI driver, and ignores node fields.
	migrated := s.AWSElasticBlockStore != nil || s.GCEPersistentDisk != nil || s.AzureDisk != nil ||
		s.Cinder != nil || s.VsphereVolume != nil
	hasFields := func(t v1.NodeSelectorTerm) bool { return len(t.MatchFields) > 0 }
	if required != nil && (migrated || slices.ContainsFunc(required.NodeSelectorTerms, hasFields)) {
		required, v.opaque = nil, true
	}
	for _, key := range zoneLabels {
		if metav1.HasLabel(pv.ObjectMeta, key) { // a filter of their own checks these
			v.counted, v.opaque = true, v.opaque || required == nil
		}
	}
	v.nodes = newSelection("", nil, required)
	return v
}

// SetVolume adds or updates a volume. A pod's verdict is Unknown unless the index has its claims, and their volumes
// and classes.
func (x *Index) SetVolume(v Volume) {
	x.changeStorage(func(s *storage) { s.setVolume(v) })
}

// DeleteVolume removes a volume.
func (x *Index) DeleteVolume(name string) {
	x.changeStorage(func(s *storage) { s.deleteVolume(name) })
}

// ReplaceVolumes makes these the only volumes.
func (x *Index) ReplaceVolumes(volumes []Volume) {
	fresh := newStorage()
	for _, v := range volumes {
		fresh.setVolume(v)
	}
	x.changeStorage(func(s *storage) { s.volumes, s.offered, s.hasVolumes = fresh.volumes, fresh.offered, true })
}

func (s *storage) setVolume(v Volume) {
	s.deleteVolume(v.name)
	s.volumes[v.name], s.hasVolumes = v, true
	s.offered[v.offer]++
}

func (s *storage) deleteVolume(name string) {
	if v, ok := s.volumes[name]; ok {
		delete(s.volumes, name)
		s.offered[v.offer]--
		if s.offered[v.offer] == 0 {
			delete(s.offered, v.offer)
		}
	}
}

// VolumeClaim is what an Index needs to know of a PersistentVolumeClaim.
type VolumeClaim struct {
	key                         types.NamespacedName
	class, volume, selectedNode string
	// owner is its controller's UID.
	owner types.UID
	// bound is set once the binding to volume is complete. exclusive is set for ReadWriteOncePod, and
	// shared if pods on several nodes may use it.
	bound, unusable, exclusive, shared bool
}

// NewVolumeClaim reads a PersistentVolumeClaim.
func NewVolumeClaim(pvc *v1.PersistentVolumeClaim) VolumeClaim {
	modes := pvc.Spec.AccessModes
	c := VolumeClaim{
		key:          types.NamespacedName{Namespace: pvc.Namespace, Name: pvc.Name},
		class:        storagehelpers.GetPersistentVolumeClaimClass(pvc),
		volume:       pvc.Spec.VolumeName,
		selectedNode: pvc.Annotations[storagehelpers.AnnSelectedNode],
		bound:        pvc.Spec.VolumeName != "" && metav1.HasAnnotation(pvc.ObjectMeta, storagehelpers.AnnBindCompleted),
		unusable:     pvc.DeletionTimestamp != nil || pvc.Status.Phase == v1.ClaimLost,
		exclusive:    slices.Contains(modes, v1.ReadWriteOncePod),
		shared:       slices.Contains(modes, v1.ReadWriteMany) || slices.Contains(modes, v1.ReadOnlyMany),
	}
	if owner := metav1.GetControllerOfNoCopy(pvc); owner != nil {
		c.owner = owner.UID
	}
	return c
}

// SetVolumeClaim adds or updates a volume claim.
func (x *Index) SetVolumeClaim(c VolumeClaim) {
	x.changeStorage(func(s *storage) { s.claims[c.key] = c })
}

// DeleteVolumeClaim removes a volume claim.
func (x *Index) DeleteVolumeClaim(key types.NamespacedName) {
	x.changeStorage(func(s *storage) { delete(s.claims, key) })
}

// ReplaceVolumeClaims makes these the only volume claims.
func (x *Index) ReplaceVolumeClaims(claims []VolumeClaim) {
	fresh := make(map[types.NamespacedName]VolumeClaim, len(claims))
	for _, c := range claims {
		fresh[c.key] = c
	}
	x.changeStorage(func(s *storage) { s.claims = fresh })
}

type storageClass struct {
	waitsForConsumer bool
	// nodes are those where it provisions.
	nodes selection
}

func newStorageClass(class *storagev1.StorageClass) storageClass {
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
	waits := ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
	return storageClass{waits, newSelection("", nil, required)}
}

// SetStorageClass adds or updates a class.
func (x *Index) SetStorageClass(class *storagev1.StorageClass) {
	x.changeStorage(func(s *storage) { s.classes[class.Name] = newStorageClass(class) })
}

// DeleteStorageClass removes a class.
func (x *Index) DeleteStorageClass(class *storagev1.StorageClass) {
	x.changeStorage(func(s *storage) { delete(s.classes, class.Name) })
}

// ReplaceStorageClasses makes these the only classes.
func (x *Index) ReplaceStorageClasses(classes []*storagev1.StorageClass) {
	x.changeStorage(func(s *storage) {
		clear(s.classes)
		for _, class := range classes {
			s.classes[class.Name] = newStorageClass(class)
		}
	})
}

func (x *Index) changeStorage(change func(*storage)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	change(&x.storage)
	x.generation++
}
