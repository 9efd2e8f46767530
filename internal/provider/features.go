package provider

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Feature is something that a pod uses and a provider may lack. The values are what settings call them.
type Feature string

// NetworkPolicy is used by a pod that one selects. Without it the pod still runs, but is no longer isolated.
const NetworkPolicy Feature = "networkPolicy"

const (
	argsWithoutCommand     Feature = "argsWithoutCommand"
	azureFiles             Feature = "azureFiles"
	csi                    Feature = "csi"
	downwardAPI            Feature = "downwardAPI"
	hostAliases            Feature = "hostAliases"
	hostIPC                Feature = "hostIPC"
	hostNetwork            Feature = "hostNetwork"
	hostPID                Feature = "hostPID"
	hostPath               Feature = "hostPath"
	hostPorts              Feature = "hostPorts"
	initContainerPorts     Feature = "initContainerPorts"
	initContainerProbes    Feature = "initContainerProbes"
	initContainerResources Feature = "initContainerResources"
	lifecycleHooks         Feature = "lifecycleHooks"
	namespaceNotOffloaded  Feature = "namespaceNotOffloaded"
	netAdmin               Feature = "netAdmin"
	otherVolumes           Feature = "otherVolumes"
	persistentVolumeClaims Feature = "persistentVolumeClaims"
	privileged             Feature = "privileged"
	projected              Feature = "projected"
	startupProbes          Feature = "startupProbes"
	unboundVolumeClaims    Feature = "unboundVolumeClaims"
	windows                Feature = "windows"

	// No provider lacks these two.
	basicVolume Feature = "basicVolume"
	tokenVolume Feature = "tokenVolume"
)

// finder returns the field by which a pod uses a feature, or "".
type finder func(*Subject) string

var finders = map[Feature]finder{
	azureFiles:             volume(azureFiles, ""),
	csi:                    volume(csi, ".csi"),
	downwardAPI:            volume(downwardAPI, ".downwardAPI"),
	hostPath:               volume(hostPath, ".hostPath"),
	otherVolumes:           volume(otherVolumes, ""),
	persistentVolumeClaims: volume(persistentVolumeClaims, ".persistentVolumeClaim"),
	projected:              volume(projected, ".projected"),

	hostAliases: field("spec.hostAliases", func(s *v1.PodSpec) bool { return len(s.HostAliases) > 0 }),
	hostIPC:     field("spec.hostIPC", func(s *v1.PodSpec) bool { return s.HostIPC }),
	hostNetwork: field("spec.hostNetwork", func(s *v1.PodSpec) bool { return s.HostNetwork }),
	hostPID:     field("spec.hostPID", func(s *v1.PodSpec) bool { return s.HostPID }),
	windows: field("spec.os or spec.nodeSelector", func(s *v1.PodSpec) bool {
		return s.OS != nil && s.OS.Name == v1.Windows || s.NodeSelector[v1.LabelOSStable] == string(v1.Windows)
	}),

	argsWithoutCommand: container("args", func(c *v1.Container) bool { return len(c.Args) > 0 && len(c.Command) == 0 }),
	lifecycleHooks: container("lifecycle", func(c *v1.Container) bool {
		return c.Lifecycle != nil && (c.Lifecycle.PostStart != nil || c.Lifecycle.PreStop != nil)
	}),
	startupProbes: container("startupProbe", func(c *v1.Container) bool { return c.StartupProbe != nil }),
	hostPorts: container("ports.hostPort", func(c *v1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(p v1.ContainerPort) bool { return p.HostPort > 0 })
	}),
	privileged: container("securityContext.privileged", isPrivileged),
	netAdmin:   container("securityContext", hasNetAdmin),

	initContainerPorts: initContainer("ports", func(c *v1.Container) bool { return len(c.Ports) > 0 }),
	initContainerResources: initContainer("resources", func(c *v1.Container) bool {
		return len(c.Resources.Requests)+len(c.Resources.Limits) > 0
	}),
	initContainerProbes: initContainer("livenessProbe or readinessProbe", func(c *v1.Container) bool {
		return c.LivenessProbe != nil || c.ReadinessProbe != nil
	}),

	NetworkPolicy:         selectingPolicy,
	namespaceNotOffloaded: notOffloaded,
	unboundVolumeClaims:   unboundClaim,
}

// Features lists the names that a target may allow or deny.
func Features() []string {
	var list []string
	for f := range maps.Keys(finders) {
		list = append(list, string(f))
	}
	slices.Sort(list)
	return list
}

