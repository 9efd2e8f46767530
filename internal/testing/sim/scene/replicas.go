package scene

import (
	"slices"
	"time"

	"github.com/spillway-k8s/spillway/internal/testing/sim"
)

// Blow is what a Strike does to a replica.
type Blow string

// The blows.
const (
	// After Stop and Kill, another replica starts when the time is over.
	Stop       Blow = "stop"
	Kill       Blow = "kill"
	KillAll    Blow = "kill all"
	Freeze     Blow = "freeze"
	CutOff     Blow = "cut off"
	StallLease Blow = "stall the Lease"
	// LagPods and SlowReplies are by Strike.Delay.
	LagPods      Blow = "lag the watch of pods"
	SlowReplies  Blow = "slow the replies"
	BreakWatches Blow = "break the watches"
)

// Strike hits the leader, or the follower, for a time. It does nothing while an earlier one lasts.
type Strike struct {
	Blow       Blow
	Follower   bool
	For, Delay time.Duration
}

func (a Strike) do(p *player) error {
	replicas := p.Replicas()
	if len(replicas) == 0 || p.struck.Swap(true) {
		return nil
	}
	target, err := p.Leader(p.ctx)
	if err != nil {
		return err
	}
	if a.Follower {
		target = replicas[1-slices.Index(replicas, target)]
	}
	heal := a.hit(p, target)
	p.after(a.For, func() error {
		defer p.struck.Store(false)
		heal()
		return p.WaitForCaps(p.ctx)
	})
	return nil
}

func (a Strike) hit(p *player, r *sim.Replica) (heal func()) {
	switch a.Blow {
	case Stop:
		stopped := make(chan error, 1)
		go func() { stopped <- r.Stop(p.ctx) }()
		return func() {
			p.check(<-stopped)
			p.LaunchReplica()
		}
	case Kill:
		r.Kill()
		return func() { p.LaunchReplica() }
	case KillAll:
		restore := p.Outage()
		return func() { p.check(restore(p.ctx)) }
	case Freeze:
		return r.Freeze()
	case CutOff:
		return r.Partition()
	case StallLease:
		return r.StallLease()
	case LagPods:
		return r.LagWatch("pods", a.Delay)
	case SlowReplies:
		return r.DelayReplies(a.Delay)
	}
	r.BreakWatches()
	return func() {}
}
