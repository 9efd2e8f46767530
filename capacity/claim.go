package capacity

import (
	"cmp"
	"container/list"
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/names"
)

// ClaimAnnotation carries a claim's token on its pod.
const ClaimAnnotation = names.Claim

const (
	// unseenLife is short because a quota can refuse a pod after every webhook has admitted it.
	unseenLife = 3 * time.Second
	seenLife   = 30 * time.Second
	// sampleSize bounds the search for a claim's node. The scheduler too scores only a sample.
	sampleSize = 128
)

// claimKey is a token, with all that identifies a pod before it has a name and a UID. It is good for one pod, and
// only until that pod appears, so a token that is copied or made up frees nobody's room.
type claimKey struct{ token, namespace, namePrefix string }

func ticketOf(pod *v1.Pod) claimKey {
	return claimKey{pod.Annotations[names.Claim], pod.Namespace, cmp.Or(pod.GenerateName, pod.Name)}
}

// claim is room held for a pod that is not bound yet.
type claim struct {
	// host is nil once the claim has ended.
	host     *host
	use      usage
	deadline time.Time
	// claimKey has a token while the claim is in Index.unseen.
	claimKey claimKey
	place    *list.Element
}

// waitingPod is a pod that exists and is not bound.
type waitingPod struct {
	uid types.UID
	// claim is nil or ended when the pod holds no room.
	claim *claim
	// hasClaimed is set once the pod has held a claim, so that an update does not renew a claim that has ended.
	hasClaimed bool
	// nominatedNode is the node that the pod was last nominated for.
	nominatedNode string
}

// Claim is the outcome of Index.Claim.
type Claim struct {
	Verdict Verdict
	// Node is a guess at where the scheduler will put the pod. It is empty on NoFit.
	Node string
	// Token goes into the pod's ClaimAnnotation. It is empty if no room was taken.
	Token string
}

// Claim checks a pod that is being admitted and, unless that gives NoFit, takes its room in the same step.
// Unlike Check it counts other claims, and counts placeholders' room as free to a pod that can preempt them.
//
// If the pod carries the token of its own earlier claim, that claim is replaced. A claim ends when its pod is
// bound, deleted, spilled or marked unschedulable, after 30 s unbound, or after 3 s if SetPod never sees the pod.
func (x *Index) Claim(r *Request) Claim {
	x.mu.Lock()
	defer x.mu.Unlock()
	now := x.expire()
	t := r.claimKey
	if earlier := x.tickets[t]; earlier != nil {
		x.release(earlier)
	} else {
		t.token = newToken()
	}
	h, verdict := x.choose(r)
	if h == nil {
		return Claim{Verdict: NoFit}
	}
	c := x.take(h, &r.use, &x.unseen, now.Add(unseenLife))
	if c == nil {
		return Claim{Verdict: verdict, Node: h.name}
	}
	c.claimKey, x.tickets[t] = t, c
	return Claim{Verdict: verdict, Node: h.name, Token: t.token}
}

// newToken draws on the runtime's ChaCha8 generator, which cannot be predicted from its output.
func newToken() string { return strconv.FormatUint(rand.Uint64(), 36) }

// Try returns what Claim would for each request in turn, and takes nothing.
func (x *Index) Try(requests ...*Request) []Claim {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.expire()
	results := make([]Claim, len(requests))
	for i, r := range requests {
		if h, verdict := x.choose(r); h != nil {
			results[i] = Claim{Verdict: verdict, Node: h.name}
			x.reserve(adding, h, &r.use)
			defer x.reserve(removing, h, &r.use)
		}
	}
	return results
}

// choose returns the node that the default scheduler would most likely pick, or nil.
func (x *Index) choose(r *Request) (*host, Verdict) {
	var q query
	if !x.prepare(&q, r) {
		return nil, NoFit
	}
	q.claims = true
	var best *host
	bestScore, seen := math.Inf(-1), 0
	consider := func(slot int) bool {
		h := x.slots[slot]
		if score := h.score(&r.use); score > bestScore {
			best, bestScore = h, score
		}
		seen++
		x.cursor = (slot>>6 + 1) % x.words
		return seen < sampleSize
	}
	if start := x.cursor; x.scan(&q, start, x.words, consider) {
		x.scan(&q, 0, start, consider)
	}
	if best == nil {
		x.scanDisplacing(&q, r, consider)
	}
	if best == nil {
		return nil, NoFit
	}
	return best, q.verdict
}

