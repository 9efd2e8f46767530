package explain

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/capacity"
)

const anyAddress = "0.0.0.0"

// hostPorts is what a pod takes on its node for as long as it runs.
type hostPorts []capacity.Port

func hostPortsOf(pod *v1.Pod) (ports hostPorts) {
	take := func(c *v1.Container) {
		for _, p := range c.Ports {
			if p.HostPort > 0 {
				ports = append(ports, capacity.Port{IP: cmp.Or(p.HostIP, anyAddress), Protocol: cmp.Or(p.Protocol, v1.ProtocolTCP), Number: p.HostPort})
			}
		}
	}
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; ptr.Deref(c.RestartPolicy, "") == v1.ContainerRestartPolicyAlways {
			take(c)
		}
	}
	for i := range pod.Spec.Containers {
		take(&pod.Spec.Containers[i])
	}
	return ports
}

// heldBy reports whether a pod holds any of the ports.
func (ports hostPorts) heldBy(p resident) bool {
	return slices.ContainsFunc(ports, func(a capacity.Port) bool {
		return slices.ContainsFunc(p.ports, func(b capacity.Port) bool {
			return a.Number == b.Number && a.Protocol == b.Protocol && (a.IP == b.IP || a.IP == anyAddress || b.IP == anyAddress)
		})
	})
}
