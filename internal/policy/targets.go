package policy

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/hold"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// spill is one pod's way to one target.
type spill struct {
	target *tier.Tier
	// tolerations are those that the pod lacks.
	tolerations []v1.Toleration
	// At admission: the preferences to add, and alternatives of which a node must meet one.
	prefer  []v1.PreferredSchedulingTerm
	require []v1.NodeSelectorTerm
	// capped is set if it counts against a cap, and bindable if the engine sees a node there that would take it.
	capped, bindable bool
	// pod is the pod once it has spilled, and node is where it will most likely be bound.
	pod  *Pod
	node *tier.VirtualNode
}

// apply only adds, and does not change its argument.
func (s *spill) apply(pod *v1.Pod) *v1.Pod {
	spilled := *pod
	spilled.Spec.Tolerations = slices.Concat(pod.Spec.Tolerations, s.tolerations)
	spilled.Spec.Affinity = tier.WithNodeAffinity(pod, s.prefer, s.require)
	spilled.Labels, spilled.Annotations = s.target.LabelsFor(pod), s.target.AnnotationsFor(pod)
	return &spilled
}

// explained returns the spilled pod with its reason. Its annotations are a copy already.
func (s *spill) explained(why blocker.Blocker) *v1.Pod {
	s.pod.Object.Annotations[names.Reason] = why.String()
	return s.pod.Object
}

func (s *spill) room() *room.Hold { return &room.Hold{Node: s.node.Node.Name, Spilled: s.pod.Request} }

// capHold returns nil if the pod would count for nothing.
func (s *spill) capHold(f *Facts, owner hold.Owner, until time.Time) *CapHold {
	share := ShareOf(s.pod, f.Namespace, f.Fleet)
	if share == nil {
		return nil
	}
	if !f.enforcing() {
		share.State = ledger.WouldSpill
	}
	return &CapHold{owner, *share, until}
}

// chooseTarget tries the targets in order. If none takes the pod now, it returns nil, and says why in d.
func chooseTarget(d *Placement, p *Pod, f *Facts, answer *room.Answer, a Attempt) *spill {
	if p.PrefersReal && p.Target == "" { // it has had its tolerations from the start
		a.SinceSpill = a.PendingFor
	}
	var blockers blocker.List
	tolerated := false
	for _, target := range f.Fleet.Targets() {
		if len(f.Fleet.Of(target)) == 0 {
			continue
		}
		s := &spill{target: target}
		why := s.try(p, f, answer, a)
		switch {
		case why.Kind == blocker.BadCap, why.Kind == blocker.UnknownJob:
			d.Why = why
		case why.Blocks():
			why.Target = target.Name
			blockers = append(blockers, why)
		case len(s.tolerations) == 0 && a.SinceSpill < timing.SchedulerRetry:
			d.Why, d.WakeAfter = blocker.Tolerates.Of(), timing.SchedulerRetry-a.SinceSpill
		case len(s.tolerations) == 0 && a.SinceSpill < timing.NextTarget && s.bindable:
			d.Why, d.WakeAfter = blocker.Tolerates.Of(), timing.NextTarget-a.SinceSpill
		case len(s.tolerations) == 0:
			tolerated = true
		case s.capped && f.Follower && mayWait(p, f, a): // any other would preempt, and waits at its binding instead
			d.Why = blocker.AwaitsLeader.Of()
		case answer.Unserved && target.Cap != nil && !usesPlugin(p, f):
			d.Why = blocker.AwaitsScheduler.Of() // it would use up the cap for other namespaces, for good
		default:
			return s
		}
		if d.Why.Blocks() {
			return nil
		}
	}
	d.Targets = blockers
	switch {
	case tolerated || !staysPending(p, f, a):
		d.Why = blocker.Tolerates.Of()
	case len(blockers) == 0 && f.Fleet.Pools.Listed() && len(f.Burst.Targets) == 0: // no virtual node is expected
		d.Why = blocker.AwaitsAutoscaler.Of()
	case len(blockers) == 0:
		d.Why = blocker.NoVirtualNode.Of()
	default:
		d.Why = blockers.Chief()
	}
	return nil
}

