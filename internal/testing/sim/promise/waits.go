package promise

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"

	"k8s.io/apimachinery/pkg/util/sets"
)

var (
	// Stranded is a pending pod that a node could take.
	Stranded = Rule{1, "a pod waits beside room"}
	// LeftAtProvider is a pod that its provider refuses, and that is not given the chance to run elsewhere.
	LeftAtProvider = Rule{1, "a refused pod is left at its provider"}
)

const (
	// reaction outlasts the scheduler's longest backoff, which is 10 s.
	reaction = 15 * time.Second
	// A workload may keep off a provider that has failed it for workloadBackOff. All may for sharedBackOff, if it has
	// failed sharedFailures namespaces.
	workloadBackOff, sharedBackOff = time.Hour, 10 * time.Minute
	sharedFailures                 = 3
)

// providerFailed reports whether a workload has cause to keep off a virtual node.
func (w *world) providerFailed(n *node, of *workload) bool {
	namespaces := sets.New[string]()
	for name, at := range n.failedFor {
		if name == of.Workload && w.now.Sub(at) < workloadBackOff {
			return true
		}
		if w.now.Sub(at) < sharedBackOff {
			namespaces.Insert(name.Namespace)
		}
	}
	hangs := func(p *pod) bool {
		return p.workload == of && p.readyAt.IsZero() && w.now.Sub(p.boundAt) > longestStart
	}
	return len(namespaces) >= sharedFailures || slices.ContainsFunc(n.pods, hangs)
}

// longestStart is more than any pod of a scene takes to start.
const longestStart = 3 * time.Minute

// virtualRoom returns a virtual node that a pod could spill to now, or nil.
func (w *world) virtualRoom(p *pod) *node {
	if !w.maySpill(p) || !hasRetryFor(p) {
		return nil
	}
	return w.findNode(true, func(n *node) bool {
		return w.fits(p, n, anyPod) && w.capsAllow(p, n) && !w.providerFailed(n, p.workload)
	})
}

func (c *checker) checkWait(p *pod) {
	if !p.pending() || !p.bindable() || p.isShadow() || p.Status.NominatedNodeName != "" {
		return
	}
	// A pod that begins to terminate leaves a spread, but the scheduler tries others again only once it has gone.
	stopping := func(o *pod) bool { return o.node != nil && o.terminating() }
	noticed := len(p.Spec.TopologySpreadConstraints) == 0 || p.workload.count(stopping) == 0
	n := c.findNode(false, func(n *node) bool { return noticed && c.fits(p, n, anyPod) && !c.isPromised(n, p) })
	limit := reaction
	if n != nil && !c.isOpenTo(n, p) {
		// A rollout waits for its own pools' room. Otherwise only Spillway can open the node.
		if c.cannotAct(p.Namespace) || p.workload.rolling() && c.roomIsComing(p.workload, anyPod) {
			return
		}
		limit += c.waitForRoom(p)
	}
	if !p.spilledAt.IsZero() && c.isCapped(p) && c.mayNotCount(p.Namespace) {
		return // its binding must be refused, and its scheduler may go on choosing the virtual node
	}
	if n == nil && !c.cannotAct(p.Namespace) && !c.roomIsComing(p.workload, anyPod) {
		n = c.virtualRoom(p)
		limit += time.Duration(c.settings.Burst.Grace) + c.waitForRoom(p)
	}
	if n == nil {
		return
	}
	c.tolerate(Stranded, string(p.UID)+n.Name, limit, func(since time.Time) Violation {
		v := violation(Stranded, p.workload.Workload, "%s is pending, and %s has had room for it for %v",
			p.Name, n.Name, limit)
		return c.withCaps(c.withFaults(v, since), p, since).with(OwnToleration, p.workload.tolerates())
	})
}

// isOpenTo reports whether a pod has a pool's toleration, and has not been kept from it.
func (w *world) isOpenTo(n *node, p *pod) bool {
	selects, _ := nodeaffinity.GetRequiredNodeAffinity(p.Pod).Match(n.Node) // it was validated
	isSpots := func(t v1.Taint) bool { return t.Key == sandbox.SpotTaint.Key }
	forSpot := func(t v1.Toleration) bool { return t.Key == sandbox.SpotTaint.Key }
	tolerates := slices.ContainsFunc(p.Spec.Tolerations, forSpot)
	return !w.hasPools() || selects && (tolerates || !slices.ContainsFunc(n.Spec.Taints, isSpots))
}

// isPromised reports whether the scheduler keeps a node's room for another pod.
func (w *world) isPromised(n *node, p *pod) bool {
	return slices.ContainsFunc(w.pods, func(o *pod) bool {
		return o != p && o.node == nil && o.Status.NominatedNodeName == n.Name
	})
}

// waitForRoom returns that setting if a pod has had cause to expect real room, and otherwise zero.
func (c *checker) waitForRoom(p *pod) time.Duration {
	wait := time.Duration(c.settings.Burst.WaitForRoom)
	w, recent := p.workload, p.createdAt.Add(-wait)
	nodeChanged := func(n *node) bool { return !n.virtual && n.changedAt.After(recent) && !c.admits(n, p) }
	if w.endedAt.After(recent) || w.rolling() || w.count((*pod).terminating) > 0 ||
		slices.ContainsFunc(c.nodes, nodeChanged) {
		return wait
	}
	return 0
}

func (c *checker) checkFailedPod(p *pod) {
	if p.failedAt.IsZero() || !p.readyAt.IsZero() || p.Status.Reason == "" || p.terminating() || !p.node.exists ||
		!p.workload.movable || p.workload.tolerates() || c.cannotAct(p.Namespace) || c.hasBudget(p) {
		return
	}
	limit := time.Duration(c.settings.Burst.FailureTimeout) + time.Minute
	c.tolerate(LeftAtProvider, string(p.UID), limit, func(since time.Time) Violation {
		return c.withFaults(violation(LeftAtProvider, p.workload.Workload, "%s has been refused for %v", p.Name, limit),
			since)
	})
}
