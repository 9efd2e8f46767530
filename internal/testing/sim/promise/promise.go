// Package promise holds the history of a simulated cluster to Spillway's promises.
//
// It replays the history, and applies every rule after every change and once a second. The rules read API objects, the
// audit log and the list of faults. They share no code with Spillway but the settings and the labels that users set.
// They know resources, taints, node selectors, and required spreads and anti-affinities. A pod's workload is named by
// its label sandbox.App.
package promise

import (
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// Promises are numbered from 1.
var Promises = [...]string{
	1: "No pod waits while a node that may take it has room, beyond the waits that the settings name.",
	2: "No pod is put on a later tier while an earlier one has room for it, or is about to. " +
		"None stays once it could move.",
	3: "No running pod is evicted for a pod that could have spilled, or for one without a grant.",
	4: "No cap or grant is exceeded, whatever fails.",
	5: "A move costs no availability that its owner did not allow, and changes nothing else. No Job fails that would " +
		"have finished.",
	6: "One namespace's mistakes change nothing for another.",
	7: "Spillway being down, slow or frozen blocks no ordinary pod and no drain.",
	8: "At rest it writes nothing, no node comes and goes, and no shadow or released pod is left.",
}

// Rule is one way to break a promise.
type Rule struct {
	Promise int
	Name    string
}

// Circumstance is something that held when a rule was broken, and may be why.
type Circumstance string

// Violation is a broken rule. A workload has at most one for each rule and set of circumstances.
type Violation struct {
	Rule
	// Workload is empty if it is about the whole cluster.
	Workload      Workload
	Detail        string
	Circumstances []Circumstance
	// It began at Since, and had gone on too long At.
	Since, At time.Time
}

// Promise returns the number of the promise that is broken.
func (v *Violation) Promise() int {
	if slices.Contains(v.Circumstances, NeighbourUnbindable) || slices.Contains(v.Circumstances, NeighbourWritesFail) {
		return 6
	}
	return v.Rule.Promise
}

func (v *Violation) String() string {
	text := fmt.Sprintf("promise %d, %s: %s", v.Promise(), v.Name, v.Detail)
	if len(v.Circumstances) > 0 {
		text += fmt.Sprintf(" %q", v.Circumstances)
	}
	return text
}

// with adds a circumstance if it holds.
func (v Violation) with(circumstance Circumstance, holds bool) Violation {
	if holds && !slices.Contains(v.Circumstances, circumstance) {
		v.Circumstances = append(slices.Clone(v.Circumstances), circumstance)
		slices.Sort(v.Circumstances)
	}
	return v
}

func violation(rule Rule, w Workload, format string, args ...any) Violation {
	return Violation{Rule: rule, Workload: w, Detail: fmt.Sprintf(format, args...)}
}

type checker struct {
	*world
	history *history.History
	// withoutSpillway plays the same scene on plain Kubernetes.
	withoutSpillway func() *history.History
	// ongoing holds what is wrong, and has not been so for too long yet.
	ongoing map[string]*ongoing
	// round counts the looks at the whole cluster.
	round      int
	found      map[string]Violation
	preemptors map[types.UID]preemptor
}

type ongoing struct {
	since time.Time
	round int
}

// Check returns the violations in the order of time. It calls withoutSpillway only if a rule needs the comparison.
func Check(h *history.History, withoutSpillway func() *history.History) []Violation {
	c := &checker{world: newWorld(), history: h, withoutSpillway: withoutSpillway,
		ongoing: map[string]*ongoing{}, found: map[string]Violation{}, preemptors: map[types.UID]preemptor{}}
	c.now = h.Changes[0].At
	for i := range h.Changes {
		change := &h.Changes[i]
		c.passTime(change.At)
		// These see the cluster as it was before the change.
		c.checkSpill(change)
		c.checkPool(change)
		c.checkPreemption(change)
		c.checkCaps(change)
		c.checkGrant(change)
		c.checkMove(change)
		c.checkDrainedPod(change)
		c.checkJob(change)
		c.checkGates(change)
		if c.apply(change) {
			c.look()
		}
	}
	c.passTime(h.End)
	c.checkRest()
	return slices.SortedFunc(maps.Values(c.found), func(a, b Violation) int { return a.At.Compare(b.At) })
}

// passTime goes on to a time, and checks the requests on the way.
func (c *checker) passTime(until time.Time) {
	requests := between(c.history.Requests, c.now, until, requestTime)
	for i := range requests {
		c.tick(requests[i].At)
		c.checkRefusal(&requests[i])
		c.checkRefusedEviction(&requests[i])
		c.checkHeldEviction(&requests[i])
	}
	c.tick(until)
}

func (c *checker) tick(until time.Time) {
	for next := c.now.Truncate(time.Second).Add(time.Second); next.Before(until); next = next.Add(time.Second) {
		c.now = next
		c.look()
	}
	c.now = until
}

// look applies the rules about what may be so for a while, but not for long.
func (c *checker) look() {
	c.round++
	for _, p := range c.pods {
		c.checkWait(p)
		c.checkFailedPod(p)
		c.checkLeftover(p)
	}
	for _, w := range c.workloads {
		c.checkStay(w)
		c.checkLostReplica(w)
	}
	c.checkPools()
	maps.DeleteFunc(c.ongoing, func(_ string, o *ongoing) bool { return o.round != c.round })
}

func (c *checker) report(v Violation) {
	v.At = c.now
	if v.Since.IsZero() {
		v.Since = c.now
	}
	key := fmt.Sprint(v.Name, v.Workload, v.Circumstances)
	if _, known := c.found[key]; !known {
		c.found[key] = v
	}
}

// tolerate reports a violation once every look has found it, for the same subject, for longer than limit.
func (c *checker) tolerate(rule Rule, subject string, limit time.Duration, describe func(since time.Time) Violation) {
	key := rule.Name + " " + subject
	o := c.ongoing[key]
	if o == nil {
		o = &ongoing{since: c.now}
		c.ongoing[key] = o
	}
	o.round = c.round
	if c.now.Sub(o.since) > limit {
		v := describe(o.since)
		v.Since, o.since = o.since, c.history.End // once is enough
		c.report(v)
	}
}

// podChange returns a changed pod before and after. Either is nil if it did not exist, and both for another kind.
func podChange(change *history.Change) (before, after *v1.Pod) {
	before, _ = change.Old.(*v1.Pod)
	after, _ = change.New.(*v1.Pod)
	return before, after
}
