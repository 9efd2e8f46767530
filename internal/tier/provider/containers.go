package provider

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// This file finds the features of containers.

// SlimContainer drops the bulky parts of a container that no feature is found in. Every variable and mount keeps its
// place, since a blocker names it by that.
func SlimContainer(c v1.Container) v1.Container {
	c.EnvFrom, c.Env, c.VolumeMounts = nil, slices.Clone(c.Env), slices.Clone(c.VolumeMounts)
	for i, e := range c.Env {
		c.Env[i] = v1.EnvVar{ValueFrom: e.ValueFrom}
	}
	for i, m := range c.VolumeMounts {
		c.VolumeMounts[i] = v1.VolumeMount{
			BindMountOptions: m.BindMountOptions, SubPath: m.SubPath, SubPathExpr: m.SubPathExpr,
		}
	}
	return c
}

func container(find func(*v1.Container) string) finder {
	return func(s *Subject) string {
		return cmp.Or(
			firstOf("spec.containers", s.Pod.Spec.Containers, find),
			firstOf("spec.initContainers", s.Pod.Spec.InitContainers, find))
	}
}

func initContainer(find func(*v1.Container) string) finder {
	return func(s *Subject) string { return firstOf("spec.initContainers", s.Pod.Spec.InitContainers, find) }
}

func variable(path string, uses func(*v1.EnvVarSource) bool) func(*v1.Container) string {
	find := has("valueFrom."+path, func(e *v1.EnvVar) bool { return e.ValueFrom != nil && uses(e.ValueFrom) })
	return func(c *v1.Container) string { return firstOf("env", c.Env, find) }
}

func probe(path string, uses func(*v1.Probe) bool) func(*v1.Container) string {
	return func(c *v1.Container) string {
		for i, p := range [...]*v1.Probe{c.ReadinessProbe, c.LivenessProbe, c.StartupProbe} {
			if p != nil && uses(p) {
				return [...]string{"readinessProbe", "livenessProbe", "startupProbe"}[i] + path
			}
		}
		return ""
	}
}

func refersToStatus(s *v1.EnvVarSource) bool {
	return s.FieldRef != nil && strings.HasPrefix(s.FieldRef.FieldPath, "status.")
}

func refersToResource(s *v1.EnvVarSource) bool { return s.ResourceFieldRef != nil }
func refersToFileKey(s *v1.EnvVarSource) bool  { return s.FileKeyRef != nil }

var (
	resourceVariable = container(variable("resourceFieldRef", refersToResource))
	ownContext       = container(has("securityContext", func(c *v1.Container) bool { return isSet(c.SecurityContext) }))
)

func anyResourceFieldRef(s *Subject) string {
	return cmp.Or(resourceVariable(s), firstOf("spec.volumes", s.Pod.Spec.Volumes, resourceFile))
}

func anySecurityContext(s *Subject) string {
	if isSet(s.Pod.Spec.SecurityContext) {
		return "spec.securityContext"
	}
	return ownContext(s)
}

// isSet passes over an empty one, which the API server gives every pod.
func isSet[T v1.PodSecurityContext | v1.SecurityContext](context *T) bool {
	return context != nil && !equality.Semantic.DeepEqual(context, new(T))
}

// needsHostOrCredentials reports whether a probe has what a server routes or admits a request by.
func needsHostOrCredentials(p *v1.Probe) bool {
	routesOrAdmits := func(h v1.HTTPHeader) bool {
		return strings.EqualFold(h.Name, "Host") || strings.EqualFold(h.Name, "Authorization")
	}
	return p.HTTPGet != nil && (p.HTTPGet.Host != "" || slices.ContainsFunc(p.HTTPGet.HTTPHeaders, routesOrAdmits))
}

func hasHeaders(p *v1.Probe) bool { return p.HTTPGet != nil && len(p.HTTPGet.HTTPHeaders) > 0 }

func subPath(c *v1.Container) string {
	return firstOf("volumeMounts", c.VolumeMounts, func(m *v1.VolumeMount) string {
		switch {
		case m.SubPath != "":
			return "subPath"
		case m.SubPathExpr != "":
			return "subPathExpr"
		}
		return ""
	})
}

func hasResources(r *v1.ResourceRequirements) bool { return len(r.Requests)+len(r.Limits) > 0 }
func hasPorts(c *v1.Container) bool                { return len(c.Ports) > 0 }
func hasOwnResources(c *v1.Container) bool         { return hasResources(&c.Resources) }
func hasArgsOnly(c *v1.Container) bool             { return len(c.Args) > 0 && len(c.Command) == 0 }
func hasWorkingDir(c *v1.Container) bool           { return c.WorkingDir != "" }
func hasStartupProbe(c *v1.Container) bool         { return c.StartupProbe != nil }
func hasPeriodicProbe(c *v1.Container) bool        { return c.LivenessProbe != nil || c.ReadinessProbe != nil }

func hasHostPort(c *v1.Container) bool {
	return slices.ContainsFunc(c.Ports, func(p v1.ContainerPort) bool { return p.HostPort > 0 })
}

func hasHook(c *v1.Container) bool {
	return c.Lifecycle != nil && (c.Lifecycle.PostStart != nil || c.Lifecycle.PreStop != nil)
}

func isSidecar(c *v1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == v1.ContainerRestartPolicyAlways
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

func lacksRequests(s *Subject) string {
	sized := func(c v1.Container) bool {
		return !c.Resources.Requests.Cpu().IsZero() && !c.Resources.Requests.Memory().IsZero()
	}
	if slices.ContainsFunc(s.Pod.Spec.Containers, sized) {
		return ""
	}
	return "spec.containers, of which none has requests for CPU and memory"
}

// limitAboveTotal finds a limit that is above the sum of all containers' requests, as the ACI provider hands both over.
// It rounds requests down to a step, though not to nothing, and the limit of memory too, but not that of CPU.
func limitAboveTotal(s *Subject) string {
	containers := s.Pod.Spec.Containers
	for _, r := range [...]struct {
		name                    v1.ResourceName
		absent, step, limitStep int64
	}{{v1.ResourceCPU, aciCPU, 10, 1}, {v1.ResourceMemory, aciMemory, gigabyte / 10, gigabyte / 10}} {
		var total int64
		for i := range containers {
			request := r.absent
			if q, ok := containers[i].Resources.Requests[r.name]; ok {
				request = max(quantity.Amount(r.name, q)/r.step, 1) * r.step
			}
			total = quantity.Add(total, request)
		}
		for i := range containers {
			limit := quantity.Amount(r.name, containers[i].Resources.Limits[r.name])
			if limit/r.limitStep*r.limitStep > total {
				return fmt.Sprintf("spec.containers[%d].resources.limits.%s, which is above the pod's total request", i, r.name)
			}
		}
	}
	return ""
}
