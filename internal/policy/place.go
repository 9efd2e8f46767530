package policy

import (
	"cmp"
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
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Placement is where a pod goes now, and why. Warn mode decides as enforce mode does, but leaves the pod as it is.
type Placement struct {
	// Why is the last word on the pod, and its kind has the action. Targets says what kept it from each one tried.
	Why     blocker.Blocker
	Targets blocker.List
	// Target is set if it spills.
	Target *tier.Tier
	// Pool is set if it was sent to one that has room.
	Pool *tier.Pool
	// Verdict is the first tier's.
	Verdict fit.Verdict
	// Note reports a bad annotation that was passed over.
	Note string
	// ShutOut is set if a rescue holds the pod, and no target is open to it. Such a hold is no fault.
	ShutOut bool
	// spill is set with Target.
	spill *spill

	Effects
}

// Effects is what carries a Placement out.
type Effects struct {
	// Pod is the pod as it is to be stored. It is the one that was given, if nothing is to change.
	Pod *v1.Pod
	// Room takes the place of the room that is held for the pod, unless it is nil.
	Room *room.Hold
	// Asks is the request that room is held for, if that is not the one that the pod came with.
	Asks *room.Request
	// Cap is nil if nothing is to be held under the caps.
	Cap *CapHold
	// WakeAfter is when time alone may change a rescue, or zero.
	WakeAfter time.Duration
}

// CapHold is a hold to begin under the caps.
type CapHold struct {
	Owner hold.Owner
	Share ledger.Share
	Until time.Time
}

// Action returns what becomes of the pod.
func (d *Placement) Action() blocker.Action { return d.Why.Kind.Action() }

// Blockers returns all that keeps the pod where it is.
func (d *Placement) Blockers() blocker.List {
	if len(d.Targets) > 0 {
		return d.Targets
	}
	return blocker.List{d.Why}
}

// Place returns the first tier that takes a pod now, or what it waits for.
func Place(p *Pod, f *Facts, a Attempt) (d Placement) {
	if a.Rescue {
		d = rescue(p, f, a)
	} else {
		d = admit(route(withoutPools(p), f, a), f, a)
	}
	if d.Pod == nil || !f.enforcing() {
		d.Pod = p.Object
	}
	return d
}

func admit(p *Pod, f *Facts, a Attempt) Placement {
	ineligible := f.ineligible(p)
	switch kind := ineligible.Kind; {
	case a.Stale:
		return Placement{Why: blocker.StaleView.Of(), Effects: Effects{Pod: p.Object}}
	case (f.mayEverSpill(p) || kind == blocker.OptedOut) && hasSpilled(p, f.Fleet):
		return Placement{Why: cmp.Or(ineligible, blocker.Tolerates.Of()), Effects: reviewAgain(p, f, a)}
	case kind == blocker.Gated:
		return Placement{Why: ineligible, Effects: Effects{Pod: preferReal(keepWithinCaps(p, f), f, &room.Answer{})}}
	case ineligible.Blocks():
		return Placement{Why: ineligible, Effects: Effects{Pod: avoidFullCaps(p, f).Object}}
	}

	p = keepWithinCaps(keepIsolated(p, f), f)
	if a.SiblingMoves {
		p = keptOffClosedNodes(p, f)
	}
	pools := poolOrderOf(p, f)
	if len(p.Object.Spec.TopologySpreadConstraints) > 0 {
		p = inDomains(p, f.Room.ReplacementDomains(p.Room), f.Fleet)
	}
	// A controller that keeps retrying against a full quota must hold no room, and nothing under a cap. If the pod comes
	// after all, a rescue takes it.
	holds := a.Token != ""
	if holds && cmp.Or(wouldRefuse(p, nil, &f.Grants), outsideRanges(p.Object, f.Ranges)).Blocks() {
		withoutCaps := *f
		withoutCaps.Follower = true
		f, holds = &withoutCaps, false
	}
	d, s := firstWithRoom(p, f, &pools, a, holds)
	d.Note = cmp.Or(d.Note, pools.note)

	switch capped := s != nil && s.capped; {
	case capped && holds && f.enforcing():
		d.Cap = s.capHold(f, hold.ForToken(p.Object).WithToken(a.Token), f.Now.Add(timing.UnseenCap))
	case capped && holds:
		d.Cap = s.capHold(f, WarnModeOwner(p.Object), f.Now.Add(timing.UnseenCap))
	}
	if !holds || !f.enforcing() {
		d.Room = nil
	}
	if d.Room != nil && !d.Room.IsZero() || a.Token != "" && a.Passed {
		d.Pod = withAnnotation(d.Pod, names.Claim, a.Token)
	}
	return d
}

// firstWithRoom goes through the tiers for a new pod. holds is set if anything may be held for it.
func firstWithRoom(p *Pod, f *Facts, pools *poolOrder, a Attempt, holds bool) (d Placement, s *spill) {
	opened := pools.open(p, f.Fleet.Pools, pools.Pools())
	request := opened.Room
	if pools.exists() {
		request = request.InOrder(pools.Order)
	}
	answer := f.Room.Ask(request, f.Now)
	if pools.exists() && answer.Verdict != fit.NoFit {
		d, p = toPool(p, f, pools, &answer, a)
		d.Pod, d.Room, d.Asks = preferReal(p, f, &answer), &answer.Offer, p.Room
		return d, nil
	}

	d, s = decide(opened, f, &answer, a)
	// By the time of its rescue the watch has shown the pod, and so all that came before it.
	if s != nil && holds && f.enforcing() && !a.Exact && mayGetRoom(opened, f, &answer) && mayWait(opened, f, a) {
		d, s = Placement{Why: blocker.WatchBehind.Of(), Verdict: d.Verdict}, nil
	}
	if s != nil {
		d.Why = blocker.NoRealRoom.Of(f.Room.Explain(opened.Room).String())
		d.Pod, d.Room = s.explained(d.Why), s.room()
		// Its siblings may hold a place under the caps for each pod that their grant will let in. A place that is held for
		// a refused pod would make the next one preempt.
		s.capped = s.capped && (answer.SpilledAhead == 0 || grantsTake(p, answer.SpilledAhead+1, &f.Grants))
		return d, s
	}
	p = withoutRoom(opened, f, pools, &answer)
	d.Pod, d.Room = preferReal(p, f, &answer), &answer.Offer
	if pools.exists() {
		d.Asks = p.Room
	}
	return d, nil
}

// mayGetRoom reports whether the watch may be about to show real room for a new pod: that of one which it replaces, or
// of a sibling which a quota refuses in its place.
func mayGetRoom(p *Pod, f *Facts, answer *room.Answer) bool {
	return answer.MayReplace || answer.KeptForSiblings && !quotasTake(p, answer.Ahead+1, f.Grants.Quotas)
}

// WarnModeOwner stands for a new pod in warn mode, which cannot give it a token. What is held goes to the first pod
// with that start of a name that finds no node.
func WarnModeOwner(pod *v1.Pod) hold.Owner {
	return hold.ForNext(pod.Namespace, cmp.Or(pod.GenerateName, pod.Name))
}

// reviewAgain is for a pod that spilled earlier in its admission, and that a later webhook may have changed since. The
// spill is taken back if the pod may not spill any more, or has grown too large for a cap.
func reviewAgain(p *Pod, f *Facts, a Attempt) Effects {
	// The label tells our spill from tolerations that the pod's owner wrote.
	ours := p.Object.Labels[names.Spilled] != ""
	if ours && (f.ineligible(p).Blocks() || workload.GangMark(p.Object) != "") {
		return Effects{Pod: withoutSpill(p, f.Fleet)}
	}
	owner := hold.ForToken(p.Object)
	capped, why := checkCaps(p, owner, f, f.Fleet.Of(f.Fleet.Target(p.Target))[0], ledger.Used.All)
	if why.Blocks() { // its marks may be copies, and its toleration its own
		return Effects{Pod: preferReal(keepWithinCaps(NewPod(withoutSpill(p, f.Fleet)), f), f, &room.Answer{})}
	}
	effects := Effects{Pod: steerAgain(keepWithinCaps(p, f), f)}
	if capped && owner.HasToken() && a.Token != "" && f.enforcing() {
		effects.Cap = (&spill{pod: p}).capHold(f, owner, f.Now.Add(timing.UnseenCap))
	}
	return effects
}

func rescue(p *Pod, f *Facts, a Attempt) Placement {
	if ineligible := f.ineligible(p); ineligible.Blocks() {
		return Placement{Why: ineligible}
	}
	answer := f.Room.AskAgain(p.Room, f.Now)
	if d, done := rescueInPools(p, f, &answer, a); done {
		return d
	}
	d, s := decide(p, f, &answer, a)
	if s == nil {
		d.Room, d.ShutOut = &answer.Offer, d.Action() == blocker.Blocked && isShutOut(p, f)
		return d
	}
	switch e := f.Room.Explain(p.Room); {
	case e.Fitting == 0:
		d.Why = blocker.NoNodeFound.Of(e.String())
	case e.Unmodelled != "":
		d.Why = blocker.NoNodeForUnmodelled.Of(e.Unmodelled)
	default:
		d.Why = blocker.NoNodeDespiteRoom.Of()
	}
	d.Pod, d.Room, d.Cap = s.explained(d.Why), s.room(), s.capHold(f, p.Owner(), hold.Never)
	d.Pod.Annotations[names.Rescued] = "true"
	// An earlier patch that timed out may still be the one to apply.
	if earlier, held := f.Caps.Share(p.Owner()); held && d.Cap != nil {
		d.Cap.Share.Merge(earlier)
	}
	return d
}

// rescueInPools reports whether a pending pod has more pools to try before any target.
func rescueInPools(p *Pod, f *Facts, answer *room.Answer, a Attempt) (d Placement, done bool) {
	d.Verdict, d.Room = answer.Verdict, &answer.Offer
	if IsKeptToPools(p.Object) {
		d.Why, d.WakeAfter = waitsInPools(p, f, answer, a)
		return d, true
	}
	waits, _ := staysInFirstTier(p, f, answer, a)
	if waits.Blocks() && !a.NoRoomComes || waitsForStorage(p.Object) {
		return d, false
	}
	if !f.enforcing() {
		return wouldOpenPools(p, f, answer)
	}
	opened := openPools(p, f)
	d.Why, d.Pod, d.Asks = blocker.OpensPools.Of(), opened.Object, opened.Room
	return d, opened != p
}

// decide goes through the tiers for a pod that may spill, given the first one's answer. If the pod spills, it says how,
// and leaves the reason to its caller.
func decide(p *Pod, f *Facts, answer *room.Answer, a Attempt) (d Placement, _ *spill) {
	if a.NoRoomComes && answer.Offer.Awaits != room.AwaitsNothing {
		answer.Offer = room.Hold{}
	}
	d.Verdict = answer.Verdict
	d.Why, d.WakeAfter = staysInFirstTier(p, f, answer, a)
	if d.Why.Blocks() {
		return d, nil
	}

	s := chooseTarget(&d, p, f, answer, a)
	if mark := workload.GangMark(p.Object); mark != "" && (s != nil || d.Action() != blocker.Stay) {
		d, s = Placement{Why: blocker.Gang.Of(mark), Verdict: d.Verdict}, nil
	}
	// If real nodes have room, the volume is the cause to report, even if no target could run the pod.
	if a.Rescue && waitsForStorage(p.Object) && (s != nil || d.Verdict != fit.NoFit) {
		return Placement{Why: blocker.AwaitsVolume.Of(), Verdict: d.Verdict}, nil
	}
	if s == nil {
		return d, nil
	}

	var grace time.Duration
	grace, d.Note = graceOf(p.Object, f)
	if a.PendingFor < grace && mayWait(p, f, a) {
		d.Why, d.WakeAfter = blocker.Grace.Of(grace.String()), grace-a.PendingFor
		return d, nil
	}
	d.Target, d.spill = s.target, s
	return d, s
}

func withAnnotation(pod *v1.Pod, key, value string) *v1.Pod {
	annotated := *pod
	annotated.Annotations = labels.Merge(pod.Annotations, labels.Set{key: value})
	return &annotated
}
