package differential

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"
)

type storageObject interface {
	runtime.Object
	metav1.Object
}

func (h *topology) putStorage(object storageObject) {
	h.storage[fmt.Sprintf("%T %s", object, object.GetName())] = object
	h.index.Fit.SetStorage(object)
}

func storageNamed[T storageObject](h *topology, name string) (object T) {
	object, _ = h.storage[fmt.Sprintf("%T %s", object, name)].(T)
	return object
}

// isUncertain reports whether the engine may say Unknown for a volume.
func (h *topology) isUncertain(v v1.Volume) bool {
	pvc := &v1.PersistentVolumeClaim{}
	switch {
	case v.Ephemeral != nil:
		pvc.Spec = v.Ephemeral.VolumeClaimTemplate.Spec
	case v.PersistentVolumeClaim != nil:
		pvc = storageNamed[*v1.PersistentVolumeClaim](h, v.PersistentVolumeClaim.ClaimName)
	default:
		return false
	}
	if pvc == nil {
		return true
	}
	if pvc.Spec.VolumeName != "" {
		pv := storageNamed[*v1.PersistentVolume](h, pvc.Spec.VolumeName)
		return pv == nil || len(pvc.Annotations) == 0 || strings.Contains(pv.Spec.NodeAffinity.String(), "metadata.name")
	}

	class := storageNamed[*storagev1.StorageClass](h, *pvc.Spec.StorageClassName)
	if class == nil || *class.VolumeBindingMode != storagev1.VolumeBindingWaitForFirstConsumer {
		return true
	}
	mayServe := func(name string) bool {
		pv := storageNamed[*v1.PersistentVolume](h, name)
		return pv != nil && pv.Spec.StorageClassName == class.Name &&
			(pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.Name == pvc.Name)
	}
	driver := storageNamed[*storagev1.CSIDriver](h, class.Provisioner)
	return driver != nil && *driver.Spec.StorageCapacity ||
		len(pvc.Annotations) == 0 && slices.ContainsFunc(storageNames, mayServe)
}

// isOnePods reports whether a volume's claim is one that a plan does not follow once it has placed the pod.
func (h *topology) isOnePods(v v1.Volume) bool {
	if v.PersistentVolumeClaim == nil {
		return v.Ephemeral != nil
	}
	return storageNamed[*v1.PersistentVolumeClaim](h, v.PersistentVolumeClaim.ClaimName).Spec.AccessModes != nil
}

func TestVolumesAgreeWithTheSchedulersFilters(t *testing.T) {
	kinds := []string{
		"the node affinity of", "the zone of", "provisioned", "attach limit", "CSI driver", "ReadWriteOncePod", "use of its",
	}
	play(t, kinds, func(t *rapid.T, h *topology) map[string]func(*rapid.T) {
		h.drawNode, h.drawPod = drawStorageNode, drawStoragePod
		for i := range 4 {
			name := fmt.Sprint("node-", i)
			h.putNode(t, name)
			h.putStorage(drawCSINode(t, name))
		}
		for _, name := range storageNames {
			h.putStorage(drawVolume(t, name))
			h.putStorage(drawVolumeClaim(t, name))
			h.putStorage(drawStorageClass(t, name))
		}
		h.putStorage(drawCSIDriver(t))
		return map[string]func(*rapid.T){
			"set a volume":    func(t *rapid.T) { h.putStorage(drawVolume(t, drawStorageName(t))) },
			"set a claim":     func(t *rapid.T) { h.putStorage(drawVolumeClaim(t, drawStorageName(t))) },
			"set a class":     func(t *rapid.T) { h.putStorage(drawStorageClass(t, drawStorageName(t))) },
			"set a CSINode":   func(t *rapid.T) { h.putStorage(drawCSINode(t, drawNodeName(t))) },
			"set a driver":    func(t *rapid.T) { h.putStorage(drawCSIDriver(t)) },
			"attach a volume": func(t *rapid.T) { h.putStorage(drawAttachment(t, drawStorageName(t))) },
			"delete storage": func(t *rapid.T) {
				key := oneOf(t, slices.Sorted(maps.Keys(h.storage))...)
				h.index.Fit.DeleteStorage(h.storage[key])
				delete(h.storage, key)
			},
		}
	})
}