// try fills in the spill, or returns what keeps the pod from the target.
func (s *spill) try(p *Pod, f *Facts, answer *room.Answer, a Attempt) blocker.Blocker {
	var suitable []*tier.VirtualNode
	unsuitable := blocker.NoReadyNode.Of()
	for _, v := range f.Fleet.Of(s.target) {
		if !v.Ready {
			continue
		}
		if why := unsuitableFor(p, f, v); why.Blocks() {
			unsuitable = why
			continue
		}
		suitable = append(suitable, v)
		if !v.ToleratedBy(p.Object) {
			s.tolerations = appendLacking(s.tolerations, p.Object, v.Tolerations)
		}
	}
	if len(suitable) == 0 {
		return unsuitable
	}

	opened := s.steer(p, f, answer, a)
	s.pod = NewPod(s.apply(p.Object)) // its tolerations, affinity and labels all bear on where it can be bound
	roomy, best, full, constrained := s.examine(p, f, suitable)
	why := cmp.Or(checkWhitelist(f.Namespace, s.tolerations), full, opened, checkFailures(p, f, s.target), constrained)
	if why.Blocks() {
		return why
	}

	capped, why := checkCaps(p, p.Owner(), f, best, ledger.Used.All)
	for _, v := range roomy {
		if !why.Blocks() && v.Preset != best.Preset { // it may size the pod otherwise
			_, why = checkCaps(p, p.Owner(), f, v, ledger.Used.All)
		}
	}
	if !why.Blocks() && len(s.tolerations) > 0 {
		var isJobs bool
		isJobs, why = checkRetries(p, f)
		capped = capped || isJobs
		if why.Kind == blocker.UnknownJob && !mayWait(p, f, a) { // it would preempt
			why = blocker.Blocker{}
		}
	}
	s.capped, s.node = s.capped || capped, best
	return why
}

// examine asks the engine about some nodes of the target. It returns those with room, and the one with the most among
// those where the pod could be bound. If there is none of either kind, it says why.
func (s *spill) examine(
	p *Pod, f *Facts, nodes []*tier.VirtualNode,
) (roomy []*tier.VirtualNode, best *tier.VirtualNode, full, constrained blocker.Blocker) {
	var most int64
	lacking := v1.ResourcePods
	var block fit.Block
	f.Room.Examine(p.Room, s.pod.Request, s.target.Rank, func(t *fit.Trial) {
		for _, v := range nodes {
			h := t.Host(v.Node.Name)
			if h == nil {
				continue
			}
			places, scarcest := t.Places(h)
			if places == 0 {
				lacking = scarcest
				continue
			}
			roomy = append(roomy, v)
			b, blocked := p.Request.UndeclaredFeature(v.Node)
			if !blocked {
				b, blocked = t.Blocks(h)
			}
			s.bindable = s.bindable || !blocked
			// If the pod tolerates the node already, the scheduler has its answer.
			if blocked && len(s.tolerations) > 0 {
				block = cmp.Or(block, b)
				block.Repelled = block.Repelled || b.Repelled
			} else if places > most {
				best, most = v, places
			}
		}
	})
	if len(roomy) == 0 {
		full = blocker.TargetFull.Of(string(lacking))
	} else if best == nil {
		constrained = blocker.Constrained.Of(block.Constraint)
		constrained.Figures = block.Figures
	}
	if constrained.Blocks() && block.Repelled {
		constrained.Among = labels.FormatLabels(p.Object.Labels)
	}
	return roomy, best, full, constrained
}

// appendLacking appends the tolerations that neither the pod nor list has.
func appendLacking(list []v1.Toleration, pod *v1.Pod, more []v1.Toleration) []v1.Toleration {
	for _, t := range more {
		same := func(o v1.Toleration) bool { return o.MatchToleration(&t) }
		if !slices.ContainsFunc(list, same) && !slices.ContainsFunc(pod.Spec.Tolerations, same) {
			list = append(list, t)
		}
	}
	return list
}

// scarceBelow is more places than the pods of a surge can take before a watch shows the first of them.
const scarceBelow = 500

// BelongsWithLeader reports whether a cap, or the last of a target's room, could bear on where a pod spills, or
// whether the pod would preempt if its real room went to another, or has pools to choose from. Then one replica should
// see all such reviews.
func BelongsWithLeader(p *Pod, f *Facts) bool {
	scarce := func(target *tier.Tier) bool {
		nodes, places := f.Fleet.Of(target), int64(0)
		if len(nodes) == 0 {
			return false
		}
		f.Room.Examine(p.Room, p.Request, target.Rank, func(t *fit.Trial) {
			for i := 0; i < len(nodes) && places < scarceBelow; i++ {
				if h := t.Host(nodes[i].Node.Name); h != nil {
					more, _ := t.Places(h)
					places += min(more, scarceBelow)
				}
			}
		})
		return places > 0 && places < scarceBelow
	}
	if f.ineligible(p).Blocks() {
		return false
	}
	return f.Fleet.Pools.Ordered() || mayBeCapped(p, f) || Capable(p.Object, f.Grants.threshold()) ||
		slices.ContainsFunc(f.Fleet.Targets(), scarce)
}
