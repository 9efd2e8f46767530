package policy

import (
	"cmp"
	"time"

	policyv1 "k8s.io/api/policy/v1"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// block finds what keeps a pod from moving, whatever room there is.
func (p *planning) block(c *candidate) {
	if p.Busy.Has(c.Key.Namespace) {
		c.blocked = blocker.WritesPending.Of()
		c.readReplacement(p.Fleet)
		return
	}
	c.starting = false
	if pause := p.pauses[c.Workload]; !p.after(pause.Until) {
		c.blocked = blocker.Paused.Of(c.Workload.String(), pause.Until.UTC().Format(time.RFC3339), pause.cause)
		c.stay, c.shadow = c.blocked, nil
		return
	}
	c.blocked = workload.MustStay(c.Object)
	if !c.optedIn {
		c.blocked = blocker.NamespaceLeft.Of()
	}
	if c.blocked.Blocks() {
		c.shadow = nil
	} else {
		c.readReplacement(p.Fleet)
		c.blocked = p.passingBlocker(c)
	}

	if !c.blocked.Blocks() || c.group != nil && c.group.move != nil {
		c.blockedSince = time.Time{}
		return
	}
	c.blockedSince = cmp.Or(c.blockedSince, p.Now)
	if p.after(c.blockedSince.Add(timing.ReportBlocker)) {
		c.stay = c.blocked
	}
	if c.shadow != nil && p.after(c.blockedSince.Add(timing.LastingBlocker)) {
		c.shadow = nil
	}
}

// passingBlocker returns one that may pass by itself.
func (p *planning) passingBlocker(c *candidate) (why blocker.Blocker) {
	g, o := c.group, c.group.owner
	if refusal := wouldRefuse(c.replacement, nil, new(p.Grants(c.Key.Namespace))); refusal.Blocks() {
		return blocker.NotAdmitted.Of(refusal.String())
	}
	switch {
	case !p.after(g.moves.Until):
		return blocker.MoveRefused.Of(g.moves.cause)
	case o == nil:
	case o.Unreadable != "":
		why = blocker.ControllerUnreadable.Of(o.Unreadable)
	case o.Selector == nil:
		why = blocker.ControllerGone.Of()
	case g.move == nil && o.Rolling:
		why = blocker.Rolling.Of()
	case g.move == nil && !o.Converged() && o.Refusal != "":
		why = blocker.CannotScale.Of(o.Refusal)
	case g.move == nil && !o.Converged():
		why = blocker.Scaling.Of()
	case !p.surges(c):
		why = p.evictionBlocker(c)
	}
	if why.Blocks() && p.current(g, timing.OwnerReread) {
		p.after(o.ReadAt.Add(timing.OwnerReread))
	}
	return why
}

// evictionBlocker returns what keeps a pod from being evicted before it has a replacement.
func (p *planning) evictionBlocker(c *candidate) blocker.Blocker {
	switch o := c.group.owner; {
	case o.Wanted == 1:
		return blocker.OnlyReplica.Of()
	case o.Census(p.Now, p.Now).Stuck > 0:
		return blocker.UnreadyReplica.Of()
	}
	for _, budget := range p.budgetsOf(c) {
		if budget.Status.DisruptionsAllowed <= 0 {
			return blocker.DisruptionBudget.Of(budget.Name)
		}
	}
	return blocker.Blocker{}
}

func (p *planning) budgetsOf(c *candidate) []*policyv1.PodDisruptionBudget {
	return workload.BudgetsOf(c.Object, p.Budgets(c.Key.Namespace))
}
