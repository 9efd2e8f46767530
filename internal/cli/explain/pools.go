package explain

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file says which pool a pod is in, and why that is no earlier one.

// InPool counts a workload's replicas in one pool.
type InPool struct {
	Pool     string `json:"pool"`
	Replicas int    `json:"replicas"`
	// CostPerHour is that of their requests. It is nil if the pool has no price.
	CostPerHour *float64 `json:"costPerHour,omitzero"`
}

// poolOf returns nil unless the node is real, and the settings list pools.
func (w *world) poolOf(node string) *tier.Pool {
	if !w.state.Fleet().Pools.Listed() {
		return nil
	}
	return w.state.PoolOf(node)
}

// recordReal counts a replica on a real node. cause tells apart the reasons that why gives, which may be nil.
func (r *run) recordReal(pod *v1.Pod, cause string, why func() string) *group {
	pool := r.poolOf(pod.Spec.NodeName)
	if pool == nil {
		return r.record(onReal, "", 1, why)
	}
	g := r.record(onReal, pool.Name+"/"+cause, 1, func() string {
		if why == nil {
			return ""
		}
		return join("in the pool "+pool.Name, why())
	})
	g.pool, g.each = pool, pool.Cost(fit.Requests(pod))
	return g
}

// recordPredicted counts a new replica on a real node.
func (r *run) recordPredicted(t *trail) *group {
	pool := r.poolOf(t.pod.Spec.NodeName)
	switch {
	case pool == nil || pool.Rank == 0:
		return r.recordReal(t.pod, "", nil)
	case t.pod.Annotations[names.Pool] == "" && t.pod.Annotations[names.Stable] == "":
		return r.recordReal(t.pod, "unsent", func() string { return "Spillway does not choose its pool" })
	case t.pod.Annotations[names.Stable] != "":
		return r.recordReal(t.pod, "stable", func() string { return r.whyStable(t.pod) })
	}
	return r.recordReal(t.pod, "full", func() string {
		pools, earlier := r.state.Fleet().Pools, fit.PoolsBefore(pool.Rank)
		request := policy.Replacement(t.pod, r.state.Fleet()).Request.In(earlier)
		explanation := r.state.Room.First.Explain(request)
		explanation.Unselected = 0 // those are mostly the later pools' nodes
		return strings.TrimSuffix("the pool "+strings.Join(pools.Names(earlier), " or ")+" has no room: "+
			explanation.String(), ": ")
	})
}

func (r *run) whyStable(pod *v1.Pod) string {
	_, isJobs := workload.JobOf(pod)
	switch why := cmp.Or(workload.NotToBeDisrupted(pod, r.now), workload.NotReplaced(pod)); {
	case isJobs && why.Kind != blocker.DoNotDisrupt:
		return "its Job would not survive losing more pods with their nodes"
	case why.Blocks():
		return "it stays off interruptible pools, because " + why.String()
	}
	return blocker.InFloor.Of().String()
}

// recordExisting counts a pod that runs on a real node already.
func (r *run) recordExisting(pod *v1.Pod) {
	if r.inPools == nil && r.poolOf(pod.Spec.NodeName) != nil {
		r.inPools = policy.WhyInPools(r.state.MoveFacts(), r.moveMemory())
	}
	why := r.inPools[pod.UID]
	if !why.Blocks() {
		r.recordReal(pod, "", nil)
		return
	}
	r.recordReal(pod, fmt.Sprint(why.Kind), why.String)
	r.noteCure(why.Kind)
}

func (w *world) moveMemory() *policy.MoveMemory {
	memory := policy.NewMoveMemory()
	memory.RestorePauses(w.memory.Pauses)
	return memory
}

// notePool says what keeps one pod in its pool.
func (r *run) notePool(pod *v1.Pod, family *kin) {
	if r.poolOf(pod.Spec.NodeName) == nil {
		return
	}
	facts := r.state.MoveFacts()
	facts.Owners = family.owners(facts)
	if why := policy.WhyInPools(facts, r.moveMemory())[pod.UID]; why.Blocks() {
		r.note("%s", why)
		r.noteCure(why.Kind)
	}
}

// replaceKept stands for the leader and the controller of a pod that is in the wrong pools.
func (r *run) replaceKept(t *trail, p *cluster.Pod) {
	r.state.NoteMiss(&p.Pod, t.last.Verdict, r.now)
	r.state.DeletePod(t.pod)
	next := policy.Replacement(t.pod, r.state.Fleet()).Object
	next.UID = t.pod.UID
	attempt := policy.Attempt{Token: string(next.UID), Exact: true, NoRoomComes: true}
	t.last = r.state.Admit(policy.NewPod(next), attempt)
	t.pod = t.last.Pod
	r.follow(t, t.pod != next)
}

func (r *run) finishPools() {
	for _, pool := range r.state.Fleet().Pools.List {
		in, cost := InPool{Pool: pool.Name}, int64(0)
		for _, g := range r.groups {
			if g.pool == pool {
				in.Replicas, cost = in.Replicas+g.count, quantity.Add(cost, g.each*int64(g.count))
			}
		}
		if in.Replicas == 0 {
			continue
		}
		if pool.Priced() {
			in.CostPerHour = new(quantity.Money(cost))
		}
		r.result.Pools = append(r.result.Pools, in)
	}
}

// printPools writes a row for each pool that a workload has replicas in.
func printPools(p *term.Printer, results []Result) {
	var rows [][]term.Cell
	for _, r := range results {
		for _, in := range r.Pools {
			cost := "-"
			if in.CostPerHour != nil {
				cost = term.Money(*in.CostPerHour)
			}
			rows = append(rows, term.Cells(r.Qualified(), in.Pool, strconv.Itoa(in.Replicas), cost))
		}
	}
	if rows != nil {
		p.Blank()
		p.Table([]string{"WORKLOAD", "POOL", "REPLICAS", "COST/HOUR"}, rows)
	}
}
