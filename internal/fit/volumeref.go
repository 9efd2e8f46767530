package fit

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/storage/ephemeral"
	translation "k8s.io/csi-translation-lib"
	"k8s.io/csi-translation-lib/plugins"
	"k8s.io/klog/v2"
)

// This file reads what a pod says of its volumes, and finds the disks that those stand for.

// volumeRef is a volume as a pod names it. A pod's spec never changes it, though the disk behind it may.
type volumeRef struct {
	kind refKind
	// What these are depends on kind.
	scope, name string
}

type refKind uint8

const (
	// A namespace and a claim. An ephemeral one must belong to the pod.
	namedClaim refKind = iota
	ephemeralClaim
	// The volume's name and its class, for the ephemeral claim of a pod that does not exist yet.
	futureClaim
	futureDefaultClaim
	// A CSI driver and a handle, for an in-tree disk in the pod's spec.
	inlineDisk
	// A kind of disk and its name. Pods on one node may share it only if all just read it.
	writtenDisk
	readDisk
	// Any other volume that is attached to the node. No filter looks at it.
	otherDisk
)

func (r volumeRef) isClaim() bool  { return r.kind <= futureDefaultClaim }
func (r volumeRef) isFuture() bool { return r.kind == futureClaim || r.kind == futureDefaultClaim }

// volumesOf lists each once. It leaves out those that any node can give to any number of pods.
func volumesOf(pod *v1.Pod) (refs []volumeRef) {
	for i := range pod.Spec.Volumes {
		switch v := &pod.Spec.Volumes[i]; {
		case IsOnAnyNode(v):
		case v.PersistentVolumeClaim != nil:
			refs = append(refs, volumeRef{namedClaim, pod.Namespace, v.PersistentVolumeClaim.ClaimName})
		case v.Ephemeral != nil:
			refs = append(refs, ephemeralRef(pod, v))
		case v.VolumeSource != v1.VolumeSource{}:
			refs = appendInline(refs, v, pod.Namespace)
		}
	}
	slices.SortFunc(refs, func(a, b volumeRef) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.scope, b.scope), cmp.Compare(a.name, b.name))
	})
	return slices.Compact(refs)
}

// IsOnAnyNode reports whether a volume has no bearing on where its pod fits. The scheduler counts no inline CSI volume.
func IsOnAnyNode(v *v1.Volume) bool {
	return v.Projected != nil || v.ConfigMap != nil || v.Secret != nil || v.EmptyDir != nil || v.HostPath != nil ||
		v.DownwardAPI != nil || v.Image != nil || v.NFS != nil || v.CSI != nil
}

func ephemeralRef(pod *v1.Pod, v *v1.Volume) volumeRef {
	switch template := v.Ephemeral.VolumeClaimTemplate; {
	case pod.UID != "" || template == nil || template.Spec.VolumeName != "":
		return volumeRef{ephemeralClaim, pod.Namespace, ephemeral.VolumeClaimName(pod, v)}
	case template.Spec.StorageClassName != nil:
		return volumeRef{futureClaim, v.Name, *template.Spec.StorageClassName}
	}
	return volumeRef{kind: futureDefaultClaim, scope: v.Name}
}

func appendInline(refs []volumeRef, v *v1.Volume, namespace string) []volumeRef {
	use := func(kind, name string, readOnly bool) {
		ref := volumeRef{writtenDisk, kind, name}
		if readOnly {
			ref.kind = readDisk
		}
		refs = append(refs, ref)
	}
	switch {
	case v.GCEPersistentDisk != nil:
		use("GCE", v.GCEPersistentDisk.PDName, v.GCEPersistentDisk.ReadOnly)
	case v.AWSElasticBlockStore != nil:
		use("EBS", v.AWSElasticBlockStore.VolumeID, false)
	case v.ISCSI != nil:
		use("iSCSI", v.ISCSI.IQN, v.ISCSI.ReadOnly)
	case v.RBD != nil:
		for _, monitor := range v.RBD.CephMonitors {
			use("RBD", monitor+" "+v.RBD.RBDPool+"/"+v.RBD.RBDImage, v.RBD.ReadOnly)
		}
	default:
		refs = append(refs, volumeRef{kind: otherDisk})
	}
	plugin, _ := translator.GetInTreePluginNameFromSpec(nil, v) // it fails for any other volume
	if !countedPlugins.Has(plugin) {
		return refs
	}
	translated, err := translator.TranslateInTreeInlineVolumeToCSI(klog.Background(), v, namespace)
	if err != nil { // then no node takes the pod
		return refs
	}
	d := diskOf(translated)
	return append(refs, volumeRef{inlineDisk, d.driver, d.handle})
}

var translator = translation.New()

// countedPlugins are the in-tree ones whose volumes the scheduler counts against a CSI driver.
var countedPlugins = sets.New(
	plugins.AWSEBSInTreePluginName, plugins.GCEPDInTreePluginName, plugins.AzureDiskInTreePluginName,
	plugins.CinderInTreePluginName, plugins.PortworxVolumePluginName,
)

// driverOf returns the CSI driver that a provisioner's volumes count against, or "".
func driverOf(provisioner string) string {
	driver, err := translator.GetCSINameFromInTreeName(provisioner)
	switch {
	case err != nil:
		return provisioner
	case countedPlugins.Has(provisioner):
		return driver
	}
	return ""
}

// disk is a volume as its CSI driver knows it. One that has no handle yet goes by its claim. The zero value counts
// against no limit.
type disk struct{ driver, handle string }

func diskOf(pv *v1.PersistentVolume) disk {
	if csi := pv.Spec.CSI; csi != nil && csi.VolumeHandle != "" {
		return disk{csi.Driver, csi.VolumeHandle}
	}
	return disk{}
}

func (d disk) key() storageKey { return storageKey{disks, d.driver, d.handle} }

// resolved is what stands behind a volumeRef now. Any part may be missing.
type resolved struct {
	claim  *claim
	volume *volume
	// class is looked up only if there is no volume.
	class *storageClass
	disk  disk
}

func (s *storage) resolve(ref volumeRef) (r resolved) {
	switch ref.kind {
	case inlineDisk:
		return resolved{disk: disk{ref.scope, ref.name}}
	case namedClaim, ephemeralClaim:
		r.claim = s.claim(ref.scope, ref.name)
	case futureClaim:
		r.claim = &claim{class: ref.name}
	case futureDefaultClaim:
		r.claim = &claim{class: s.defaultClass()}
	}
	if r.claim == nil {
		return r
	}
	r.volume = s.volume(r.claim.volume)
	if r.volume != nil {
		r.disk = r.volume.disk
		return r
	}
	r.class = s.class(r.claim.class)
	if r.class != nil && r.class.driver != "" {
		r.disk = disk{r.class.driver, "\x00" + ref.scope + "/" + ref.name}
	}
	return r
}

// inTree reports whether the disk is known to its driver only by translation.
func (r *resolved) inTree() bool {
	return r.claim == nil || r.volume != nil && r.volume.inTree != "" ||
		r.class != nil && r.class.driver != r.class.provisioner
}
