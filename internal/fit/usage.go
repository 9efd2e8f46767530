package fit

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// Usage is what one pod takes from its node.
type Usage struct {
	Resources
	ports   []Port
	volumes []volumeRef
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

// onSomeAddress stands for the port on whichever address. No other address is empty once it is normal.
func (p Port) onSomeAddress() Port { return Port{"", p.Protocol, p.Number} }

func usageOf(pod *v1.Pod) Usage { return usageWith(Requests(pod), pod) }

func usageWith(requests Resources, pod *v1.Pod) Usage {
	u := Usage{Resources: requests, volumes: volumesOf(pod)}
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

func (u *Usage) addPorts(c *v1.Container) {
	for i := range c.Ports {
		if p := &c.Ports[i]; p.HostPort > 0 {
			u.ports = append(u.ports, Port{p.HostIP, p.Protocol, p.HostPort}.normal())
		}
	}
}

// Equal reports whether two pods take the same.
func (u *Usage) Equal(o *Usage) bool {
	return u.equal(&o.Resources) && slices.Equal(u.ports, o.ports) && slices.Equal(u.volumes, o.volumes)
}

// Tally sums usages. Removing one undoes adding it exactly.
type Tally struct {
	fixed [fixedResources]quantity.Total
	// The maps are made when first needed, and hold no zeros. ports counts each use under onSomeAddress too.
	other   map[v1.ResourceName]quantity.Total
	ports   map[Port]int64
	volumes map[volumeRef]int64
}

// The signs that apply takes.
const (
	adding   int64 = 1
	removing int64 = -1
)

func (t *Tally) apply(sign int64, u *Usage) {
	for i, value := range u.fixed() {
		t.fixed[i].Add(sign * value)
	}
	if t.other == nil && len(u.Other) > 0 {
		t.other = map[v1.ResourceName]quantity.Total{}
	}
	for _, a := range u.Other {
		total := t.other[a.Name]
		total.Add(sign * a.Value)
		t.other[a.Name] = total
		if total.Value() == 0 {
			delete(t.other, a.Name)
		}
	}
	for _, p := range u.ports {
		t.ports = countIn(countIn(t.ports, p, sign), p.onSomeAddress(), sign)
	}
	for _, ref := range u.volumes {
		t.volumes = countIn(t.volumes, ref, sign)
	}
}

// countIn updates a map that holds no zero, and may be nil.
func countIn[K comparable](counts map[K]int64, key K, sign int64) map[K]int64 {
	if counts == nil {
		counts = map[K]int64{}
	}
	counts[key] += sign
	if counts[key] == 0 {
		delete(counts, key)
	}
	return counts
}

// Add adds one pod.
func (t *Tally) Add(u *Usage) { t.apply(adding, u) }

// Pods counts the pods. It takes nil for none.
func (t *Tally) Pods() int64 {
	if t == nil {
		return 0
	}
	return t.fixed[podSlots].Value()
}

func (t *Tally) get(name v1.ResourceName) int64 {
	if t == nil {
		return 0
	}
	if i := slices.Index(fixedNames[:], name); i >= 0 {
		return t.fixed[i].Value()
	}
	return t.other[name].Value()
}

// of returns the amount for a column. It is faster than get, which compares names.
func (t *Tally) of(c *column) int64 {
	switch {
	case t == nil:
		return 0
	case c.position < fixedResources:
		return t.fixed[c.position].Value()
	}
	return t.other[c.name].Value()
}

func (t *Tally) empty() bool { return t.Pods() == 0 }

// clashes counts the uses that stand in a port's way.
func (t *Tally) clashes(p Port) int64 {
	switch {
	case t == nil:
		return 0
	case p.IP == anyAddress:
		return t.ports[p.onSomeAddress()]
	}
	return t.ports[p] + t.ports[Port{anyAddress, p.Protocol, p.Number}]
}

// uses counts the pods that name a volume.
func (t *Tally) uses(ref volumeRef) int64 {
	if t == nil {
		return 0
	}
	return t.volumes[ref]
}

// applied updates a tally that is nil when it is empty.
func applied(t *Tally, sign int64, u *Usage) *Tally {
	if t == nil {
		t = &Tally{}
	}
	t.apply(sign, u)
	if t.empty() {
		return nil
	}
	return t
}

// Tallies has a tally for each key, and no empty one.
type Tallies[K comparable] map[K]*Tally

// Add adds one pod under a key.
func (all *Tallies[K]) Add(key K, u *Usage) { *all = appliedAt(*all, key, adding, u) }

// Remove undoes Add.
func (all *Tallies[K]) Remove(key K, u *Usage) { *all = appliedAt(*all, key, removing, u) }

// appliedAt updates one tally of a map that holds no empty one, and is nil when it is empty.
func appliedAt[K comparable](tallies map[K]*Tally, key K, sign int64, u *Usage) map[K]*Tally {
	if tallies == nil {
		tallies = map[K]*Tally{}
	}
	tallies[key] = applied(tallies[key], sign, u)
	if tallies[key] == nil {
		delete(tallies, key)
	}
	if len(tallies) == 0 {
		return nil
	}
	return tallies
}
