package provider

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// This file finds the features of volumes.

func volume(find func(*v1.Volume) string) finder {
	own := func(v *v1.Volume) string {
		if isToken(v) {
			return ""
		}
		return find(v)
	}
	return func(s *Subject) string { return firstOf("spec.volumes", s.Pod.Spec.Volumes, own) }
}

func volumeOfKind(f Feature) finder {
	return func(s *Subject) string {
		for i := range s.Pod.Spec.Volumes {
			kind, path := kindOf(&s.Pod.Spec.Volumes[i])
			if kind == f {
				return fmt.Sprintf("spec.volumes[%d]%s", i, path)
			}
		}
		return ""
	}
}

// TokenPrefix starts the name of the volume that the API server adds to nearly every pod.
const TokenPrefix = "kube-api-access-"

func isToken(v *v1.Volume) bool {
	return v.Projected != nil && strings.HasPrefix(v.Name, TokenPrefix)
}

// kindOf returns no feature for the kinds that every provider has.
func kindOf(v *v1.Volume) (_ Feature, path string) {
	switch {
	case v.Secret != nil, v.ConfigMap != nil, v.EmptyDir != nil:
		return "", ""
	case isToken(v):
		return serviceAccountToken, ", the service account's token"
	case v.Projected != nil:
		return projected, ".projected"
	case v.PersistentVolumeClaim != nil:
		return persistentVolumeClaims, ".persistentVolumeClaim"
	case v.Ephemeral != nil:
		return persistentVolumeClaims, ".ephemeral"
	case v.HostPath != nil:
		return hostPath, ".hostPath"
	case v.DownwardAPI != nil:
		return downwardAPI, ".downwardAPI"
	case v.AzureFile != nil, v.CSI != nil && v.CSI.Driver == "file.csi.azure.com":
		return azureFiles, ""
	case v.CSI != nil:
		return csi, ".csi"
	case v.VolumeSource == v1.VolumeSource{}: // defaults to emptyDir
		return "", ""
	}
	return otherVolumes, ""
}

func chosenItems(v *v1.Volume) string {
	switch {
	case v.Secret != nil && len(v.Secret.Items) > 0:
		return "secret.items"
	case v.ConfigMap != nil && len(v.ConfigMap.Items) > 0:
		return "configMap.items"
	}
	return ""
}

// ownMode finds a mode that lets files be run. One that only narrows who may read them stops no pod when it is lost.
func ownMode(v *v1.Volume) string {
	switch {
	case v.Secret != nil && ptr.Deref(v.Secret.DefaultMode, 0)&0o111 != 0:
		return "secret.defaultMode"
	case v.ConfigMap != nil && ptr.Deref(v.ConfigMap.DefaultMode, 0)&0o111 != 0:
		return "configMap.defaultMode"
	}
	return ""
}

func projection(v *v1.Volume, uses func(v1.VolumeProjection) bool) string {
	if v.Projected != nil {
		i := slices.IndexFunc(v.Projected.Sources, uses)
		if i >= 0 {
			return fmt.Sprintf("projected.sources[%d]", i)
		}
	}
	return ""
}

func otherProjection(v *v1.Volume) string {
	return projection(v, func(p v1.VolumeProjection) bool {
		return p.ServiceAccountToken == nil && p.ConfigMap == nil && p.DownwardAPI == nil
	})
}

func resourceFile(v *v1.Volume) string {
	refers := func(f v1.DownwardAPIVolumeFile) bool { return f.ResourceFieldRef != nil }
	own := ""
	if v.DownwardAPI != nil && slices.ContainsFunc(v.DownwardAPI.Items, refers) {
		own = "downwardAPI.items.resourceFieldRef"
	}
	return cmp.Or(own, projection(v, func(p v1.VolumeProjection) bool {
		return p.DownwardAPI != nil && slices.ContainsFunc(p.DownwardAPI.Items, refers)
	}))
}

func ownVolumes(spec *v1.PodSpec) int {
	n := 0
	for i := range spec.Volumes {
		if !isToken(&spec.Volumes[i]) {
			n++
		}
	}
	return n
}
