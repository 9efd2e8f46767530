package capacity

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// usage is what one pod takes from its node.
type usage struct {
	Resources
	ports []Port
}

// Port is a port taken on a node. An empty IP means all of its addresses, and an empty Protocol means TCP.
type Port struct {
	IP       string
	Protocol v1.Protocol
	Number   int32
}

const anyAddress = "0.0.0.0"

func (p Port) normal() Port {
	return Port{cmp.Or(p.IP, anyAddress), cmp.Or(p.Protocol, v1.ProtocolTCP), p.Number}
}

func (p Port) clashes(o Port) bool {
	return p.Number == o.Number && p.Protocol == o.Protocol && (p.IP == o.IP || p.IP == anyAddress || o.IP == anyAddress)
}

func usageOf(pod *v1.Pod) usage {
	u := usage{Resources: Requests(pod)}
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; isSidecar(c) {
			u.addPorts(c)
		}
	}
	for i := range pod.Spec.Containers {
		u.addPorts(&pod.Spec.Containers[i])
	}
	return u
}

func (u *usage) addPorts(c *v1.Container) {
	for i := range c.Ports {
		if p := &c.Ports[i]; p.HostPort > 0 {
			u.ports = append(u.ports, Port{p.HostIP, p.Protocol, p.HostPort}.normal())
		}
	}
}

func (u *usage) equal(o *usage) bool {
	return u.Resources.equal(&o.Resources) && slices.Equal(u.ports, o.ports)
}

// tally sums usages. Removing one undoes adding it exactly.
type tally struct {
	fixed [fixedResources]quantity.Total
	other []namedTotal
	// ports has an entry for each pod that uses the port.
	ports []Port
}

type namedTotal struct {
	name  v1.ResourceName
	total quantity.Total
}

// The signs that apply takes.
const (
	adding   int64 = 1
	removing int64 = -1
)

func (t *tally) apply(sign int64, u *usage) {
	for i, value := range u.fixed() {
		t.fixed[i].Add(sign * value)
	}
	for _, a := range u.Other {
		i := slices.IndexFunc(t.other, func(n namedTotal) bool { return n.name == a.Name })
		if i < 0 {
			i, t.other = len(t.other), append(t.other, namedTotal{name: a.Name})
		}
		if t.other[i].total.Add(sign * a.Value); t.other[i].total.Value() == 0 {
			t.other = slices.Delete(t.other, i, i+1)
		}
	}
	for _, p := range u.ports {
		if sign == adding {
			t.ports = append(t.ports, p)
		} else if i := slices.Index(t.ports, p); i >= 0 {
			t.ports = slices.Delete(t.ports, i, i+1)
		}
	}
}

// get returns the sum of a resource. A nil tally is empty.
func (t *tally) get(name v1.ResourceName) int64 {
	if t == nil {
		return 0
	}
	if i := slices.Index(fixedNames[:], name); i >= 0 {
		return t.fixed[i].Value()
	}
	for _, n := range t.other {
		if n.name == name {
			return n.total.Value()
		}
	}
	return 0
}

func (t *tally) empty() bool { return t == nil || t.fixed[podSlots].Value() == 0 }

func (t *tally) clashes(p Port) int {
	n := 0
	if t != nil {
		for _, used := range t.ports {
			if used.clashes(p) {
				n++
			}
		}
	}
	return n
}