// score follows the default profile: least allocated, plus half of the change in the balance of CPU and memory.
func (h *host) score(u *usage) float64 {
	var before, after [2]float64
	for i, allocatable := range [...]int64{cpu: h.allocatable.MilliCPU, memory: h.allocatable.Memory} {
		held := float64(h.used.fixed[i].Value())
		if h.claimed != nil {
			held += float64(h.claimed.fixed[i].Value())
		}
		before[i], after[i] = held/float64(max(allocatable, 1)), (held+float64(u.fixed()[i]))/float64(max(allocatable, 1))
	}
	return -(after[cpu]+after[memory])/2 + (math.Abs(before[cpu]-before[memory])-math.Abs(after[cpu]-after[memory]))/4
}

func (x *Index) reserve(sign int64, h *host, u *usage) {
	h.claimed = applied(h.claimed, sign, u)
	x.mark(h)
}

// take makes a claim, or returns nil if there are too many.
func (x *Index) take(h *host, u *usage, queue *list.List, deadline time.Time) *claim {
	if x.unseen.Len()+x.seen.Len() >= x.opts.MaxClaims {
		return nil
	}
	c := &claim{host: h, use: *u, deadline: deadline}
	c.place = queue.PushBack(c)
	x.reserve(adding, h, u)
	return c
}

func (x *Index) release(c *claim) {
	if c == nil || c.host == nil {
		return
	}
	if c.claimKey.token != "" {
		delete(x.tickets, c.claimKey)
		x.unseen.Remove(c.place)
	} else {
		x.seen.Remove(c.place)
	}
	x.reserve(removing, c.host, &c.use)
	x.forgetIfUnused(c.host)
	c.host = nil
}

// expire ends the claims whose time is up, and returns the time.
func (x *Index) expire() time.Time {
	now := x.opts.Now()
	for _, queue := range [...]*list.List{&x.unseen, &x.seen} {
		for queue.Len() > 0 {
			c, _ := queue.Front().Value.(*claim)
			if now.Before(c.deadline) {
				break
			}
			x.release(c)
		}
	}
	return now
}

// setWaiting brings a pod's claim into line with its stage.
func (x *Index) setWaiting(p *Pod) {
	// guess is where admission found room for this very pod.
	var guess *host
	if c := x.redeem(p); c != nil {
		if p.stage == queued && c.use.equal(&p.request.use) && c.host.slot != absent {
			guess = c.host
		}
		x.release(c)
	}
	w := x.waiting[p.key]
	if w != nil && (w.uid != p.uid || p.stage == bound || p.stage == finished) {
		x.stopWaiting(p.key, w)
		w = nil
	}
	if p.stage == bound || p.stage == finished {
		return
	}
	if w == nil {
		w = &waitingPod{uid: p.uid}
		x.waiting[p.key] = w
	}
	switch {
	case p.stage == gated, p.stage == nominated && w.nominatedNode == p.node:
		return
	case p.stage == queued && w.hasClaimed && w.nominatedNode == "":
		return
	}
	x.release(w.claim)
	now := x.expire()
	switch {
	case p.stage == nominated:
		guess = x.host(p.node)
	case p.stage == queued && guess == nil:
		guess, _ = x.choose(p.request)
	}
	w.hasClaimed, w.nominatedNode, w.claim = true, p.node, nil
	if guess != nil {
		w.claim = x.take(guess, &p.request.use, &x.seen, now.Add(seenLife))
		x.forgetIfUnused(guess)
	}
}

func (x *Index) redeem(p *Pod) *claim {
	if p.claimKey.token == "" {
		return nil
	}
	return x.tickets[p.claimKey]
}

func (x *Index) stopWaiting(key types.NamespacedName, w *waitingPod) {
	x.release(w.claim)
	delete(x.waiting, key)
}
