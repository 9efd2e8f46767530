package cluster

import (
	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/quantity"
)

// AdminCap is a cap that an administrator has set on a target or a namespace.
type AdminCap struct {
	// Kind is "Target" or "Namespace".
	Kind, Name string
	Subject    ledger.Subject
	Limit      quantity.Cap
	// Err says why the cap cannot be read.
	Err error
}

// AdminCaps returns the caps of the targets, and then those of the namespaces. The default cap counts only for a
// namespace that has opted in.
func (s *State) AdminCaps() (caps []AdminCap) {
	for _, t := range s.Fleet().Targets() {
		if t.Cap != nil {
			caps = append(caps, AdminCap{"Target", t.Name, ledger.OfTarget(t.Name), t.Cap, nil})
		}
	}
	for _, ns := range s.Namespaces.All() {
		_, own := ns.Annotations[names.BurstLimit]
		if !own && !policy.OptedIn(ns) {
			continue
		}
		limit, err := policy.NamespaceCap(ns, &s.Settings().Burst)
		if limit != nil || err != nil {
			caps = append(caps, AdminCap{"Namespace", ns.Name, ledger.OfNamespace(ns.Name), limit, err})
		}
	}
	return caps
}

// Fill returns how much is in use of a cap's fullest resource, where 1 is all. A limit of 0 forbids a resource and
// cannot fill up, so a cap with no other limit, or one that allows no pod, has no fill. Nor do the pods count that warn
// mode only reports.
func (s *State) Fill(c AdminCap) (fill float64, ok bool) {
	for _, b := range c.Limit {
		switch {
		case b.Max > 0:
			used := s.Caps.Used(c.Subject, b.Name).Actual()
			fill, ok = max(fill, float64(used)/float64(b.Max)), true
		case b.Name == v1.ResourcePods:
			return 0, false
		}
	}
	return fill, ok
}
