package promise

import (
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

var (
	// ReleasedPodLeft is a released pod that outlives its move, or the need for it.
	ReleasedPodLeft = Rule{8, "a released pod is left"}
	// ShadowLeft is a shadow that outlives the pods that could move, or that no node comes for.
	ShadowLeft = Rule{8, "a shadow is left"}
	// WritesAtRest is Spillway going on writing while no pod or node changes.
	WritesAtRest = Rule{8, "Spillway writes at rest"}
	// NeverRests is a cluster in which pods or nodes still come and go long after anything was done to it.
	NeverRests = Rule{8, "the cluster does not come to rest"}
)

// Their circumstances.
const (
	UnderBudget   Circumstance = "the pod is under a disruption budget"
	ShadowPending Circumstance = "no node has come for it"
)

const (
	cleanUp       = time.Minute
	pendingShadow = 15 * time.Minute
	// Settling is how long a cluster may take to come to rest.
	Settling = time.Hour
	// Calm is how long nothing must change for a cluster to be at rest.
	Calm = 5 * time.Minute
	// lateWrites is in how many different seconds of one calm Spillway may write about an object, as its timers run out.
	lateWrites = 4
)

func (c *checker) checkLeftover(p *pod) {
	w := p.workload
	tolerate := func(rule Rule, limit time.Duration, what string, circumstance Circumstance, holds bool) {
		if !c.cannotAct(p.Namespace) {
			c.tolerate(rule, string(p.UID)+what, limit+cleanUp, func(since time.Time) Violation {
				v := violation(rule, w.Workload, "%s %s for %v", p.Name, what, limit+cleanUp)
				return c.withFaults(v, since).with(circumstance, holds)
			})
		}
	}
	switch {
	case p.released() && w.replicas == 0:
		tolerate(ReleasedPodLeft, 0, "has run for a workload that wants no pod", UnderBudget, c.hasBudget(p))
	case p.released():
		tolerate(ReleasedPodLeft, w.progressDeadline, "has had no controller", UnderBudget, c.hasBudget(p))
	case !p.isShadow() || p.terminating():
	case !slices.ContainsFunc(c.pods, c.mayNeedShadow):
		tolerate(ShadowLeft, 0, "has stood for no pod", ShadowPending, false)
	case p.pending():
		tolerate(ShadowLeft, pendingShadow, "has been pending", ShadowPending, true)
	}
}

func (w *world) mayNeedShadow(p *pod) bool {
	lacksFloor := p.workload.count(w.isStable) < w.floorOf(p.workload)
	return p.onVirtual() || p.onReal() && !p.isShadow() && w.hasPools() && (!w.inFirstPool(p) || lacksFloor)
}

// Stirs reports whether a change keeps a cluster from being at rest.
func Stirs(change *history.Change) bool {
	_, isNode := change.Object().(*v1.Node)
	before, after := podChange(change)
	return isNode || (before == nil) != (after == nil) || before != nil && after != nil && describePod(before, after) != ""
}

func (c *checker) checkRest() {
	h := c.history
	var stirs []time.Time
	disturbedAt := h.Start
	for i := range h.Changes {
		change := &h.Changes[i]
		if change.User == history.Administrator {
			stirs = append(stirs, change.At)
			disturbedAt = change.At
		} else if Stirs(change) {
			stirs = append(stirs, change.At)
		}
	}
	lastStir := stirs[len(stirs)-1]
	c.now = lastStir
	if lastStir.Sub(disturbedAt) > Settling {
		c.report(violation(NeverRests, Workload{}, "pods or nodes still change %v after anything was done to it", Settling))
	}
	for i, from := range stirs {
		c.now = h.End
		if i+1 < len(stirs) {
			c.now = stirs[i+1]
		}
		if c.now.Sub(from) > cleanUp && !c.anyFault(from, anyKind) {
			c.checkCalm(from.Add(cleanUp))
		}
	}
}

func (c *checker) checkCalm(since time.Time) {
	seconds := map[string]sets.Set[int64]{}
	for _, r := range between(c.history.Requests, since, c.now, requestTime) {
		if r.User != sandbox.ServeUser || !r.IsWrite() {
			continue
		}
		name, _, _ := strings.Cut(r.Name, ".") // an event's name begins with its subject's
		subject := r.Namespace + "/" + name
		seconds[subject] = seconds[subject].Union(sets.New(r.At.Unix()))
		if len(seconds[subject]) > lateWrites {
			v := violation(WritesAtRest, Workload{}, "it goes on writing %s for %s (error: %v)", r.Resource, subject, r.Err)
			v.Since = since
			c.report(v)
		}
	}
}
