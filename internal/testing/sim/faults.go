package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// Stop sends SIGTERM, and waits for the replica to exit.
func (r *Replica) Stop(context.Context) error {
	defer r.cluster.noteFault(history.ReplicaDown, r.Name, "is stopped")()
	r.terminate()
	return <-r.exit
}

// Kill is kill -9.
func (r *Replica) Kill() {
	r.cluster.noteFault(history.ReplicaDown, r.Name, "is killed")()
	r.kill()
}

// Freeze holds all that the replica sends and receives until thaw is called. Its timers run on, so it is a worse case
// than a paused machine: every worker may have a write on its way.
func (r *Replica) Freeze() (thaw func()) {
	return r.shut(r.link.host.awake, history.ReplicaCutOff, "is frozen")
}

// Partition holds all traffic between the replica and the API server until heal is called. The API server can still
// call the replica's webhooks.
func (r *Replica) Partition() (heal func()) {
	return r.shut(&r.link.connected, history.ReplicaCutOff, "is cut off from the API server")
}

// StallLease makes only the replica's calls about Leases hang, as when their priority level is full, until heal is
// called.
func (r *Replica) StallLease() (heal func()) {
	return r.shut(&r.link.leaseAnswers, history.ReplicaDown, "cannot reach its Lease")
}

func (r *Replica) shut(g *gate, kind history.FaultKind, what string) (reopen func()) {
	open, end := g.shut(), r.cluster.noteFault(kind, r.Name, what)
	return func() {
		open()
		end()
	}
}

// DelayReplies makes all that the API server sends to the replica arrive that much later, until heal is called.
func (r *Replica) DelayReplies(delay time.Duration) (heal func()) {
	return r.slow(fmt.Sprint("gets every reply ", delay, " late"), delay, func(d time.Duration) { r.link.replyDelay = d })
}

// LagWatch makes the replica's watch of a resource that much late, until heal is called.
func (r *Replica) LagWatch(resource string, lag time.Duration) (heal func()) {
	return r.slow(fmt.Sprint("sees ", resource, " ", lag, " late"), lag, func(d time.Duration) {
		r.link.watchLag[resource] = d
	})
}

func (r *Replica) slow(what string, delay time.Duration, set func(time.Duration)) (heal func()) {
	change := func(d time.Duration) {
		r.link.mu.Lock()
		defer r.link.mu.Unlock()
		set(d)
	}
	change(delay)
	end := r.cluster.noteFault(history.ViewBehind, r.Name, what)
	return func() {
		change(0)
		time.AfterFunc(delay, end) // what is on its way is still late
	}
}

// BreakWatches ends the replica's watches. They cannot resume, so it lists everything again.
func (r *Replica) BreakWatches() {
	r.cluster.noteFault(history.ViewBehind, r.Name, "loses its watches")()
	r.cluster.api.Compact()
	r.link.mu.Lock()
	defer r.link.mu.Unlock()
	r.link.breakWatches()
	r.link.watches, r.link.breakWatches = context.WithCancel(r.alive)
}

// Outage kills every replica. restore starts as many, and waits until they are ready.
func (c *Cluster) Outage() (restore func(context.Context) error) {
	end, killed := c.noteFault(history.Outage, "Spillway", "has no replica"), c.Replicas()
	for _, r := range killed {
		r.Kill()
	}
	return func(ctx context.Context) error {
		defer end()
		for range killed {
			c.LaunchReplica()
		}
		return until(ctx, "the replicas to be ready", func() bool {
			return !slices.ContainsFunc(c.Replicas(), func(r *Replica) bool { return !r.ready.Load() })
		})
	}
}
