package scene

import (
	"slices"
	"time"
)

// change adds load or room after a wait, and returns the cue that Spillway's answer is likely to give.
func (g *generator) change(wait time.Duration) Cue {
	switch g.IntN(14) {
	case 0, 1, 2, 3:
		g.room(wait)
		return Move
	case 4:
		g.add(wait, g.deploy(g.namespace()))
	case 5, 6: // every tenant at once
		for _, namespace := range g.namespaces {
			g.add(wait, g.deploy(namespace))
			wait = g.seconds(0, 1, 3)
		}
	case 7:
		g.add(wait, g.job())
	case 8, 9:
		g.add(wait, g.urgent())
	case 10:
		g.add(wait, SetCap{g.namespace(), g.cap()})
	default:
		g.add(wait, g.edit())
	}
	return Spill
}

func (g *generator) room(wait time.Duration) {
	for range oneOf(g, 1, 1, 2) {
		g.add(wait, g.addNode())
		wait = 0
	}
}

// edit is what owners do to a workload all day.
func (g *generator) edit() Action {
	workload := g.workload()
	return oneOf[Action](g, Roll{workload}, Roll{workload}, Roll{workload}, Delete{workload},
		Scale{workload, 0}, Scale{workload, 0}, Scale{workload, oneOf(g, 1, 3, 6)}, Scale{workload, oneOf(g, 10, 16)})
}

// trouble draws a kind of fault, or of careless tenant.
func (g *generator) trouble() func() Action {
	provider := func() Action {
		return FailProvider{oneOf(g, g.virtualNodes...), g.seconds(120, 240, 420), g.chance(20)}
	}
	updates := func() Action { return BreakUpdates{g.namespace(), g.seconds(0, 25, 25, 25, 25), g.seconds(120, 240)} }
	return oneOf(g, g.strike, g.strike, g.strike, g.strike, g.strike,
		provider, provider, updates, updates, g.unbindable, g.unbindable,
		func() Action { return AddQuota{g.namespace(), g.IntN(3)} },
		func() Action { return AddLimitRange{g.namespace(), oneOf(g, 500, 500, 1000)} },
		func() Action { return SlowCreations{g.namespace(), g.seconds(5, 25, 25), g.seconds(30, 120)} },
		func() Action { return Revoke{g.namespace()} },
		func() Action { return Cordon{g.node(), g.seconds(10, 60, 180), g.chance(50)} },
		func() Action { return LoseNode{g.node(), g.seconds(20, 90, 420)} },
		func() Action { return DeleteNode{g.node(), g.seconds(0, 0, 5, 10, 120)} },
		func() Action { return FailProbes{g.workload(), 1 + g.IntN(4), g.seconds(20, 90, 360)} },
	)
}

// namespace favours the first, so that steps meet.
func (g *generator) namespace() string {
	return oneOf(g, g.namespaces[0], oneOf(g, g.namespaces...), oneOf(g, g.namespaces...))
}

func (g *generator) workload() string {
	if g.cued && g.chance(75) {
		return Cued
	}
	return oneOf(g, g.workloads...)
}

func (g *generator) node() string {
	if g.cued && g.chance(75) {
		return Cued
	}
	return oneOf(g, slices.Concat(g.realNodes, g.virtualNodes)...)
}

func (g *generator) job() Action {
	d := g.plainDeploy(g.namespace())
	g.spareMilliCPU += d.Replicas * d.MilliCPU // it ends
	d.Kind, d.Replicas, d.Run = oneOf(g, Job, JobOnFailure), oneOf(g, 4, 12, 20), g.seconds(20, 60)
	d.Start = min(d.Start, 20*time.Second)
	return d
}

// urgent is of high priority, whether or not its namespace has a grant.
func (g *generator) urgent() Action {
	d := g.plainDeploy(g.namespace())
	d.High, d.Replicas = true, min(d.Replicas, 4)
	return d
}

func (g *generator) unbindable() Action {
	d := g.plainDeploy(oneOf(g, g.namespaces[1:]...))
	g.spareMilliCPU += d.Replicas * d.MilliCPU
	d.Replicas, d.MilliCPU, d.NoClaim = 1+g.IntN(3), oneOf(g, 1500, 3500), g.chance(60)
	d.NoScheduler = !d.NoClaim
	return d
}

func (g *generator) strike() Action {
	s := Strike{Follower: g.chance(20), For: g.seconds(10, 30, 70, 120)}
	s.Blow = oneOf(g, Stop, Kill, Kill, Kill, KillAll, Freeze, Freeze, CutOff, StallLease, StallLease, LagPods,
		SlowReplies, BreakWatches)
	switch s.Blow {
	case LagPods:
		s.Delay = g.seconds(1, 5, 20)
	case SlowReplies:
		s.Delay = g.seconds(1, 4)
	}
	return s
}
