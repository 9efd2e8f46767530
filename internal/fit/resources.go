package fit

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// Resources holds amounts in the scheduler's units: CPU in thousandths, and the rest in bytes or units.
type Resources struct {
	MilliCPU, Memory, EphemeralStorage, Pods int64
	// Other holds huge pages and extended resources, sorted by name, with no zeros.
	Other []Amount
}

// Amount is how much there is of one resource.
type Amount struct {
	Name  v1.ResourceName
	Value int64
}

// Positions of the resources that every node has.
const (
	cpu = iota
	memory
	ephemeralStorage
	podSlots
	fixedResources
)

var fixedNames = [fixedResources]v1.ResourceName{
	v1.ResourceCPU, v1.ResourceMemory, v1.ResourceEphemeralStorage, v1.ResourcePods,
}

func (r *Resources) fixed() [fixedResources]int64 {
	return [...]int64{r.MilliCPU, r.Memory, r.EphemeralStorage, r.Pods}
}

// NewResources converts a list, rounding up and saturating. It leaves out names that the scheduler ignores.
func NewResources(list v1.ResourceList) Resources {
	var r Resources
	for name, q := range list {
		if field, amount := r.field(name), quantity.Amount(name, q); field != nil {
			*field = amount
		} else if amount != 0 && isScalar(name) {
			r.Other = append(r.Other, Amount{name, amount})
		}
	}
	slices.SortFunc(r.Other, func(a, b Amount) int { return cmp.Compare(a.Name, b.Name) })
	return r
}

// Get returns the amount of a resource.
func (r *Resources) Get(name v1.ResourceName) int64 {
	if field := r.field(name); field != nil {
		return *field
	}
	if i, ok := r.find(name); ok {
		return r.Other[i].Value
	}
	return 0
}

// Set replaces the amount of a resource, unless the scheduler ignores that name. Copies of r are not affected.
func (r *Resources) Set(name v1.ResourceName, value int64) {
	if field := r.field(name); field != nil {
		*field = value
		return
	}
	i, ok := r.find(name)
	rest := r.Other[i:]
	if ok {
		rest = rest[1:]
	}
	switch {
	case value != 0 && isScalar(name):
		r.Other = slices.Concat(r.Other[:i], []Amount{{name, value}}, rest)
	case ok:
		r.Other = slices.Concat(r.Other[:i], rest)
	}
}

// All yields the amounts that are not zero.
func (r *Resources) All() iter.Seq2[v1.ResourceName, int64] {
	return func(yield func(v1.ResourceName, int64) bool) {
		for i, value := range r.fixed() {
			if value != 0 && !yield(fixedNames[i], value) {
				return
			}
		}
		for _, a := range r.Other {
			if !yield(a.Name, a.Value) {
				return
			}
		}
	}
}

func (r *Resources) field(name v1.ResourceName) *int64 {
	switch name {
	case v1.ResourceCPU:
		return &r.MilliCPU
	case v1.ResourceMemory:
		return &r.Memory
	case v1.ResourceEphemeralStorage:
		return &r.EphemeralStorage
	case v1.ResourcePods:
		return &r.Pods
	}
	return nil
}

func (r *Resources) find(name v1.ResourceName) (int, bool) {
	byName := func(a Amount, name v1.ResourceName) int { return cmp.Compare(a.Name, name) }
	return slices.BinarySearchFunc(r.Other, name, byName)
}

// Add adds other amounts.
func (r *Resources) Add(o *Resources) { r.merge(o, quantity.Add) }

func (r *Resources) raise(o *Resources) { r.merge(o, func(a, b int64) int64 { return max(a, b) }) }

func (r *Resources) merge(o *Resources, f func(a, b int64) int64) {
	r.MilliCPU, r.Memory = f(r.MilliCPU, o.MilliCPU), f(r.Memory, o.Memory)
	r.EphemeralStorage, r.Pods = f(r.EphemeralStorage, o.EphemeralStorage), f(r.Pods, o.Pods)
	if len(r.Other) == 0 {
		r.Other = o.Other // For both callers, f(x, 0) is x.
		return
	}
	for _, a := range o.Other {
		r.Set(a.Name, f(r.Get(a.Name), a.Value))
	}
}

func (r *Resources) equal(o *Resources) bool {
	return r.fixed() == o.fixed() && slices.Equal(r.Other, o.Other)
}

// isScalar reports whether the scheduler counts a resource other than the fixed ones. It trusts that the API
// server has validated the name.
func isScalar(name v1.ResourceName) bool {
	s := string(name)
	return IsExtended(name) || strings.Contains(s, v1.ResourceDefaultNamespacePrefix) ||
		strings.HasPrefix(s, v1.ResourceHugePagesPrefix) || strings.HasPrefix(s, v1.ResourceAttachableVolumesPrefix)
}

// IsExtended reports whether a resource is one that a device plugin or an administrator advertises.
func IsExtended(name v1.ResourceName) bool {
	s := string(name)
	return strings.Contains(s, "/") && !strings.Contains(s, v1.ResourceDefaultNamespacePrefix) &&
		!strings.HasPrefix(s, v1.DefaultResourceRequestsPrefix)
}