// In returns the field by which the pod uses the feature, or "" if it does not.
func (f Feature) In(s *Subject) string { return finders[f](s) }

func field(path string, uses func(*v1.PodSpec) bool) finder {
	return func(s *Subject) string {
		if uses(&s.Pod.Spec) {
			return path
		}
		return ""
	}
}

func container(path string, uses func(*v1.Container) bool) finder {
	return func(s *Subject) string {
		if found := firstOf("containers", s.Pod.Spec.Containers, path, uses); found != "" {
			return found
		}
		return firstOf("initContainers", s.Pod.Spec.InitContainers, path, uses)
	}
}

func initContainer(path string, uses func(*v1.Container) bool) finder {
	return func(s *Subject) string { return firstOf("initContainers", s.Pod.Spec.InitContainers, path, uses) }
}

func firstOf(list string, containers []v1.Container, path string, uses func(*v1.Container) bool) string {
	for i := range containers {
		if uses(&containers[i]) {
			return fmt.Sprintf("spec.%s[%d].%s", list, i, path)
		}
	}
	return ""
}

func volume(f Feature, path string) finder {
	return func(s *Subject) string {
		for i := range s.Pod.Spec.Volumes {
			if v := &s.Pod.Spec.Volumes[i]; volumeFeature(v) == f {
				if v.Ephemeral != nil {
					return fmt.Sprintf("spec.volumes[%d].ephemeral", i)
				}
				return fmt.Sprintf("spec.volumes[%d]%s", i, path)
			}
		}
		return ""
	}
}

func volumeFeature(v *v1.Volume) Feature {
	switch {
	case v.Secret != nil, v.ConfigMap != nil, v.EmptyDir != nil:
		return basicVolume
	case v.Projected != nil && strings.HasPrefix(v.Name, "kube-api-access-"): // the API server adds it to nearly every pod
		return tokenVolume
	case v.Projected != nil:
		return projected
	case v.PersistentVolumeClaim != nil, v.Ephemeral != nil:
		return persistentVolumeClaims
	case v.HostPath != nil:
		return hostPath
	case v.DownwardAPI != nil:
		return downwardAPI
	case v.AzureFile != nil, v.CSI != nil && v.CSI.Driver == "file.csi.azure.com":
		return azureFiles
	case v.CSI != nil:
		return csi
	case v.VolumeSource == v1.VolumeSource{}: // defaults to emptyDir
		return basicVolume
	}
	return otherVolumes
}

func isPrivileged(c *v1.Container) bool {
	return c.SecurityContext != nil && c.SecurityContext.Privileged != nil && *c.SecurityContext.Privileged
}

func hasNetAdmin(c *v1.Container) bool {
	if c.SecurityContext == nil || c.SecurityContext.Capabilities == nil {
		return isPrivileged(c)
	}
	return isPrivileged(c) || slices.ContainsFunc(c.SecurityContext.Capabilities.Add, func(name v1.Capability) bool {
		upper := strings.TrimPrefix(strings.ToUpper(string(name)), "CAP_")
		return upper == "NET_ADMIN" || upper == "ALL"
	})
}

func selectingPolicy(s *Subject) string {
	for _, policy := range s.Policies {
		// A selector that cannot be read is taken to select the pod: isolation must not be lost by mistake.
		selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
		if err != nil || selector.Matches(labels.Set(s.Pod.Labels)) {
			return fmt.Sprintf("metadata.labels, which the NetworkPolicy %q selects", policy.Name)
		}
	}
	return ""
}

// unboundClaim matters because the scheduler pins such a claim to the node that it picks. If nothing provisions there,
// the pod can never start, on any node. No object says what a virtual node provisions, so every preset denies it.
func unboundClaim(s *Subject) string {
	if s.UnboundClaim == "" {
		return ""
	}
	return fmt.Sprintf("a pod whose claim %q is not bound to a volume with known nodes", s.UnboundClaim)
}

// offloadedLabel is set by Liqo on a namespace whose pods may run on its virtual nodes.
const offloadedLabel = "liqo.io/scheduling-enabled"

func notOffloaded(s *Subject) string {
	if s.Namespace != nil && s.Namespace.Labels[offloadedLabel] == "true" {
		return ""
	}
	return "metadata.namespace, which lacks the label " + offloadedLabel + "=true"
}
