package room

import (
	"cmp"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/hold"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Request is what a pod asks of a node, and who asks.
type Request struct {
	Fit fit.Request

	key      types.NamespacedName
	token    hold.Owner
	revision workload.Revision
	// job is the name of the Job that controls it, or empty.
	job string
	// grouped is set if the scheduler binds the pod only together with others.
	grouped bool
	// stable is set if it was sent to the stable pools, and stored once it has been created.
	stable, stored bool
	scheduler      string
}

// NewRequest reads a pod. The API server's defaults, such as requests from limits, must have been applied. The request
// shares the pod's labels, tolerations and selectors, which must not change while it is in use.
func NewRequest(pod *v1.Pod) (r Request) {
	r.Read(pod)
	return r
}

// Read is NewRequest into a zero Request.
func (r *Request) Read(pod *v1.Pod) {
	r.Fit.Read(pod)
	r.key, r.token, r.revision = workload.PodKey(pod), hold.ForToken(pod), workload.RevisionOf(pod)
	job, _ := workload.JobOf(pod)
	r.job = job.Name
	r.stable, r.stored = pod.Annotations[names.Stable] == "true", !pod.CreationTimestamp.IsZero()
	r.grouped, r.scheduler = pod.Spec.SchedulingGroup != nil, workload.SchedulerOf(pod)
}

// controller names the object that has the terms of a pod with a revision.
func (r *Request) controller() workload.Workload {
	if r.job != "" {
		return workload.Workload{Kind: "Job", Namespace: r.key.Namespace, Name: r.job}
	}
	return r.revision.Workload()
}

// Answer is the first tier's answer to a pod, counting holds. Asking changes nothing.
type Answer struct {
	Verdict fit.Verdict
	// Offer is what could be held for the pod: free room, room that is on its way, or nothing.
	Offer Hold
	// Unserved is set if the pod's scheduler is not known to be working.
	Unserved bool
	// MayReplace is set if a new pod is offered nothing, but may replace one that has not been seen to terminate yet.
	MayReplace bool
	// Replaces is set if the pod takes the place of one that is moving. Replaced is set if it did at an earlier review.
	Replaces, Replaced bool
	// Rolling is set for a pending pod whose revision is taking over from another.
	Rolling bool
	// These are set if a new pod is offered nothing, and could reach the scheduler before one that the last real room is
	// held for: a replacement, or a sibling that is still being admitted.
	KeptForOthers, KeptForSiblings bool
	// Ahead counts the pods of a new pod's revision that were admitted before it, and have not appeared.
	// SpilledAhead counts those of them that spilled.
	Ahead, SpilledAhead int
}

// Ask answers for a pod that is being admitted.
func (x *Index) Ask(r *Request, now time.Time) Answer {
	x.mu.Lock()
	defer x.mu.Unlock()
	unseen := x.unseen[r.revision]
	own, ahead, othersReplacements := x.holdOfToken(r.token), unseen.pods, x.replacements
	if own != nil {
		ahead--
	} else if x.replacements > 0 && r.revision.Exists() {
		own = x.holds.Of(replacementOf(r.revision))
	}
	replaces := own != nil && own.Keeps.replacement
	if replaces {
		othersReplacements--
	}
	siblings := x.rollouts.Siblings(r.revision, now)
	answer := Answer{Unserved: !x.schedulers.works(r.scheduler), Replaces: replaces, Ahead: ahead}
	answer.SpilledAhead = unseen.spilled
	answer.Replaced = own != nil && own.Keeps.tookOver
	answer.Verdict, answer.Offer = x.offer(r, own, &siblings, ahead, now)
	if answer.Offer.IsZero() {
		answer.MayReplace = r.revision.Exists() && siblings.MayBeGivingUp(r.controller(), ahead)
		siblingsAhead := unseen.withRoom > 0
		if (othersReplacements > 0 || siblingsAhead) && x.First.Check(&r.Fit) != fit.NoFit {
			answer.KeptForOthers, answer.KeptForSiblings = othersReplacements > 0, siblingsAhead
		}
	}
	return answer
}

func (x *Index) holdOfToken(token hold.Owner) *hold.Hold[kept] {
	if !token.HasToken() {
		return nil
	}
	return x.holds.Of(token)
}

// offer looks for free room, and then for room that is on its way. ahead is as for Siblings.ReplacesPodAway.
func (x *Index) offer(
	r *Request, own *hold.Hold[kept], siblings *workload.Siblings, ahead int, now time.Time,
) (fit.Verdict, Hold) {
	node, verdict := x.First.Choose(&r.Fit, heldBy(own))
	if verdict != fit.NoFit {
		return verdict, Hold{Node: node}
	}
	replacesSpilled := siblings.ReplacesPodAway(r.Fit.Usage(), ahead)
	offer := x.findAwaited(&seeker{r, own, siblings, verdict, replacesSpilled, now})
	offer.replacesSpilled = replacesSpilled && offer.Awaits == AwaitsNothing
	return verdict, offer
}

// AskAgain answers for a pending pod. It offers only room that is on its way, and only if the scheduler has found no
// node. It does so whatever the verdict, since the scheduler may know better.
func (x *Index) AskAgain(r *Request, now time.Time) Answer {
	x.mu.Lock()
	defer x.mu.Unlock()
	own := x.holds.Of(ownerOf(r.key))
	var answer Answer
	_, answer.Verdict = x.First.Choose(&r.Fit, heldBy(own))
	p := x.pendingPod(r.key)
	if p == nil || p.stage != unschedulable {
		return answer
	}
	siblings := x.rollouts.Siblings(r.revision, now)
	s := &seeker{r, own, &siblings, answer.Verdict, p.replacesSpilled, now}
	answer.Offer, answer.Rolling = x.findAwaited(s), siblings.Rolling()
	// The room may have come, and the scheduler be about to try again. The verdict Fits shows that, and Unknown does not.
	if answer.Offer.IsZero() && answer.Verdict == fit.Unknown && x.mayHaveCome(s, p) {
		answer.Offer = own.Keeps.Hold
		answer.Offer.overdue = true
	}
	return answer
}

// Examine asks about single nodes of a tier, for a pod as it would be once it had spilled there.
func (x *Index) Examine(r *Request, spilled *fit.Request, rank int, look func(*fit.Trial)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.Fit.Tier(rank).Examine(spilled, x.ownRoom(r), look)
}

// Choose returns the node of the first tier that a scheduler would most likely give a pod, or "".
func (x *Index) Choose(r *Request) string {
	x.mu.Lock()
	defer x.mu.Unlock()
	node, _ := x.First.Choose(&r.Fit, x.ownRoom(r))
	return node
}

// Explain gives the reasons behind the first tier's answer to a pod.
func (x *Index) Explain(r *Request) fit.Explanation {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.First.ExplainBeside(&r.Fit, x.ownRoom(r))
}

func (x *Index) ownRoom(r *Request) *fit.Held {
	return heldBy(cmp.Or(x.holdOfToken(r.token), x.holds.Of(ownerOf(r.key))))
}
