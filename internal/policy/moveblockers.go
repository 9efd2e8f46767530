package policy

import (
	"cmp"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// block finds what keeps a pod from moving, whatever room there is.
func (p *planning) block(c *candidate) {
	if p.Busy.Has(c.Key.Namespace) {
		c.blocked = blocker.WritesPending.Of()
		p.readReplacement(c)
		return
	}
	c.starting = false
	if pause := p.pauses[c.Workload]; !p.after(pause.Until) {
		c.blocked = blocker.Paused.Of(c.Workload.String(), pause.Until.UTC().Format(time.RFC3339), pause.cause)
		c.stay, c.shadow = c.blocked, nil
		return
	}
	c.blocked = workload.MustStay(c.Object, p.Namespace(c.Key.Namespace), p.Now)
	if !c.optedIn {
		c.blocked = blocker.NamespaceLeft.Of()
	}
	if c.blocked.Blocks() {
		c.shadow = nil
	} else {
		p.readReplacement(c)
		c.blocked = cmp.Or(p.passingBlocker(c), p.blockInPools(c), p.volumeBlocker(c))
		if c.shadow != nil && p.mayReturn(c) { // it got that while its node was cordoned
			c.shadow = nil
		}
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
	if refusal := p.refusal(c); refusal.Blocks() {
		return blocker.NotAdmitted.Of(refusal.String())
	}
	switch {
	case !p.after(g.moves.Until):
		return blocker.MoveRefused.Of(g.moves.cause)
	case o == nil:
	case notRecreated(o).Blocks():
		why = notRecreated(o)
	case o.Revision != "" && o.Revision != c.Object.Labels[appsv1.StatefulSetRevisionLabel]:
		why = blocker.OldRevision.Of(o.Revision)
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

// volumeBlocker leaves out a pod that has no earlier pool to go to.
func (p *planning) volumeBlocker(c *candidate) blocker.Blocker {
	if c.poolMove != (poolMoveKey{}) && c.goal == 0 {
		return blocker.Blocker{}
	}
	if tie, tied := p.Room.First.VolumeTie(p.request(c), p.inPlace(c)); tied {
		return blocker.TiedByVolume.Of(tie.String())
	}
	return blocker.Blocker{}
}

// notRecreated returns why a controller cannot be counted on to make a pod for another node, if that is so.
func notRecreated(o *workload.Owner) blocker.Blocker {
	switch {
	case o.Unreadable != "":
		return blocker.ControllerUnreadable.Of(o.Unreadable)
	case o.Selector == nil:
		return blocker.ControllerGone.Of()
	case o.Template.NodeName != "":
		return blocker.Pinned.Of(o.Template.NodeName)
	}
	return blocker.Blocker{}
}

// refusal says why a pod's replacement would not be admitted, if that is so.
func (p *planning) refusal(c *candidate) blocker.Blocker {
	grants, o := p.Grants(c.Key.Namespace), c.group.owner
	why := wouldRefuse(c.replacement, nil, &grants)
	// A pod that goes first frees its share of a quota, for whichever controller asks next.
	if why.Blocks() && !wouldRefuseAfter(c.Pod, c.replacement, &grants).Blocks() &&
		!p.Room.Terms.OtherIsShort(c.Workload) {
		p.current(c.group, timing.OwnerReread) // it matters whether the pod goes first
		if o != nil && !p.surges(c) {
			why = blocker.Blocker{}
		}
	}
	if ranges := p.Ranges(c.Key.Namespace); !why.Blocks() && len(ranges) > 0 && o != nil && o.Template != nil {
		return outsideRanges(sizedAsNew(c.Object, o.Template, ranges), ranges)
	}
	return why
}

// evictionBlocker returns what keeps a pod from being evicted before it has a replacement.
func (p *planning) evictionBlocker(c *candidate) blocker.Blocker {
	switch o := c.group.owner; {
	case o.Wanted == 1:
		return blocker.OnlyReplica.Of()
	case c.broken: // it is not missed
	case !o.MayDip:
		return blocker.NoneUnavailable.Of()
	case o.Census(p.Now, p.Now).Stuck > 0:
		return blocker.UnreadyReplica.Of()
	}
	switch budgets := p.budgetsOf(c); {
	case len(budgets) > 1: // the Eviction API refuses such a pod
		return blocker.TwoBudgets.Of(budgets[0].Name, budgets[1].Name)
	case len(budgets) == 1 && !workload.AllowsEviction(budgets[0], workload.IsReady(c.Object)):
		return blocker.DisruptionBudget.Of(budgets[0].Name)
	}
	return blocker.Blocker{}
}

func (p *planning) budgetsOf(c *candidate) []*policyv1.PodDisruptionBudget {
	return workload.BudgetsOf(labels.Set(c.Object.Labels), p.Budgets(c.Key.Namespace))
}
