package policy

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// GrantFacts is what bears on whether a pod may preempt.
type GrantFacts struct {
	Now      time.Time
	Priority *config.Priority
	// OwnNamespace is Spillway's, which is exempt.
	OwnNamespace string
	Classes      []*schedulingv1.PriorityClass
	// Quotas are those of the pod's namespace.
	Quotas []*v1.ResourceQuota
	Ledger *ledger.Grants
	// StaleQuotas is set if Quotas may be out of date, and StalePods if what Ledger counts may be.
	StaleQuotas, StalePods bool
}

// GrantRequest describes the request that creates or changes the pod.
type GrantRequest struct {
	// ByNode is set if a node's identity created the pod.
	ByNode bool
	// Before is the pod as it was, if this is an update. Both versions must come without a status, or a pod whose
	// last resize was infeasible would not seem to grow.
	Before *Pod
}

// GrantDecision says whether a pod may preempt. In warn mode it is decided as in enforce mode.
type GrantDecision struct {
	Why blocker.Blocker
	// Refuses is set if that stops the pod in the current mode.
	Refuses bool
	// Hold is what must count against the pod's grants from now on, if it is admitted. It may be nil.
	Hold *ledger.Charge
}

// Allowed reports whether the pod passes the guard.
func (d GrantDecision) Allowed() bool { return d.Why.Kind.Action() != blocker.Refuse }

// DefaultClass returns the class that the API server gives a pod that names none, or nil.
func DefaultClass(classes []*schedulingv1.PriorityClass) *schedulingv1.PriorityClass {
	var lowest *schedulingv1.PriorityClass
	for _, c := range classes {
		if c.GlobalDefault && (lowest == nil || c.Value < lowest.Value) {
			lowest = c
		}
	}
	return lowest
}

// Threshold returns the highest priority that needs no grant.
func Threshold(priority *config.Priority, classes []*schedulingv1.PriorityClass) int32 {
	if c := DefaultClass(classes); c != nil {
		return max(priority.Threshold, c.Value)
	}
	return priority.Threshold
}

func (f *GrantFacts) threshold() int32 { return Threshold(f.Priority, f.Classes) }

// Capable reports whether a pod is preemption-capable.
func Capable(pod *v1.Pod, threshold int32) bool {
	return pod.Spec.Priority != nil && *pod.Spec.Priority > threshold && !fit.NeverPreempts(pod)
}

// Exempts reports whether a namespace's pods need no grant.
func (f *GrantFacts) Exempts(namespace string) bool {
	return namespace == f.OwnNamespace || f.Priority.Exempts(namespace)
}

// GrantedClasses returns the classes that a quota names with In. A quota that names none is no grant.
func GrantedClasses(quota *v1.ResourceQuota) []string {
	var classes []string
	if selector := quota.Spec.ScopeSelector; selector != nil {
		for _, r := range selector.MatchExpressions {
			if r.ScopeName == v1.ResourceQuotaScopePriorityClass && r.Operator == v1.ScopeSelectorOpIn {
				classes = append(classes, r.Values...)
			}
		}
	}
	return classes
}

// CheckGrant says whether a pod may preempt.
func CheckGrant(p *Pod, f *GrantFacts, request GrantRequest) (d GrantDecision) {
	d.Why, d.Hold = checkGrant(p, f, request)
	d.Refuses = !d.Allowed() && f.Priority.Mode == config.Enforce
	return d
}

func checkGrant(p *Pod, f *GrantFacts, request GrantRequest) (blocker.Blocker, *ledger.Charge) {
	pod := p.Object
	switch {
	case f.Priority.Mode == config.Disabled:
		return blocker.GuardOff.Of(), nil
	case !Capable(pod, f.threshold()):
		return blocker.NotCapable.Of(), nil
	case f.Exempts(pod.Namespace):
		return blocker.Exempt.Of(), nil
	case request.ByNode && workload.IsMirror(pod):
		return blocker.MirrorPod.Of(), nil
	}

	charge := p.Charge()
	grants := grantsOf(charge, f.Quotas)
	var before *ledger.Charge
	// Setting activeDeadlineSeconds moves a pod between scopes. Leaving a grant so must not free its room there.
	if request.Before != nil && slices.Equal(grantsOf(request.Before.Charge(), f.Quotas), grants) {
		before = request.Before.Charge()
	}
	namespace, class := strconv.Quote(pod.Namespace), strconv.Quote(pod.Spec.PriorityClassName)
	unenforced := func(q *v1.ResourceQuota) bool { return !Enforced(q) }
	switch {
	case before != nil && !grows(before, charge):
		return blocker.NotGrowing.Of(), nil
	case f.StaleQuotas, f.StalePods && slices.ContainsFunc(grants, unenforced):
		return blocker.Unconfirmed.Of(namespace, class), nil
	case len(grants) == 0:
		return blocker.NoGrant.Of(fmt.Sprintf("%s (%d)", class, *pod.Spec.Priority), namespace), nil
	case f.StalePods: // the API server does the counting
		return blocker.Granted.Of(), nil
	}
	if excess := f.Ledger.Check(charge, before, grants, f.Now); excess != nil {
		return blocker.OverGrant.Of(namespace, class, excess.String()), nil
	}
	return blocker.Granted.Of(), charge
}

func grantsOf(charge *ledger.Charge, quotas []*v1.ResourceQuota) []*v1.ResourceQuota {
	irrelevant := func(q *v1.ResourceQuota) bool { return len(GrantedClasses(q)) == 0 || !charge.Under(q) }
	return slices.DeleteFunc(slices.Clone(quotas), irrelevant)
}

func grows(before, after *ledger.Charge) bool {
	resizable := []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory, v1.ResourceLimitsCPU, v1.ResourceLimitsMemory}
	grown := func(name v1.ResourceName) bool { return after.Cost(name, time.Time{}) > before.Cost(name, time.Time{}) }
	return slices.ContainsFunc(resizable, grown)
}

// Refusal is the message for a pod that is refused: the cause, and what would allow the pod. Any lines after the
// first are a manifest.
func (d GrantDecision) Refusal(pod *v1.Pod) string {
	message, class := d.Why.String()+". "+d.Why.Kind.Cure(), pod.Spec.PriorityClassName
	if d.Why.Kind != blocker.NoGrant {
		return message
	}
	return message + fmt.Sprintf(`
apiVersion: v1
kind: ResourceQuota
metadata: {name: %q, namespace: %q}
spec:
  hard: {pods: "1"}
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: [%q]}`, GrantName(class), pod.Namespace, class)
}

// GrantName is the name that Spillway suggests for a class's grant.
func GrantName(class string) string {
	if name := "grant-" + class; len(name) <= 253 {
		return name
	}
	return class
}
