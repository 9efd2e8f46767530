package policy

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/hold"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// appliedCap is one cap that applies to a pod.
type appliedCap struct {
	limit   quantity.Cap
	subject ledger.Subject
}

// NamespaceCap returns the cap of a namespace: its own, or else the default. It is nil if there is neither.
func NamespaceCap(namespace *v1.Namespace, burst *config.Burst) (quantity.Cap, error) {
	text, ok := namespace.Annotations[names.BurstLimit]
	if !ok && burst.DefaultLimit == "" {
		return nil, nil
	}
	if !ok {
		text = burst.DefaultLimit
	}
	limit, err := quantity.ParseCap(text)
	if err != nil {
		return nil, fmt.Errorf("the annotation %s of the namespace %s cannot be read: %w",
			names.BurstLimit, namespace.Name, err)
	}
	return limit, nil
}

// capsOf returns every cap on a pod that goes to the target, which may be nil. All must hold, so that a
// tenant cannot raise the namespace's.
func capsOf(p *Pod, f *Facts, target *tier.Tier) ([]appliedCap, error) {
	var caps []appliedCap
	if f.Namespace != nil {
		limit, err := NamespaceCap(f.Namespace, f.Burst)
		if err != nil {
			return nil, err
		}
		if limit != nil {
			caps = append(caps, appliedCap{limit, ledger.OfNamespace(p.Key.Namespace)})
		}
	}
	if text, ok := p.Object.Annotations[names.BurstLimit]; ok {
		limit, err := quantity.ParseCap(text)
		if err != nil {
			return nil, fmt.Errorf("the pod's annotation %s cannot be read: %w", names.BurstLimit, err)
		}
		caps = append(caps, appliedCap{limit, ledger.OfWorkload(p.Workload)})
	}
	if target != nil && target.Cap != nil {
		caps = append(caps, appliedCap{target.Cap, ledger.OfTarget(target.Name)})
	}
	return caps, nil
}

// checkCaps reports whether any cap applies to the pod on that node, and which one stands in its way. What own counts
// for is left out, and counted says whose use is set against the caps.
func checkCaps(
	p *Pod, own hold.Owner, f *Facts, v *tier.VirtualNode, counted func(ledger.Used) int64,
) (capped bool, _ blocker.Blocker) {
	caps, err := capsOf(p, f, v.Target)
	if err != nil {
		return true, blocker.BadCap.Of(err.Error())
	}
	share := p.shareOn(v)
	for _, c := range caps {
		for _, b := range c.limit {
			bound := func() string { return string(b.Name) + "=" + quantity.Format(b.Name, b.Max) }
			if b.Name == quantity.Cost && !v.Priced() {
				return true, blocker.NoPrice.Of(bound(), c.subject.String())
			}
			needs := share.Amount(b.Name)
			if needs == 0 || quantity.Add(counted(f.Caps.UsedByOthers(c.subject, b.Name, own)), needs) <= b.Max {
				continue
			}
			kind := blocker.OwnCapReached
			if c.subject.IsTarget() {
				kind = blocker.TargetCapReached
			}
			return true, kind.Of(bound(), c.subject.String(), quantity.Format(b.Name, needs))
		}
	}
	return len(caps) > 0, blocker.Blocker{}
}

// isShutOut reports whether a pod is not meant to spill at all: there is no virtual node, or a limit of 0 closes each
// one to it.
func isShutOut(p *Pod, f *Facts) bool {
	isOpen := func(v *tier.VirtualNode) bool {
		caps, _ := capsOf(p, f, v.Target) // one that cannot be read is a mistake, and closes nothing on purpose
		share := p.shareOn(v)
		closes := func(b quantity.Bound) bool {
			return b.Max == 0 && (b.Name == quantity.Cost || share.Amount(b.Name) > 0)
		}
		closed := slices.ContainsFunc(caps, func(c appliedCap) bool { return slices.ContainsFunc(c.limit, closes) })
		return v.Target != nil && !closed
	}
	return !slices.ContainsFunc(f.Fleet.Nodes, isOpen)
}

// differsByTarget reports whether a cap could allow the pod on one node and not on this one.
func differsByTarget(p *Pod, f *Facts, v *tier.VirtualNode) bool {
	caps, _ := capsOf(p, f, nil)
	cpu, memory := v.Limits.Given(p.size)
	differs := func(b quantity.Bound) bool {
		return b.Name == quantity.Cost || b.Name == v1.ResourceCPU && cpu > p.size.CPU ||
			b.Name == v1.ResourceMemory && memory > p.size.Memory
	}
	return v.Target != nil && v.Target.Cap != nil ||
		slices.ContainsFunc(caps, func(c appliedCap) bool { return slices.ContainsFunc(c.limit, differs) })
}

// mayBeCapped reports whether a cap could bear on where a pod spills.
func mayBeCapped(p *Pod, f *Facts) bool {
	caps, _ := capsOf(p, f, nil) // any replica can hold a pod whose cap cannot be read
	_, isJobs := workload.JobOf(p.Object)
	return len(caps) > 0 || isJobs || f.Fleet.Capped()
}
