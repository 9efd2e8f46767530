// Package capacity answers, in about a microsecond, whether a pod fits on any of a cluster's real nodes. It is the
// public face of the engine that Spillway itself runs on, and does no I/O.
//
// It mirrors kube-scheduler for resources, taints, cordons, node selectors, node affinity, host ports, declared node
// features, topology spread and affinity between pods. If a pod depends on anything else, such as a volume claim, its
// verdict is Unknown where it would be Fits.
//
// Counting bound pods alone, NoFit is never wrong, as long as the index has every node, the scheduler checks every
// resource, and it leaves to dynamic resource allocation only those that no real node advertises.
package capacity

import (
	"crypto/rand"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// Verdict is the answer to a fit check.
type Verdict = fit.Verdict

// The verdicts.
const (
	// NoFit means that no real node can take the pod.
	NoFit = fit.NoFit
	// Fits means that a real node passes everything that the pod asks for.
	Fits = fit.Fits
	// Unknown means that a real node passes all that is modelled, and that the pod depends on something more.
	Unknown = fit.Unknown
)

// Explanation counts the real nodes by what keeps a pod off them. Its String gives that in a line.
type Explanation = fit.Explanation

// Request is what a pod asks of a node.
type Request struct{ request room.Request }

// NewRequest reads a pod. The API server's defaults, such as requests from limits, must have been applied. The request
// shares the pod's labels, tolerations and selectors, which must not change while it is in use.
func NewRequest(pod *v1.Pod) (r Request) {
	r.request.Read(pod)
	return r
}

// Pod is what an Index needs to know of a pod.
type Pod struct{ pod room.Pod }

// NewPod reads a pod.
func NewPod(pod *v1.Pod) Pod { return Pod{room.NewPod(pod, nil)} }

// Options configures an Index. The zero value is usable.
type Options struct {
	// Real picks the nodes whose room counts. If it is nil, all do. The others still count for spreads and affinities.
	Real func(*v1.Node) bool
	// Now is the clock by which claims end. If it is nil, time.Now is.
	Now func() time.Time
	// WaitForRoom returns how long after the last sign of progress room counts as on its way. If it is nil, that is 30 s.
	WaitForRoom func() time.Duration
}

// The ranks of an Index's two tiers.
const realNodes, otherNodes = 0, 1

// Index holds the room on a cluster's nodes. It is safe for concurrent use.
type Index struct {
	opts Options
	// mu makes one step of a check and its claim.
	mu   sync.Mutex
	room *room.Index
}

// New returns an empty Index.
func New(opts Options) *Index {
	if opts.Now == nil {
		opts.Now = time.Now
	}
	if opts.WaitForRoom == nil {
		opts.WaitForRoom = func() time.Duration { return timing.DefaultWaitForRoom }
	}
	return &Index{opts: opts, room: room.New(opts.WaitForRoom)}
}

// SetNode adds or updates a node.
func (x *Index) SetNode(node *v1.Node) {
	rank := realNodes
	if x.opts.Real != nil && !x.opts.Real(node) {
		rank = otherNodes
	}
	x.room.SetNode(node, rank, x.opts.Now())
}

// DeleteNode removes a node. Its pods are kept until they are deleted, in case it returns.
func (x *Index) DeleteNode(name string) { x.room.DeleteNode(name) }

// SetPod adds or updates a pod. One that is about to be scheduled has a claim: the one that its token names, or a new
// one.
func (x *Index) SetPod(p Pod) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.room.SetPod(&p.pod, x.opts.Now())
}

// DeletePod removes a pod, unless its name has passed to a pod with another UID.
func (x *Index) DeletePod(key types.NamespacedName, uid types.UID) {
	x.room.DeletePod(key, uid, x.opts.Now())
}

// Check says whether a pod fits on a real node, counting bound pods alone.
func (x *Index) Check(r *Request) Verdict { return x.room.First.Check(&r.request.Fit) }

// Explain gives the reasons behind the verdict that Claim would give.
func (x *Index) Explain(r *Request) Explanation {
	x.room.Expire(x.opts.Now())
	return x.room.First.Explain(&r.request.Fit)
}

// ClaimAnnotation carries a claim's token on its pod.
const ClaimAnnotation = names.Claim

// Claim is the outcome of Index.Claim.
type Claim struct {
	Verdict Verdict
	// Node is a guess at where the scheduler will put the pod. It is empty on NoFit.
	Node string
	// Token goes into the pod's ClaimAnnotation. It is empty if nothing is held.
	Token string
	// Waits is set on NoFit if room for the pod is on its way: its workload is giving some up, or a node is starting.
	Waits bool
}

// Claim checks a pod that is being admitted and holds its room, if there is any, in the same step. Unlike Check
// it counts other claims, and counts placeholders' room as free to a pod that can preempt them.
//
// A claim counts in its pod's namespace alone until SetPod sees the pod, and ends after 3 s if it never does. From then
// on it lasts until the pod is bound, deleted or marked unschedulable, or its scheduler has stopped working for 30 s.
func (x *Index) Claim(r *Request) Claim {
	x.mu.Lock()
	defer x.mu.Unlock()
	now, request := x.opts.Now(), r.request
	x.room.Expire(now)
	answer := x.room.Ask(&request, now)
	claim := Claim{Verdict: answer.Verdict, Waits: answer.Offer.Awaits != room.AwaitsNothing}
	if claim.Verdict != NoFit {
		claim.Node = answer.Offer.Node
	}
	if !answer.Offer.IsZero() {
		claim.Token = rand.Text()
	}
	held := x.room.HoldAdmitted(&request, claim.Token, answer.Offer, now)
	if !held {
		claim.Token = ""
	}
	return claim
}
