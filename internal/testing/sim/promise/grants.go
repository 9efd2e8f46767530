package promise

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// GrantExceeded is a pod that can preempt, and is admitted with no grant or beyond one.
var GrantExceeded = Rule{4, "a grant is exceeded"}

// RevokedWithNoLeader is its circumstance.
const RevokedWithNoLeader Circumstance = "the grant changed while Spillway could not see or act"

func (w *world) needsGrant(p *pod) bool {
	return p.priority() > w.settings.Priority.Threshold && p.preempts() && !w.settings.Priority.Exempts(p.Namespace)
}

// hasGrant reports whether a namespace's grants have room for one more pod like p.
func (w *world) hasGrant(p *pod) bool {
	used := int64(1)
	for _, other := range w.pods {
		stuck := other.terminating() && !w.now.Before(other.DeletionTimestamp.Time) // quotas leave these out
		if other.Namespace == p.Namespace && other.Spec.PriorityClassName == p.Spec.PriorityClassName && !stuck {
			used++
		}
	}
	namesClass := func(e v1.ScopedResourceSelectorRequirement) bool {
		return e.Operator == v1.ScopeSelectorOpIn && slices.Contains(e.Values, p.Spec.PriorityClassName)
	}
	granted := false
	for _, quota := range w.namespaces[p.Namespace].quotas {
		if quota.Spec.ScopeSelector == nil || !slices.ContainsFunc(quota.Spec.ScopeSelector.MatchExpressions, namesClass) {
			continue
		}
		if most, limited := quota.Spec.Hard[v1.ResourcePods]; limited && used > most.Value() {
			return false
		}
		granted = true
	}
	return granted
}

func (c *checker) checkGrant(change *history.Change) {
	before, after := podChange(change)
	if before != nil || after == nil {
		return
	}
	p, changedAt := c.pod(after), c.namespaces[after.Namespace].rulesChangedAt
	if !c.needsGrant(p) || c.hasGrant(p) || c.now.Sub(changedAt) < lag {
		return
	}
	c.report(violation(GrantExceeded, p.workload.Workload, "%s of the class %s is admitted",
		p.Name, p.Spec.PriorityClassName).
		with(RevokedWithNoLeader, !changedAt.IsZero() && c.mayBeBlind(changedAt)))
}
